"""Worker processes on this machine.

Threads alone would not do: Pillow and the Python between the stages hold the GIL for part of every
file.
"""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, cast

from gpu_saliency.batch.errors import TaskLostError
from gpu_saliency.batch.pipeline import Collect, Pipeline, images_per_chunk, run_task, with_backend
from gpu_saliency.batch.pools.process import WorkerProcess
from gpu_saliency.batch.pools.startup import BackendInfo, start_backend, warm_up
from gpu_saliency.batch.rendering import Chunk, StageSeconds, render
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.errors import BackendError
from gpu_saliency.datasets.jobs import Job, Outcome, Report, RunConfig
from gpu_saliency.methods import Method

# Decoding and encoding hold the GIL for about a quarter of their time (see benchmarks/pipeline.py),
# and the Python between them holds it too. So one process can keep only about two cores busy.
_CORES_PER_GPU_PROCESS = 2
_MOST_PROCESSES_PER_GPU = 8  # Each takes GPU memory for its own CUDA context.
# A core computes one task at a time, while its other tasks wait for a disk or for the network.
_TASKS_PER_CORE = 2
_REMOTE_TASKS_PER_CORE = 8
# Without this, a neural network could start a thread for each core in every process.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "GPU_SALIENCY_THREADS"), "1")


class LocalPool:
    """Runs tasks on one or more backends. ``workers`` is the number of processes for each."""

    def __init__(self, backends: Sequence[str], workers: int | None, method: Method) -> None:
        self._requested, self._method = workers, method
        self._forced = _ONE_THREAD if method.has_network else {}
        self._processes = [WorkerProcess(backend, self._forced) for backend in backends]
        self._starting = [worker.send(partial(start_backend, method)) for worker in self._processes]
        self._lock = threading.Lock()
        self._closed = False
        self._cores, self._tasks_per_core = 1, _TASKS_PER_CORE

    def start(self) -> BackendInfo:
        """Wait until each backend runs, or raise why it cannot."""
        for worker, answer in zip(self._processes, self._starting, strict=True):
            try:
                info: BackendInfo = answer.result()
            except TaskLostError as error:
                raise BackendError(
                    f"Cannot start the {worker.backend} backend: {error}."
                ) from error
            except BackendError as error:  # A worker that sees one GPU knows it as cuda:0.
                raise BackendError(
                    str(error).replace(worker.local_backend, worker.backend)
                ) from None
            if not worker.backend.startswith("cuda:"):
                worker.backend = info.name
        self._on_gpu = info.on_gpu
        self._backends = [worker.backend for worker in self._processes]
        return info

    def warm_up(self) -> None:
        """Let one worker compile before the others start, so that they find its cache."""
        with suppress(TaskLostError):  # The images will meet the same error, and report it.
            self._processes[0].send(partial(warm_up, self._method)).result()

    def scale(self, useful_processes: int, is_remote: bool) -> None:
        """Add processes until every core has work, or there is too little work for more."""
        backends, cores = self._backends, cpu_threads()
        if self._on_gpu:
            # Each process would load its own copy of a network.
            most = 1 if self._method.has_network else _MOST_PROCESSES_PER_GPU
            each = math.ceil(cores / len(backends) / _CORES_PER_GPU_PROCESS)
            count = len(backends) * (self._requested or min(each, most))
        else:
            count = cores = len(backends) * self._requested if self._requested else cores
        with self._lock:
            for index in range(len(self._processes), min(count, useful_processes)):
                self._processes.append(WorkerProcess(backends[index % len(backends)], self._forced))
        self._cores = math.ceil(cores / count)
        self._tasks_per_core = _REMOTE_TASKS_PER_CORE if is_remote else _TASKS_PER_CORE

    def workers(self) -> int:
        return len(self._processes)

    def slots(self) -> int:
        """Return how many tasks should be running at once."""
        return len(self._processes) * self._cores * self._tasks_per_core

    def submit(
        self, jobs: list[Job], config: RunConfig, collect: Collect, spread: bool
    ) -> Future[list[Report]]:
        """With ``spread``, all the workers render the task, and this process reads and writes."""
        future = Future[list[Report]]()
        if spread:
            arguments = jobs, config, collect, future
            threading.Thread(target=self._spread, args=arguments, daemon=True).start()
            return future
        worker, answer = self._send(partial(run_task, jobs, config, cores=self._cores), collect)

        def pass_on(answer: Future[list[Report]]) -> None:
            if error := answer.exception():
                future.set_exception(error)
            else:
                future.set_result(with_backend(answer.result(), worker.backend))

        answer.add_done_callback(pass_on)
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._processes:
            worker.stop()

    def _send(
        self, call: partial[Any], collect: Collect | None = None
    ) -> tuple[WorkerProcess, Future[Any]]:
        """Replace the workers that have died, and send a call to the least busy one."""
        with self._lock:
            for index, worker in enumerate(self._processes):
                if not (worker.alive or self._closed):
                    worker.stop()
                    self._processes[index] = WorkerProcess(worker.backend, self._forced)
            worker = min(self._processes, key=WorkerProcess.request_count)
            return worker, worker.send(call, collect)

    def _spread(
        self, jobs: list[Job], config: RunConfig, collect: Collect, future: Future[list[Report]]
    ) -> None:
        backends = set()

        def render_in_a_worker(chunk: Chunk) -> tuple[list[Outcome], StageSeconds]:
            worker, answer = self._send(partial(render, chunk, config, cores=self._cores))
            backends.add(worker.backend)
            return cast(tuple[list[Outcome], StageSeconds], answer.result())

        threads = len(self._processes) * self._cores * (_TASKS_PER_CORE + 1)
        chunk_size = images_per_chunk(self._on_gpu)
        try:
            reports = Pipeline(config, render_in_a_worker, threads, chunk_size, collect).run(jobs)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(with_backend(reports, ",".join(sorted(backends)) or None))
