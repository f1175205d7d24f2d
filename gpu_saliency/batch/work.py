"""The unit of work. A worker runs several tasks on threads, so that their stages overlap."""

import errno
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_saliency.backends import get_backend
from gpu_saliency.batch.formats import FORMATS
from gpu_saliency.batch.formats.base import Entry, Pictures
from gpu_saliency.batch.jobs import JobResult, Outcome, OutputError, Report, Task
from gpu_saliency.batch.rendering import Order, Rendered, render
from gpu_saliency.core.samples import Sample
from gpu_saliency.io import storage
from gpu_saliency.io.scratch import map_ahead
from gpu_saliency.io.shards import CutShardError, ShardError
from gpu_saliency.methods import METHODS, Method
from gpu_saliency.results.result import results_of

# Images go on in chunks of at most this many encoded bytes, and one image more.
CHUNK_BYTES = 4_000_000
_HOPELESS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)

# Takes the outcomes of a shard as they come, and the share of it that is done.
Collect = Callable[[list[Outcome], float], None]


class Probe(NamedTuple):
    backend: str
    on_gpu: bool
    must_compile: bool


def probe(method: Method, backend: str) -> Probe:
    """Start a backend. To have come this far, the worker has found the method too."""
    chosen = get_backend(backend)
    return Probe(chosen.name, chosen.on_gpu, chosen.must_compile)


def warm_up(method: Method, backend: str) -> None:
    """Compile a built-in method's loops. A user's own code is given only the user's images."""
    if type(method) in map(type, METHODS.values()):
        noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
        results_of([Sample(None, noise)], method, get_backend(backend), "uint8")


def chunk_images(on_gpu: bool) -> int:
    """How many images go together. A GPU wants batches, and on a CPU short tasks share best."""
    return 128 if on_gpu else 16


def process(
    task: Task, backend: str, cores: int | None = None, collect: Collect | None = None
) -> Report:
    """Carry out a task in this process.

    At most ``cores`` of its threads compute at once, and the others read or write.
    """
    chosen = get_backend(backend)
    here = partial(render, backend=backend, cores=cores)
    report = Conversion(task, here, (cores or 1) + 1, chunk_images(chosen.on_gpu), collect).run()
    report.backends = {chosen.name}
    return report


class _Item(NamedTuple):
    result: JobResult
    entry: Entry


class Conversion:
    """Reads a task's images, has chunks of them rendered, and writes what comes back in order."""

    def __init__(
        self,
        task: Task,
        render: Callable[[Order], Rendered],
        threads: int,
        chunk_size: int,
        collect: Collect | None,
    ) -> None:
        self._task, self._render, self._collect = task, render, collect
        self._threads, self._chunk_size = threads, chunk_size
        self._outcomes: list[Outcome] = []
        self._seconds: Counter[str] = Counter()

    def run(self) -> Report:
        results = [JobResult(job) for job in self._task.jobs]
        items = (_Item(result, entry) for result in results for entry in self._read(result))
        for _, group in itertools.groupby(self._rendered(items), lambda one: id(one[0].result)):
            first = next(group)
            result = first[0].result
            try:
                self._write(result, itertools.chain([first], group))  # noqa: B031
            except OSError as error:
                result.fail(self._write_failure(error))
                if result is results[-1]:
                    break  # The rest of a shard need not be computed.
        for result in results:
            result.stands &= not (result.error and not result.images)
        return Report(set(), results, self._outcomes, self._seconds)

    def _read(self, result: JobResult) -> Iterator[Entry]:
        found = result.job.input
        if found.error:
            result.fail(found.error)
            return
        try:
            yield from FORMATS[found.format].read(result, self._task)
        except CutShardError as error:
            result.error = str(error)
        except ShardError as error:
            result.fail(str(error))
        except (OSError, ValueError) as error:  # The ValueError is for a path with a null byte.
            self._stop_if_hopeless(error)
            result.fail(f"cannot open the file: {storage.cause(error)}")

    def _chunks(self, items: Iterator[_Item]) -> Iterator[list[_Item]]:
        while True:
            chunk, size, start = [], 0, time.perf_counter()
            for item in items:
                chunk.append(item)
                content = item.entry.content
                size += max(item.entry.note_bytes, len(content) if type(content) is bytes else 0)
                if len(chunk) == self._chunk_size or size >= CHUNK_BYTES:
                    break
            self._count("reading", start)
            if not chunk:
                return
            yield chunk

    def _rendered(self, items: Iterator[_Item]) -> Iterator[tuple[_Item, Outcome, Pictures]]:
        task = self._task

        def order(chunk: list[_Item]) -> tuple[list[_Item], Rendered]:
            images = [
                (entry.content, result.job.kinds, task.mark(result.job))
                for result, entry in chunk
                if entry.content is not None
            ]
            return chunk, self._render(Order(images, task.settings, task.max_pixels))

        for chunk, rendered in map_ahead(order, self._chunks(items), self._threads):
            self._seconds.update(rendered.seconds)
            images = iter(rendered.images)
            for item in chunk:
                yield item, *((Outcome(), {}) if item.entry.content is None else next(images))

    def _write(self, result: JobResult, images: Iterable[tuple[_Item, Outcome, Pictures]]) -> None:
        holder = FORMATS[result.job.input.format]
        with closing(holder.writer(holder, result, self._task)) as writer:
            for (_, entry), outcome, pictures in images:
                start = time.perf_counter()
                outcome.member, outcome.key, outcome.row = entry.member, entry.key, entry.row
                names = writer.add(entry, outcome, pictures)
                self._count("writing", start)
                if entry.content is None:
                    continue
                outcome.outputs = names
                outcome.output_sizes = {kind: len(pictures[kind]) for kind in names}
                self._outcomes.append(outcome)
                result.images += 1
                result.failed += outcome.error is not None
                if self._collect and len(self._outcomes) > self._chunk_size:
                    self._collect(self._outcomes, entry.progress)
                    self._outcomes = []
            start = time.perf_counter()
            if result.stands:
                writer.finish()
            self._count("writing", start)

    def _count(self, stage: str, start: float) -> None:
        self._seconds[stage] += time.perf_counter() - start  # type: ignore[assignment]

    def _write_failure(self, error: OSError) -> str:
        """Describe one input's failure, or raise if every other input would fail too."""
        self._stop_if_hopeless(error)
        if (staging := self._task.staging) and not storage.is_folder(staging):
            raise OutputError(
                f"a worker finds no {staging}: either its machine does not share that folder, or "
                "it was deleted, as another run's --overwrite does"
            ) from error
        return f"cannot write the output: {storage.cause(error)}"

    def _stop_if_hopeless(self, error: Exception) -> None:
        if getattr(error, "errno", None) in _HOPELESS:
            place = self._task.out if self._task.staging else "TMPDIR"
            raise OutputError(f"cannot write to {place}: {storage.cause(error)}") from error
