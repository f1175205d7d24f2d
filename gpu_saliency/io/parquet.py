"""Images in the columns of Parquet files, as bytes or as the structs of Hugging Face datasets."""

import bisect
import functools
import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Generic, NamedTuple, TypeVar

from gpu_saliency.core.extras import require
from gpu_saliency.io import storage
from gpu_saliency.io.formats import PREFIX_BYTES, ImageError, recognize
from gpu_saliency.io.shards import ShardError

EXTENSION = re.compile(r"(?<=[^/])\.parquet\Z", re.IGNORECASE)
FEATURES_KEY = b"huggingface"

_USUAL_NAMES = ("image", "img", "jpg", "jpeg", "photo")
_BATCH_BYTES = 2_000_000
_BATCH_ROWS = 64
_BUFFER_BYTES = 1 << 20
_RECENT_ROWS = 64
_SNIFFED_VALUES = 8

Row = TypeVar("Row")


class Cell(NamedTuple):
    """What one row has in a column of files."""

    content: bytes | None
    path: str | None


class ParquetReader:
    """Reads a few rows at a time, however large the row groups are. Damage is a `ShardError`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
        self._errors = self._arrow.ArrowException, OSError, ValueError
        with self._as_shard_errors():
            self._file = parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            self.schema = self._file.schema_arrow
            self.rows: int = self._file.metadata.num_rows

    def narrow(self, columns: list[str]) -> None:
        """Leave the other columns out of the search for images, and out of `whole_rows`."""
        self.schema = self._arrow.schema(map(self.schema.field, columns), self.schema.metadata)

    def image_column(self, chosen: str | None = None) -> str:
        """Return the column that holds the images, or raise a `ShardError` that says what to do."""
        if chosen is not None and self._holds_files(chosen):
            return chosen
        columns = self.image_columns() if chosen is None else []
        if len(columns) == 1:
            return columns[0]
        if columns:
            raise ShardError(
                f"{' and '.join(columns)} may hold the images. Choose one with --column"
            )
        if chosen is None and self.has_nested_images():
            raise ShardError("its images are in lists or structs. Give each a row and a column")
        raise ShardError(
            f"it has no column {f'{chosen} ' if chosen else ''}of bytes or of {{bytes, path}} with "
            f"images. Its columns are {', '.join(self.schema.names)}. --column can choose one of "
            "links"
        )

    def image_columns(self) -> list[str]:
        """Return the columns that may hold the images, narrowed down as far as possible.

        A usual name, such as "image", is preferred, and after that a struct to plain bytes. Plain
        bytes under another name could be anything, such as checksums, so their content decides.
        """
        features = features_of(self.schema)
        ranks = {
            field.name: (field.name.lower() in _USUAL_NAMES, field.type.num_fields > 0)
            for field in self.schema
            if self._holds_files(field.name) and _may_be_image(features.get(field.name))
        }
        best = (name for name, rank in ranks.items() if rank == max(ranks.values()))
        return [name for name in best if any(ranks[name]) or self._starts_with_image(name)]

    def has_nested_images(self) -> bool:
        """Say whether a column holds lists of {bytes, path}, or has one deeper in a struct."""
        return any(leaf.name == "bytes" and leaf.path.count(".") > 1 for leaf in self._file.schema)

    def holds_text(self, column: str) -> bool:
        arrow = self._arrow
        texts = arrow.string(), arrow.large_string(), arrow.string_view()
        return column in self.schema.names and self._plain(self.schema.field(column).type) in texts

    def batches(self, columns: list[str] | None, start: int = 0) -> Iterator[Any]:
        """Yield the rows from ``start`` on as record batches, with all columns or those named."""
        count = 0
        with self._as_shard_errors():
            for number in range(self._file.num_row_groups):
                group = self._file.metadata.row_group(number)
                if count + group.num_rows <= start:
                    count += group.num_rows
                    continue
                rows_that_fit = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = min(max(rows_that_fit, 1), _BATCH_ROWS)
                for batch in self._file.iter_batches(size, [number], columns, use_threads=False):
                    batch.validate(full=True)
                    skipped, count = max(start - count, 0), count + len(batch)
                    if skipped < len(batch):
                        yield batch[skipped:]
            if count != self.rows:
                raise ValueError(f"it has {count:,} of its {self.rows:,} rows")

    def cells(self, column: str, start: int = 0) -> Iterator[Cell]:
        return (cell for batch in self.batches([column], start) for cell in cells_in(batch, column))

    def cell_cursor(self, column: str) -> "Cursor[Cell]":
        return Cursor(self, functools.partial(self.cells, column))

    def whole_rows(self, start: int = 0) -> Iterator[Any]:
        """Yield each row as a record batch."""
        for batch in self.batches(self.schema.names, start):
            described = batch.replace_schema_metadata(self.schema.metadata)
            yield from (described[number : number + 1] for number in range(len(batch)))

    def group_start(self, row: int) -> int:
        """Return the first row of a row's group. Reaching a row takes reading from there."""
        return self._group_starts[bisect.bisect(self._group_starts, row) - 1]

    @functools.cached_property
    def _group_starts(self) -> list[int]:
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        return [0, *itertools.accumulate(group.num_rows for group in groups)]

    def _holds_files(self, column: str) -> bool:
        """Say whether a column holds bytes, or structs with a field "bytes"."""
        arrow = self._arrow
        if self.schema.get_field_index(column) < 0:
            return False
        kind = self.schema.field(column).type
        if arrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
            if arrow.types.is_null(kind):  # pandas gives this type if every row has only a path.
                return True
        return self._plain(kind) in (arrow.binary(), arrow.large_binary(), arrow.binary_view())

    def _plain(self, kind: Any) -> Any:
        return kind.value_type if self._arrow.types.is_dictionary(kind) else kind

    def _starts_with_image(self, column: str) -> bool:
        contents = filter(None, (cell.content for cell in self.cells(column)))
        for content in itertools.islice(contents, _SNIFFED_VALUES):
            with suppress(ImageError):
                return bool(recognize(content[:PREFIX_BYTES]))
        return False

    @contextmanager
    def _as_shard_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            cause = " ".join(str(error).split())
            raise ShardError(f"the Parquet file is truncated or damaged ({cause})") from error


class Cursor(Generic[Row]):
    """Gives any row of a table, and is quick if the rows are asked for roughly in order."""

    def __init__(self, reader: ParquetReader, rows_from: Callable[[int], Iterator[Row]]) -> None:
        self._reader, self._rows_from = reader, rows_from
        self._ahead, self._next_row = rows_from(0), 0
        self._recent = deque[Row](maxlen=_RECENT_ROWS)  # the rows just before `_next_row`

    def row(self, row: int) -> Row | None:
        if row >= self._reader.rows:
            return None
        is_behind = row < self._next_row - len(self._recent)
        if is_behind or self._next_row < self._reader.group_start(row):
            self._ahead, self._next_row = self._rows_from(row), row
            self._recent.clear()
        try:
            while self._next_row <= row:
                self._recent.append(next(self._ahead))
                self._next_row += 1
        except BaseException:
            self._next_row = self._reader.rows + _RECENT_ROWS  # The next call starts afresh.
            raise
        return self._recent[row - self._next_row]


def cells_in(batch: Any, column: str) -> list[Cell]:
    return [
        Cell(value["bytes"], value.get("path")) if isinstance(value, dict) else Cell(value, None)
        for value in batch.column(column).to_pylist()
    ]


def content_of(cell: Cell, table: str) -> bytes | Path | ImageError:
    """Return a row's bytes, or else the file that it points to, if that and the table are local."""
    if cell.content is not None:
        return cell.content
    if not cell.path:
        return ImageError("the row has no image")
    if storage.at(table).is_remote or storage.at(cell.path).is_remote:
        return ImageError("the row has only a path, which is not on the table's disk")
    return Path(table).parent / cell.path


def features_of(schema: Any) -> dict[str, object]:
    """Return the column types that Hugging Face datasets stores in a file's metadata."""
    try:
        return dict(json.loads(schema.metadata[FEATURES_KEY])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _may_be_image(feature: object) -> bool:
    """Hugging Face stores sound, video and PDFs in the same kind of struct as images."""
    return not isinstance(feature, dict) or feature.get("_type", "Value") in ("Image", "Value")
