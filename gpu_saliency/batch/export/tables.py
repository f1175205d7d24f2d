"""A row for each input: as Parquet for programs, and as CSV for spreadsheets."""

import csv
import io
import itertools
import json
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.batch.export.masks import ExportedImage
from gpu_saliency.core.extras import require
from gpu_saliency.io.manifest.fields import Line
from gpu_saliency.io.spreadsheets import as_text
from gpu_saliency.results.products import PRODUCTS

_MANIFEST_COLUMNS = {
    **dict.fromkeys(("key", "status", "error"), "string"),
    **dict.fromkeys(("width", "height", "full_width", "full_height"), "int32"),
    "confidence": "float64",
}
_CORNERS = ("x0", "y0", "x1", "y1")
# The columns and their Arrow types. One more column, `objects`, comes last.
_COLUMNS = {
    "id": "int64",
    "input": "string",
    **_MANIFEST_COLUMNS,
    "method": "string",
    "object_count": "int32",
    **dict.fromkeys(_CORNERS, "int32"),
    "score": "float64",
    "area": "int64",
    **dict.fromkeys(("shard", *PRODUCTS, "crops"), "string"),
}
_ROWS_IN_A_GROUP = 2000


def as_png(mask: NDArray[np.bool_], _: Line) -> bytes:
    Image.fromarray(mask).save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def write_parquet(file: IO[bytes], images: Iterable[ExportedImage]) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    numbers = arrow.list_(arrow.float64())
    fields = {"box": arrow.list_(arrow.int32()), "center": numbers, "ellipse": numbers}
    fields |= {"score": arrow.float64(), "area": arrow.int64(), "mask": arrow.binary()}
    schema = arrow.schema(_COLUMNS | {"objects": arrow.list_(arrow.struct(fields))})

    def row(number: int, image: ExportedImage) -> dict[str, object]:
        pairs = zip(image.line["objects"], image.masks, strict=True)
        return _row(number, image) | {"objects": [found | {"mask": mask} for found, mask in pairs]}

    rows = itertools.starmap(row, enumerate(images, 1))
    with parquet.ParquetWriter(file, schema) as writer:
        while group := list(itertools.islice(rows, _ROWS_IN_A_GROUP)):
            writer.write_table(arrow.Table.from_pylist(group, schema))


def write_csv(file: IO[bytes], images: Iterable[ExportedImage]) -> None:
    # Without the byte order mark, Excel reads UTF-8 as another encoding.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*_COLUMNS, "objects"])
    for number, image in enumerate(images, 1):
        row = _row(number, image)
        cells = (
            as_text(cell) if isinstance(cell, str) else cell for cell in map(row.get, _COLUMNS)
        )
        writer.writerow([*cells, json.dumps(image.line["objects"])])
    text.detach()


def _row(number: int, image: ExportedImage) -> dict[str, Any]:
    line = image.line
    crops = [name for key, name in line["outputs"].items() if key.startswith("crop")]
    row = {
        "id": number,
        "input": image.name,
        **{name: line.get(name) for name in _MANIFEST_COLUMNS},
        "method": line["settings"]["method"],
        "object_count": len(line["objects"]) if line["status"] == "ok" else None,
        "shard": line["shard"] and line["shard"]["output"],
        **{kind: line["outputs"].get(kind) for kind in PRODUCTS},
        "crops": json.dumps(crops, ensure_ascii=False) if crops else None,
    }
    for best in line["objects"][:1]:
        row |= dict(zip(_CORNERS, best["box"], strict=True), score=best["score"], area=best["area"])
    # A file's name may hold bytes that are not valid UTF-8.
    return {
        name: cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell
        for name, cell in row.items()
    }
