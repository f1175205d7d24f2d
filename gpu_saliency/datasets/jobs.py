"""The data that passes through a run.

A listed file is an `Input`. If it is not done yet, it becomes a `Job`. Its format reads the job as
one or more `EncodedImage`s, each of which gets an `Outcome`. Those come back in the job's `Report`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gpu_saliency.datasets.settings import Settings
from gpu_saliency.io.digests import Checksum
from gpu_saliency.io.images import ImageError
from gpu_saliency.io.manifest.fields import BoxesFields, ObjectFields
from gpu_saliency.io.marks import Mark
from gpu_saliency.io.storage.base import Stamp
from gpu_saliency.io.upright import without_orientation
from gpu_saliency.results.crops import Box
from gpu_saliency.results.products import PLAIN_CUTOUT, Cutout

# The kind of output that is a copy of a shard's own members or columns.
SOURCE = "source"

# An image file's bytes, or its path if the decoder is to open it, or why it cannot be read.
Content = bytes | Path | ImageError


class Input(NamedTuple):
    """An image file or a whole shard. The listing fills in the last three fields afterwards."""

    location: str  # What to open. A URL still has its secrets here.
    stamp: Stamp | None = None
    is_explicit: bool = False  # The user named or listed it, and not just its folder.
    list_file: str | None = None
    list_line: int | None = None
    error: str | None = None  # Why it is certain to fail.
    members: frozenset[str] | None = None  # Only these images of a shard were named.
    path: str = ""  # What the manifest calls it: absolute, with folders' links resolved, redacted.
    relative: str = ""  # Its path within the dataset, after which its outputs are named.
    format: str = ""


class Job(NamedTuple):
    """An input that is left to do."""

    input: Input
    name: str  # The outputs' path, relative to the output folder and without an extension.
    kinds: tuple[str, ...]  # What to save, such as "map".
    cutout: Cutout = PLAIN_CUTOUT
    owns_name: bool = False  # An earlier run gave it this name, so it may replace those outputs.
    moved_from: str | None = None
    conflict: str | None = None  # Why it must not be done, such as a foreign file in the way.
    keeps_result: bool = False  # It is on a server, whose failure must not undo a result.
    was_unreadable: bool = False  # It is a shard whose newest line is an error of the whole file.
    # The number of failed images in the shard's existing results. None if there are none, or if
    # they stop where the shard was truncated.
    earlier_failures: int | None = None
    earlier_members: frozenset[str] = frozenset()  # The subset of a shard that has results so far.
    boxes: Mapping[str | None, BoxesFields] | None = None  # By member. A loose file's key is None.
    boxes_digest: str | None = None

    def takes(self, member: str) -> bool:
        """Say whether one of a shard's images is to be done."""
        named = self.input.members
        is_kept = member in self.earlier_members and (self.boxes is None or member in self.boxes)
        return named is None or member in named or is_kept


class RunConfig(NamedTuple):
    """What all the jobs of a run have in common."""

    settings: Settings
    out: str
    overwrite: bool
    max_pixels: int
    staging: str = ""  # The folder for unfinished files, if `out` is on a disk.

    def mark(self, job: Job) -> Mark:
        return Mark.of(job.input.path, self.settings.digest)

    def aligned(self, image: bytes) -> bytes:
        """Return the copy of an image file that lies under its map in every loader."""
        return without_orientation(image, self.settings.exif, self.max_pixels)


class EncodedImage(NamedTuple):
    """One image of a job, as its format read it."""

    content: Content | None  # None keeps the place of a shard's sample that has no image.
    member: str | None = None  # What follows "SHARD::" in its name.
    key: str | None = None
    row: int | None = None
    progress: float = 0.0  # The share of its shard that has been read.
    extra: Any = None  # What the format's reader passes to its writer, such as captions to copy.
    extra_bytes: int = 0


@dataclass
class Outcome:
    """What was found in one image, or why it failed."""

    error: str | None = None
    is_lasting: bool = False  # The same input would fail in the same way again.
    size: tuple[int, int] | None = None
    full_size: tuple[int, int] | None = None
    confidence: float | None = None
    objects: tuple[ObjectFields, ...] = ()
    pictures: dict[str, bytes] = field(default_factory=dict)  # By kind, until they are written.
    crops: dict[str, Box] = field(default_factory=dict)  # Each crop's window, by kind.
    outputs: dict[str, str] = field(default_factory=dict)  # The written pictures' names, by kind.
    output_sizes: dict[str, int] = field(default_factory=dict)
    member: str | None = None
    key: str | None = None
    row: int | None = None

    def findings(self) -> dict[str, object]:
        """Return the fields that a manifest's line, a sample's JSON and a Parquet row share."""
        width, height = self.size or (None, None)
        full_width, full_height = self.full_size or (None, None)
        return {
            "key": self.key,
            "status": "ok" if self.error is None else "error",
            "error": self.error,
            "width": width,
            "height": height,
            "full_width": full_width,
            "full_height": full_height,
            "confidence": self.confidence,
            "objects": self.objects,
        }


@dataclass
class Report:
    """What became of a job. Its reader and its writer fill it in."""

    job: Job
    outcomes: Iterable[Outcome] = ()
    images: int = 0
    failed: int = 0
    has_transient_failure: bool = False
    not_images: int = 0
    error: str | None = None  # An error of the whole file. A truncated shard has outcomes too.
    is_discarded: bool = False  # Nothing was written, so the outcomes are not recorded.
    download_stamp: Stamp | None = None
    checksum: Checksum | None = None  # Of the whole input file.
    linked_files: str | None = None  # See `DatasetFormat.linked_files`.
    shard_file: str | None = None
    shard_size: int | None = None
    backend: str | None = None
    seconds: dict[str, float] | None = None  # By stage. A task's first report has them for all.

    def fail(self, error: str) -> "Report":
        self.error, self.is_discarded = error, True
        return self
