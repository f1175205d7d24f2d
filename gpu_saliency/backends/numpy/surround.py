"""Boolean-map surroundedness (Zhang and Sclaroff, TPAMI 2016), by reconstruction.

Over all thresholds, the bright regions that do not touch the border sum to a channel minus its
grey-scale reconstruction from the border. Dark regions are the bright ones of its negative.
"""

import numpy as np

from gpu_saliency.backends.constants import SURROUND_LEAST_RANGE, SURROUND_LEVELS
from gpu_saliency.backends.tables import WorkingImages
from gpu_saliency.core.arrays import Array


def surroundedness(working: WorkingImages) -> Array:
    surrounded = np.zeros(working.lab.shape, np.uint8)
    for index, (width, height) in enumerate(working.grids[:, 4:6].tolist()):
        lab = working.lab[index, :, : width * height].reshape(3, height, width)
        for channel, levels in enumerate(_median(_quantize(lab))):
            both = np.stack([levels, SURROUND_LEVELS - 1 - levels])
            enclosed = both - reconstruct(both)
            surrounded[index, channel, : width * height] = (enclosed[0] + enclosed[1]).ravel()
    return surrounded


def _quantize(lab: Array) -> Array:
    above_lowest = (lab - lab.min(axis=(1, 2), keepdims=True)).astype(np.int32)
    span = np.maximum(above_lowest.max(axis=(1, 2), keepdims=True) + 1, SURROUND_LEAST_RANGE)
    return (above_lowest * SURROUND_LEVELS // span).astype(np.uint8)


def _sorted(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)


def _median(planes: Array) -> Array:
    """Take 3x3 medians: sort the columns, then take median(max(lows), median(mids), min(highs))."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    lows, middles, highs = (
        _sorted(rank[..., :-2], rank[..., 1:-1], rank[..., 2:])
        for rank in _sorted(padded[:, :-2], padded[:, 1:-1], padded[:, 2:])
    )
    return _sorted(lows[2], middles[1], highs[0])[1]


def reconstruct(planes: Array) -> Array:
    """Let each plane's border values spread inwards, 4-connected, never above the plane."""
    width = planes.shape[2]
    reached = planes.copy()
    reached[:, 1:-1, 1:-1] = 0
    # Flat views are much faster. A step that wraps round joins two border pixels, which are final.
    flat, ceiling = reached.reshape(-1), planes.reshape(-1)
    while True:
        before = flat.copy()
        for _ in range(8):
            for step in (1, width):
                for to, source in (np.s_[step:, :-step], np.s_[:-step, step:]):
                    np.maximum(flat[to], np.minimum(flat[source], ceiling[to]), out=flat[to])
        if np.array_equal(before, flat):
            return reached
