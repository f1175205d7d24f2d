"""Splits a call's images into chunks: to fit a GPU's memory, or to share among CPU threads."""

import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.images import Images

T = TypeVar("T")

# The limits of a chunk on a GPU. They are more than enough to keep any GPU busy.
_GPU_CHUNK_PIXELS = 2**28
_GPU_CHUNK_IMAGES = 4096
_NETWORK_CHUNK_IMAGES = 512  # for a method that runs a neural network
# The limits on a CPU. Small images share a chunk, as each chunk's Python overhead holds the GIL.
_CPU_CHUNK_PIXELS = 2**20
_CPU_CHUNK_IMAGES = 8


def map_chunks(
    work: Callable[[slice], T],
    images: Images,
    backend: Backend,
    threads: int | None = None,
    has_network: bool = False,
) -> list[T]:
    """Call `work` on consecutive slices that cover the images, and return its results.

    A slice that raises MemoryError is split in two, and each half is tried again.
    """
    if len(images) == 1:  # Skip the planning, which would add to the latency of one image.
        return [work(slice(0, 1))]
    pixels = images.sizes.prod(axis=1)
    threads = 1 if has_network else threads  # A network uses every core by itself.
    if backend.on_gpu:
        max_images = _NETWORK_CHUNK_IMAGES if has_network else _GPU_CHUNK_IMAGES
        # Host images take further GPU memory when they are uploaded, so their chunks are smaller.
        on_host = next(images.on_devices(), None) is None
        is_large = on_host and pixels.sum() > 2 * backend.batch_pixels
        chunks = _split(pixels, backend.batch_pixels if is_large else _GPU_CHUNK_PIXELS, max_images)
        # The caller's stream is current only on this thread, and more threads slow the uploads.
        threads = 1
    else:
        useful_threads = int(pixels.max(initial=0)) // backend.pixels_per_thread
        threads = max(min(threads or cpu_threads(), len(images), useful_threads), 1)
        # Aim for four or more chunks a thread, so that all threads finish at about the same time.
        max_images = min(len(images) // (4 * threads), _CPU_CHUNK_IMAGES)
        chunks = _split(pixels, _CPU_CHUNK_PIXELS, max_images)
    run = partial(_run_or_halve, work)
    results = _map_on_threads(run, chunks, threads) if threads > 1 else map(run, chunks)
    return list(itertools.chain.from_iterable(results))


def _split(pixels: Array, max_pixels: int, max_images: int) -> list[slice]:
    """Return consecutive slices within both limits. An image above them is a slice by itself."""
    ends, chunks, first = np.cumsum(pixels), [], 0
    while first < len(ends):
        limit = ends[first] - pixels[first] + max_pixels
        fitting = int(np.searchsorted(ends, limit, side="right")) - first
        chunks.append(slice(first, first + max(min(fitting, max_images), 1)))
        first = chunks[-1].stop
    return chunks


def _map_on_threads(work: Callable[[slice], T], chunks: list[slice], threads: int) -> list[T]:
    """Have threads pop chunks from one queue. A future for each would hold the GIL too long."""
    waiting, done = deque(chunks), {}

    def drain_queue() -> None:
        try:
            while True:
                try:
                    chunk = waiting.popleft()
                except IndexError:
                    return
                done[chunk.start] = work(chunk)
        finally:
            waiting.clear()  # After an error or Ctrl-C, this stops the other threads too.

    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(drain_queue) for _ in range(threads - 1)]
        drain_queue()
    for other in others:
        other.result()
    return [done[chunk.start] for chunk in chunks]


def _run_or_halve(work: Callable[[slice], T], chunk: slice) -> list[T]:
    try:
        return [work(chunk)]
    except MemoryError:
        if chunk.stop - chunk.start == 1:
            raise
    # Retry outside the `except` block, whose traceback keeps the failed attempt's arrays alive.
    middle = (chunk.start + chunk.stop) // 2
    first_half = _run_or_halve(work, slice(chunk.start, middle))
    return first_half + _run_or_halve(work, slice(middle, chunk.stop))
