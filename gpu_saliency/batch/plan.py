"""Turns the inputs into the jobs that are left to do. Planning changes nothing on disk."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpu_saliency.batch.boxes import RunBoxes
from gpu_saliency.batch.history import History
from gpu_saliency.batch.inputs import Inputs
from gpu_saliency.batch.moves import Moves, is_gone
from gpu_saliency.batch.names import Names
from gpu_saliency.batch.resume import ExistingOutputs
from gpu_saliency.batch.summary import RunSummary
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import SOURCE, Job
from gpu_saliency.io import storage
from gpu_saliency.io.manifest.fields import Line, checksum_of, is_file_error, stamp_of
from gpu_saliency.io.temporary_index import pack
from gpu_saliency.results.products import Cutout


@dataclass
class Planner:
    inputs: Inputs
    history: History
    names: Names
    moves: Moves
    outputs: ExistingOutputs
    summary: RunSummary
    cutout: Cutout
    on_failure: Callable[[str, str], None]
    boxes: RunBoxes | None

    def jobs(self, kinds: tuple[str, ...], part: int, parts: int) -> Iterator[Job]:
        """Yield the jobs of one part of the work, as the listing finds their inputs."""
        named = self._named_jobs(kinds, part, parts)
        examined = storage.map_paths(
            lambda found: self._examine(*found), named, lambda found: found[0].input.location
        )
        for job, line in examined:
            if job.conflict:
                yield job
            elif not (line and line["name"]):  # It has never succeeded.
                yield self._first_attempt(job, line)
            else:
                self.outputs.check_settings(line)
                if self.outputs.is_done(job, line):
                    self._skip(job, line)
                else:
                    keeps = storage.at(job.input.location).is_remote and not is_file_error(line)
                    yield self.outputs.repeat(job._replace(keeps_result=keeps), line)

    def _named_jobs(
        self, kinds: tuple[str, ...], part: int, parts: int
    ) -> Iterator[tuple[Job, Line | None, list[Line]]]:
        """Yield a job for each input, with its own line and the lines that it may take over."""
        shard_numbers = itertools.count()
        for source, has_namesake in self.inputs:
            line, is_shard = self.history.line_of(source.path), FORMATS[source.format].is_shard
            recorded_name = line["name"] if line else None
            # Every part names all the inputs, so that the parts agree on the names.
            name = recorded_name or self.names.assign(source, has_namesake=has_namesake)
            # Shards are few, so they are dealt out in turn. Images go by a hash of their names, so
            # that each keeps its part when others are added.
            number = next(shard_numbers) if is_shard else zlib.crc32(pack(source.relative))
            if number % parts != part:
                continue
            was_unreadable = is_shard and line is not None and is_file_error(line)
            job = Job(source, name, kinds, self.cutout, was_unreadable=was_unreadable)
            if SOURCE in kinds and not (is_shard or source.error):
                job = job._replace(
                    conflict="--save source copies the members of shards and the columns of "
                    f"Parquet files, and {source.path} is neither. gpu-saliency export packs "
                    "any inputs with their results."
                )
            if self.boxes:
                if (boxed := self.boxes.attach(job)) is None:
                    continue
                job = boxed
            may_have_moved = not (recorded_name or job.conflict)
            yield job, line, list(self.moves.candidates(source)) if may_have_moved else []
        if self.boxes and parts == 1:
            self.boxes.check_use()

    def _examine(
        self, job: Job, line: Line | None, candidates: list[Line]
    ) -> tuple[Job, Line | None]:
        """Look at the input file itself. For remote inputs, this runs on many threads."""
        if not (source := job.input).stamp:
            file = storage.at(source.location)
            recorded = stamp_of(line) if line and line["finished"] else None
            image = checksum_of(line) if line and not line["shard"] else None
            stamp = file.stamp() if candidates else file.refresh_stamp(recorded, image)
            job = job._replace(input=source._replace(stamp=stamp))
        return (candidates and self.moves.take_over(job, candidates)) or (job, line)

    def _first_attempt(self, job: Job, line: Line | None) -> Job:
        source = job.input
        if job.name != FORMATS[source.format].stem(source.relative):
            self.summary.collided += bool(source.stamp) or not is_gone(source.location)
        old_path = self.moves.old_path(source)
        if old_path and not line and self.history.line_of(old_path) and is_gone(old_path):
            job = job._replace(moved_from=old_path)  # This retires its failure at the old path.
        return self.outputs.start(job, line, old_path)

    def _skip(self, job: Job, line: Line) -> None:
        attempt = self.history.attempt_of(line)
        failures = [(member, error) for member, error in attempt.failures if job.takes(member)]
        named = job.input.members
        images = attempt.results if named is None else max(len(named) - len(failures), 0)
        for member, error in failures:
            self.summary.failed_before += 1
            self.on_failure(f"{job.input.path}::{member}", error)
        self.summary.already_done += images
        self.summary.older += images * self.outputs.has_different_settings(line)
        self.summary.moved += bool(job.moved_from)
        is_in_lists = job.input.list_file and line["list"]
        place = job.input.list_file, job.input.list_line
        if job.moved_from or (is_in_lists and place != (line["list"], line["list_line"])):
            self.moves.note(job, line)
