"""Finds and parses the manifests of a run's output folder."""

import functools
import itertools
import json
import marshal
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

from gpu_saliency.io import storage
from gpu_saliency.io.manifest.fields import FORMAT, VERSION, Line, input_file, shard_version
from gpu_saliency.io.manifest.upgrade import LineUpgrader
from gpu_saliency.io.temporary_index import open_index, pack
from gpu_saliency.io.urls import redact

# Drops the lines that are out of date. Beside max(), SQLite takes a group's other columns from the
# row that has the maximum.
_KEEP_NEWEST = """
CREATE TABLE files AS SELECT file, version, max(time) AS time FROM lines GROUP BY file;
-- A file's results now belong to its new path.
CREATE INDEX by_old_path ON lines (moved_from) WHERE moved_from IS NOT NULL;
DELETE FROM files WHERE EXISTS (SELECT 1 FROM lines WHERE moved_from = files.file
    AND moved_from IS NOT NULL AND lines.time > files.time);
-- A folder (its path ends in "/", or 0x2f) could not be listed, but has been listed since.
DELETE FROM files WHERE substr(file, -1) = x'2f' AND EXISTS (SELECT 1 FROM files AS later
    WHERE later.time > files.time AND substr(later.file, 1, length(files.file)) = files.file);
CREATE INDEX by_file ON files (file);
CREATE TABLE newest AS SELECT lines.rowid AS id, file, row, input, max(lines.time) AS time,
    files.time AS last FROM lines JOIN files USING (file, version) GROUP BY file, input, row;
"""
# A line about a whole shard, such as its error, counts only if the shard has no later line.
_IN_ORDER = """
CREATE TABLE ordered (position INTEGER PRIMARY KEY, id);
INSERT INTO ordered (id) SELECT id FROM newest WHERE input != file OR time = last
    ORDER BY file, row, time;
CREATE VIEW current AS SELECT position, lines.* FROM ordered CROSS JOIN lines ON lines.rowid = id;
"""
# More parsed lines would outgrow the CPU's cache, and nearly double the time.
_LINES_PER_INSERT = 16
_decode = json.JSONDecoder().decode


def read_manifest(folder: str | os.PathLike[str]) -> list[Line]:
    """Read what a dataset run found: the newest line of each input, from all of a folder's parts.

    Parameters
    ----------
    folder : path or URL
        The output folder of ``gpu-saliency run``.

    Returns
    -------
    list of dict
        Ready for ``pandas.DataFrame``, and sorted by input, with a shard's images in their order.
        docs/outputs.md describes the fields.

    Raises
    ------
    FileNotFoundError
        If the folder has no manifest.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from gpu_saliency.batch.runner import Settings, run
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.fromarray(data.chelsea()).save(f"{folder}/cat.jpg")
    ...     _ = run([folder], f"{folder}/out", Settings(gs.Fasa()), backends=["numpy"])
    ...     [(line["status"], line["outputs"]) for line in read_manifest(f"{folder}/out")]
    [('ok', {'map': 'cat.png'})]
    """
    return list(iter_manifest(folder))


def iter_manifest(folder: str | os.PathLike[str]) -> Iterator[Line]:
    """Yield the lines of `read_manifest` one by one, in memory that does not grow with them."""
    with open_index() as index:
        index_manifest(index, folder)
        yield from indexed_lines(index)


def index_manifest(
    index: sqlite3.Connection,
    folder: str | os.PathLike[str],
    values: Sequence[Callable[[Line], object]] = (),
) -> None:
    """Store a manifest in an empty index.

    The view `current` then has a row for each line that counts: its `position`, from 1, and what
    each of `values` returns for it, as `value0`, `value1` and so on.
    """
    columns = ["file", "version", "input", "row", "time", "moved_from"]
    columns += (f"value{number}" for number in range(len(values)))
    index.execute(f"CREATE TABLE lines ({', '.join(columns)})")
    # The lines themselves are kept apart, so that sorting does not have to read them.
    index.execute("CREATE TABLE contents (line)")
    rows = _rows(existing_manifest_files(folder))
    while batch := list(itertools.islice(rows, _LINES_PER_INSERT)):
        described = [(*row, *[value(line) for value in values]) for row, line in batch]
        index.executemany(f"INSERT INTO lines VALUES ({', '.join('?' * len(columns))})", described)
        contents = [(marshal.dumps(cast(Any, line)),) for _, line in batch]
        index.executemany("INSERT INTO contents VALUES (?)", contents)
    index.executescript(_KEEP_NEWEST + _IN_ORDER)


def indexed_lines(index: sqlite3.Connection, where: str = "") -> Iterator[Line]:
    """Yield the lines that count, in order. `where` is an SQL clause about their `position`."""
    lines = f"SELECT line FROM ordered CROSS JOIN contents ON contents.rowid = ordered.id {where}"
    return (marshal.loads(line) for (line,) in index.execute(f"{lines} ORDER BY position"))


def existing_manifest_files(folder: str | os.PathLike[str]) -> list[str]:
    location = storage.absolute(os.fspath(folder))
    if not (files := manifest_files(location)):
        raise FileNotFoundError(
            f"{redact(location)} has no manifest. Give the output folder of gpu-saliency run."
        )
    return files


def _rows(files: list[str]) -> Iterator[tuple[tuple[object, ...], Line]]:
    previous = None
    for line in parse_lines(files):
        file, version = input_file(line), shard_version(line)
        # An "ok" about a whole shard, after its images' lines, only cancels an earlier error.
        is_shard_ok = line["shard"] and line["input"] == file and line["status"] == "ok"
        if not (is_shard_ok and previous == (file, version)):
            identity = pack(file), version, pack(line["input"]), line["row"]
            moved_from = line["moved_from"] and pack(line["moved_from"])
            yield (*identity, line["time"], moved_from), line
        previous = file, version


def is_manifest_name(name: str) -> bool:
    return name.startswith("manifest") and name.endswith(".jsonl")


def starts_like_manifest(first_line: bytes) -> bool:
    """Say whether this program wrote a line, even if a crash cut it short or zeroed it."""
    opening = f'{{"format":"{FORMAT}"'.encode()
    return f'"{FORMAT}"'.encode() in first_line or opening.startswith(first_line.rstrip(b"\0"))


def manifest_files(folder: str) -> list[str]:
    """Return the paths of a folder's manifests. There are none if there is no such folder."""
    names = (entry.name for entry in storage.at(folder).entries_if_any())
    return sorted(storage.join(folder, name) for name in names if is_manifest_name(name))


def parse_lines(files: list[str]) -> Iterator[Line]:
    """Yield every line in stored order, with today's fields. Skip cut lines and other programs'."""
    upgrader = LineUpgrader()
    for path in files:
        # Another run deletes its manifest again if it has nothing to record.
        with suppress(FileNotFoundError), storage.at(path).open_local() as file:
            for text in file:
                try:
                    line = _parse(text)
                except ValueError:
                    continue
                if isinstance(line, dict) and line.get("format") == FORMAT:
                    yield _checked(line, upgrader)


def _parse(text: bytes) -> Any:
    """Nearly half of a line is the run's settings, which are parsed once and then shared."""
    start, key, rest = text.partition(b',"settings":')
    try:
        return _decode(start.decode() + "}") | _parse_repeated(key[1:] + rest)
    except ValueError:
        return json.loads(text)


@functools.lru_cache(1)
def _parse_repeated(fields: bytes) -> Any:
    return json.loads(b"{" + fields)


def _checked(line: Any, upgrader: LineUpgrader) -> Line:
    if line.get("version") != VERSION:
        raise ValueError(
            f"The output folder's manifest has format version {line.get('version')}, and this "
            f"gpu-saliency knows version {VERSION}. Upgrade it, or use another output folder."
        )
    try:
        upgraded = upgrader.upgrade(line)
        if upgraded.keys() >= Line.__required_keys__:
            return upgraded
        missing = Line.__required_keys__ - upgraded.keys()
    except KeyError as error:
        missing = frozenset(error.args)
    raise ValueError(
        f"The manifest's line for {redact(str(line.get('input')))} has lost its field "
        f"{min(missing)}. Delete the line, and the input is done again."
    )
