"""Images in the columns of Parquet files, as bytes or as the structs of Hugging Face datasets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from gpu_saliency.core.extras import require
from gpu_saliency.io.shards import ShardError

FEATURES_KEY = b"huggingface"

_USUAL_NAMES = ("image", "img", "jpg", "jpeg", "photo")
_BATCH_BYTES = 2_000_000
_BATCH_ROWS = 64
_BUFFER_BYTES = 1 << 20


class ParquetReader:
    """Reads a few rows at a time, however large the row groups are. Damage is a `ShardError`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
        with self._as_shard_errors():
            self._file = parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            self.schema = self._file.schema_arrow
            self.rows: int = self._file.metadata.num_rows

    def image_columns(self) -> list[str]:
        """Return the columns that may hold the images, narrowed down as far as possible.

        A usual name, such as "image", is preferred, and after that a struct to plain bytes.
        """
        features = features_of(self.schema)
        ranks = {
            field.name: (field.name.lower() in _USUAL_NAMES, field.type.num_fields > 0)
            for field in self.schema
            if self.holds_files(field.name) and _may_be_image(features.get(field.name))
        }
        return [name for name, rank in ranks.items() if rank == max(ranks.values())]

    def has_nested_images(self) -> bool:
        """Say whether a column holds lists of {bytes, path}, or has one deeper in a struct."""
        return any(leaf.name == "bytes" and leaf.path.count(".") > 1 for leaf in self._file.schema)

    def holds_files(self, column: str) -> bool:
        """Say whether a column holds bytes, or structs with a field "bytes"."""
        arrow = self._arrow
        if self.schema.get_field_index(column) < 0:
            return False
        kind = self.schema.field(column).type
        if arrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        kind = kind.value_type if arrow.types.is_dictionary(kind) else kind
        return kind in (arrow.binary(), arrow.large_binary(), arrow.binary_view())

    def batches(self, columns: list[str] | None) -> Iterator[Any]:
        """Yield all the rows as record batches, with all the columns or only those named."""
        count = 0
        with self._as_shard_errors():
            for number in range(self._file.num_row_groups):
                group = self._file.metadata.row_group(number)
                rows_that_fit = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = min(max(rows_that_fit, 1), _BATCH_ROWS)
                for batch in self._file.iter_batches(size, [number], columns, use_threads=False):
                    batch.validate(full=True)
                    count += len(batch)
                    yield batch
            if count != self.rows:
                raise ValueError(f"it has {count:,} of its {self.rows:,} rows")

    @contextmanager
    def _as_shard_errors(self) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise ShardError(f"the Parquet file is truncated or damaged ({cause})") from error


def files_in(batch: Any, column: str) -> list[tuple[bytes | None, str | None]]:
    """Return the bytes and the path that each row of a batch has in a column."""
    return [
        (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
        for value in batch.column(column).to_pylist()
    ]


def features_of(schema: Any) -> dict[str, object]:
    """Return the column types that Hugging Face datasets stores in a file's metadata."""
    try:
        return dict(json.loads(schema.metadata[FEATURES_KEY])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _may_be_image(feature: object) -> bool:
    """Hugging Face stores sound, video and PDFs in the same kind of struct as images."""
    return not isinstance(feature, dict) or feature.get("_type", "Value") in ("Image", "Value")
