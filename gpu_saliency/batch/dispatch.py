"""Keeps the workers busy. A task is what one worker gets at once: some image files, or a shard."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from gpu_saliency.batch.backlog import Backlog, weight_of
from gpu_saliency.batch.disk_queue import DiskQueue
from gpu_saliency.batch.errors import FATAL_ERRORS, TaskLostError
from gpu_saliency.batch.pipeline import CHUNK_BYTES
from gpu_saliency.batch.pools.cluster import ClusterPool
from gpu_saliency.batch.pools.local import LocalPool
from gpu_saliency.batch.summary import RunSummary
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import Job, Outcome, Report, RunConfig
from gpu_saliency.io import storage

Pool = LocalPool | ClusterPool

_UPDATE_SECONDS = 0.25
_BACKLOG_POLL_SECONDS = 0.02
# If every running task is lost this many times in a row, the inputs are not the cause.
_MOST_LOST_ROUNDS = 5


class _RunningTask:
    """A shard's outcomes arrive while it runs, and wait on disk until it has ended."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs, self.weight = jobs, sum(map(weight_of, jobs))
        self.images, self.progress = 0, 0.0
        self._collected = DiskQueue[list[Outcome]]()

    def collect(self, outcomes: list[Outcome], progress: float) -> None:
        self._collected.append(outcomes)
        self.images, self.progress = self.images + len(outcomes), progress

    def answer(self, future: Future[list[Report]]) -> list[Report] | TaskLostError:
        try:
            reports = future.result()
        except FATAL_ERRORS:
            raise
        except Exception as error:
            return TaskLostError.of(error)
        collected = itertools.chain.from_iterable(self._collected)
        reports[0].outcomes = itertools.chain(collected, reports[0].outcomes)
        return reports


@dataclass
class Dispatcher:
    pool: Pool
    backlog: Backlog
    config: RunConfig
    files_per_task: int
    summary: RunSummary
    on_update: Callable[[RunSummary], None]

    def reports(self) -> Iterator[list[Report]]:
        """Do all the jobs, and yield each task's reports as it ends."""
        self._started, self._weight_done = time.monotonic(), 0
        self._running: dict[Future[list[Report]], _RunningTask] = {}
        lost_jobs: list[Job] = []
        losses_in_a_row = 0
        for task, answer in self._run(self._next_task, self.pool.slots, may_spread=True):
            if not isinstance(answer, TaskLostError):
                self._weight_done, losses_in_a_row = self._weight_done + task.weight, 0
                yield answer
                continue
            lost_jobs += task.jobs
            losses_in_a_row += 1
            if losses_in_a_row > _MOST_LOST_ROUNDS * self.pool.slots():
                raise TaskLostError(f"every task fails: {answer}")

        # Retry each lost job alone in a worker, so that only the one that kills it fails.
        retries = ([job] for job in lost_jobs)
        for task, answer in self._run(
            lambda: next(retries, []), self.pool.workers, may_spread=False
        ):
            self._weight_done += task.weight
            yield answer if isinstance(answer, list) else [Report(task.jobs[0]).fail(str(answer))]
        self._update()

    def _next_task(self) -> list[Job]:
        """Take a shard or some files. The last tasks are short, so all the workers end together."""
        most_files = min(self.files_per_task, len(self.backlog) // (2 * self.pool.slots()))
        jobs: list[Job] = []
        size = 0
        while job := self.backlog.peek():
            is_shard = FORMATS[job.input.format].is_shard
            if jobs and is_shard:
                break
            self.backlog.drop_first()
            jobs.append(job)
            size += job.input.stamp.size if job.input.stamp else 0
            if is_shard or len(jobs) >= most_files or size >= CHUNK_BYTES:
                break
        return jobs

    def _run(
        self, next_task: Callable[[], list[Job]], limit: Callable[[], int], *, may_spread: bool
    ) -> Iterator[tuple[_RunningTask, list[Report] | TaskLostError]]:
        """Keep up to ``limit()`` tasks running, until there are no more."""
        running, backlog = self._running, self.backlog
        has_remote_out = storage.at(self.config.out).is_remote
        while True:
            is_planned = backlog.is_complete  # Read first, so that no last job is overlooked.
            backlog.raise_error()
            # Each loose file that is read or written remotely takes a request. A shard takes few.
            is_remote = (
                backlog.has_loose_files if has_remote_out else backlog.has_remote_loose_files
            )
            self.pool.scale(backlog.useful_processes, is_remote)
            while len(running) < limit() and (jobs := next_task()):
                task = _RunningTask(jobs)
                spread = may_spread and self._is_too_large_for_one_worker(task)
                running[self.pool.submit(jobs, self.config, task.collect, spread)] = task
            if is_planned and not running:
                return
            lacks_jobs = not is_planned and len(running) < limit()
            timeout = _BACKLOG_POLL_SECONDS if lacks_jobs else _UPDATE_SECONDS
            if not running:
                time.sleep(timeout)
            done = wait(running, timeout, FIRST_COMPLETED).done
            if done or lacks_jobs or any(task.images for task in running.values()):
                backlog.resume_planning()
            for future in done:
                task = running.pop(future)
                yield task, task.answer(future)
            self._update()

    def _is_too_large_for_one_worker(self, task: _RunningTask) -> bool:
        """Say whether a shard would keep its worker busy after all the others have ended."""
        workers, weight_left = self.pool.workers(), self.backlog.weight - self._weight_done
        is_shard = FORMATS[task.jobs[0].input.format].is_shard
        return is_shard and workers > 1 and task.weight * workers > weight_left

    def _update(self) -> None:
        summary, running = self.summary, self._running.values()
        summary.unrecorded = sum(task.images for task in running)
        if self.backlog.is_complete:
            weight = self._weight_done + sum(task.weight * task.progress for task in running)
            summary.fraction = min(1.0, weight / (self.backlog.weight or 1))
        summary.seconds = time.monotonic() - self._started
        self.on_update(summary)
