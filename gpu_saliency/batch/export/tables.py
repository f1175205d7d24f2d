"""A row for each input: as Parquet for programs, CSV for spreadsheets, or a list for `run`."""

import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.batch.export.masks import ExportedImage
from gpu_saliency.core.extras import require
from gpu_saliency.datasets.query import COLUMNS
from gpu_saliency.io.links import origin_note
from gpu_saliency.io.manifest.fields import Line, input_file
from gpu_saliency.io.spreadsheets import as_text
from gpu_saliency.io.text import valid_text
from gpu_saliency.io.urls import has_lost_parameters

_VALUES = [column.value for name, column in COLUMNS.items() if name not in ("input", "objects")]
# Rows go to Arrow a few at a time, since many Python objects keep the garbage collector busy.
_ROWS_IN_A_BATCH, _BATCHES_IN_A_GROUP = 100, 20


def as_png(mask: NDArray[np.bool_], _: Line) -> bytes:
    Image.fromarray(mask).save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def write_parquet(file: IO[bytes], images: Iterable[ExportedImage]) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    numbers = arrow.list_(arrow.float64())
    fields = {"box": arrow.list_(arrow.int32()), "center": numbers, "ellipse": numbers}
    fields |= {"score": arrow.float64(), "area": arrow.int64(), "mask": arrow.binary()}
    types = {"id": "int64"} | {name: column.type for name, column in COLUMNS.items()}
    schema = arrow.schema(types | {"objects": arrow.list_(arrow.struct(fields))})

    def row(number: int, image: ExportedImage) -> list[object]:
        pairs = zip(image.line["objects"], image.masks, strict=True)
        return [*_cells(number, image), [found | {"mask": mask} for found, mask in pairs]]

    def batch(rows: Iterable[list[object]]) -> Any:
        columns = [
            [cell and valid_text(cell) for cell in cells] if kind == arrow.string() else cells
            for kind, cells in zip(schema.types, zip(*rows, strict=True), strict=True)
        ]
        return arrow.record_batch(columns, schema=schema)

    batches = map(batch, _batched(itertools.starmap(row, enumerate(images, 1)), _ROWS_IN_A_BATCH))
    with parquet.ParquetWriter(file, schema) as writer:
        for group in _batched(batches, _BATCHES_IN_A_GROUP):
            writer.write_table(arrow.Table.from_batches(group))


def _batched(items: Iterator[Any], count: int) -> Iterator[list[Any]]:
    return iter(lambda: list(itertools.islice(items, count)), [])


def write_csv(file: IO[bytes], images: Iterable[ExportedImage]) -> None:
    # Without the byte order mark, Excel reads UTF-8 as another encoding.
    text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["id", *COLUMNS])
    try:
        for number, image in enumerate(images, 1):
            cells = [as_text(c) if isinstance(c, str) else c for c in _cells(number, image)]
            writer.writerow([*cells, COLUMNS["objects"].value(image.line)])
    finally:
        text.detach()


def write_list(file: IO[bytes], images: Iterable[ExportedImage]) -> None:
    """Write a name on each line, as `run` reads them."""
    notes = set[str]()
    for image in images:
        name, line = image.name, image.line
        if line["list"] and has_lost_parameters(input_file(line)):
            note = origin_note(line["list"], line["settings"]["column"])
            file.write(b"" if note in notes else f"{note}\n".encode())
            notes.add(note)
        if "\n" in name or "\r" in name:
            raise ValueError(
                f"A list cannot hold {name!r}, which has a line break. Rename the file, or leave "
                "it out with --where."
            )
        # `run` takes the spaces and the quotes off a line, and skips a comment.
        needs_quotes = name != name.strip() or name[0] in "\"'#"
        file.write(os.fsencode(f'"{name}"\n' if needs_quotes else f"{name}\n"))


def _cells(number: int, image: ExportedImage) -> list[Any]:
    """Return a row without its objects."""
    return [number, image.name, *[value(image.line) for value in _VALUES]]
