"""Moves a crop window that cannot hold the whole subject to the part that a network attends to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.objects import SalientObject
from gpu_saliency.results.crops import Box
from gpu_saliency.results.masks import levels

_HEADROOM = 0.02  # of the window's length, left free beyond an object's end
_STARTS = 256  # the most positions that are tried along an axis
# Attention is raised to this power, so that a head outweighs a large body that gets a little.
_SHARPNESS = 4
_GOOD_ENOUGH = 0.9  # A window stays where it is if it has this share of the best score.


def attended_window(
    window: Box,
    attention: NDArray[np.float32],
    saliency_map: NDArray[Any],
    objects: Sequence[SalientObject],
) -> Box:
    """Move a window along each axis on which the objects do not fit in it.

    `attention` is (3, K): the x, the y and the attention of K points.
    """
    sides, corner = saliency_map.shape[::-1], list(window[:2])
    points = np.clip(attention[:2].T.astype(int), 0, np.subtract(sides, 1))
    saliency = levels(saliency_map[points[:, 1], points[:, 0]])
    weights = attention[2].astype(float) ** _SHARPNESS * saliency
    if not (objects and weights.any()):
        return window
    boxes = np.array([found.box for found in sorted(objects, key=lambda found: found.area)])
    inside = ((boxes[:, None, :2] <= points) & (points < boxes[:, None, 2:])).all(axis=2)
    # Where boxes overlap, a point counts for the smallest object.
    owners, weights = inside.argmax(axis=0), weights * inside.any(axis=0)
    lengths = window[2] - window[0], window[3] - window[1]
    for axis, length in enumerate(lengths):
        spans = boxes[:, axis::2]
        if np.ptp(spans) > length:
            start = _best_start(corner[axis], length, spans, points[:, axis], owners, weights)
            corner[axis] = min(max(start, 0), sides[axis] - length)
    return corner[0], corner[1], corner[0] + lengths[0], corner[1] + lengths[1]


def _best_start(
    current: int,
    length: int,
    spans: NDArray[Any],
    places: NDArray[Any],
    owners: NDArray[Any],
    weights: NDArray[Any],
) -> int:
    """Return the start of the window that holds the most attention.

    An object that fits counts only if it is held whole. A larger one counts by the attention near
    the window's middle.
    """
    headroom, spare = round(_HEADROOM * length), length - np.ptp(spans, axis=1)
    room = np.clip(spare // 2, 0, headroom)
    firsts, lasts = spans[:, 0] - room, spans[:, 1] + room
    evenly = np.linspace(spans.min() - headroom, spans.max() + headroom - length, _STARTS).round()
    starts = np.concatenate([[current], (firsts + lasts - length) // 2, evenly])[:, None]
    offsets = (places - starts) / length
    is_whole = (starts <= firsts) & (lasts <= starts + length)
    centrality = np.maximum(4 * offsets * (1 - offsets), 0)
    scores = np.where(spare[owners] >= 0, is_whole[:, owners], centrality) @ weights
    return current if scores[0] >= _GOOD_ENOUGH * scores.max() else int(starts[scores.argmax(), 0])
