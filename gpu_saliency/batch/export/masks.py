"""Splits each image's saved mask into a mask for each of its objects."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.threads import map_ahead
from gpu_saliency.datasets import read_stored
from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io.manifest.fields import Line, ObjectFields, output_file_sizes

# Turns one object's mask into what a format stores.
Encoding = Callable[[NDArray[np.bool_], Line], object]


class ExportedImage(NamedTuple):
    name: str  # The input's name, as it is exported.
    line: Line
    masks: list[object]  # One for each object. They are None if the run saved no mask.
    problem: str | None = None  # Why the saved mask cannot be used.


def with_masks(
    folder: str, lines: Iterable[Line], encode: Encoding | None
) -> Iterator[ExportedImage]:
    def exported(stored: tuple[Line, bytes | StoredError | None]) -> ExportedImage:
        line, content = stored
        unmasked = ExportedImage(line["input"], line, [None] * len(line["objects"]))
        if encode is None or content is None or line["status"] != "ok":
            return unmasked
        if isinstance(content, StoredError):
            return unmasked._replace(problem=str(content))
        try:
            with Image.open(io.BytesIO(content), formats=["PNG"]) as picture:
                whole = np.asarray(picture)
        except OSError as error:
            return unmasked._replace(problem=f"its mask is damaged ({error})")
        return unmasked._replace(
            masks=[encode(_object_mask(whole, found), line) for found in line["objects"]]
        )

    for has_masks, group in itertools.groupby(lines, _has_masks):
        if has_masks and encode is not None:
            yield from map_ahead(exported, read_stored(folder, group, "mask"), cpu_threads())
        else:
            yield from (exported((line, None)) for line in group)


def _has_masks(line: Line) -> bool:
    """A shard's failed images count too, so that the shard is opened only once."""
    return "mask" in output_file_sizes(line)


def _object_mask(whole: NDArray[np.uint8], found: ObjectFields) -> NDArray[np.bool_]:
    """Return the connected component in an object's box whose area is the object's.

    If there is none, the object was merged from several, and gets all the mask within its box.
    """
    x0, y0, x1, y1 = found["box"]
    components, _ = ndimage.label(whole[y0:y1, x0:x1])
    matching = np.flatnonzero(np.bincount(components.ravel())[1:] == found["area"]) + 1
    mask = np.zeros(whole.shape, bool)
    mask[y0:y1, x0:x1] = components == matching[0] if len(matching) else components > 0
    return mask
