"""The formats in which datasets and their results are stored: loose files, tar and Parquet.

A new format is a subclass of `DatasetFormat`, or of `ShardFormat`, and its entry in `FORMATS`.
"""

from gpu_saliency.datasets.base import DatasetFormat
from gpu_saliency.datasets.files import FilesFormat
from gpu_saliency.datasets.parquet import ParquetFormat
from gpu_saliency.datasets.tar import TarFormat

FILES = FilesFormat()
FORMATS: dict[str, DatasetFormat] = {one.name: one for one in (FILES, TarFormat(), ParquetFormat())}


def format_by_name(path: str) -> DatasetFormat | None:
    for dataset_format in FORMATS.values():
        if dataset_format.is_named_like(path):
            return dataset_format
    return None
