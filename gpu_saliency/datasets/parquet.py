"""Parquet: a table in, and a table out with a row for each of its rows."""

import functools
import itertools
import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from gpu_saliency.core.extras import MissingExtraError, require
from gpu_saliency.datasets.base import FetchSource, Source
from gpu_saliency.datasets.jobs import SOURCE, Content, EncodedImage, Outcome, Report, RunConfig
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.datasets.shards import ShardFormat, ShardWriter
from gpu_saliency.datasets.verification import Fetch, StoredError
from gpu_saliency.io import storage
from gpu_saliency.io.digests import digest
from gpu_saliency.io.images import image_stem
from gpu_saliency.io.manifest.fields import Line, input_file, output_row
from gpu_saliency.io.parquet import (
    EXTENSION,
    FEATURES_KEY,
    Cursor,
    ParquetReader,
    cells_in,
    content_of,
    features_of,
)
from gpu_saliency.io.text import valid_text

# The mark is the first value of the first column, which is not compressed. A mark anywhere else
# does not count, because another program's table may hold our pictures.
_MARK_COLUMN = "made_by"
_MARK_PLACE = re.compile(rb"PAR1.{0,64}?(gpu-saliency .{58})", re.DOTALL)
# A row group is written once it has reached either size.
GROUP_BYTES = 4_000_000
GROUP_ROWS = 1000


class ResultsTable:
    """Writes rows that hold a mark if there is one, then the source's columns, then the results."""

    def __init__(
        self,
        file: IO[bytes],
        source: Any,
        kinds: Sequence[str],
        mark: str = "",
        *,
        has_outlines: bool,
    ) -> None:
        self._arrow = arrow = require("pyarrow", "parquet")
        self._mark, self._added = mark, self._added_columns(kinds, has_outlines)
        self._names = {name: free_name(name, source.names) for name in self._added.names}
        marks = [arrow.field(free_name(_MARK_COLUMN, source.names), arrow.string())] * bool(mark)
        added = [field.with_name(self._names[field.name]) for field in self._added]
        features = features_of(source) | {self.column(kind): {"_type": "Image"} for kind in kinds}
        metadata = {FEATURES_KEY: json.dumps({"info": {"features": features}})}
        self._schema = arrow.schema(
            [*marks, *source, *added], _with_text_names(source.metadata or {}) | metadata
        )
        # Pictures are structs, and are left out of the compression because they gain nothing.
        flat_columns = [field.name for field in (*source, *added) if not field.type.num_fields]
        self._writer = require("pyarrow.parquet", "parquet").ParquetWriter(
            file,
            self._schema,
            compression=dict.fromkeys(flat_columns, "snappy"),
            use_dictionary=[field.name for field in marks],
            write_statistics=[self._names["confidence"], self._names["status"]],
            write_page_checksum=True,
        )

    def column(self, kind: str) -> str:
        return self._names[_column(kind)]

    def row(self, findings: dict[str, Any], pictures: Mapping[str, bytes]) -> dict[str, object]:
        cells = {_column(kind): {"bytes": content} for kind, content in pictures.items()}
        error = findings["error"] and valid_text(findings["error"])
        return findings | cells | {"error": error}

    def write_group(self, rows: list[dict[str, object]], copies: list[Any]) -> None:
        """`copies` are record batches with the source's columns of these rows."""
        arrow, table = self._arrow, self._arrow.Table
        columns = [arrow.repeat(self._mark, len(rows))] if self._mark else []
        columns += table.from_batches(copies).columns if copies else []
        columns += table.from_pylist(rows, self._added).columns
        self._writer.write_table(table.from_arrays(columns, schema=self._schema))

    def close(self) -> None:
        self._writer.close()

    def _added_columns(self, kinds: Sequence[str], has_outlines: bool) -> Any:
        arrow = self._arrow
        text, integer, real = arrow.string(), arrow.int64(), arrow.float64()
        object_fields = {"box": arrow.list_(integer), "center": arrow.list_(real)}
        object_fields |= {"ellipse": arrow.list_(real), "score": real, "area": integer}
        if has_outlines:
            object_fields |= {"rle": text, "box_index": integer}
        return arrow.schema(
            {"key": text}
            | dict.fromkeys(map(_column, kinds), picture_type())
            | dict.fromkeys(("status", "error"), text)
            | dict.fromkeys(("width", "height", "full_width", "full_height"), integer)
            | {"confidence": real, "objects": arrow.list_(arrow.struct(object_fields))}
        )


class ParquetWriter(ShardWriter):
    """With --save source, the first image of each input record batch has that batch as `extra`."""

    def _begin(self, file: IO[bytes], first: EncodedImage) -> None:
        empty = require("pyarrow", "parquet").schema([])
        source = empty if first.extra is None else first.extra.schema
        kinds = [kind for kind in self._job.kinds if kind != SOURCE]
        mark, settings = str(self._config.mark(self._job)), self._config.settings
        has_outlines = settings.boxes or settings.method.takes_prompts
        self._table = ResultsTable(file, source, kinds, mark, has_outlines=has_outlines)
        self._cleanup.callback(self._abandon)
        self._rows: list[dict[str, object]] = []
        self._copies: list[Any] = []
        self._bytes = 0

    def _store(self, image: EncodedImage, outcome: Outcome) -> dict[str, str]:
        # A row group cannot end in the middle of a copied record batch.
        may_end_group = image.extra is not None or not self._copies
        if may_end_group and (self._bytes >= GROUP_BYTES or len(self._rows) >= GROUP_ROWS):
            self._table.write_group(self._rows, self._copies)
            self._rows, self._copies, self._bytes = [], [], 0
        if image.extra is not None:
            self._copies.append(image.extra)
        self._rows.append(self._table.row(outcome.findings(), outcome.pictures))
        self._bytes += image.extra_bytes + sum(map(len, outcome.pictures.values()))
        return {kind: self._table.column(kind) for kind in outcome.pictures}

    def _end(self) -> None:
        self._table.write_group(self._rows, self._copies)
        self._table.close()

    def _abandon(self) -> None:
        with suppress(OSError):
            self._table.close()


class ParquetFormat(ShardFormat):
    name = "parquet"
    writer = ParquetWriter
    extension = EXTENSION

    def holds_images(self, path: str, settings: Settings) -> bool:
        """Many datasets keep only their labels or captions in Parquet."""
        try:
            require("pyarrow", "parquet")
            with storage.at(path).open_in_place() as file:
                reader = ParquetReader(file)
                return bool(reader.image_columns()) or reader.has_nested_images()
        except MissingExtraError:
            return bool(settings.column)
        except (OSError, ValueError):
            return True  # As an input, the damaged file is reported by name.

    def image_names(self, path: str, settings: Settings) -> Iterator[tuple[str | None, str]]:
        with storage.at(path).open_local() as file:
            reader = ParquetReader(file)
            cells = reader.cells(reader.image_column(settings.column))
            yield from ((str(row), cell.path or "") for row, cell in enumerate(cells))

    def linked_files(self, path: str, column: str | None) -> str | None:
        with storage.at(path).open_local() as file:
            reader = ParquetReader(file)
            contents = (
                content_of(cell, path) for cell in reader.cells(reader.image_column(column))
            )
            return functools.reduce(_with_stamp, contents, None)

    def _images(self, file: IO[bytes], report: Report, config: RunConfig) -> Iterator[EncodedImage]:
        reader, job = ParquetReader(file), report.job
        column, is_copied = reader.image_column(config.settings.column), SOURCE in job.kinds
        rows = itertools.count()
        for batch in reader.batches(None if is_copied else [column]):
            images, places = [], []
            for (place, cell), row in zip(enumerate(cells_in(batch, column)), rows, strict=False):
                content, key = content_of(cell, job.input.location), _key(cell.path, row)
                report.linked_files = _with_stamp(report.linked_files, content)
                if job.takes(str(row)):
                    images.append(EncodedImage(content, str(row), key, row, row / reader.rows))
                    places.append(place)
            if is_copied and images:
                taken = batch if len(places) == len(batch) else batch.take(places)
                copy = _with_files(taken, column, [_copy(one.content, config) for one in images])
                images[0] = images[0]._replace(extra=copy, extra_bytes=copy.nbytes)
            yield from images

    def find_mark(self, head: bytes) -> str:
        return found[1].decode("latin-1") if (found := _MARK_PLACE.match(head)) else ""

    def _open_output(self, file: IO[bytes]) -> AbstractContextManager[Fetch]:
        cursor_of = functools.cache(ParquetReader(file).cell_cursor)
        return nullcontext(lambda name, row: (cell := cursor_of(name).row(row)) and cell.content)

    def _open_sources(
        self, file: IO[bytes], line: Line, is_copy: bool
    ) -> AbstractContextManager[FetchSource]:
        def source(line: Line) -> Source:
            if (row := cursor.row(output_row(line) if is_copy else line["row"] or 0)) is None:
                raise StoredError("it is no longer in its table")
            content = content_of(cells_in(row, column)[0], input_file(line))
            if isinstance(content, Exception):
                raise content
            image = content if isinstance(content, bytes) else storage.at(str(content)).read_bytes()
            return Source(image, row=row.drop_columns([column]))

        reader = ParquetReader(file)
        if is_copy:  # The copied columns lie between the mark and the key, whatever its prefix.
            names = reader.schema.names
            key = max(n for n, name in enumerate(names) if re.fullmatch("(saliency_)*key", name))
            reader.narrow(names[1:key])
        column = reader.image_column(line["settings"]["column"])
        cursor = Cursor(reader, reader.whole_rows)
        return nullcontext(source)

    def _sample_names(self, line: Line, key: str) -> dict[str, int]:
        """An absolute key is a path on the table's author's disk, so try each of its endings."""
        parts = key.split("/")
        endings = ("/".join(parts[-count:]) for count in range(1, len(parts)))
        return dict.fromkeys(endings if posixpath.isabs(key) else [key], 1)


def _with_stamp(linked: str | None, content: Content) -> str | None:
    """Extend a digest of linked files by a row's, if the row has only a path."""
    if not isinstance(content, Path):
        return linked
    return digest(f"{linked} {tuple(storage.at(str(content)).stamp() or ())}")


def _copy(content: Content | None, config: RunConfig) -> bytes | None:
    """A linked file is copied in, because its path may lead nowhere from the output folder."""
    if isinstance(content, Path):
        with suppress(OSError, ValueError):  # The decoder reports it.
            content = storage.at(str(content)).read_bytes()
    return config.aligned(content) if isinstance(content, bytes) else None


def _with_files(batch: Any, column: str, files: list[bytes | None]) -> Any:
    """Return a record batch with other bytes in its column of images."""
    arrow, index = require("pyarrow", "parquet"), batch.schema.get_field_index(column)
    field = batch.schema.field(index)
    values: list[Any] = files
    if arrow.types.is_struct(field.type):
        cells = zip(batch.column(index).to_pylist(), files, strict=True)
        values = [cell and cell | {"bytes": file} for cell, file in cells]
        if arrow.types.is_null(field.type.field("bytes").type):
            types = {one.name: one.type for one in field.type} | {"bytes": arrow.binary()}
            field = field.with_type(arrow.struct(types))
    return batch.set_column(index, field, arrow.array(values, field.type))


def _with_text_names(metadata: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """pandas notes if all the columns' names were numbers or tuples, which ours are not."""
    with suppress(KeyError, TypeError, ValueError):
        notes = json.loads(metadata[b"pandas"]) | {"column_indexes": []}
        return metadata | {b"pandas": json.dumps(notes).encode()}
    return metadata


def _column(kind: str) -> str:
    return "saliency" if kind == "map" else kind


def picture_type() -> Any:
    """Return the type in which Hugging Face datasets stores a file."""
    arrow = require("pyarrow", "parquet")
    return arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})


def free_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name = f"saliency_{name}"
    return name


def _key(path: str | None, row: int) -> str:
    if not path or storage.at(path).is_remote:  # A URL may hold a secret.
        return str(row)
    return image_stem(path)
