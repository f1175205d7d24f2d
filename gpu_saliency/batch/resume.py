"""Compares a job with what the output folder holds: is it done, and what may it replace?"""

import sys

from gpu_saliency.batch.history import History
from gpu_saliency.batch.listing import STAGING
from gpu_saliency.batch.moves import is_gone
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import SOURCE, Job, RunConfig
from gpu_saliency.io import storage
from gpu_saliency.io.digests import digest
from gpu_saliency.io.manifest import is_manifest_name
from gpu_saliency.io.manifest.fields import (
    Line,
    output_file_sizes,
    settings_digest_of,
    stamp_of,
)
from gpu_saliency.io.marks import Mark
from gpu_saliency.io.urls import redact
from gpu_saliency.results import products

# The `earlier_failures` of an output shard that no line describes. A new result with any number of
# failed images may replace it, but not the result of a truncated shard.
_UNKNOWN_FAILURES = sys.maxsize


class ExistingOutputs:
    """Only reads. It raises ValueError if the folder holds results of other settings."""

    def __init__(self, history: History, config: RunConfig) -> None:
        self._history, self._config = history, config
        settings, recorded = config.settings, history.settings
        self._size_of = storage.at(config.out).size_lookup()
        # These two hold digests of settings. Those of an older revision of the method are in both.
        self.continued = {
            settings.digest,
            *(d for d in recorded if settings.continues(recorded[d])),
        }
        self._different = {d for d in recorded if settings.differences(recorded[d])}
        if history.newest:
            self.check_settings(history.newest)
        names = (entry.name for entry in storage.at(config.out).entries_if_any())
        self._has_files = not all(is_manifest_name(n) or STAGING.fullmatch(n) for n in names)

    def are_conflicts_likely(self) -> bool:
        """Say whether the folder has files but no manifest, or lines of other settings."""
        is_mixed = not (self._config.overwrite or self.continued >= self._history.settings.keys())
        return is_mixed or (self._has_files and not self._history.has_manifest)

    def check_settings(self, line: Line) -> None:
        if self._config.overwrite or (recorded := settings_digest_of(line)) in self.continued:
            return
        differences = self._config.settings.differences(self._history.settings[recorded])
        raise ValueError(
            f"{redact(self._config.out)} holds results of other settings ({differences}). "
            "Use another output folder, or --overwrite to replace them."
        )

    def has_different_settings(self, line: Line) -> bool:
        return settings_digest_of(line) in self._different

    def is_done(self, job: Job, line: Line) -> bool:
        """Say whether an input is finished, has not changed, and has the wanted outputs."""
        has_failures = line["shard"] and line["shard"]["failed"]
        return (
            line["finished"]
            and not (has_failures and self._config.max_pixels > (line["max_pixels"] or 0))
            and job.input.stamp is not None
            and stamp_of(line) == job.input.stamp
            and not (self._config.overwrite and self.has_different_settings(line))
            and ("cutout" not in job.kinds or job.cutout == _cutout_of(line))
            and all(self._is_intact(job, line, kind) for kind in job.kinds)
            and job.boxes_digest == line["boxes_digest"]
            and self._has_members(job, line)
            and (line["linked_files"] is None or self._has_same_linked_files(job, line))
        )

    def repeat(self, job: Job, line: Line) -> Job:
        """Prepare a job that owns its name. It renews all its outputs, so that none goes stale."""
        sizes = output_file_sizes(line)
        # The line of a failed image lists no outputs, although earlier ones may still be there.
        kinds = {*sizes, *(() if line["shard"] else products.PRODUCTS)}
        present = {k for k in kinds if (k == SOURCE or products.is_key(k)) and self._mark(job, k)}
        failures = line["shard"]["failed"] if line["shard"] and (present or not sizes) else None
        if present and failures is None and not any(sizes.values()):
            failures = _UNKNOWN_FAILURES
        kinds_to_save = products.sorted_keys({*job.kinds, *present})
        if "cutout" not in job.kinds:
            job = job._replace(cutout=_cutout_of(line))
        job = job._replace(kinds=kinds_to_save, owns_name=True, earlier_failures=failures)
        return self._with_earlier_members(job, line) if line["shard"] else job

    def start(self, job: Job, line: Line | None, old_path: str | None) -> Job:
        """Prepare a job that has never succeeded, and give it a conflict if a file is in its way.

        A run that was stopped between a file and its line has left an output that is no conflict.
        """
        if line and line["shard"] and not job.kinds:
            return job._replace(earlier_failures=line["shard"]["failed"])
        prepared, dataset_format = job, FORMATS[job.input.format]
        for file in dict.fromkeys(self._file(job, kind) for kind in job.kinds if self._has_files):
            if self._size_of(file) is None:
                continue
            mark = dataset_format.read_mark(file)
            if mark and mark.settings in self.continued and _was_made_from(mark, job, old_path):
                prepared = job._replace(owns_name=True, earlier_failures=_UNKNOWN_FAILURES)
                continue
            try:
                dataset_format.check_writable(file, job, self._config)
            except FileExistsError as error:
                return job._replace(conflict=f"{error}. Use another output folder.")
        return prepared

    def _has_members(self, job: Job, line: Line) -> bool:
        subset = self._history.attempt_of(line).subset if line["shard"] else None
        return subset is None or (job.input.members is not None and job.input.members <= subset)

    def _with_earlier_members(self, job: Job, line: Line) -> Job:
        """A shard's output is replaced as a whole, so it has to keep the images that it has."""
        named, attempt = job.input.members, self._history.attempt_of(line)
        if attempt.subset is None:
            is_whole = (attempt.results or attempt.failures) and job.boxes is None
            return job._replace(input=job.input._replace(members=None)) if is_whole else job
        job = job._replace(earlier_members=frozenset(attempt.subset))
        if job.earlier_failures is None or (named is not None and named <= attempt.subset):
            return job
        return job._replace(earlier_failures=_UNKNOWN_FAILURES)  # The new images may fail too.

    def _has_same_linked_files(self, job: Job, line: Line) -> bool:
        dataset_format, column = FORMATS[job.input.format], self._config.settings.column
        try:
            return dataset_format.linked_files(job.input.location, column) == line["linked_files"]
        except (OSError, ValueError):
            return False  # The job meets the same error, and reports it.

    def _is_intact(self, job: Job, line: Line, kind: str) -> bool:
        sizes = output_file_sizes(line)
        if kind not in sizes or self._size_of(self._file(job, kind)) != sizes[kind]:
            return False
        # An interrupted --overwrite may have replaced the file and not yet its line.
        is_in_doubt = self._config.overwrite and sizes[kind]
        return not is_in_doubt or str(self._mark(job, kind)) == line["mark"]

    def _file(self, job: Job, kind: str) -> str:
        return storage.join(self._config.out, FORMATS[job.input.format].output_file(job.name, kind))

    def _mark(self, job: Job, kind: str) -> Mark | None:
        file = self._file(job, kind)
        return None if self._size_of(file) is None else FORMATS[job.input.format].read_mark(file)


def _cutout_of(line: Line) -> products.Cutout:
    return products.Cutout(**line["cutout"]) if line["cutout"] else products.PLAIN_CUTOUT


def _was_made_from(mark: Mark, job: Job, old_path: str | None) -> bool:
    has_moved = old_path is not None and mark.input == digest(old_path) and is_gone(old_path)
    return has_moved or mark.input == digest(job.input.path)
