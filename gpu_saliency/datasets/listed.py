"""Looks a run's inputs up in the lists and tables that named them.

Only there is a URL whole, with its query and signature, and only a table's row has the caption.
"""

import json
import posixpath
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io import links, storage
from gpu_saliency.io.manifest.fields import Line
from gpu_saliency.io.temporary_index import open_index, pack, unpack
from gpu_saliency.io.urls import redact, redact_with_whole_query


class Listed(NamedTuple):
    location: str  # What to open.
    fields: bytes | None = None  # A table's row as JSON, with no secret in its link.


class Lists:
    """Reads each list once, into a temporary index."""

    def __init__(self) -> None:
        self._cleanup, self._lock = ExitStack(), threading.Lock()
        self._index: sqlite3.Connection | None = None
        self._numbers: dict[str, int] = {}
        weakref.finalize(self, self._cleanup.close)

    def find(self, line: Line) -> Listed:
        name, file = line["input"], line["list"] or ""
        is_remote, is_table = storage.at(name).is_remote, links.is_table_name(file)
        if line["shard"] or not file or not (is_remote or is_table):
            return Listed(name)
        column = line["settings"]["column"] if is_table else None
        link, fields = self._row(file, column, line["list_line"])
        link = storage.absolute(link) if is_remote else link
        if is_remote and name in (redact(link), redact_with_whole_query(link)):
            return Listed(link, fields)
        if not is_remote and posixpath.basename(link) == posixpath.basename(name):
            return Listed(name, fields)
        if is_table:
            raise StoredError(f"its row in {file} has changed, or cannot be read. Run it again")
        return Listed(name)  # Most URLs work without their list.

    def _row(self, file: str, column: str | None, number: int | None) -> tuple[str, bytes | None]:
        with self._lock:
            if self._index is None:
                self._index = self._cleanup.enter_context(open_index())
                self._index.execute(
                    "CREATE TABLE rows (list, number, link, fields, PRIMARY KEY (list, number))"
                )
            if file not in self._numbers:
                self._numbers[file] = len(self._numbers)
                rows = ((self._numbers[file], *row) for row in _rows(file, column))
                self._index.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)
            query = "SELECT link, fields FROM rows WHERE list = ? AND number = ?"
            row = self._index.execute(query, (self._numbers[file], number)).fetchone()
        return (unpack(row[0]), row[1]) if row else ("", None)


def _rows(file: str, column: str | None) -> Iterator[tuple[int, bytes, bytes | None]]:
    """A list that is gone or damaged just lacks rows, which each of their inputs reports."""
    with suppress(OSError, ValueError):
        if column is None:
            yield from ((number, pack(text), None) for number, text in links.read_list(file))
            return
        for number, link, fields in links.read_rows(file, column):
            text = json.dumps(fields | {column: redact(link)}, default=str)
            yield number, pack(link), text.encode()
