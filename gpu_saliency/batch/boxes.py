"""`run --boxes`: gives each job its images' boxes, and turns those into hints."""

import dataclasses
import json
from collections.abc import Iterator

from gpu_saliency.batch.summary import RunSummary
from gpu_saliency.core.hints import Hints, Rectangle
from gpu_saliency.core.samples import Sample
from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import Job
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.io import storage
from gpu_saliency.io.coco import AmbiguousNameError, CocoBoxes
from gpu_saliency.io.digests import digest
from gpu_saliency.io.formats import ImageError
from gpu_saliency.io.manifest.fields import BoxesFields


@dataclasses.dataclass
class RunBoxes:
    coco: CocoBoxes
    settings: Settings
    summary: RunSummary
    _has_jobs = False

    def attach(self, job: Job) -> Job | None:
        """Return the job with its boxes, or None if the COCO file lists none of its images."""
        source = job.input
        try:
            boxes = None if source.error else dict(self._claimed(job))
        except AmbiguousNameError as error:
            return job._replace(conflict=str(error))
        except (OSError, ValueError) as error:
            cause = f"cannot list its images: {storage.cause(error)}"
            source, boxes = source._replace(error=cause), None
        if boxes is not None:
            if not (taken := frozenset(filter(job.takes, (member or "" for member in boxes)))):
                return None
            source = source._replace(members=taken if FORMATS[source.format].is_shard else None)
        self._has_jobs = True
        boxes_digest = digest(json.dumps(list((boxes or {}).items()), sort_keys=True))
        return job._replace(input=source, boxes=boxes, boxes_digest=boxes_digest)

    def check_use(self) -> None:
        """Call this after the last input."""
        self.summary.unused_boxes = self.coco.unclaimed()
        if not self._has_jobs:
            raise ValueError("No input's path ends in a file_name of the COCO file.")

    def _claimed(self, job: Job) -> Iterator[tuple[str | None, BoxesFields]]:
        source = job.input
        for member, inner in FORMATS[source.format].image_names(source.location, self.settings):
            ending = "" if member is None else f"::{member}"
            name = source.path + ending
            # A table's row goes by the file name that it stores, or else by TABLE::ROW.
            found = inner and self.coco.claim(name, f"{source.path}/{inner}", inner)
            if boxes := found or self.coco.claim(name, name, source.relative + ending):
                yield member, boxes
            elif job.takes(member or ""):
                self.summary.without_boxes += 1


def with_hints(sample: Sample, boxes: BoxesFields) -> Sample:
    """Give a decoded image its boxes, or an error if they were drawn on some other image."""
    width, height = sample.full_size
    stated = boxes["image"].get("width") or width, boxes["image"].get("height") or height
    try:
        if tuple(map(float, stated)) != (width, height):
            is_turned = stated == (height, width)
            raise ValueError(
                f"it is {width}x{height}, and the COCO file says {stated[0]}x{stated[1]}"
                + ". --exif or --no-exif chooses the pixels that the boxes were drawn on"
                * is_turned
            )
        rectangles = tuple(_rectangle(one["bbox"], width, height) for one in boxes["annotations"])
    except (TypeError, ValueError) as error:
        return Sample(None, error=ImageError(str(error)))
    return dataclasses.replace(sample, hints=Hints(rectangles))


def _rectangle(bbox: list[float], width: int, height: int) -> Rectangle:
    """Real files have boxes that reach past an edge, are flat, or were drawn backwards."""
    spans = []
    for start, extent, side in zip(bbox[:2], bbox[2:], (width, height), strict=True):
        low, high = sorted((start, start + extent))
        if high < 0 or low > side:
            raise ValueError(f"its box {bbox} lies outside its {width}x{height} pixels")
        low = min(max(low, 0), side - 1)
        spans.append((low, min(max(high, low + 1), side)))
    (x0, x1), (y0, y1) = spans
    return x0, y0, x1, y1
