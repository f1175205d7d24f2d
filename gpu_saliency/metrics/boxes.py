"""The detection rate of the FASA paper: how many objects the first few boxes find."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpu_saliency.metrics.arrays import Floats, Mask, bounds, strips
from gpu_saliency.metrics.inputs import load_mask

MAX_BOXES = 10
MIN_IOU = 0.5
# A component under this share of the largest one's area is a stray mark, and no object to find.
_LEAST_AREA_SHARE = 0.01


def mask_boxes(mask: Any) -> list[tuple[int, int, int, int]]:
    """Return the box of each object in a mask.

    An object is an 8-connected component with at least 1% of the area of the largest one.

    Parameters
    ----------
    mask : array or path
        As for `as_mask`.

    Returns
    -------
    list of (x0, y0, x1, y1)
        Half-open boxes, in pixels.

    Examples
    --------
    >>> mask = np.zeros((30, 40), bool)
    >>> mask[10:20, 5:30] = True
    >>> gs.metrics.mask_boxes(mask)
    [(5, 10, 30, 20)]
    """
    from scipy import ndimage  # It is slow to import, and most maps come with no boxes.

    drawn = np.asarray(load_mask(mask))
    if not drawn.any():
        return []
    down, across = bounds(drawn)
    left, top = across.start, down.start
    labels, count = ndimage.label(drawn[down, across], np.ones((3, 3)))
    if count == 1:
        return [(left, top, across.stop, down.stop)]
    areas = np.zeros(count + 1, np.intp)
    for strip in strips(slice(0, len(labels)), labels.shape[1]):
        areas += np.bincount(labels[strip].ravel(), minlength=count + 1)
    large = areas[1:] >= _LEAST_AREA_SHARE * areas[1:].max()
    return [
        (left + columns.start, top + rows.start, left + columns.stop, top + rows.stop)
        for rows, columns in itertools.compress(ndimage.find_objects(labels), large)
    ]


def detection_rate(
    objects: Iterable[Sequence[Any]], masks: Iterable[Any], *, boxes: int = 1
) -> float:
    """Return the share of the masks' objects that one of their image's first boxes finds.

    A box finds an object when its intersection over union with the object's box is 0.5 or more.

    Parameters
    ----------
    objects : iterable of sequences
        For each image, its `SalientObject`s or (x0, y0, x1, y1) boxes, best first.
    masks : iterable of arrays or paths
        One for each image. See `mask_boxes`.
    boxes : int
        How many boxes of each image count.

    Returns
    -------
    float
        0 if the masks have no object.

    Examples
    --------
    >>> mask = np.zeros((30, 40), bool)
    >>> mask[10:20, 5:30] = True
    >>> found = [(0, 0, 5, 5), (6, 10, 30, 21)]
    >>> [gs.metrics.detection_rate([found], [mask], boxes=n) for n in (1, 2)]
    [0.0, 1.0]
    """
    if boxes < 1:
        raise ValueError(f"boxes must be at least 1, not {boxes}.")
    found_count = total = 0
    for found, mask in zip(objects, masks, strict=True):
        ranks = boxes_needed(found, mask)
        found_count, total = found_count + int((ranks <= boxes).sum()), total + len(ranks)
    return found_count / max(total, 1)


def boxes_needed(found: Sequence[Any], mask: Mask, scale: tuple[float, float] = (1, 1)) -> Floats:
    """For each object of the mask, the rank of the first box that finds it, or infinity."""
    truth = np.array(mask_boxes(mask), float).reshape(-1, 1, 4)
    boxes = np.array([getattr(item, "box", item) for item in found], float)
    if len(boxes) and boxes.shape[1:] != (4,):
        raise ValueError("An image's objects must be a sequence of (x0, y0, x1, y1) boxes.")
    boxes = boxes.reshape(1, -1, 4) * np.tile(scale, 2)
    sides = np.minimum(truth[..., 2:], boxes[..., 2:]) - np.maximum(truth[..., :2], boxes[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    finds = shared >= MIN_IOU * (_area(truth) + _area(boxes) - shared)
    ranks = np.where(finds, np.arange(1, boxes.shape[1] + 1), np.inf)
    return np.asarray(ranks.min(axis=1, initial=np.inf))


def _area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))
