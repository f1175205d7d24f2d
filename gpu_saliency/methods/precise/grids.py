"""Geometry of masks and logits on the segmentation model's small grid."""

import numpy as np

from gpu_saliency.core.hints import Point
from gpu_saliency.core.instances import Mask
from gpu_saliency.methods.precise.network import Grid

_DEEP_ENOUGH = 4.0  # A point that is this many cells inside a mask is as safe as any deeper one.


def area(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def iou(one: Mask, other: Mask) -> float:
    return area(one & other) / max(area(one | other), 1)


def components(mask: Mask, least_share: float) -> list[Mask]:
    """Return connected components with over a share of the largest one's area, largest first."""
    from scipy import ndimage

    labels, _ = ndimage.label(mask)
    areas = np.bincount(labels.ravel())[1:]
    kept = np.flatnonzero(areas > least_share * areas.max(initial=0))
    return [labels == index + 1 for index in kept[np.argsort(-areas[kept], kind="stable")]]


def depths(mask: Mask) -> Grid:
    """Return each cell's distance from the outside of the mask, or of the grid."""
    from scipy import ndimage

    return ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].astype(np.float32)


def peak(values: Grid) -> Point:
    row, column = divmod(int(values.argmax()), values.shape[1])
    return column + 0.5, row + 0.5


def distances_from(point: Point, side: int) -> Grid:
    centres = np.arange(side, dtype=np.float32) + 0.5
    return np.sqrt(np.square(centres - point[0]) + np.square(centres - point[1])[:, None])


def spread_points(mask: Mask, count: int) -> list[Point]:
    """Return points that are well inside a mask and far from each other, the deepest first."""
    depth = depths(mask)
    points, nearest = [peak(depth)], np.full_like(depth, np.inf)
    while len(points) < count:
        nearest = np.minimum(nearest, distances_from(points[-1], len(mask)))
        points.append(peak(np.minimum(depth, _DEEP_ENOUGH) * nearest))
    return points


def without_weak_islands(logits: Grid, least_peak: float) -> Grid:
    """Flip the sign of each island and each hole whose logits never get far from 0: hysteresis."""
    from scipy import ndimage

    for sign in (1, -1):
        signed = sign * logits
        labels, count = ndimage.label(signed > 0)
        is_kept = np.zeros(count + 1, bool)
        is_kept[0] = is_kept[labels[signed >= min(least_peak, signed.max())]] = True
        logits = np.where(is_kept[labels], logits, -logits)
    return logits
