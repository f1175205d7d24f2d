"""Lets a dataset that was moved or copied keep its results.

An input at a new path takes over the results of a recorded input that had the same path within its
dataset, if the whole content of the two files is the same.
"""

import pickle
import posixpath
import sqlite3
from collections.abc import Iterator
from contextlib import suppress

from gpu_saliency.batch.history import History
from gpu_saliency.batch.inputs import Inputs
from gpu_saliency.batch.names import possible_names
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import Input, Job, RunConfig
from gpu_saliency.io import storage
from gpu_saliency.io.digests import Checksum, checksum
from gpu_saliency.io.manifest import iter_manifest
from gpu_saliency.io.manifest.fields import Line, checksum_of, input_file, stamp_of
from gpu_saliency.io.temporary_index import pack

_FIELDS_OF_THE_FILE = ("input_size", "input_stamp", "input_checksum", "input_checksum_bytes")


class Moves:
    def __init__(
        self, index: sqlite3.Connection, history: History, inputs: Inputs, config: RunConfig
    ) -> None:
        self._index, self._history, self._inputs, self._config = index, history, inputs, config
        index.execute("CREATE TABLE moves (old_path BLOB PRIMARY KEY, new_place)")

    def candidates(self, source: Input) -> Iterator[Line]:
        """Yield the lines of the inputs that had the same path within another dataset."""
        if not self._history.newest or source.error:
            return
        for number, name in enumerate(possible_names(source)):
            if line := self._history.owner_of(name, source.format):
                path = input_file(line)
                has_same_name = posixpath.basename(path) == posixpath.basename(source.path)
                # A file that is still an input of this run keeps its results.
                if has_same_name and not self._inputs.has_listed(path):
                    yield line
            elif number > 1:  # The numbered names are handed out in order, so there are no more.
                return

    def take_over(self, job: Job, candidates: list[Line]) -> tuple[Job, Line | None] | None:
        """Return the job under a candidate's name, and that candidate's line, or else None.

        This reads whole files and does not use the index, so that it can run on many threads.
        """
        if not (stamp := job.input.stamp):
            return None
        for line in candidates:
            if line["input_size"] == stamp.size and (shared := self._shared_checksum(job, line)):
                line["input_stamp"] = stamp.version
                line["input_checksum"], line["input_checksum_bytes"] = shared
                return job._replace(name=line["name"] or "", moved_from=input_file(line)), line
        # If the old file is gone, only the user knows whether the new one is meant to replace it.
        for line in (one for one in candidates if is_gone(input_file(one))):
            if self._config.overwrite:
                line["input_size"] = None  # The input now counts as changed, and is done again.
                return job._replace(name=line["name"] or "", moved_from=input_file(line)), line
            conflict = (
                f"The outputs named {line['name']} were made from {input_file(line)}, which is "
                f"gone, and {job.input.path} is not known to have the same content. If it replaces "
                "that file, --overwrite renews such outputs. If not, use another output folder."
            )
            return job._replace(conflict=conflict), None
        return None

    def old_path(self, source: Input) -> str | None:
        """Return an input's path in the dataset that was last recorded, if that is another one.

        This finds what no name leads to: a failure's line, or an output that has no line yet.
        """
        newest = self._history.newest
        if not (newest and newest["name"]):
            return None
        root = input_file(newest).rsplit("/", newest["name"].count("/") + 1)[0]
        path = f"{root}/{source.relative}"
        return None if path == source.path else path

    def note(self, job: Job, line: Line) -> None:
        """Remember a finished input whose path, or whose place in a list, has changed."""
        source = job.input
        fields = {name: line.get(name) for name in _FIELDS_OF_THE_FILE}
        fields |= {"list": source.list_file, "list_line": source.list_line}
        new_place = pickle.dumps((source.path, fields | {"moved_from": job.moved_from}))
        row = pack(input_file(line)), new_place
        self._index.execute("INSERT OR REPLACE INTO moves VALUES (?, ?)", row)

    def updated_lines(self) -> Iterator[Line]:
        """Yield the manifest's lines of the noted inputs, as they read at the new place."""
        if not self._index.execute("SELECT 1 FROM moves").fetchone():
            return
        for line in iter_manifest(self._config.out):
            old_path, query = input_file(line), "SELECT new_place FROM moves WHERE old_path = ?"
            if row := self._index.execute(query, (pack(old_path),)).fetchone():
                path, fields = pickle.loads(row[0])
                line.update(fields)
                line["input"] = path + line["input"].removeprefix(old_path)
                if line["shard"]:
                    line["shard"]["input"] = path
                yield line

    def _shared_checksum(self, job: Job, line: Line) -> Checksum | None:
        """Return the checksum of a job's whole file, if that of the line's file is the same."""
        location, old = job.input.location, checksum_of(line)
        with suppress(ImportError, OSError, ValueError):
            if old is None or old.length < (line["input_size"] or 0):
                # No checksum of the whole file was recorded, but it may still be there, unchanged.
                old_file = storage.at(input_file(line))
                if old_file.stamp() != stamp_of(line):
                    return None
                old = checksum(old_file.blocks())
            if checksum(storage.at(location).blocks()) == old:
                dataset_format, column = FORMATS[job.input.format], self._config.settings.column
                # The checksum does not cover the files that a table points to.
                return None if dataset_format.linked_files(location, column) else old
        return None


def is_gone(path: str) -> bool:
    try:
        return storage.at(path).is_missing()
    except (ImportError, OSError):  # Its object store cannot be reached from here.
        return True
