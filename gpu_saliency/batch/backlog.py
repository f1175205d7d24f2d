"""The jobs that wait for a worker. A thread goes on planning them while the first are done."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack

from gpu_saliency.batch.disk_queue import DiskQueue
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import Job
from gpu_saliency.io import storage

# Work starts once this many jobs are planned. Until then a conflict refuses the whole run, and
# afterwards it fails only its own input.
_JOBS_BEFORE_START = 1000
# This much of a shard is enough work to be worth starting a process for.
_SHARD_BYTES_PER_PROCESS = 500_000


def weight_of(job: Job) -> int:
    """Return a job's share of the progress bar. A shard's bytes stand in for its images."""
    stamp = job.input.stamp
    return 1 + (stamp.size if stamp and FORMATS[job.input.format].is_shard else 0)


class Backlog:
    """The thread closes ``resources``, because it may still be using them when a run is stopped."""

    def __init__(self, jobs: Iterable[Job], resources: ExitStack, *, start_early: bool) -> None:
        self._jobs = DiskQueue[Job]()
        self._first: Job | None = None
        self._error: Exception | None = None
        self._may_start, self._resumed = threading.Event(), threading.Event()
        self._closed = threading.Event()
        self.is_complete = False
        # These describe all the jobs so far, including those that have been taken.
        self.weight = self.useful_processes = 0
        self.has_loose_files = self.has_remote_loose_files = False
        self._thread = threading.Thread(
            target=self._fill, args=(jobs, resources, start_early), daemon=True
        )
        self._thread.start()

    def __len__(self) -> int:
        return len(self._jobs) + (self._first is not None)

    def wait_for_start(self) -> None:
        """Wait until work may start, or raise why it may not."""
        self._may_start.wait()
        self.raise_error()

    def raise_error(self) -> None:
        """Raise the error that has ended the planning, if any has."""
        if self._error:
            raise self._error

    def resume_planning(self) -> None:
        """Planning pauses once work may start, so that the first workers get the cores."""
        self._resumed.set()

    def peek(self) -> Job | None:
        self._first = self._first or next(iter(self._jobs), None)
        return self._first

    def drop_first(self) -> None:
        self._first = None

    def close(self) -> None:
        self._closed.set()
        self.resume_planning()
        self._thread.join(timeout=1)  # The thread may be stuck in a request to a slow server.

    def _fill(self, jobs: Iterable[Job], resources: ExitStack, start_early: bool) -> None:
        try:
            with resources:
                for count, job in enumerate(jobs, 1):
                    if job.conflict and not self._may_start.is_set():
                        raise ValueError(f"{job.conflict} Nothing was changed.")
                    self._add(job)
                    if start_early and count == _JOBS_BEFORE_START:
                        self._may_start.set()
                        self._resumed.wait()
                    if self._closed.is_set():
                        return
                self.is_complete = True
                self._may_start.set()
                self._closed.wait()  # The run needs the resources until it ends.
        except Exception as error:
            self._error = error
        finally:
            self._may_start.set()

    def _add(self, job: Job) -> None:
        self.weight += weight_of(job)
        self.useful_processes += 1
        if not FORMATS[job.input.format].is_shard:
            self.has_loose_files = True
            self.has_remote_loose_files |= storage.at(job.input.location).is_remote
        elif stamp := job.input.stamp:
            self.useful_processes += stamp.size // _SHARD_BYTES_PER_PROCESS
        else:
            self.useful_processes += 1_000_000  # A shard of unknown size may be huge.
        self._jobs.append(job)
