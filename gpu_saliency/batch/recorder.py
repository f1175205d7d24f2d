"""Adds the workers' reports to the manifest, and counts them for the summary."""

import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator

from gpu_saliency.batch.folder import RunFolder
from gpu_saliency.batch.summary import DOUBTFUL_BELOW, RunSummary
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import Input, Outcome, Report, RunConfig
from gpu_saliency.io.links import is_table_name
from gpu_saliency.io.manifest.fields import FORMAT, VERSION, Line, ShardFields

_LINES_PER_WRITE = 256
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Recorder:
    """Each line gets a later time than ``newest_time`` and all before it, even on a slow clock."""

    def __init__(
        self,
        folder: RunFolder,
        config: RunConfig,
        newest_time: float,
        summary: RunSummary,
        on_failure: Callable[[str, str], None],
    ) -> None:
        self._folder, self._config, self._time = folder, config, newest_time
        self._summary, self._on_failure = summary, on_failure
        # Every line ends with the same settings, which are encoded only once.
        self._ending = f',"settings":{_encode(config.settings.recorded)}}}\n'

    def record(self, reports: list[Report]) -> None:
        self._append(line for report in reports for line in self._lines(report))

    def record_again(self, lines: Iterable[Line]) -> None:
        """Append changed copies of earlier lines, which then supersede those."""
        self._append(_encode(line | {"time": self._next_time()}) + "\n" for line in lines)

    def _append(self, lines: Iterator[str]) -> None:
        while text := "".join(itertools.islice(lines, _LINES_PER_WRITE)):
            self._folder.append(text.encode())

    def _lines(self, report: Report) -> Iterator[str]:
        summary, path = self._summary, report.job.input.path
        summary.not_images += report.not_images
        if report.seconds:
            summary.stage_seconds.update(report.seconds)
            summary.backends.update(filter(None, (report.backend or "").split(",")))
        if report.job.keeps_result and (error := _failure_of_whole_input(report)):
            summary.failed += 1
            self._on_failure(path, f"{error} (its earlier result is kept)")
            return
        # The file gets a line of its own for an error, to cancel an earlier one, or if empty.
        own = [Outcome(report.error)]
        if report.images and not (report.error or report.job.was_unreadable):
            own = []
        outcomes, count = ((), 0) if report.is_discarded else (report.outcomes, report.images)
        for number, outcome in enumerate(itertools.chain(outcomes, own), 1):
            name = path if outcome.member is None else f"{path}::{outcome.member}"
            yield self._line(report, name, outcome, number, is_last=number == count + len(own))
            if outcome.error is not None:
                summary.failed += 1
                self._on_failure(name, outcome.error)
            elif outcome.size:
                summary.done += 1
                if "cutout" in outcome.outputs and not self._config.settings.method.takes_prompts:
                    summary.cutouts += 1
                    summary.doubtful += (outcome.confidence or 0) < DOUBTFUL_BELOW

    def _line(
        self, report: Report, name: str, outcome: Outcome, number: int, *, is_last: bool
    ) -> str:
        job, source = report.job, report.job.input
        is_all_ok = not (report.error or report.failed)
        is_shard = FORMATS[source.format].is_shard
        # A loose file's failure costs little to try again, and a shard's costs all its images.
        is_final = is_all_ok or (is_shard and not (report.error or report.has_transient_failure))
        # An input that has failed does not keep a name under which it never wrote anything.
        owns_name = job.owns_name or is_final or report.shard_file is not None
        size, version = report.download_stamp or source.stamp or (None, None)
        crc32, checksum_bytes = report.checksum or (None, None)
        line = {
            "format": FORMAT,
            "version": VERSION,
            "input": name,
            "row": outcome.row,
            "subset_row": None if source.members is None or outcome.row is None else number - 1,
            **outcome.findings(),
            "key": outcome.key if is_shard else _table_row(source),
            "outputs": outcome.outputs,
            "cutout": job.cutout._asdict() if "cutout" in job.kinds else None,
            "crops": outcome.crops,
            "boxes": job.boxes and job.boxes.get(outcome.member),
            "boxes_digest": job.boxes_digest,
            "time": self._next_time(),
            "backend": report.backend,
            "name": job.name if owns_name else None,
            "mark": str(self._config.mark(job)),
            "list": source.list_file,
            "list_line": source.list_line,
            "moved_from": job.moved_from,
            "input_size": size,
            "input_stamp": version,
            "input_checksum": crc32,
            "input_checksum_bytes": checksum_bytes,
            "linked_files": report.linked_files,
            "output_sizes": outcome.output_sizes,
            "max_pixels": self._config.max_pixels,
            "finished": is_final and is_last,
            "shard": _shard_fields(report, is_all_ok and is_last) if is_shard else None,
        }
        return _encode(line)[:-1] + self._ending

    def _next_time(self) -> float:
        self._time = round(max(time.time(), self._time + 1e-6), 6)
        return self._time


def _table_row(source: Input) -> str | None:
    """A link from a table goes by its row, as it does in img2dataset's output."""
    is_link = source.list_file and is_table_name(source.list_file)
    return str(source.list_line - 1) if is_link and source.list_line else None


def _failure_of_whole_input(report: Report) -> str | None:
    if report.is_discarded:
        return report.error
    if FORMATS[report.job.input.format].is_shard or not report.failed:
        return None
    return next(iter(report.outcomes)).error


def _shard_fields(report: Report, is_complete: bool) -> ShardFields:
    job, failed = report.job, None if report.error else report.failed
    return {
        "input": job.input.path,
        "format": job.input.format,
        "output": report.shard_file,
        "output_size": report.shard_size,
        "saved": list(job.kinds),
        "failed": job.earlier_failures if report.is_discarded else failed,
        "complete": is_complete,
    }
