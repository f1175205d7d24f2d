"""A run's selected results as a new dataset, a table, a list or COCO annotations."""

import itertools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO, NamedTuple, TypeVar

from gpu_saliency.batch.export import coco, tables
from gpu_saliency.batch.export.datasets import ParquetDataset, TarDataset
from gpu_saliency.batch.export.masks import Encoding, ExportedImage, with_masks
from gpu_saliency.batch.export.samples import (
    ExportedSample,
    ShardSize,
    in_shards,
    opening,
    read_samples,
)
from gpu_saliency.batch.export.target import Target, Write
from gpu_saliency.core.checks import checked_number
from gpu_saliency.datasets.query import Query, open_query
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.io import storage
from gpu_saliency.io.coco import read_header
from gpu_saliency.io.manifest.fields import Line, is_empty_shard
from gpu_saliency.io.urls import redact

Exported = TypeVar("Exported", ExportedImage, ExportedSample)


class _FileType(NamedTuple):
    write: Callable[[IO[bytes], Iterable[ExportedImage]], None]
    encoding: Encoding | None = None  # of each object's mask
    mask_kinds: tuple[str, ...] = ()  # the saved pictures that the masks may come from


_FILE_TYPES = {
    ".parquet": _FileType(tables.write_parquet, tables.as_png, ("mask",)),
    ".csv": _FileType(tables.write_csv),
    ".txt": _FileType(tables.write_list),
    ".json": _FileType(coco.write_coco, coco.as_polygons, ("mask", "map")),
}
_DEFAULT_TAR_SIZE = ShardSize(size=1e9)
_SHARD_SIZE = re.compile(r"(?P<samples>\d+)|(?P<number>\d+\.?\d*) ?(?P<unit>[KMG])B", re.IGNORECASE)


@dataclass(frozen=True)
class ExportOptions:
    where: str | None = None
    min_confidence: float | None = None
    relative_to: str | None = None
    run_lengths: bool = False  # for COCO
    images: bool = False  # for Parquet
    shard_size: str | None = None  # such as "1000" samples, or "500MB"
    overwrite: bool = False


@dataclass
class ExportSummary:
    written: int = 0
    files: list[str] = field(default_factory=list)
    lost_masks: int = 0
    # The rest count what was left out.
    unselected: int = 0
    low_confidence: int = 0
    failed: int = 0  # in the run
    lost_samples: int = 0
    further_images: int = 0


class Export:
    """Writes the format that `out`'s extension names. Wrong options are refused at once."""

    def __init__(self, folder: str, out: str, options: ExportOptions) -> None:
        self._reader, self._options, self._summary = RunReader(folder), options, ExportSummary()
        self._extension = extension = posixpath.splitext(out)[1].lower()
        self._is_dataset = extension == ".tar" or options.images
        if extension not in (".tar", *_FILE_TYPES):
            raise ValueError(
                f"-o takes a .tar, .txt, .parquet, .csv or .json (COCO) file, not {redact(out)}."
            )
        if options.run_lengths and extension != ".json":
            raise ValueError("--rle is for COCO, whose file ends in .json.")
        if options.images and extension not in (".parquet", ".tar"):
            raise ValueError("--images is for a .parquet file.")
        if options.shard_size is not None and not self._is_dataset:
            raise ValueError("--shard-size is for a .tar file, or a .parquet file with --images.")
        if options.min_confidence is not None:
            checked_number("--min-confidence", options.min_confidence, float, 0, 1)
        self._shard_size = _DEFAULT_TAR_SIZE if extension == ".tar" else None
        if options.shard_size is not None:
            self._shard_size = _parse_shard_size(options.shard_size)
        self._roots = [] if options.relative_to is None else _spellings(options.relative_to)
        self._target = Target(out, overwrite=options.overwrite, is_numbered=bool(self._shard_size))
        self._target.check()

    def run(
        self,
        on_progress: Callable[[int, int], object] = lambda done, total: None,
        on_problem: Callable[[str], object] = lambda message: None,
    ) -> ExportSummary:
        with open_query(self._reader.root, self._options.where) as query:
            self._target.check(query.has_input)
            lines = self._chosen(query, on_progress)
            writes = self._dataset_files if self._is_dataset else self._one_file
            self._summary.files = self._target.write(writes(lines, on_problem))
        return self._summary

    def _chosen(self, query: Query, on_progress: Callable[[int, int], object]) -> Iterator[Line]:
        summary, least = self._summary, self._options.min_confidence
        summary.unselected = query.total - query.count
        lists_failures = not (self._is_dataset or self._extension == ".json" or least is not None)
        for done, line in enumerate(query.lines()):
            on_progress(done, query.count)
            if is_empty_shard(line) and self._extension == ".txt":
                continue
            if line["width"] is None and not lists_failures:
                summary.failed += not is_empty_shard(line)
            elif least and _confidence(line) < least:
                summary.low_confidence += 1
            else:
                yield line

    def _one_file(self, lines: Iterator[Line], on_problem: Callable[[str], object]) -> list[Write]:
        write, encoding, mask_kinds = _FILE_TYPES[self._extension]
        if self._extension == ".json":
            write = partial(coco.write_coco, header=read_header(self._reader.root))
        encoding = coco.as_run_lengths if self._options.run_lengths else encoding

        def images() -> Iterator[ExportedImage]:
            for image in with_masks(self._reader, lines, encoding, mask_kinds):
                if image.problem:
                    self._summary.lost_masks += 1
                    on_problem(f"No mask for {image.name}: {image.problem}")
                yield self._written(image)

        return [lambda file: write(file, images())]

    def _dataset_files(
        self, lines: Iterator[Line], on_problem: Callable[[str], object]
    ) -> Iterator[Write]:
        def leave_out(line: Line, problem: str | None) -> None:
            if problem:
                self._summary.lost_samples += 1
                on_problem(f"Left out {line['input']}: {problem}")
            else:
                self._summary.further_images += 1

        samples = map(self._written, read_samples(self._reader, lines, leave_out))
        if not (first := opening(samples)):
            raise ValueError("No image is left to write, and loaders refuse an empty dataset.")
        dataset = TarDataset(first) if self._extension == ".tar" else ParquetDataset(first)
        for part in in_shards(itertools.chain(first, samples), self._shard_size or ShardSize()):
            yield partial(dataset.write, samples=part)

    def _written(self, item: Exported) -> Exported:
        self._summary.written += 1
        return item._replace(name=_relative(item.name, self._roots)) if self._roots else item


def _parse_shard_size(text: str) -> ShardSize:
    found = _SHARD_SIZE.fullmatch(text)
    if not found or not float(found["samples"] or found["number"]):
        raise ValueError(
            f"--shard-size takes a number of samples, or a size such as 500MB or 1GB, not {text!r}."
        )
    if found["samples"]:
        return ShardSize(samples=int(found["samples"]))
    return ShardSize(size=float(found["number"]) * 1000 ** " KMG".index(found["unit"].upper()))


def _spellings(folder: str) -> list[str]:
    """Return a folder's path as it was given, and with its links resolved as in a manifest."""
    absolute = storage.absolute(folder)
    return [storage.join(path, "") for path in (absolute, storage.at(absolute).resolve())]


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
