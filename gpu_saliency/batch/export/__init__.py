"""A run's selected results as a table, a list or COCO annotations."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from gpu_saliency.batch.export import coco, tables
from gpu_saliency.batch.export.masks import Encoding, ExportedImage, with_masks, without_masks
from gpu_saliency.batch.export.target import Target
from gpu_saliency.core.checks import checked_number
from gpu_saliency.datasets.query import Query, open_query
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.io import storage
from gpu_saliency.io.manifest.fields import Line
from gpu_saliency.io.urls import redact


class _FileType(NamedTuple):
    write: Callable[[IO[bytes], Iterable[ExportedImage]], None]
    encoding: Encoding | None = None  # of each object's mask
    mask_kinds: tuple[str, ...] = ()  # the saved pictures that the masks may come from
    lists_failures: bool = True


_FILE_TYPES = {
    ".parquet": _FileType(tables.write_parquet, tables.as_png, ("mask",)),
    ".csv": _FileType(tables.write_csv),
    ".txt": _FileType(tables.write_list),
    ".json": _FileType(coco.write_coco, coco.as_polygons, ("mask", "map"), lists_failures=False),
}


@dataclass
class ExportSummary:
    written: int = 0
    files: list[str] = field(default_factory=list)
    lost_masks: int = 0
    # The rest count what was left out.
    unselected: int = 0
    low_confidence: int = 0
    failed: int = 0  # in the run


def export(
    folder: str,
    out: str,
    *,
    where: str | None = None,
    min_confidence: float | None = None,
    relative_to: str | None = None,
    run_lengths: bool = False,
    overwrite: bool = False,
    on_image: Callable[[ExportedImage], object] = lambda _: None,
) -> ExportSummary:
    """Write the format that `out`'s extension names."""
    extension = posixpath.splitext(out)[1].lower()
    if (file_type := _FILE_TYPES.get(extension)) is None:
        raise ValueError(
            f"-o takes a .txt, .parquet, .csv or .json (COCO) file, not {redact(out)}."
        )
    if run_lengths:
        if extension != ".json":
            raise ValueError("--rle is for COCO, whose file ends in .json.")
        file_type = file_type._replace(encoding=coco.as_run_lengths)
    if min_confidence is not None:
        checked_number("--min-confidence", min_confidence, float, 0, 1)
    roots = [] if relative_to is None else [storage.join(r, "") for r in _spellings(relative_to)]
    target, summary = Target(out, overwrite=overwrite), ExportSummary()
    target.check()

    def counted(images: Iterable[ExportedImage]) -> Iterator[ExportedImage]:
        for image in images:
            summary.written += 1
            summary.lost_masks += image.problem is not None
            on_image(image)
            yield image._replace(name=_relative(image.name, roots)) if roots else image

    with open_query(folder, where) as query:
        target.check(query.has_input)
        lines = _chosen(query, min_confidence, file_type.lists_failures, summary)
        images: Iterator[ExportedImage] = map(without_masks, lines)
        if file_type.encoding:
            images = with_masks(RunReader(folder), lines, file_type.encoding, file_type.mask_kinds)
        summary.files = target.write([lambda file: file_type.write(file, counted(images))])
    return summary


def _chosen(
    query: Query, min_confidence: float | None, lists_failures: bool, summary: ExportSummary
) -> Iterator[Line]:
    summary.unselected = query.total - query.count
    for line in query.lines():
        if line["width"] is None and not (lists_failures and min_confidence is None):
            summary.failed += line["status"] != "ok"
        elif min_confidence and _confidence(line) < min_confidence:
            summary.low_confidence += 1
        else:
            yield line


def _spellings(path: str) -> tuple[str, str]:
    """Return an absolute path as it was given, and with its links resolved as in a manifest."""
    return (absolute := storage.absolute(path)), storage.at(absolute).resolve()


def _confidence(line: Line) -> float:
    if line["confidence"] is None:
        raise ValueError(
            f"The result of {line['input']} was made without a confidence. Leave out "
            "--min-confidence, or renew the results with gpu-saliency run --overwrite."
        )
    return line["confidence"]


def _relative(name: str, roots: list[str]) -> str:
    for root in roots:
        if name.startswith(root):
            return name.removeprefix(root)
    raise ValueError(f"--relative-to takes a folder above every input, but not above {name}.")
