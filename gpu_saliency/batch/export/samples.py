"""Gathers what a new dataset holds of each image: its source, its captions and its pictures."""

import itertools
import posixpath
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gpu_saliency.datasets.base import Source
from gpu_saliency.datasets.jobs import Outcome
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.datasets.stored import StoredResult, fetched
from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io.images import is_image_name
from gpu_saliency.io.manifest.fields import Line
from gpu_saliency.io.temporary_index import open_index
from gpu_saliency.io.text import valid_text
from gpu_saliency.io.upright import without_orientation

_FINDINGS = tuple(Outcome().findings())
# The members or columns of a dataset are chosen from this many of its first samples.
_OPENING_SAMPLES, _OPENING_BYTES = 1000, 64_000_000
_BYTES_AROUND_A_FILE = 1024  # A tar's header and padding. The findings count as one more file.


class ExportedSample(NamedTuple):
    name: str  # The input's name, as it is exported.
    line: Line
    key: str  # No other sample of the export has it.
    source: Source
    pictures: dict[str, bytes]  # by kind
    size: int  # about its bytes in a shard

    def findings(self) -> dict[str, object]:
        fields: Any = self.line
        return {name: fields.get(name) for name in _FINDINGS} | {"key": self.key}


class ShardSize(NamedTuple):
    """A shard ends when it has this many samples, or before it would pass this many bytes."""

    samples: float = float("inf")
    size: float = float("inf")


def read_samples(
    reader: RunReader, lines: Iterable[Line], on_left_out: Callable[[Line, str | None], object]
) -> Iterator[ExportedSample]:
    """Yield the samples that are whole. The others go to `on_left_out`, with what they have lost.

    A further image of a tar's sample has lost nothing: it comes along with its photo or not at all.
    """

    def fetch(result: StoredResult) -> None:
        result.fetch(result.line["outputs"], source=True)

    with open_index() as index:
        index.execute("CREATE TABLE keys (key PRIMARY KEY) WITHOUT ROWID")
        for result in fetched(reader, lines, fetch):
            line = result.line
            try:
                source = result.read_source()
                pictures = {kind: result.picture(kind) for kind in line["outputs"]}
            except StoredError as error:
                on_left_out(line, str(error))
                continue
            if not source.is_photo:
                on_left_out(line, None)
                continue
            source = _aligned(source, line["settings"]["exif"])
            files = source.image, *source.members.values(), *pictures.values()
            size = sum(map(len, files)) + _BYTES_AROUND_A_FILE * (len(files) + 1)
            size += 0 if source.row is None else source.row.nbytes
            yield ExportedSample(line["input"], line, _new_key(index, line), source, pictures, size)


def in_shards(
    samples: Iterator[ExportedSample], limit: ShardSize
) -> Iterator[Iterator[ExportedSample]]:
    """Split samples lazily. Each part must be used up before the next one is taken."""
    waiting = next(samples, None)

    def part() -> Iterator[ExportedSample]:
        nonlocal waiting
        count = size = 0
        while (
            waiting and count < limit.samples and (not count or size + waiting.size <= limit.size)
        ):
            count, size = count + 1, size + waiting.size
            yield waiting
            waiting = next(samples, None)

    while waiting:
        yield part()


def opening(samples: Iterator[ExportedSample]) -> list[ExportedSample]:
    """Take the first samples, from which to choose what all of them get."""
    return next(in_groups(samples, _OPENING_SAMPLES, _OPENING_BYTES), [])


def in_groups(
    samples: Iterator[ExportedSample], count: int, size: int
) -> Iterator[list[ExportedSample]]:
    group, total = [], 0
    for sample in samples:
        group.append(sample)
        total += sample.size
        if len(group) >= count or total >= size:
            yield group
            group, total = [], 0
    if group:
        yield group


def _aligned(source: Source, exif: bool) -> Source:
    members = {
        ending: without_orientation(content, exif) if is_image_name(f"key{ending}") else content
        for ending, content in source.members.items()
    }
    return source._replace(image=without_orientation(source.image, exif), members=members)


def _new_key(index: sqlite3.Connection, line: Line) -> str:
    """Keep a sample's own key, or a file's name, unless an earlier sample has taken it."""
    *folders, stem = valid_text(line["key"] or line["name"] or "").split("/")
    # Loaders end a key at the first dot of its last part, and may unpack a shard.
    parts = [folder for folder in folders if folder not in ("", ".", "..")]
    own = posixpath.join(*parts, stem.replace(".", "_") or "_")
    # Shards often number their samples alike, so a count per key would take ever longer to find.
    [(taken,)] = index.execute("SELECT total_changes()")
    others = (f"{own}~{number}" for number in itertools.count(taken))
    insertion = "INSERT OR IGNORE INTO keys VALUES (?)"
    return next(k for k in itertools.chain([own], others) if index.execute(insertion, [k]).rowcount)
