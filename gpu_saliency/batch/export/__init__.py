"""A run's results as one file: a Parquet or CSV table, or COCO annotations."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from gpu_saliency.batch.export import coco, tables
from gpu_saliency.batch.export.masks import Encoding, ExportedImage, with_masks
from gpu_saliency.core.checks import checked_number
from gpu_saliency.datasets import format_by_name
from gpu_saliency.io import storage
from gpu_saliency.io.manifest import iter_manifest
from gpu_saliency.io.manifest.fields import Line, input_file
from gpu_saliency.io.urls import redact


class _FileType(NamedTuple):
    write: Callable[[IO[bytes], Iterable[ExportedImage]], None]
    encoding: Encoding | None  # of each object's mask
    lists_failures: bool = True


_FILE_TYPES = {
    ".parquet": _FileType(tables.write_parquet, tables.as_png),
    ".csv": _FileType(tables.write_csv, None),
    ".json": _FileType(coco.write_coco, coco.as_run_lengths, lists_failures=False),
}


@dataclass
class ExportSummary:
    written: int = 0
    failed: int = 0  # in the run, and left out
    low_confidence: int = 0  # and so left out
    lost_masks: int = 0


def export(
    folder: str,
    target: str,
    *,
    min_confidence: float | None = None,
    relative_to: str | None = None,
    overwrite: bool = False,
    on_image: Callable[[ExportedImage], object] = lambda _: None,
) -> ExportSummary:
    """Write the format that `target`'s extension names. The file appears whole or not at all."""
    target, summary = storage.absolute(target), ExportSummary()
    file_type = _FILE_TYPES.get(os.path.splitext(target)[1].lower())  # noqa: PTH122
    if file_type is None:
        raise ValueError(f"-o takes a .parquet, .csv or .json (COCO) file, not {redact(target)}.")
    if min_confidence is not None:
        checked_number("--min-confidence", min_confidence, float, 0, 1)
    roots = [] if relative_to is None else [storage.join(r, "") for r in _spellings(relative_to)]
    _check_target(target, overwrite)
    target_spellings = _spellings(target)
    keeps_failures = file_type.lists_failures and min_confidence is None

    def chosen() -> Iterator[Line]:
        for line in iter_manifest(folder):
            if input_file(line) in target_spellings:
                raise FileExistsError(f"{target} is an input of the run. Choose another name.")
            if line["width"] is None and not keeps_failures:
                summary.failed += line["status"] != "ok"
            elif min_confidence and _confidence(line) < min_confidence:
                summary.low_confidence += 1
            else:
                yield line

    def images() -> Iterator[ExportedImage]:
        for image in with_masks(folder, chosen(), file_type.encoding):
            summary.written += 1
            summary.lost_masks += image.problem is not None
            on_image(image)
            yield image._replace(name=_relative(image.name, roots))

    with storage.at(target).draft() as draft:
        file_type.write(draft.file, images())
        _check_target(target, overwrite)
        draft.publish()
    return summary


def _spellings(path: str) -> tuple[str, str]:
    """Return an absolute path as it was given, and with its links resolved as in a manifest."""
    return (absolute := storage.absolute(path)), storage.at(absolute).resolve()


def _check_target(target: str, overwrite: bool) -> None:
    if storage.at(target).is_folder():
        raise IsADirectoryError(f"{target} is a folder. -o takes the name of a file.")
    if not storage.at(target).exists():
        return
    if (dataset_format := format_by_name(target)) and dataset_format.read_mark(target):
        raise FileExistsError(f"{target} is an output of a run. Choose another name.")
    if not overwrite:
        raise FileExistsError(
            f"{target} exists. Replace it with --overwrite, or rename the new one."
        )


def _confidence(line: Line) -> float:
    if line["confidence"] is None:
        raise ValueError(
            f"The result of {line['input']} was made without a confidence. Leave out "
            "--min-confidence, or renew the results with gpu-saliency run --overwrite."
        )
    return line["confidence"]


def _relative(name: str, roots: list[str]) -> str:
    for root in roots or [""]:
        if name.startswith(root):
            return name.removeprefix(root)
    raise ValueError(f"--relative-to takes a folder above every input, but not above {name}.")
