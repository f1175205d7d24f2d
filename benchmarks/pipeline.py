"""Measure `gpu-saliency run`, files in to files out, and print Markdown.

The ceiling is what the same cores would give if reading, decoding, computing, encoding and writing
each ran in a bare loop, with nothing between them. On a GPU, computing needs no core, so the
ceiling is the lower of the GPU's own rate, transfers included, and that of the other four stages.
"""

import argparse
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from PIL import Image

from benchmarks import timing
from gpu_saliency.backends import get_backend
from gpu_saliency.batch import runner
from gpu_saliency.batch.pools.process import WORKER_ENVIRONMENT
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.images import Images
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.io import storage
from gpu_saliency.io.images import is_image_name, read_image
from gpu_saliency.io.png import encode_png
from gpu_saliency.methods import get_method

CHECKOUT = Path(__file__).parents[1]
MOST_FILES = 60_000
STAGES = ("reading", "decoding", "computing", "encoding", "writing")

Loops = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class FileToFile:
    """Rates are in files per second."""

    method: str
    backend: str
    cores: int
    files: int
    stages: dict[str, float]  # Each alone, on all the cores or on the GPU.
    ceiling: float
    rate: float  # Once the inputs are listed and the workers have started.
    rate_with_start: float  # The whole call: starting processes, listing and planning too.

    @property
    def share(self) -> float:
        return self.rate / self.ceiling


def write_photos(folder: Path, size: tuple[int, int]) -> list[Path]:
    paths = [folder / f"{number}.jpg" for number in range(len(timing.photos(size)))]
    for photo, path in zip(timing.photos(size), paths, strict=True):
        Image.fromarray(photo).save(path, quality=90)
    return paths


def multiply(samples: Sequence[Path], folder: Path, count: int) -> None:
    """Fill a folder with hard links to the samples, which take no time and no disk space."""
    folder.mkdir()
    for number, sample in zip(range(count), itertools.cycle(samples)):
        (folder / f"{number:07}{sample.suffix}").hardlink_to(sample)


def bare_loops(samples: Sequence[Path], method: str, backend: str, scratch: Path) -> Loops:
    """Return, for each stage, a function that takes every sample through that stage alone."""
    folder = tempfile.mkdtemp(dir=scratch)
    names = (f"{folder}/{number}.png" for number in itertools.count())
    chosen = get_method(method), get_backend(backend)

    def compute(image: Any) -> Any:
        return execute(Images([image]), *chosen, Want("uint8", objects=True)).maps[0]

    contents = [path.read_bytes() for path in samples]
    images = [read_image(content).pixels for content in contents]
    maps = [compute(image) for image in images]
    pngs = [encode_png(saliency_map, "") for saliency_map in maps]
    stages: list[tuple[Callable[[Any], object], Sequence[Any]]] = [
        (lambda path: storage.at(path).read_bytes(), [str(path) for path in samples]),
        (read_image, contents),
        (compute, images),
        (lambda saliency_map: encode_png(saliency_map, ""), maps),
        (lambda png: storage.at(next(names)).write_bytes(png, folder), pngs),
    ]

    def loop(function: Callable[[Any], object], items: Sequence[Any]) -> Callable[[], None]:
        def take_all() -> None:
            for item in items:
                function(item)

        return take_all

    return {name: loop(*stage) for name, stage in zip(STAGES, stages, strict=True)}


def per_second(function: Callable[[], object], seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        function()
        calls += 1
    return calls / elapsed


def _one_core(barrier: Any, results: Any, stages: list[str], seconds: float, *setup: Any) -> None:
    loops = bare_loops(*setup)
    rates = {}
    for stage in stages:
        barrier.wait(timeout=300)
        # A bare loop writes so fast that it would fill the disk's cache, which a run does not.
        rates[stage] = per_second(loops[stage], seconds / 10 if stage == "writing" else seconds)
    results.put(rates)


def stage_rates(
    samples: Sequence[Path], method: str, backend: str, scratch: Path, seconds: float
) -> dict[str, float]:
    """Run each stage alone, in a process for each core, or on the GPU."""
    on_gpu = get_backend(backend).on_gpu
    stages = [stage for stage in STAGES if not (on_gpu and stage == "computing")]
    setup = samples, method, "numpy" if on_gpu else backend, scratch
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(cpu_threads()), context.Queue()
    processes = [
        context.Process(target=_one_core, args=(barrier, results, stages, seconds, *setup))
        for _ in range(cpu_threads())
    ]
    with mock.patch.dict(os.environ, WORKER_ENVIRONMENT | dict(os.environ)):
        for process in processes:
            process.start()
    cores = [results.get(timeout=600) for _ in processes]
    for process in processes:
        process.join()
    rates = {stage: len(samples) * sum(core[stage] for core in cores) for stage in stages}
    if on_gpu:
        rates["computing"] = gpu_rate(samples, method, backend, seconds)
    return {stage: rates[stage] for stage in STAGES}


def gpu_rate(samples: Sequence[Path], method: str, backend: str, seconds: float) -> float:
    """Host arrays in, maps and objects out, from three threads so that the transfers overlap."""
    images = [read_image(path).pixels for path in samples]
    batch = list(itertools.islice(itertools.cycle(images), 64))

    def compute() -> None:
        execute(Images(batch), get_method(method), get_backend(backend), Want("uint8", True))

    def warmed_rate(_: int) -> float:
        compute()
        return per_second(compute, seconds)

    with ThreadPoolExecutor(3) as threads:
        return len(batch) * sum(threads.map(warmed_rate, range(3)))


def file_to_file(
    method: str = "fusion",
    backend: str = "auto",
    *,
    size: tuple[int, int] = (400, 300),
    photos: Path | None = None,
    seconds: float = 15,
) -> FileToFile:
    """Time a run of about ``seconds``, and the ceiling of its stages before and after it.

    It takes scikit-image's photos as JPEGs of ``size``, or 20 images from the folder ``photos``.
    This starts processes, so call it under ``if __name__ == "__main__"``.
    """
    chosen = get_backend(backend)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if photos:
            found = sorted(path for path in photos.iterdir() if is_image_name(path))[:20]
            samples = [Path(shutil.copy(path, scratch)) for path in found]
        else:
            samples = write_photos(scratch, size)

        def ceiling_of(rates: dict[str, float]) -> float:
            on_cores = [
                rates[stage] for stage in STAGES if stage != "computing" or not chosen.on_gpu
            ]
            return min(1 / sum(1 / rate for rate in on_cores), *rates.values())

        before = stage_rates(samples, method, chosen.name, scratch, seconds / 15)
        files = min(max(int(ceiling_of(before) * seconds), 20 * cpu_threads()), MOST_FILES)
        # A run of a file for each core takes as long as the workers need to start.
        starting, _ = timed_run(samples, cpu_threads(), method, chosen.name, scratch)
        working, whole = timed_run(samples, files, method, chosen.name, scratch)
        rate, rate_with_start = (files - cpu_threads()) / (working - starting), files / whole
        after = stage_rates(samples, method, chosen.name, scratch, seconds / 15)
    stages = {stage: (before[stage] + after[stage]) / 2 for stage in STAGES}
    ceiling = ceiling_of(stages)
    return FileToFile(
        method, chosen.name, cpu_threads(), files, stages, ceiling, rate, rate_with_start
    )


def timed_run(
    samples: Sequence[Path], files: int, method: str, backend: str, scratch: Path
) -> tuple[float, float]:
    """Return the seconds from the first task to the last line, and those of the whole call."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    multiply(samples, folder / "in", files)
    start = time.perf_counter()
    summary = runner.run(
        [str(folder / "in")], str(folder / "out"), Settings(get_method(method)), backends=[backend]
    )
    if summary.done != files:
        raise RuntimeError(f"Only {summary.done} of {files} files were done.")
    return summary.seconds, time.perf_counter() - start


def gil_share(size: tuple[int, int] = (400, 300)) -> float:
    """Return the share of a file's time, computing aside, for which it holds the GIL.

    A second thread keeps giving the GIL away and notes how long it then waits. That includes the
    time to wake it, so this is an upper bound. It needs two idle cores, and is 1 without them.
    """
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        loops = bare_loops(write_photos(scratch, size), "fusion", "numpy", scratch)

        def files() -> None:
            for stage, loop in loops.items():
                if stage != "computing":
                    loop()

        def waited() -> float:
            worker = threading.Thread(target=files)
            total, last = 0.0, time.perf_counter()
            worker.start()
            while worker.is_alive():
                os.access("/", os.F_OK)
                gap, last = time.perf_counter() - last, time.perf_counter()
                total += gap if gap > 10e-6 else 0
            return total

        fastest = max(per_second(files, 0.05) for _ in range(10))
        return min(1.0, fastest * min(waited() for _ in range(100)))


def watch(*arguments: object) -> tuple[float, float, float]:
    """Run the command. Return its seconds, and the peak MB of its main process and of all."""
    import psutil

    command = [sys.executable, "-m", "gpu_saliency", "run", *map(str, arguments)]
    start, main_process, total = time.perf_counter(), 0, 0
    process = psutil.Popen(command, cwd=CHECKOUT, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            sizes = [member.memory_info().rss for member in (process, *process.children())]
            main_process, total = max(main_process, sizes[0]), max(total, sum(sizes))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, main_process / 1e6, total / 1e6


def print_scale(counts: Sequence[int], backend: str) -> None:
    print(
        "\n| Files | Run, s | Peak MB | Of which the main process | Resume, s | Peak MB in resume |"
    )
    print("|--:|--:|--:|--:|--:|--:|")
    for count in counts:
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary)
            multiply(write_photos(scratch, (16, 12)), scratch / "in", count)
            arguments = scratch / "in", "-o", scratch / "out", "--method=fasa", "--backend", backend
            seconds, main_process, total = watch(*arguments)
            resume_seconds, _, resume_total = watch(*arguments)
        print(
            f"| {count:,} | {seconds:.1f} | {total:.0f} | {main_process:.0f} "
            f"| {resume_seconds:.1f} | {resume_total:.0f} |",
            flush=True,
        )


def table(results: Sequence[FileToFile]) -> str:
    columns = ["Method", "Backend", "Cores", "Files", *map(str.capitalize, STAGES)]
    columns += ["Ceiling", "Run", "Share of ceiling", "Run with start-up"]
    rows = [columns, ["---"] * 2 + ["--:"] * (len(columns) - 2)]
    for result in results:
        numbers = result.cores, result.files, *result.stages.values(), result.ceiling, result.rate
        rows.append([result.method, result.backend, *(f"{number:,.0f}" for number in numbers)])
        rows[-1] += [f"{result.share:.0%}", f"{result.rate_with_start:,.0f}"]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=["fasa", "fusion"])
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--photos", type=Path, help="a folder to use in place of scikit-image's")
    parser.add_argument(
        "--size", type=int, nargs=2, default=(400, 300), metavar=("WIDTH", "HEIGHT")
    )
    parser.add_argument("--seconds", type=float, default=15, help="the length of each run")
    parser.add_argument(
        "--scale", action="store_true", help="also memory and resume at 10,000 and 100,000 files"
    )
    options = parser.parse_args()
    size = tuple(options.size)
    results = [
        file_to_file(
            method, options.backend, size=size, photos=options.photos, seconds=options.seconds
        )
        for method in options.methods
    ]
    print(f"Files per second:\n\n{table(results)}\n")
    print(
        f"Apart from computing, a file holds the GIL for at most {gil_share(size):.0%} of its time."
    )
    if options.scale:
        print_scale([10_000, 100_000], options.backend)


if __name__ == "__main__":
    main()
