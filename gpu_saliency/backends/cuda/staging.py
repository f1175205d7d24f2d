"""Copies between ordinary host memory and the GPU, through a few pinned buffers that take turns.

The host fills or empties one buffer while the GPU copies another, and no byte is copied twice.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_saliency.backends.cuda.launcher import DeviceArray, Launcher
from gpu_saliency.backends.cuda.streams import lent
from gpu_saliency.core.arrays import Array

# Long enough to hide the start of a copy, and short enough for all to stay in a processor's cache.
BUFFER_BYTES = 2**21
_BUFFERS = 3
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

_Load = list[NDArray[Any]]  # host arrays that share one turn of a buffer


def pinned(gpu: Launcher, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate from CuPy's pool, which rounds sizes up to a power of two and keeps them."""
    count = math.prod(shape)
    try:
        memory = gpu.xp.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
    except RuntimeError as error:
        if getattr(error, "status", None) != _OUT_OF_MEMORY:
            raise
        raise MemoryError("the host is out of pinned memory") from error
    return np.frombuffer(memory, dtype, count).reshape(shape)


def is_pinned(gpu: Launcher, array: NDArray[Any]) -> bool:
    runtime = gpu.xp.cuda.runtime
    return bool(runtime.pointerGetAttributes(array.ctypes.data).type == runtime.memoryTypeHost)


class _Buffer:
    def __init__(self, gpu: Launcher) -> None:
        self._bytes = pinned(gpu, (BUFFER_BYTES,), np.uint8)
        self._copied = gpu.xp.cuda.Event(disable_timing=True)

    def send(self, load: _Load, target: DeviceArray) -> None:
        self._wait()
        for array, place in self._places(load):
            place[...] = array
        target.set(self._bytes[: target.size])
        self._copied.record()

    def request(self, source: DeviceArray) -> None:
        self._wait()
        source.get(out=self._bytes[: source.size], blocking=False)
        self._copied.record()

    def receive(self, load: _Load) -> None:
        self._wait()
        for array, place in self._places(load):
            array[...] = place

    def _wait(self) -> None:
        if not self._copied.done:  # This is rare, since the bus is faster than one core's copying.
            self._copied.synchronize()

    def _places(self, load: _Load) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        offset = 0
        for array in load:
            yield array, np.ndarray(array.shape, array.dtype, self._bytes, offset)
            offset += array.nbytes


def _ring(gpu: Launcher) -> AbstractContextManager[deque[_Buffer]]:
    return lent(gpu.idle_rings, lambda: deque(_Buffer(gpu) for _ in range(_BUFFERS)))


def _next(ring: deque[_Buffer]) -> _Buffer:
    ring.rotate()
    return ring[0]


def _length(arrays: Iterable[NDArray[Any]]) -> int:
    return sum(array.nbytes for array in arrays)


def _parts(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Cut an array into consecutive views, of which each fits a buffer."""
    if array.nbytes <= BUFFER_BYTES:
        yield array
        return
    rows = array.reshape(-1) if array.flags.c_contiguous else array
    if step := BUFFER_BYTES // (rows.nbytes // len(rows)):
        yield from (rows[first : first + step] for first in range(0, len(rows), step))
    else:
        yield from (part for row in rows for part in _parts(row))


def _loads(arrays: Iterable[NDArray[Any]]) -> Iterator[_Load]:
    load: _Load = []
    length = 0
    for array in arrays:
        for part in _parts(array):
            if length + part.nbytes > BUFFER_BYTES:
                yield load
                load, length = [], 0
            load.append(part)
            length += part.nbytes
    yield load


def upload(gpu: Launcher, arrays: Sequence[NDArray[Any]]) -> Array:
    """Return the arrays' values as bytes on the GPU, end to end and each in C order."""
    first = arrays[0]
    if len(arrays) == 1 and first.flags.c_contiguous and is_pinned(gpu, first):
        return gpu.xp.asarray(first.reshape(-1).view(np.uint8))
    target, start = gpu.xp.empty(_length(arrays), np.uint8), 0
    with _ring(gpu) as ring:
        for load in _loads(arrays):
            _next(ring).send(load, target[start : (start := start + _length(load))])
    return target


def download(gpu: Launcher, flat: DeviceArray, arrays: Sequence[NDArray[Any]]) -> None:
    """Wait for the current stream, and fill contiguous arrays in turn from a flat one."""
    stream = gpu.xp.cuda.get_current_stream()
    if len(arrays) == 1 and is_pinned(gpu, arrays[0]):
        flat.get(out=arrays[0].reshape(-1), blocking=False)
        stream.synchronize()
        return

    def requests(ring: deque[_Buffer]) -> Iterator[tuple[_Buffer, _Load]]:
        source, start = flat.view(np.uint8), 0
        for load in _loads(arrays):
            buffer = _next(ring)
            buffer.request(source[start : (start := start + _length(load))])
            yield buffer, load

    with _ring(gpu) as ring:
        later = requests(ring)
        arriving = deque(islice(later, len(ring)))
        stream.synchronize()
        while arriving:
            buffer, load = arriving.popleft()
            buffer.receive(load)
            arriving.extend(islice(later, 1))
