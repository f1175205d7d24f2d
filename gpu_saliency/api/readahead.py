"""The pipeline behind ``detect_all``: load images, group them into batches, analyse those.

Only the caller's thread moves work between the queues, inside ``next``. Worker threads never wait
for each other or for the caller, so they cannot deadlock, and they go idle if the caller stops.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from gpu_saliency.backends import Backend, get_backend
from gpu_saliency.core import arrays
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.samples import Sample, Source, source_of
from gpu_saliency.engine.loading import BatchBuilder, ReadOptions, load, snapshot_encoded
from gpu_saliency.methods import Method
from gpu_saliency.results.result import Result, results_of

T = TypeVar("T")

THREAD_NAME = "gpu-saliency-detect"
# Batches in flight on a GPU: one uploads while another computes and a third downloads.
_GPU_BATCHES = 3
# The most pixels in each queue. Without it, many cores with huge images would take gigabytes.
_QUEUE_PIXELS = 200_000_000
# An idle GPU takes a partial batch after this long, so a slow source like a camera is not delayed.
_PATIENCE_SECONDS = 0.02


# A sample, and the CUDA stream that is copying its pixels, or None if they are on the host.
_Loaded = tuple[Sample, Any]


class ReadAhead:
    """Analyses an iterator of images in order, and loads later images in the meantime."""

    def __init__(
        self, method: Method, backend: str, options: ReadOptions, maps: str = "float32"
    ) -> None:
        self._method, self._maps = method, maps
        self._backend_name = backend
        self._options = options
        self._threads = cpu_threads()
        self._loading_pool = ThreadPoolExecutor(self._threads, THREAD_NAME)
        # The keys say whether the backend is a GPU.
        self._analysis_pools: dict[bool, ThreadPoolExecutor] = {
            False: ThreadPoolExecutor(1 if method.has_network else self._threads, THREAD_NAME),
            True: ThreadPoolExecutor(1 if method.has_network else _GPU_BATCHES, THREAD_NAME),
        }
        self._loading: deque[Future[_Loaded]] = deque()
        self._running: deque[tuple[Future[list[Result]], int]] = deque()
        # Images that are still loading are assumed to be as large as the last one that loaded.
        self._recent_pixels = _QUEUE_PIXELS
        self._batch = BatchBuilder()
        self._batch_started = 0.0
        self._target: tuple[Backend, Any] | None = None  # the batch's backend and stream

    def run(self, images: Iterator[Any]) -> Iterator[Result]:
        position = 0
        while True:
            try:
                image = snapshot_encoded(next(images))
            except Exception as error:
                # Even if the iterator raised an error, first yield the results of earlier images.
                yield from self._advance(drain=True)
                if isinstance(error, StopIteration):
                    return
                raise
            self._loading.append(self._start_loading(image, source_of(image, position)))
            position += 1
            yield from self._advance(drain=False)

    def stop(self) -> None:
        # The garbage collector may call this on a worker thread, which cannot wait for itself.
        wait = not threading.current_thread().name.startswith(THREAD_NAME)
        pools = [self._loading_pool, *self._analysis_pools.values()]
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown(wait=wait)

    def _start_loading(self, image: object, source: Source) -> Future[_Loaded]:
        if isinstance(image, str | os.PathLike | bytes):
            return self._loading_pool.submit(self._load, image, source)
        # Load anything else now: the iterator's next step may overwrite an array or close an image.
        return _completed_future(self._load(image, source))

    def _load(self, image: object, source: Source) -> _Loaded:
        sample = load(image, source, self._options)
        on_device = arrays.is_on_device(sample.template)
        return sample, _current_stream(sample.template) if on_device else None

    def _advance(self, *, drain: bool) -> Iterator[Result]:
        """Move finished work along, and wait where a queue is full. `drain` waits for all of it."""
        while self._loading and (drain or self._loading[0].done() or self._loading_is_full()):
            self._add_to_batch(*self._loading.popleft().result())
            yield from self._yield_finished(drain=False)
        waited = time.monotonic() - self._batch_started
        if drain or (not self._running and waited > _PATIENCE_SECONDS):
            self._submit_batch()
        yield from self._yield_finished(drain=drain)

    def _loading_is_full(self) -> bool:
        count = len(self._loading)
        return count >= 2 * self._threads or count * self._recent_pixels >= _QUEUE_PIXELS

    def _add_to_batch(self, sample: Sample, stream: Any) -> None:
        if sample.error is None:
            self._recent_pixels = sample.full_size[0] * sample.full_size[1]
            target = get_backend(self._backend_name, like=sample.template), stream
            if target != self._target:
                self._submit_batch()
                self._target = target
        if not self._batch.samples:
            self._batch_started = time.monotonic()
        self._batch.add(sample)
        # A CPU gains little from batches, so it starts on each image at once.
        backend = self._target[0] if self._target else None
        if backend is None or not backend.on_gpu or self._batch.is_full(backend):
            self._submit_batch()

    def _submit_batch(self) -> None:
        batch, self._batch = self._batch, BatchBuilder()
        if not batch.samples:
            return
        first = next((sample for sample in batch.samples if sample.error is None), None)
        future: Future[list[Result]]
        if self._target is None or first is None:
            future = _completed_future([Result(sample) for sample in batch.samples])
        elif self._target[1] is None:
            backend = self._target[0]
            pool = self._analysis_pools[backend.on_gpu]
            future = pool.submit(results_of, batch.samples, self._method, backend, self._maps)
        else:
            # Arrays on a GPU are analysed on this thread, where the caller's stream is current.
            backend, stream = self._target
            if stream != _current_stream(first.template):
                stream.synchronize()
            future = _completed_future(results_of(batch.samples, self._method, backend, self._maps))
        self._running.append((future, batch.pixels))

    def _yield_finished(self, *, drain: bool) -> Iterator[Result]:
        while self._running and (drain or self._running[0][0].done() or self._running_is_full()):
            results = deque(self._running.popleft()[0].result())
            while results:
                yield results.popleft()

    def _running_is_full(self) -> bool:
        if self._target is not None and self._target[0].on_gpu:
            return len(self._running) >= _GPU_BATCHES
        pixels = sum(pixels for _, pixels in self._running)
        return len(self._running) >= 2 * self._threads or pixels >= _QUEUE_PIXELS


def _completed_future(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def _current_stream(array: Any) -> Any:
    if arrays.is_tensor(array):
        return sys.modules["torch"].cuda.current_stream(array.device)
    return sys.modules["cupy"].cuda.get_current_stream(array.device.id)
