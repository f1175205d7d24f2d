"""The workers of an existing Dask cluster. They must see the same paths as this machine."""

import asyncio
import logging
import pickle
import time
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from gpu_saliency.batch.errors import FATAL_ERRORS, TaskLostError
from gpu_saliency.batch.pipeline import Collect, run_task
from gpu_saliency.batch.pools.startup import BackendInfo, start_backend
from gpu_saliency.core.errors import BackendError
from gpu_saliency.core.extras import require
from gpu_saliency.datasets.jobs import Job, Report, RunConfig
from gpu_saliency.methods import Method

Answer = TypeVar("Answer")

_RECOUNT_SECONDS = 5
_LOST = "the connection to the Dask scheduler was lost"


class ClusterPool:
    """Has the interface of `LocalPool`. Each worker chooses its own backend by the given name."""

    def __init__(self, address: str, backend: str, method: Method) -> None:
        distributed = require("distributed", "dask")
        self._backend, self._method = backend, method
        for name in ("distributed.client", "tornado.application", "asyncio"):
            logging.getLogger(name).addFilter(_is_not_about_lost_connection)
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except OSError as error:
            raise ConnectionError(f"No Dask scheduler answers at {address}: {error}") from error
        self._executor = self._client.get_executor(pure=False)
        self._threads = 0
        self._counted = -float("inf")

    def start(self) -> BackendInfo:
        """Wait for the first worker, which may still be in a queue, and try the backend there."""
        try:
            self._submit(partial(self._method.prepare)).result()
            return self._submit(partial(start_backend, self._method, self._backend)).result()
        except (*FATAL_ERRORS, OSError, ValueError):
            raise
        except Exception as error:  # As when the workers have another version of a module.
            raise BackendError(f"A Dask worker cannot start: {TaskLostError.of(error)}.") from error

    def warm_up(self) -> None:
        """Each machine compiles for itself, with its first task."""

    def scale(self, useful_processes: int, is_remote: bool) -> None:
        """A run does not change the size of the cluster."""

    def workers(self) -> int:
        return 1  # The scheduler chooses the worker, so a task is alone only if no other runs.

    def slots(self) -> int:
        """Allow two tasks for each thread, so that none waits for the scheduler."""
        if time.monotonic() - self._counted > _RECOUNT_SECONDS:  # Workers come and go.
            self._check_connection()
            try:
                self._threads = sum(self._client.nthreads().values())
            except OSError as error:
                raise ConnectionError(_LOST) from error
            self._counted = time.monotonic()
        return 2 * max(self._threads, 1)

    def submit(
        self, jobs: list[Job], config: RunConfig, collect: Collect, spread: bool
    ) -> Future[list[Report]]:
        return self._submit(partial(run_task, jobs, config, self._backend))

    def close(self) -> None:
        self._client.close()

    def _submit(self, call: partial[Answer]) -> Future[Answer]:
        self._check_connection()
        future: Future[Answer] = self._executor.submit(_PickledCall(pickle.dumps(call)))
        return future

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ConnectionError(_LOST)


def _is_not_about_lost_connection(record: logging.LogRecord) -> bool:
    """Drop the traceback that Dask logs for each broken call. The run reports the loss once."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, OSError | asyncio.CancelledError)


class _PickledCall:
    """A call that only a worker unpickles.

    So the scheduler need not import a user's method, and no signed URL reaches Dask's logs.
    """

    def __init__(self, call: bytes) -> None:
        self._call = call

    def __call__(self) -> Any:
        return pickle.loads(self._call)()
