"""gpu-saliency video: the objects of every frame, a preview, the maps and a reframed clip."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gpu_saliency.cli.crop_options import AspectOption, CropSizeOption, parse_crops
from gpu_saliency.cli.options import (
    BackendOption,
    MethodOption,
    SetOption,
    parse_method,
    parse_save,
)
from gpu_saliency.cli.terminal import INTERRUPTED, SOME_FAILED, refusals, say
from gpu_saliency.core.errors import ConvergenceError, MethodError
from gpu_saliency.io.video import VideoError, VideoReader
from gpu_saliency.methods import DEFAULT_METHOD
from gpu_saliency.video.frames import analyse
from gpu_saliency.video.smoothing import DEFAULT_SMOOTHING, checked_smoothing

_KINDS = ("preview", "map", "crop")


def video(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The video to read.")],
    out: Annotated[
        Path, typer.Option("--out", "--output", "-o", metavar="OUT", help="The output folder.")
    ],
    method: MethodOption = DEFAULT_METHOD,
    backend: BackendOption = "auto",
    settings: SetOption = None,
    smoothing: Annotated[
        float, typer.Option(metavar="SECONDS", help="Average maps over this time. 0 turns it off.")
    ] = DEFAULT_SMOOTHING,
    max_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="Shrink frames to this longer side.")
    ] = None,
    save: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KINDS",
            help=f"The videos to write: any of {','.join(_KINDS)}, or none.",
            show_default="preview,map",
        ),
    ] = None,
    aspects: AspectOption = None,
    crop_size: CropSizeOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another clip's results.")
    ] = False,
) -> None:
    """Find the salient objects in every frame of a video, and reframe it."""
    from gpu_saliency.backends import get_backend
    from gpu_saliency.backends.contract import COMPILING
    from gpu_saliency.cli.progress import Display, count
    from gpu_saliency.io.digests import settings_digest
    from gpu_saliency.video.folder import OutputFolder
    from gpu_saliency.video.outputs import VideoOutputs

    status, ending, outputs = 0, "", None
    with refusals():
        kinds = parse_save(save or ["preview,map"])
        if unknown := kinds.difference(_KINDS):
            raise ValueError(
                f"--save takes any of {','.join(_KINDS)}, or none, not {min(unknown)!r}."
            )
        crop, *more_crops = parse_crops(kinds, aspects, crop_size) or [None]
        if more_crops:
            raise ValueError("A video takes one --aspect. Give each shape its own output folder.")
        if out.suffix.lower() in (".mp4", ".mkv", ".mov", ".webm", ".avi") and not out.is_dir():
            raise ValueError(f"-o takes a folder, which gets preview.mp4 and more, not {out}.")
        chosen, device = parse_method(method, settings), get_backend(backend)
        checked_smoothing(smoothing)
        digest = settings_digest(
            {"method": chosen.spec(), "smoothing": smoothing, "size": max_size}
        )
        try:
            with VideoReader(file, max_size) as reader:
                folder = OutputFolder(out, file, digest, overwrite=overwrite)
                outputs = VideoOutputs(folder, reader, kinds, crop)
                chosen.prepare()
                started = time.perf_counter()
                with (
                    _deferred_stop() as stop,
                    outputs,
                    closing(analyse(reader, chosen, backend, smoothing)) as frames,
                    Display("frame", reader.expected_frames) as display,
                ):
                    if device.must_compile:
                        display.wait(COMPILING)
                    for frame, result in frames:
                        outputs.write(frame, result)
                        display.update(outputs.count)
                        if stop.is_set():
                            ending = f"Stopped after frame {frame.index}, at {frame.time:.3f} s."
                            status = INTERRUPTED
                            break
                    outputs.whole = not status
        except (ConvergenceError, MemoryError, MethodError, VideoError) as error:
            status, ending = SOME_FAILED, f"Error: {error}"
        except OSError as error:
            if not (outputs and outputs.count):
                raise
            status, ending = SOME_FAILED, f"Error: cannot finish the files in {out}: {error}"
    if outputs and outputs.count:
        rate = outputs.count / (time.perf_counter() - started)
        say(
            f"{count(outputs.count, 'frame')} with {method} on {device.name}, "
            f"{rate:.1f} frames/s. "
            + (
                f"Wrote {', '.join(outputs.names)} in {out}"
                if outputs.kept
                else f"The earlier results in {out} stay. To keep a partial run, use another -o."
            )
        )
        if folder.removed:
            say(f"Removed the earlier {', '.join(folder.removed)}, which no longer matched.")
    if status:
        say(ending)
        raise typer.Exit(status)


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Let Ctrl-C or SIGTERM end the run between frames, so that all files hold the same ones."""
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # A second signal stops the process at once.

    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, request_stop) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
