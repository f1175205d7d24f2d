"""Lists of images, and tables with a column of links or paths, as img2dataset takes them."""

import csv
import functools
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from gpu_saliency.io import parquet, storage
from gpu_saliency.io.text import open_text
from gpu_saliency.io.urls import has_lost_parameters, redact, redact_with_whole_query

TEXT_TABLE = re.compile(r"\.[ct]sv(\.gz)?\Z", re.IGNORECASE)

_ORIGIN = "# whole URLs are in: "
_DELIMITERS = ",;\t"  # Where a comma marks decimals, spreadsheets save with semicolons.
_LONGEST_FIELD = 2**31 - 1

Row = dict[str, Any]


def read_list(path: str, referrers: tuple[str, ...] = ()) -> Iterator[tuple[int, str]]:
    """Yield the names in a text file, each with its line's number, counted from 1.

    A URL whose query a manifest has left out is made whole, if an `origin_note` says where from.
    """
    whole_urls = functools.cache(lambda: _whole_urls(path, referrers))
    for number, line in _lines(path):
        if not line.startswith("# "):
            url, separator, member = line.partition("::")
            url = whole_urls().get(url, url) if has_lost_parameters(url) else url
            yield number, url + separator + member


def origin_note(list_file: str, column: str | None) -> str:
    """Return the comment by which a list says in which list or table its URLs are whole."""
    return _ORIGIN + json.dumps([list_file, column])


def _lines(path: str) -> Iterator[tuple[int, str]]:
    try:
        with storage.at(path).open_local() as file, open_text(file, "surrogateescape") as text:
            for number, line in enumerate(map(str.strip, text), 1):
                if line.strip("./"):  # `find .` lists "." first.
                    quoted = line[0] == line[-1] and line[0] in "\"'"
                    yield number, line[1:-1] if quoted and len(line) > 2 else line
    except OSError as error:
        raise OSError(f"Cannot read {redact(path)}: {storage.cause(error)}.") from error


def _whole_urls(path: str, referrers: tuple[str, ...]) -> dict[str, str]:
    """Look a list's redacted URLs up in its origins. Each that is not found fails by its name."""
    notes, wanted, found = set[str](), set[str](), dict[str, str]()
    for _, line in _lines(path):
        if line.startswith(_ORIGIN):
            notes.add(line.removeprefix(_ORIGIN))
        elif has_lost_parameters(name := line.partition("::")[0]):
            wanted.add(name)
    for note in sorted(notes):
        with suppress(OSError, TypeError, ValueError):
            origin, column = json.loads(note)
            if origin in (path, *referrers):
                continue
            is_table = column and is_table_name(origin)
            links = (
                read_links(origin, column) if is_table else read_list(origin, (path, *referrers))
            )
            for url in (link.partition("::")[0] for _, link in links if storage.at(link).is_remote):
                names = {redact(whole := storage.absolute(url)), redact_with_whole_query(whole)}
                found |= dict.fromkeys(names & wanted, url)
    return found


def is_table_name(path: str) -> bool:
    name = storage.at(path).naming_path()
    return bool(TEXT_TABLE.search(name) or parquet.EXTENSION.search(name))


def has_links(path: str, column: str) -> bool | None:
    """Say whether a table has text in a column. None means no such table, or no such column."""
    name = storage.at(path).naming_path()
    with suppress(OSError, ValueError):
        if TEXT_TABLE.search(name):
            return any(read_links(path, column))
        if parquet.EXTENSION.search(name):
            with storage.at(path).open_in_place() as file:
                reader = parquet.ParquetReader(file)
                return reader.holds_text(column) if column in reader.schema.names else None
    return None


def read_links(path: str, column: str) -> Iterator[tuple[int, str]]:
    """Yield a column's values that are not blank, each with its row's number, counted from 1."""
    return ((number, link) for number, link, _ in read_rows(path, column, whole=False))


def read_rows(path: str, column: str, *, whole: bool = True) -> Iterator[tuple[int, str, Row]]:
    """Like `read_links`, with each row. Unless they are `whole`, rows may lack other columns."""
    table = storage.at(path)
    try:
        with table.open_local() as file:
            is_text = TEXT_TABLE.search(table.naming_path())
            wanted = None if whole else [column]
            rows = _text_rows(file, column) if is_text else _parquet_rows(file, wanted)
            for number, row in enumerate(rows, 1):
                if link := (row.get(column) or "").strip().strip('"'):
                    yield number, link, row
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise ValueError(f"Cannot read {redact(path)}: {storage.cause(error)}.") from error


def _parquet_rows(file: IO[bytes], columns: list[str] | None) -> Iterator[Row]:
    for batch in parquet.ParquetReader(file).batches(columns):
        yield from batch.to_pylist()


def _text_rows(file: IO[bytes], column: str) -> Iterator[Row]:
    is_compressed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    plain: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_compressed else file
    csv.field_size_limit(_LONGEST_FIELD)  # A caption may be long, and has to be read past.
    with open_text(plain, "surrogateescape", newline="") as text:
        header = text.readline()
        delimiter = max(_DELIMITERS, key=header.count)
        names = [name.strip() for name in next(csv.reader([header], delimiter=delimiter))]
        if column not in names:
            raise ValueError(
                f"it has no column {column}. Its columns are {redact(', '.join(names))}"
            )
        # A caption with a stray quote would swallow the rows after it, unless that is an error.
        # Tab-separated files, such as Conceptual Captions, have such quotes and no quoting.
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        rows = csv.reader(text, delimiter=delimiter, quoting=quoting, strict=True)
        try:
            yield from (dict(zip(names, row, strict=False)) for row in rows)
        except csv.Error as error:
            raise ValueError(f"{error} in line {rows.line_num + 1:,}") from error
