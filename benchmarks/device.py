"""A GPU's figures: data on the device and in pinned memory, beside what bounds them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import gpu_saliency as gs
from benchmarks.peers import array_fasa
from benchmarks.timing import Row, Size, label, measure, stack
from gpu_saliency.backends import Backend


def device_rows(
    backend: Backend, methods: list[str], size: Size, count: int, seconds: float
) -> Iterator[Row]:
    """Time whole calls with the host's clock, so that launches and the final wait count."""
    xp, name = backend.xp, backend.name

    def pinned(shape: tuple[int, ...]) -> np.ndarray:
        length = int(np.prod(shape))
        return np.frombuffer(xp.cuda.alloc_pinned_memory(length), np.uint8, length).reshape(shape)

    def row(work: str, data: str, function: Callable[[Any], object], images: Any) -> Row:
        def finish(images: Any) -> None:
            function(images)
            xp.cuda.get_current_stream().synchronize()

        timing = measure(finish, [images], seconds)
        return {
            "work": work,
            "data": data,
            "batch": f"{len(images)} of {label(size)}",
            "ms": timing,
            "images/s": 1000 * len(images) / timing.ms,
            "Gpixel/s": len(images) * size[0] * size[1] / timing.ms / 1e6,
        }

    with xp.cuda.Device(backend.device):
        on_host = pinned((count, size[1], size[0], 3))
        on_host[...] = stack(size, count)
        on_device = xp.asarray(on_host)
        for method in methods:

            def call(images: Any, method: str = method) -> Any:
                return gs.saliency(images, method, backend=name, dtype="uint8")

            yield row(method, "device", call, on_device[:1])
            yield row(method, "device", call, on_device)
            yield row(method, "pinned host", call, on_host)

        copy, maps = xp.empty_like(on_device), xp.zeros(on_host.shape[:3], np.uint8)
        host_maps = pinned(maps.shape)

        def transfer(images: np.ndarray) -> None:
            copy.set(images)
            maps.get(out=host_maps)

        def plain(images: Any) -> list[Any]:
            return [array_fasa(xp, image) for image in images]

        yield row("copy the images", "device", lambda images: xp.copyto(copy, images), on_device)
        yield row("copy images up and maps down", "pinned host", transfer, on_host)
        yield row("fasa in plain CuPy", "device", plain, on_device[:5])
