"""What earlier runs have recorded in the output folder's manifest, indexed by input file."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpu_saliency.io.manifest import parse_lines
from gpu_saliency.io.manifest.fields import (
    Line,
    SettingsFields,
    format_of,
    input_file,
    member_of,
    settings_digest_of,
    shard_version,
)
from gpu_saliency.io.temporary_index import pack, unpack

# The fields that planning needs. Storing whole lines would make a rerun slower.
_KEPT_FIELDS = (
    "input", "status", "name", "mark", "list", "list_line", "input_size", "input_stamp",
    "input_checksum", "input_checksum_bytes", "output_sizes", "cutout", "shard", "finished",
    "max_pixels", "linked_files", "boxes_digest",
)  # fmt: skip


@dataclass
class Attempt:
    """What the lines of one attempt at an input add up to."""

    results: int = 0  # The number of images that have one.
    failures: list[tuple[str, str]] = field(default_factory=list)  # Each one's member and error.
    subset: set[str] | None = None  # The images of a shard that it covered, unless those were all.

    def add(self, line: Line) -> None:
        self.results += line["width"] is not None
        if line["error"] is not None and line["key"] is not None:
            self.failures.append((member_of(line), line["error"]))
        if line["subset_row"] is not None:
            self.subset = self.subset or set()
            self.subset.add(member_of(line))


class History:
    """Keeps the newest line of each image file and of each shard, with only `_KEPT_FIELDS`."""

    def __init__(self, index: sqlite3.Connection, manifest_files: list[str]) -> None:
        self._index = index
        self.has_manifest = bool(manifest_files)
        self.newest_time = 0.0
        self.settings: dict[str, SettingsFields] = {}  # All that were used, by their digests.
        index.execute(
            "CREATE TABLE history (path BLOB PRIMARY KEY, time, format, name, attempt, line)"
        )
        # An attempt that reached no image, as when a disk was not mounted, leaves the one before.
        index.executemany(
            "INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (path) DO UPDATE SET "
            "time = ?2, format = ?3, name = ?4, attempt = coalesce(?5, attempt), line = ?6 "
            "WHERE ?2 >= time",
            self._rows(parse_lines(manifest_files)),
        )
        index.execute("CREATE INDEX by_name ON history (name, format, time)")
        # Forget the old path of an input that has moved: its name now belongs to the new path.
        index.execute(
            "DELETE FROM history WHERE EXISTS (SELECT 1 FROM history AS later WHERE later.name = "
            "history.name AND later.format = history.format AND later.time > history.time)"
        )
        # An input that has never succeeded has no name, and does not fix the folder's settings.
        self.newest = self._line_where("name IS NOT NULL ORDER BY time DESC LIMIT 1")
        self.newest_settings = self.newest and self.settings[settings_digest_of(self.newest)]

    def line_of(self, path: str) -> Line | None:
        return self._line_where("path = ?", pack(path)) if self.settings else None

    def owner_of(self, name: str, format_name: str) -> Line | None:
        """Return the line of the input whose outputs have this name."""
        return self._line_where("name = ? AND format = ?", pack(name), format_name)

    def attempt_of(self, line: Line) -> Attempt:
        """Return the last attempt at a line's input that reached its images."""
        if not line["shard"]:
            return Attempt(results=1)
        query = "SELECT attempt FROM history WHERE path = ?"
        [pickled] = self._index.execute(query, (pack(input_file(line)),)).fetchone()
        return pickle.loads(pickled) if pickled else Attempt()

    def names(self) -> Iterator[tuple[str, str]]:
        """Yield every recorded name, with its format."""
        query = "SELECT name, format FROM history WHERE name IS NOT NULL"
        yield from ((unpack(name), format_name) for name, format_name in self._index.execute(query))

    def _line_where(self, condition: str, *values: object) -> Line | None:
        row = self._index.execute(f"SELECT line FROM history WHERE {condition}", values).fetchone()
        return pickle.loads(row[0]) if row else None

    def _rows(self, lines: Iterable[Line]) -> Iterator[tuple[object, ...]]:
        for line, attempt in _last_lines(lines):
            self.settings[settings_digest_of(line)] = line["settings"]
            self.newest_time = max(self.newest_time, line["time"])
            name = line["name"] and pack(line["name"])
            pickled = pickle.dumps({kept: line.get(kept) for kept in _KEPT_FIELDS})
            has_images = line["shard"] and (line["finished"] or attempt.results or attempt.failures)
            totals = pickle.dumps(attempt) if has_images else None
            yield pack(input_file(line)), line["time"], format_of(line), name, totals, pickled


def _last_lines(lines: Iterable[Line]) -> Iterator[tuple[Line, Attempt]]:
    """Yield the last line of each attempt at an input, with the attempt."""
    first = last = None
    attempt = Attempt()
    for line in lines:
        if first and last and not _is_same_attempt(first, last, line):
            yield last, attempt
            first, attempt = None, Attempt()
        first, last = first or line, line
        if line["shard"]:
            attempt.add(line)
    if last:
        yield last, attempt


def _is_same_attempt(first: Line, last: Line, line: Line) -> bool:
    """Say whether ``line`` goes on with the shard whose lines so far are ``first`` to ``last``."""
    if not (line["shard"] and last["shard"]):
        return False
    has_ended = last["finished"] or last["input"] == input_file(last)
    is_first_again = (line["input"], line["row"]) == (first["input"], first["row"])
    starts_again = is_first_again or line["subset_row"] == 0
    this_shard, last_shard = ((input_file(one), shard_version(one)) for one in (line, last))
    return this_shard == last_shard and not (has_ended or starts_again)
