"""One HTML page that shows how a run went: its confidences, its failures and some of its images."""

import bisect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from gpu_saliency.batch.export.target import Target
from gpu_saliency.batch.review.page import THRESHOLDS, Cause, Review, render
from gpu_saliency.batch.review.thumbnails import Thumbnail, thumbnails
from gpu_saliency.datasets.query import Query, open_query
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.io.urls import redact

_THUMBNAILS = 300
_CONFIDENCE_BANDS = 20
# Opening a shard takes as long as it is large. So the thumbnails come from a random choice of
# shards that together hold about this many images.
_IMAGES_IN_OPENED_SHARDS = 40_000
# Each band of confidence gives an image in turn. Multiplying by this prime scrambles the ids.
_SAMPLE = f"""
WITH images AS (SELECT id, confidence, substr(input, 1, instr(input, '::')) AS shard,
    id * 2654435761 % 4294967296 AS luck FROM selected WHERE width IS NOT NULL),
shards AS (SELECT shard, sum(count(*)) OVER (ORDER BY min(id) * 2654435761 % 4294967296) - count(*)
    AS earlier FROM images WHERE shard != '' GROUP BY shard)
SELECT id FROM images
WHERE shard = '' OR shard IN (SELECT shard FROM shards WHERE earlier < {_IMAGES_IN_OPENED_SHARDS})
ORDER BY row_number() OVER (
    PARTITION BY min(CAST(confidence * {_CONFIDENCE_BANDS} AS INTEGER), {_CONFIDENCE_BANDS - 1})
    ORDER BY luck), luck
LIMIT {_THUMBNAILS}
"""
_MOST_CAUSES = 50
_EXAMPLES = 5
# What differs between two failures of one cause: remarks in brackets, quotes, numbers and paths.
_DETAILS = re.compile(r"""\(.*\)|\bb['"].*|(?<!answered )\b\d[\d,.x]*|\S*[./]\w\S*""", re.DOTALL)


@dataclass
class ReviewSummary:
    images: int
    failed: int
    shown: int


def review(
    folder: str,
    out: str,
    *,
    where: str | None = None,
    overwrite: bool = False,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> ReviewSummary:
    if not out.lower().endswith((".html", ".htm")):
        raise ValueError(f"-o takes an .html file, not {redact(out)}.")
    target, reader = Target(out, overwrite=overwrite), RunReader(folder)
    target.check()
    with open_query(folder, where, ("input", "error", "width", "confidence")) as query:
        counts, unrated = _histogram(query)
        causes, lines = _causes(query), list(query.lines(_SAMPLE))
    shown: list[Thumbnail] = []
    for thumbnail in thumbnails(reader, lines):
        on_progress(len(shown), len(lines))
        shown.append(thumbnail)
    page = render(Review(redact(reader.root), where, counts, unrated, causes, shown))
    target.write([lambda file: file.write(page.encode(errors="backslashreplace"))])
    return ReviewSummary(sum(counts) + unrated, sum(cause.count for cause in causes), len(shown))


def _histogram(query: Query) -> tuple[list[int], int]:
    """Count the images from each threshold up to the next, and those without a confidence."""
    counts, unrated = [0] * len(THRESHOLDS), 0
    for (confidence,) in query.sql("SELECT confidence FROM selected WHERE width IS NOT NULL"):
        if confidence is None:
            unrated += 1
        else:
            counts[bisect.bisect(THRESHOLDS, confidence, 1) - 1] += 1
    return counts, unrated


def _causes(query: Query) -> list[Cause]:
    """Group the failures. A group is called by the words that all its messages start with."""
    causes: dict[str | None, Cause] = {}
    for name, error in query.sql("SELECT input, error FROM selected WHERE error IS NOT NULL"):
        kind: str | None = _DETAILS.sub("", error)
        if kind not in causes and len(causes) >= _MOST_CAUSES:
            kind = None
        cause = causes.setdefault(kind, Cause(error if kind else "other causes"))
        if kind and not error.startswith(cause.title.removesuffix(" …")):
            shared = os.path.commonprefix([cause.title, error])  # noqa: RUF071
            cause.title = f"{shared.rpartition(' ')[0]} …"
        cause.count += 1
        if cause.count <= _EXAMPLES:
            cause.examples.append((name, error))
    return sorted(causes.values(), key=lambda cause: -cause.count)
