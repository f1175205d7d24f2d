"""Tables with a column of links or paths to images, as img2dataset takes them."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from gpu_saliency.io import parquet, storage
from gpu_saliency.io.urls import redact

TEXT_TABLE = re.compile(r"\.[ct]sv(\.gz)?\Z", re.IGNORECASE)

_DELIMITERS = ",;\t"  # Where a comma marks decimals, spreadsheets save with semicolons.
_LONGEST_FIELD = 2**31 - 1


def has_links(path: str, column: str) -> bool:
    """Say whether a file is a table with text in this column. A damaged one is not."""
    name = storage.at(path).naming_path()
    with suppress(OSError, ValueError):
        if TEXT_TABLE.search(name):
            return any(read_links(path, column))
        if parquet.EXTENSION.search(name):
            with storage.at(path).open_in_place() as file:
                return parquet.ParquetReader(file).holds_text(column)
    return False


def read_links(path: str, column: str) -> Iterator[tuple[int, str]]:
    """Yield a column's values that are not blank, each with its row's number, counted from 1."""
    table = storage.at(path)
    try:
        with table.open_local() as file:
            is_text = TEXT_TABLE.search(table.naming_path())
            values = _text_values(file, column) if is_text else _parquet_values(file, column)
            for number, value in enumerate(values, 1):
                if value and (link := value.strip()):
                    yield number, link
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise ValueError(f"Cannot read {redact(path)}: {storage.cause(error)}.") from error


def _parquet_values(file: IO[bytes], column: str) -> Iterator[str | None]:
    for batch in parquet.ParquetReader(file).batches([column]):
        yield from batch.column(0).to_pylist()


def _text_values(file: IO[bytes], column: str) -> Iterator[str | None]:
    is_compressed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    plain = gzip.GzipFile(fileobj=file, mode="rb") if is_compressed else file
    encoding = json.detect_encoding(plain.read(4))  # By its byte order mark, or else UTF-8.
    plain.seek(0)
    csv.field_size_limit(_LONGEST_FIELD)  # A caption may be long, and has to be read past.
    with io.TextIOWrapper(plain, encoding, errors="surrogateescape", newline="") as text:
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
        index = names.index(column)
        rows = csv.reader(text, delimiter=delimiter, quoting=quoting, strict=True)
        try:
            yield from (row[index].strip('"') if index < len(row) else None for row in rows)
        except csv.Error as error:
            raise ValueError(f"{error} in line {rows.line_num + 1:,}") from error
