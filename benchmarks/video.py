"""Print video's speed, its memory, or how steady its maps, boxes and crop windows are."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import gpu_saliency as gs
from benchmarks.timing import Row, markdown
from gpu_saliency.backends import get_backend
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.extras import require
from gpu_saliency.io.video import ColorTags, VideoReader
from gpu_saliency.methods import DEFAULT_METHOD, METHODS
from gpu_saliency.results.masks import levels
from gpu_saliency.video.analysis import Analysis, analyse
from gpu_saliency.video.encoders import LOSSLESS_GREY, PREVIEW, Encoder
from gpu_saliency.video.folder import OutputFolder
from gpu_saliency.video.outputs import Saving, VideoOutputs
from gpu_saliency.video.reframing import Reframer
from gpu_saliency.video.smoothing import DEFAULT_SMOOTHING

SIZES = {"480p": (854, 480), "720p": (1280, 720), "1080p": (1920, 1080)}
RATE = Fraction(25)
# A child's peak memory starts at its parent's, so a small process starts the command.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def pictures(source: Path | None, count: int) -> Iterator[Image.Image]:
    """Yield a video's first frames, or a slow pan across a photo."""
    if source is None:
        photo = Image.fromarray(data.coffee())
        for left in np.linspace(0, 88, count).round():
            yield photo.crop((left, 40, left + 512, 328))
        return
    with VideoReader(source) as reader:
        for frame in itertools.islice(reader, count):
            yield Image.fromarray(frame.pixels).convert("RGB")


def write_clip(path: Path, frames: Iterable[Image.Image], size: tuple[int, int]) -> None:
    av = require("av", "video")
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for picture in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(picture.resize(size))))
        container.mux(stream.encode(None))


def to_all_outputs(clip: Path, method: str, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as out, VideoReader(clip) as reader:
        folder = OutputFolder(Path(out), clip, "0" * 16, overwrite=False)
        analysis = Analysis.checked(
            method, options.backend, options.smoothing, None, None, levels_suffice=True
        )
        with VideoOutputs(folder, reader, Saving(["preview", "map"])) as outputs:
            for analysed in analyse(reader, analysis):
                outputs.write(*analysed)


def codecs_alone(clip: Path, maps: Sequence[np.ndarray]) -> None:
    """Decode, and encode those very frames and ready maps: no analysis, RGB or drawing."""
    size = maps[0].shape[::-1]
    with (
        tempfile.TemporaryDirectory() as out,
        require("av", "video").open(clip) as container,
        closing(Encoder(Path(out, "a.mp4"), PREVIEW, size, RATE, {}, ColorTags())) as preview,
        closing(Encoder(Path(out, "a.mkv"), LOSSLESS_GREY, size, RATE, {})) as lossless,
        ThreadPoolExecutor(1) as for_previews,
        ThreadPoolExecutor(1) as for_maps,
    ):
        container.streams.video[0].codec_context.thread_type = "AUTO"
        tasks = []
        for frame, grey in zip(container.decode(video=0), maps, strict=True):
            wait(tasks[-8:-6])  # Enough are under way to fill the cores.
            timing = frame.time, float(1 / RATE)
            tasks.append(for_previews.submit(preview.write, frame, *timing))
            tasks.append(for_maps.submit(lossless.write, lossless.frame_of(grey), *timing))
        for task in tasks:
            task.result()


def speed(clip: Path, method: str, options: argparse.Namespace) -> Row:
    def results() -> Iterator[gs.FrameResult]:
        return gs.detect_video(clip, method, backend=options.backend, smoothing=options.smoothing)

    images, maps = zip(*((frame.image, levels(frame.map)) for frame in results()), strict=True)
    jobs: dict[str, Callable[[], object]] = {
        "From decoded frames": lambda: all(gs.detect_all(images, method, backend=options.backend)),
        "From the file": lambda: all(results()),
        "To all outputs": lambda: to_all_outputs(clip, method, options),
        "Codecs alone": lambda: codecs_alone(clip, maps),
    }
    rounds = np.empty((options.rounds, len(jobs), 2))
    for times in rounds:
        for spent, job in zip(times, jobs.values(), strict=True):
            start = time.perf_counter(), time.process_time()
            job()
            spent[:] = np.subtract((time.perf_counter(), time.process_time()), start)
    wall, cpu = (rounds.min(axis=0) / len(images)).T
    return {
        **dict(zip(jobs, 1 / wall, strict=True)),
        "Share": f"{wall[3] / wall[2]:.0%}",
        "CPU ms, in that order": ", ".join(f"{1000 * seconds:.1f}" for seconds in cpu),
    }


def steadiness(clip: Path, method: str, options: argparse.Namespace) -> Row:
    """Measure the mean change between frames, and the path of a 9:16 window."""
    row: Row = {}
    for name, smoothing in (("", 0), (", smoothed", options.smoothing)):
        frames = gs.detect_video(clip, method, backend=options.backend, smoothing=smoothing)
        reframer, changes, boxes, windows, before = Reframer(Fraction(9, 16)), [], [], [], None
        for frame in frames:
            changes += [] if before is None else [255 * np.abs(frame.map - before).mean()]
            boxes += [found.box for found in frame.objects[:1]]
            windows += reframer.add(frame)
            before = frame.map
        row[f"Map, levels{name}"] = float(np.mean(changes))
        row[f"Best box, pixels{name}"] = float(np.abs(np.diff(boxes, axis=0)).mean())
    steps = np.diff(np.array(windows + reframer.finish())[:, :2].sum(axis=1))
    turns = np.count_nonzero(np.diff(np.sign(steps[steps != 0])))
    return row | {"Window's turns": turns, "Its largest step": np.abs(steps).max()}


def memory(method: str, options: argparse.Namespace) -> Row:
    """Run the command on one shot of 40 frames and on one of 400, and take its peak memory."""
    some, size, peaks = list(pictures(options.file, 40)), (options.size or ["1080p"])[0], []
    command = [
        sys.executable,
        "-c",
        PRINT_PEAK,
        sys.executable,
        "-m",
        "gpu_saliency",
        "video",
        "--method",
        method,
    ]
    command += ["--backend", options.backend, *(f"--set={one}" for one in options.set or ())]
    with tempfile.TemporaryDirectory() as folder:
        for count in (40, 400):
            clip, to_and_fro = Path(folder, f"{count}.mp4"), itertools.cycle(some + some[::-1])
            write_clip(clip, itertools.islice(to_and_fro, count), SIZES[size])
            printed = subprocess.check_output([*command, clip, "-o", clip.with_suffix("")])
            peaks.append(int(printed) // 1024)  # Linux counts it in KiB.
    few, many = peaks
    return {"MiB, 40 frames": few, "400 frames": many, "Ratio": f"{many / few:.2f}"}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video", description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="scaled to each size; default: a generated clip")
    add("--method", action="append", choices=list(METHODS), help="repeatable")
    add("--size", action="append", choices=list(SIZES), help="repeatable; default: 1080p")
    add("--backend", default="auto")
    add("--frames", type=int, default=132, help="use at most this many (default: %(default)s)")
    add("--rounds", type=int, default=2, help="the fastest counts (default: %(default)s)")
    add("--smoothing", type=float, default=DEFAULT_SMOOTHING, metavar="SECONDS")
    add("--steadiness", action="store_true", help="measure the file's flicker and crop instead")
    add("--memory", action="store_true", help="measure the peak memory instead, on Linux")
    add("--set", action="append", metavar="NAME=VALUE", help="a method's parameter, for --memory")
    options = parser.parse_args(arguments)
    methods = options.method or [DEFAULT_METHOD]
    if min(options.frames, options.rounds) < 1:
        parser.error("--frames and --rounds must be at least 1")
    if options.memory:
        print(markdown([{"Method": m} | memory(m, options) for m in methods]))
        return
    if options.steadiness:
        if not options.file:
            parser.error("--steadiness needs a file")
        print(markdown([{"Method": m} | steadiness(options.file, m, options) for m in methods]))
        return

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for size in options.size or ["1080p"]:
            clip = Path(folder, f"{size}.mp4")
            write_clip(clip, pictures(options.file, options.frames), SIZES[size])
            rows += [{"Size": size, "Method": m} | speed(clip, m, options) for m in methods]
    backend = get_backend(options.backend).name
    print(f"Frames per second from H.264, on {backend} with {cpu_threads()} threads.\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
