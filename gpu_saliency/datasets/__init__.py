"""The formats in which datasets and their results are stored: loose files, tar and Parquet.

A new format is a subclass of `DatasetFormat`, or of `ShardFormat`, and its entry in `FORMATS`.
"""

import itertools
import os
from collections.abc import Iterable, Iterator

from gpu_saliency.datasets.base import DatasetFormat
from gpu_saliency.datasets.files import FilesFormat
from gpu_saliency.datasets.parquet import ParquetFormat
from gpu_saliency.datasets.tar import TarFormat
from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io import storage
from gpu_saliency.io.manifest.fields import Line, format_of

FILES = FilesFormat()
FORMATS: dict[str, DatasetFormat] = {one.name: one for one in (FILES, TarFormat(), ParquetFormat())}


def format_by_name(path: str) -> DatasetFormat | None:
    for dataset_format in FORMATS.values():
        if dataset_format.is_named_like(path):
            return dataset_format
    return None


def read_stored(
    folder: str | os.PathLike[str], lines: Iterable[Line], kind: str
) -> Iterator[tuple[Line, bytes | StoredError]]:
    """Yield each line with its saved picture of one kind, encoded, or with why there is none.

    Any selection of lines will do. In the manifest's order, each shard is read once.
    """
    root = storage.absolute(os.fspath(folder))
    for name, group in itertools.groupby(lines, format_of):
        yield from FORMATS[name].read_back(root, group, kind)
