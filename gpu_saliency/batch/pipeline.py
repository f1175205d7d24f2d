"""Carries out a task: reads its images, has them rendered in chunks, and writes the pictures."""

import errno
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from gpu_saliency.backends import get_backend
from gpu_saliency.batch.errors import OutputError
from gpu_saliency.batch.rendering import Chunk, Request, StageSeconds, render
from gpu_saliency.core.threads import map_ahead
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import EncodedImage, Job, Outcome, Report, RunConfig
from gpu_saliency.io import storage
from gpu_saliency.io.shards import CutShardError, ShardError

# A chunk ends with the image that takes its encoded bytes past this size.
CHUNK_BYTES = 4_000_000
_DISK_FULL_OR_READ_ONLY = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)

# Takes a shard's outcomes as they come, and the share of the shard that is done.
Collect = Callable[[list[Outcome], float], None]


def images_per_chunk(on_gpu: bool) -> int:
    """A GPU needs large batches. On CPUs, small chunks are shared more evenly among the cores."""
    return 128 if on_gpu else 16


def run_task(
    jobs: list[Job],
    config: RunConfig,
    backend: str,
    cores: int | None = None,
    collect: Collect | None = None,
) -> list[Report]:
    """Do a task in this process. At most ``cores`` threads compute, while others read or write."""
    chosen = get_backend(backend)
    render_here = partial(render, config=config, backend=backend, cores=cores)
    chunk_size, threads = images_per_chunk(chosen.on_gpu), (cores or 1) + 1
    reports = Pipeline(config, render_here, threads, chunk_size, collect).run(jobs)
    return with_backend(reports, chosen.name)


def with_backend(reports: list[Report], backend: str | None) -> list[Report]:
    for report in reports:
        report.backend = backend
    return reports


@dataclass
class Pipeline:
    """Chunks are rendered on ``threads`` threads, and their pictures are written in order."""

    config: RunConfig
    render: Callable[[Chunk], tuple[list[Outcome], StageSeconds]]
    threads: int
    chunk_size: int
    collect: Collect | None
    _seconds: StageSeconds = field(default_factory=lambda: defaultdict(float))

    def run(self, jobs: list[Job]) -> list[Report]:
        reports = [Report(job) for job in jobs]
        images = ((report, image) for report in reports for image in self._read(report))
        for _, group in itertools.groupby(self._rendered(images), lambda one: id(one[0])):
            report, *_ = first = next(group)
            try:
                self._write(report, (one[1:] for one in itertools.chain([first], group)))
            except OSError as error:
                report.fail(self._describe_write_error(error))
                if report is reports[-1]:
                    break  # The rest of a shard need not be computed.
        for report in reports:
            report.is_discarded |= bool(report.error and not report.images)
        reports[0].seconds = self._seconds
        return reports

    def _read(self, report: Report) -> Iterator[EncodedImage]:
        if known_error := report.job.conflict or report.job.input.error:
            report.fail(known_error)
            return
        try:
            yield from FORMATS[report.job.input.format].read(report, self.config)
        except CutShardError as error:  # The images before the cut are kept.
            report.error = str(error)
        except ShardError as error:
            report.fail(str(error))
        except (OSError, ValueError) as error:  # The ValueError is for a path with a null byte.
            self._stop_if_disk_is_full(error)
            report.fail(f"cannot open the file: {storage.cause(error)}")

    def _chunks(
        self, images: Iterator[tuple[Report, EncodedImage]]
    ) -> Iterator[list[tuple[Report, EncodedImage]]]:
        while True:
            chunk, size, start = [], 0, time.perf_counter()
            for report, image in images:
                chunk.append((report, image))
                content_bytes = len(image.content) if type(image.content) is bytes else 0
                size += max(content_bytes, image.extra_bytes)  # The extra holds the image too.
                if len(chunk) == self.chunk_size or size >= CHUNK_BYTES:
                    break
            self._seconds["reading"] += time.perf_counter() - start
            if not chunk:
                return
            yield chunk

    def _rendered(
        self, images: Iterator[tuple[Report, EncodedImage]]
    ) -> Iterator[tuple[Report, EncodedImage, Outcome]]:
        for chunk, (outcomes, seconds) in map_ahead(
            lambda chunk: (chunk, self.render(_requests(chunk, self.config))),
            self._chunks(images),
            self.threads,
        ):
            for stage, spent in seconds.items():
                self._seconds[stage] += spent
            remaining = iter(outcomes)
            for report, image in chunk:
                yield report, image, Outcome() if image.content is None else next(remaining)

    def _write(self, report: Report, images: Iterable[tuple[EncodedImage, Outcome]]) -> None:
        dataset_format = FORMATS[report.job.input.format]
        outcomes: list[Outcome] = []
        with closing(dataset_format.writer(dataset_format, report, self.config)) as writer:
            for image, outcome in images:
                start = time.perf_counter()
                outcome.member, outcome.key, outcome.row = image.member, image.key, image.row
                outcome.outputs = writer.add(image, outcome)
                self._seconds["writing"] += time.perf_counter() - start
                if image.content is None:
                    continue
                outcome.output_sizes = {k: len(outcome.pictures[k]) for k in outcome.outputs}
                outcome.pictures = {}
                outcomes.append(outcome)
                report.images += 1
                report.failed += outcome.error is not None
                report.has_transient_failure |= bool(outcome.error and not outcome.is_lasting)
                if self.collect and len(outcomes) > self.chunk_size:
                    self.collect(outcomes, image.progress)
                    outcomes = []
            report.outcomes, start = outcomes, time.perf_counter()
            if not report.is_discarded:
                writer.finish()
            self._seconds["writing"] += time.perf_counter() - start

    def _describe_write_error(self, error: OSError) -> str:
        """Describe one input's failure, or raise if every other input would fail too."""
        self._stop_if_disk_is_full(error)
        if (staging := self.config.staging) and not storage.at(staging).is_folder():
            raise OutputError(
                f"a worker cannot find {staging}: either its machine does not share that folder, "
                "or it was deleted, as another run's --overwrite does"
            ) from error
        return f"cannot write the output: {storage.cause(error)}"

    def _stop_if_disk_is_full(self, error: Exception) -> None:
        if getattr(error, "errno", None) in _DISK_FULL_OR_READ_ONLY:
            place = self.config.out if self.config.staging else "TMPDIR"
            raise OutputError(f"cannot write to {place}: {storage.cause(error)}") from error


def _requests(chunk: list[tuple[Report, EncodedImage]], config: RunConfig) -> Chunk:
    return [
        Request.of(image.content, image.member, report.job, config)
        for report, image in chunk
        if image.content is not None
    ]
