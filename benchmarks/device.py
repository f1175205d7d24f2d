"""A GPU's figures beside the aims for an H100, and beside what bounds them."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import gpu_saliency as gs
from benchmarks import pipeline
from benchmarks.background_scenes import scene, white_product
from benchmarks.peers import array_fasa
from benchmarks.timing import Row, Size, label, machine, markdown, measure, stack
from gpu_saliency.backends import Backend, get_backend
from gpu_saliency.backends.cuda.staging import pinned
from gpu_saliency.methods import DEFAULT_METHOD


class Aim(NamedTuple):
    """For uint8 images stacked on the device, and uint8 maps."""

    method: str
    size: Size
    count: int
    unit: str
    figure: float


AIMS = [
    Aim("fasa", (1920, 1080), 64, "Gpixel/s", 150),
    Aim("fusion", (400, 300), 2048, "images/s", 120_000),
    Aim("ensemble", (400, 300), 2048, "images/s", 80_000),
    Aim("fasa", (1920, 1080), 1, "ms", 0.15),
    Aim("ensemble", (1920, 1080), 1, "ms", 1),
]
FILES_PER_SECOND = 10_000  # from 400x300 JPEGs to maps, on 16 cores


def timed_row(
    backend: Backend, function: Callable[[Any], object], images: Any, seconds: float
) -> Row:
    """Time whole calls with the host's clock, so that launches and the final wait count."""

    def finish(images: Any) -> None:
        function(images)
        backend.xp.cuda.get_current_stream().synchronize()

    timing, (count, height, width, _) = measure(finish, [images], seconds), images.shape
    return {
        "batch": f"{count} of {label((width, height))}",
        "ms": timing,
        "images/s": 1000 * count / timing.ms,
        "Gpixel/s": count * width * height / timing.ms / 1e6,
    }


def saliency_on(backend: Backend, method: str) -> Callable[[Any], object]:
    return partial(gs.saliency, method=method, backend=backend.name, dtype="uint8")


def beside_aim(case: str, unit: str, measured: float, aim: float) -> Row:
    met = measured <= aim if unit == "ms" else measured >= aim
    figures = {"case": case, "unit": unit, "measured": measured, "aim on an H100": float(aim)}
    return figures | {"verdict": "met" if met else "missed"}


def aim_rows(backend: Backend, seconds: float) -> Iterator[Row]:
    for method, size, count, unit, figure in AIMS:
        images = backend.xp.asarray(stack(size, count))
        row = timed_row(backend, saliency_on(backend, method), images, seconds)
        measured = row["ms"].ms if unit == "ms" else row[unit]
        yield beside_aim(f"{method}, {row['batch']}", unit, measured, figure)


def file_rows(backend: Backend, seconds: float) -> Iterator[Row]:
    result = pipeline.file_to_file(DEFAULT_METHOD, backend.name, seconds=4 * seconds)
    print(f"{pipeline.table([result])}\n")
    case = f"run, {result.method}, 400x300 JPEGs, {result.cores} cores"
    yield beside_aim(case, "files/s", result.rate, FILES_PER_SECOND)


def device_rows(
    backend: Backend, methods: list[str], size: Size, count: int, seconds: float
) -> Iterator[Row]:
    xp = backend.xp

    def row(work: str, data: str, function: Callable[[Any], object], images: Any) -> Row:
        return {"work": work, "data": data} | timed_row(backend, function, images, seconds)

    with xp.cuda.Device(backend.device):
        on_host = pinned(backend, (count, size[1], size[0], 3), np.uint8)
        on_host[...] = stack(size, count)
        on_device = xp.asarray(on_host)
        for method in methods:
            call = saliency_on(backend, method)
            yield row(method, "device", call, on_device[:1])
            yield row(method, "device", call, on_device)
            yield row(method, "pinned host", call, on_host)
            # One block finds an image's objects, however large it is.
            detect = partial(gs.detect, method=method, backend=backend.name)
            yield row(f"{method}, detect", "device", lambda one, f=detect: f(one[0]), on_device[:1])

        # Only a plain background reaches the kernels that judge one.
        product = Image.fromarray(scene(white_product, 0)[0]).resize(size)
        products = xp.repeat(xp.asarray(np.array(product))[None], count, axis=0)
        for images in (products[:1], products):
            work = f"{DEFAULT_METHOD}, a product on white"
            yield row(work, "device", saliency_on(backend, DEFAULT_METHOD), images)

        copy, maps = xp.empty_like(on_device), xp.zeros(on_host.shape[:3], np.uint8)
        host_maps = pinned(backend, maps.shape, np.uint8)

        def transfer(images: np.ndarray) -> None:
            copy.set(images)
            maps.get(out=host_maps)

        def plain(images: Any) -> list[Any]:
            return [array_fasa(xp, image) for image in images]

        yield row("copy the images", "device", lambda images: xp.copyto(copy, images), on_device)
        yield row("copy images up and maps down", "pinned host", transfer, on_host)
        yield row("fasa in plain CuPy", "device", plain, on_device[:5])


def main(arguments: Sequence[str] | None = None) -> None:
    parts = {"kernels": aim_rows, "files": file_rows}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each figure")
    options, backend = parser.parse_args(arguments), get_backend("cuda")
    print(f"{markdown([machine() | {backend.name: backend.description}])}\n")
    for index, row in enumerate(parts[options.part](backend, options.seconds)):
        # Row by row, so that a crash loses none of those before it.
        print(markdown([row]).split("\n", 2 if index else 0)[-1], flush=True)


if __name__ == "__main__":
    main()
