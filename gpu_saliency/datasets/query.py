"""Selects a run's results by an SQL condition, for `export`, `review` and `read_results`.

SQLite evaluates the condition on a temporary table, so memory does not grow with the manifest.
"""

import json
import operator
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

from gpu_saliency.io.manifest import index_manifest, indexed_lines
from gpu_saliency.io.manifest.fields import Line, has_outlines
from gpu_saliency.io.temporary_index import open_index, pack
from gpu_saliency.io.text import valid_text
from gpu_saliency.results.products import PRODUCTS


class Column(NamedTuple):
    type: str  # Arrow's name for it.
    value: Callable[[Any], Any]  # It takes a `Line`.

    def for_sql(self, line: Line) -> object:
        return valid_text(value) if isinstance(value := self.value(line), str) else value


def _fields(kind: str, *names: str) -> dict[str, Column]:
    return {name: Column(kind, operator.itemgetter(name)) for name in names}


def _best(kind: str, name: str) -> Column:
    return Column(kind, lambda line: line["objects"][0][name] if line["objects"] else None)


def _corner(index: int) -> Column:
    return Column(
        "int32", lambda line: found[0]["box"][index] if (found := line["objects"]) else None
    )


def _output(kind: str) -> Column:
    return Column("string", lambda line: line["outputs"].get(kind))


def _crops(line: Line) -> str | None:
    crops = [name for key, name in line["outputs"].items() if key.startswith("crop")]
    return json.dumps(crops, ensure_ascii=False) if crops else None


def _objects(line: Line) -> str:
    """An outline could be longer than a spreadsheet's cell may be."""
    objects: list[Any] = line["objects"]
    if has_outlines(line):
        objects = [{name: found[name] for name in found if name != "rle"} for found in objects]
    return json.dumps(objects)


def _object_count(line: Line) -> int | None:
    return len(line["objects"]) if line["status"] == "ok" else None


def _subject_share(line: Line) -> float | None:
    areas = [found["area"] for found in line["objects"]]
    if not (line["width"] and line["height"]) or None in areas:
        return None
    return min(sum(cast(list[int], areas)) / (line["width"] * line["height"]), 1.0)


# The exported table's columns, which `id` precedes.
COLUMNS = {
    **_fields("string", "input", "key", "status", "error"),
    **_fields("int32", "width", "height", "full_width", "full_height"),
    **_fields("float64", "confidence"),
    "method": Column("string", lambda line: line["settings"]["method"]),
    "object_count": Column("int32", _object_count),
    **{name: _corner(index) for index, name in enumerate(("x0", "y0", "x1", "y1"))},
    "score": _best("float64", "score"),
    "area": _best("int64", "area"),
    "shard": Column("string", lambda line: line["shard"] and line["shard"]["output"]),
    **{kind: _output(kind) for kind in PRODUCTS},
    "crops": Column("string", _crops),
    "subject_share": Column("float64", _subject_share),
    "objects": Column("string", _objects),
}
# Every number is REAL, since SQLite would round down the quotient of integers in "width / height".
_CREATE_RESULTS = "CREATE TABLE results (id INTEGER PRIMARY KEY, {})".format(
    ", ".join(
        f"`{name}` {'TEXT' if column.type == 'string' else 'REAL'}"
        for name, column in COLUMNS.items()
    )
)
_QUOTED = re.compile(r"""('[^']*')|"([^"]*)\"""")


class Query:
    """The results that meet a condition. SQL finds them in the view `selected`."""

    def __init__(self, index: sqlite3.Connection) -> None:
        self._index = index
        [(self.total,)] = self.sql("SELECT count(*) FROM results")
        [(self.count,)] = self.sql("SELECT count(*) FROM matches")

    def sql(self, statement: str, *parameters: object) -> Iterator[Any]:
        return self._index.execute(statement, parameters)

    def lines(self, ids: str = "SELECT id FROM matches") -> Iterator[Line]:
        """Yield the selected lines, or those whose ids a statement gives, in the table's order."""
        return indexed_lines(self._index, f"WHERE position IN ({ids})")

    def has_input(self, path: str) -> bool:
        """Say whether a file is an input of the run, selected or not, or a list of its inputs."""
        return any(self.sql("SELECT 1 FROM lines WHERE ? IN (file, value0)", pack(path)))


@contextmanager
def open_query(
    folder: str | os.PathLike[str], where: str | None = None, columns: Collection[str] = ()
) -> Iterator[Query]:
    """Index a manifest. Only the columns that `where` reads, and these, get their values."""
    names = sorted({*columns, *columns_read(where)})
    with open_index() as index:
        index_manifest(index, folder, [_list, *(COLUMNS[name].for_sql for name in names)])
        index.execute(_CREATE_RESULTS)
        filled = ", ".join(["id", *(f"`{name}`" for name in names)])
        values = ", ".join(["position", *(f"value{number}" for number, _ in enumerate(names, 1))])
        index.execute(f"INSERT INTO results ({filled}) SELECT {values} FROM current")
        index.execute("CREATE TABLE matches (id INTEGER PRIMARY KEY)")
        with _as_bad_condition(where):
            index.execute(f"INSERT INTO matches {_selection(where)}")
        index.execute("CREATE VIEW selected AS SELECT * FROM matches JOIN results USING (id)")
        yield Query(index)


def columns_read(where: str | None) -> set[str]:
    """Try a condition on an empty table, so that a wrong one is refused before any work."""
    if not isinstance(where, str | None):
        raise TypeError(f'where is an SQL condition, such as "confidence < 0.5", not {where!r}.')
    names: set[str | None] = set()

    def note(action: int, table: str | None, column: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_READ:
            names.add(column)
        return sqlite3.SQLITE_OK

    with open_index() as index, _as_bad_condition(where):
        index.execute(_CREATE_RESULTS)
        index.set_authorizer(note)
        index.execute(_selection(where))
    return {name for name in COLUMNS if name in names}


def _list(line: Line) -> bytes | None:
    return pack(line["list"]) if line["list"] else None


def _selection(where: str | None) -> str:
    # SQLite takes a misspelt "column" for text, which would silently select the wrong rows. In
    # backticks it is always a column.
    strict = _QUOTED.sub(lambda m: m[1] or f"`{m[2]}`", "1" if where is None else where)
    return f"SELECT id FROM results WHERE (\n{strict}\n)"


@contextmanager
def _as_bad_condition(where: str | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, sqlite3.ProgrammingError) as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR:
            raise  # The fault is not the condition's. The disk may be full.
        raise ValueError(
            f"The condition {where!r} is wrong: {str(error).rstrip('.')}. It is SQL, with text in "
            f"single quotes, and its columns are {', '.join(['id', *COLUMNS])}."
        ) from None
