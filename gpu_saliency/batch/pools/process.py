"""A worker process: its main loop, and the handle through which the command talks to it.

Each worker is a fresh interpreter, so nothing of CUDA is inherited. It reads requests from its
standard input and exits when that closes, so it never outlives the run, however the run ends. The
programs that a method has started end with it.
"""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

from gpu_saliency.backends import gpu_count
from gpu_saliency.batch.errors import FATAL_ERRORS, OutputError, TaskLostError
from gpu_saliency.batch.pipeline import Collect
from gpu_saliency.batch.pools.startup import start_backend
from gpu_saliency.datasets.jobs import Outcome

# The workers already fill the cores, so libraries get one thread, unless the user has set another.
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class _Progress(NamedTuple):
    """Some of a shard's outcomes, which are sent before the task's answer."""

    outcomes: list[Outcome]
    progress: float


class WorkerProcess:
    """Starts a worker. The environment variables in ``forced`` override even the user's."""

    def __init__(self, backend: str, forced: Mapping[str, str]) -> None:
        self.backend = backend
        self.alive = True
        self._requests: dict[int, tuple[Future[Any], Collect | None]] = {}
        self._numbers = itertools.count()
        self._lock, self._sending = threading.Lock(), threading.Lock()
        environment = WORKER_ENVIRONMENT | dict(os.environ) | dict(forced)
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        self.local_backend = backend  # What the worker calls it.
        if backend.startswith("cuda:") and (visible := _only_device(backend)):
            # With all the GPUs visible, CuPy would open a context on GPU 0 in every worker.
            environment["CUDA_VISIBLE_DEVICES"], self.local_backend = visible, "cuda:0"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            # Ctrl-C reaches only the command, which then stops its workers. And a program that
            # asks the terminal for input fails, where a background job would be suspended.
            start_new_session=True,
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        self._listener = threading.Thread(
            target=self._listen, args=(self._process.stdout,), daemon=True
        )
        self._listener.start()

    def request_count(self) -> int:
        return len(self._requests)

    def send(self, call: partial[Any], collect: Collect | None = None) -> Future[Any]:
        """Have the worker make a call, with the keywords ``backend`` and, if given, ``collect``."""
        number, future = next(self._numbers), Future[Any]()
        # It is pickled twice, so that a method which the worker cannot import fails only this call.
        request = pickle.dumps(partial(call, backend=self.local_backend))
        with self._lock:
            if not self.alive:
                future.set_exception(self._exit_error())
                return future
            self._requests[number] = future, collect
        # If the worker has just died, the listener fails the future.
        with self._sending, suppress(OSError, ValueError):
            pickle.dump((number, request, collect is not None), self._pipe)
            self._pipe.flush()
        return future

    def stop(self) -> None:
        self._process.kill()
        self._listener.join()
        with suppress(OSError):
            self._pipe.close()

    def _listen(self, answers: IO[bytes]) -> None:
        error = None
        with answers, suppress(EOFError, pickle.UnpicklingError):
            while not error:
                error = self._deliver(*pickle.load(answers))
        self._process.kill()
        _terminate_group(self._process.pid)
        self._process.wait()
        with self._lock:
            self.alive = False
        for future, _ in self._requests.values():
            future.set_exception(error or self._exit_error())

    def _deliver(self, number: int, answer: object) -> Exception | None:
        """Pass an answer on, or return why the worker must end."""
        future, collect = self._requests[number]
        if isinstance(answer, TaskLostError):
            return answer  # After a CUDA error, only a new process can go on.
        if collect and isinstance(answer, _Progress):
            try:
                collect(*answer)
            except OSError as error:
                return OutputError(f"cannot write to TMPDIR: {error.strerror}")
            return None
        del self._requests[number]
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)
        return None

    def _exit_error(self) -> TaskLostError:
        status = self._process.returncode
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        hint = ", as when memory runs out" if status == -9 else ""
        return TaskLostError(f"the worker process ended with {cause}{hint}")


def _only_device(backend: str) -> str | None:
    """Return the CUDA_VISIBLE_DEVICES that leaves only this GPU, if there is such a GPU."""
    index = backend.removeprefix("cuda:")
    if not index.isdecimal() or int(index) >= gpu_count():
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[int(index)].strip() if visible else str(int(index))


def _terminate_group(worker: int) -> None:
    """End what a worker has started. SIGTERM lets those programs remove their own files."""
    if sys.platform != "win32":
        with suppress(OSError):  # The group may be empty.
            os.killpg(worker, signal.SIGTERM)


def _private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the requests and answers to where no method, or child of one, can touch them."""
    requests, answers, nothing = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        # A forked child that held the answers' pipe open would hide the worker's death.
        os.register_at_fork(after_in_child=partial(os.dup2, nothing, requests))
        os.register_at_fork(after_in_child=partial(os.dup2, nothing, answers))
    return os.fdopen(requests, "rb"), os.fdopen(answers, "wb")


def serve() -> None:
    """A worker's main loop."""
    requests, answers = _private_pipes()
    lock = threading.Lock()

    def answer(number: int, message: object) -> None:
        with lock:
            pickle.dump((number, message), answers)
            answers.flush()

    def carry_out(number: int, request: bytes, collects: bool) -> None:
        call = None
        try:
            call = pickle.loads(request)
            if collects:
                call = partial(call, collect=lambda *part: answer(number, _Progress(*part)))
            answer(number, call())
        except BaseException as error:  # A user's function may call sys.exit.
            is_bad_backend = call and call.func is start_backend and isinstance(error, ValueError)
            is_expected = is_bad_backend or isinstance(error, FATAL_ERRORS)
            answer(number, error if is_expected else TaskLostError.of(error))

    threads = ThreadPoolExecutor(max_workers=1024)  # The dispatcher limits the number of tasks.
    try:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                threads.submit(carry_out, *pickle.load(requests))
    finally:
        _terminate_group(os.getpid())
        os._exit(1)
