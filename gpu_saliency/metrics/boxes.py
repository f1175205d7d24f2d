"""The detection rate of the FASA paper: how many objects the first few boxes find."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from gpu_saliency.metrics.inputs import Floats, Mask, as_mask

MAX_BOXES = 10
MIN_OVERLAP = 0.5
# Drawn masks have stray pixels, which no box should have to find.
_SPECK = 0.01


def mask_boxes(mask: Any) -> list[tuple[int, int, int, int]]:
    """Return the box of each object in a mask.

    An object is an 8-connected region with at least 1% of the area of the largest one.

    Parameters
    ----------
    mask : array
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
    labels, _ = ndimage.label(as_mask(mask), np.ones((3, 3)))
    areas = np.bincount(labels.ravel())[1:]
    smallest = _SPECK * areas.max(initial=0)
    return [
        (columns.start, rows.start, columns.stop, rows.stop)
        for (rows, columns), area in zip(ndimage.find_objects(labels), areas, strict=True)
        if area >= smallest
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
    masks : iterable of arrays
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
    needed = [boxes_needed(found, mask) for found, mask in zip(objects, masks, strict=True)]
    return share_found(needed, boxes)


def boxes_needed(found: Sequence[Any], mask: Mask) -> Floats:
    """For each object of the mask, the rank of the first box that finds it, or infinity."""
    truth = np.array(mask_boxes(mask), float).reshape(-1, 1, 4)
    boxes = np.array([getattr(item, "box", item) for item in found], float)
    if len(boxes) and boxes.shape[1:] != (4,):
        raise ValueError("An image's objects must be a sequence of (x0, y0, x1, y1) boxes.")
    boxes = boxes.reshape(1, -1, 4)
    sides = np.minimum(truth[..., 2:], boxes[..., 2:]) - np.maximum(truth[..., :2], boxes[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    finds = shared >= MIN_OVERLAP * (_area(truth) + _area(boxes) - shared)
    ranks = np.where(finds, np.arange(1, boxes.shape[1] + 1), np.inf)
    return np.asarray(ranks.min(axis=1, initial=np.inf))


def share_found(needed: Sequence[Floats], boxes: int) -> float:
    total = sum(ranks.size for ranks in needed)
    return sum(int((ranks <= boxes).sum()) for ranks in needed) / max(total, 1)


def _area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))
