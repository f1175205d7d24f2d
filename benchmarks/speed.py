"""Time every method on every backend beside its peers. Prints Markdown, and can write JSON."""

import argparse
import dataclasses
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import gpu_saliency as gs
from benchmarks import device, peers, pipeline, processes
from benchmarks.timing import (
    WITHOUT_NETWORK,
    Row,
    Size,
    label,
    machine,
    markdown,
    measure,
    measure_against,
    photos,
    stack,
)
from gpu_saliency.backends import Backend, get_backend
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.images import Images
from gpu_saliency.engine.execution import Want, run_chunk
from gpu_saliency.methods import METHODS

SMALL, HD, LARGE = (400, 300), (1920, 1080), (4000, 3000)
GPU_BATCHES = {SMALL: 2048, HD: 64, LARGE: 16}
CPU_BATCHES = {SMALL: 40, HD: 5, LARGE: 2}  # for each core
MAIN_METHODS = ["fasa", "fusion", "ensemble"]
SECTIONS = "host", "device", "stages", "peers", "files", "memory", "start"


def batch_size(backend: Backend, size: Size) -> int:
    return GPU_BATCHES[size] if backend.on_gpu else CPU_BATCHES[size] * cpu_threads()


def on_one_thread(call: Callable[[Any], object], images: Any) -> None:
    with mock.patch.dict(os.environ, GPU_SALIENCY_THREADS="1"):
        call(images)


def host_rows(name: str, methods: list[str], size: Size, seconds: float) -> Iterator[Row]:
    """From decoded uint8 images in ordinary host memory to uint8 maps there."""
    images = photos(size)[: CPU_BATCHES[size]]
    batch = stack(size, batch_size(get_backend(name), size))
    unit = None if get_backend(name).on_gpu else peers.lab_conversion(size)
    for method in methods:
        call = partial(gs.saliency, method=method, backend=name, dtype="uint8")
        alone = None if get_backend(name).on_gpu else partial(on_one_thread, call)
        one, units = measure_against(call, unit, images, seconds)
        many, share = measure_against(call, alone, [batch], seconds)
        yield {
            "method": method,
            "backend": name,
            "size": label(size),
            "one image, ms": one,
            "Lab conversions": units,
            "batch, images/s": 1000 * len(batch) / many.ms,
            "batch spread": f"±{many.spread / 2:.0%}",
            "gain over one thread": share and 1 / share,
        }


class Stopwatch:
    """A backend that adds up the time of each operation, waiting for a GPU around each."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.seconds: dict[str, float] = defaultdict(float)

    def _now(self) -> float:
        if self._backend.on_gpu:
            self._backend.xp.cuda.get_current_stream().synchronize()
        return time.perf_counter()

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._backend, name)
        if name not in Backend.__abstractmethods__ - {"working_on"}:
            return attribute

        def timed(*arguments: Any, **options: Any) -> Any:
            start = self._now()
            result = attribute(*arguments, **options)
            self.seconds[name] += self._now() - start
            return result

        return timed


def stage_rows(name: str, methods: list[str], size: Size, seconds: float) -> Iterator[Row]:
    """Mean microseconds an image in each operation; on a GPU, for a batch that is there."""
    backend = get_backend(name)
    inputs, count = [Images([image]) for image in photos(size)], 1
    if backend.on_gpu:
        count = GPU_BATCHES[size]
        with backend.xp.cuda.Device(backend.device):
            inputs = [Images(backend.xp.asarray(stack(size, count)))]
    for method in methods:
        run = partial(run_chunk, method=METHODS[method], want=Want("uint8"))
        run(inputs[0], backend=backend)
        watch, start = Stopwatch(backend), time.perf_counter()
        rounds = measure(partial(run, backend=watch), inputs, seconds).rounds
        between = time.perf_counter() - start - sum(watch.seconds.values())
        images = count * (rounds * len(inputs) + 1)
        spent = watch.seconds | {"between operations": between}
        yield {"stage": f"{method}, {name}, {label(size)}"} | {
            stage: 1e6 * total / images for stage, total in spent.items()
        }


def transposed(rows: list[Row]) -> list[Row]:
    stages = dict.fromkeys(stage for row in rows for stage in row if stage != "stage")
    return [{"µs": stage} | {row["stage"]: row.get(stage) for row in rows} for stage in stages]


def file_row(method: str, name: str, size: Size, seconds: float) -> Row:
    result = pipeline.file_to_file(method, name, size=size, seconds=seconds)
    return {
        "method": method,
        "backend": name,
        "size": label(size),
        "files/s": result.rate,
        "ceiling": result.ceiling,
        "share of it": f"{result.share:.0%}",
        "slowest stage": min(result.stages, key=result.stages.get),
    }


def section_rows(section: str, names: list[str], methods: list[str], seconds: float) -> list[Row]:
    main = [method for method in methods if method in MAIN_METHODS] or methods
    sizes = SMALL, HD, LARGE
    match section:
        case "host":
            parts = (host_rows(name, methods, size, seconds) for name in names for size in sizes)
        case "device":
            gpus = [backend for backend in map(get_backend, names) if backend.on_gpu]
            parts = (
                device.device_rows(gpu, methods, size, GPU_BATCHES[size], seconds)
                for gpu in gpus
                for size in sizes
            )
        case "stages":
            parts = (stage_rows(name, main, size, seconds) for name in names for size in sizes[:2])
            return transposed([row for part in parts for row in part])
        case "peers":
            parts = [peers.peer_rows(SMALL, names, seconds)]
        case "files":
            return [file_row(m, names[0], size, 8 * seconds) for m in main for size in sizes]
        case "memory":
            parts = [processes.memory_rows(main, names, LARGE)]
        case _:
            parts = [processes.start_rows(main, names)]
    return [row for part in parts for row in part]


def working_backends() -> list[str]:
    names = []
    for name in ("cuda", "numba", "numpy"):
        with suppress(gs.BackendError):
            names.append(get_backend(name).name)
    return names


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--method", action="append", choices=list(METHODS), help="repeatable")
    add("--backend", action="append", help="repeatable; default: all that work")
    add("--section", action="append", choices=SECTIONS, help="repeatable; default: all")
    add("--seconds", type=float, default=1.0, help="for each figure (default: %(default)s)")
    add("--json", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    names = [get_backend(name).name for name in options.backend or working_backends()]

    report = {"machine": [machine() | {name: get_backend(name).description for name in names}]}
    print(markdown(report["machine"]), flush=True)
    for section in options.section or SECTIONS:
        rows = section_rows(section, names, options.method or WITHOUT_NETWORK, options.seconds)
        print(f"\n## {section}\n\n{markdown(rows) if rows else 'Needs a GPU.'}", flush=True)
        report[section] = rows
        if options.json:  # after each section, so that a run cut short still leaves its figures
            options.json.write_text(json.dumps(report, default=dataclasses.asdict, indent=1))


if __name__ == "__main__":
    main()
