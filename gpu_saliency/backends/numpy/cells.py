"""SLIC's grid of cells, and the search for a pixel's nearest centre in the 3x3 cells around it."""

import math

import numpy as np

from gpu_saliency.core.arrays import Array

_ABSENT_SCORE = 2.0**40
_BLOCK_PIXELS = 2**14


def fit(width: int, height: int, most: int) -> tuple[int, int]:
    """Shrink a size to at most `most` elements, as nearly as possible in proportion."""
    if width * height <= most:
        return width, height
    short, long = sorted((width, height))
    new_short = min(max((math.isqrt(4 * most * short // long) + 1) // 2, 1), short)
    new_long = min(most // new_short, long)
    return (new_long, new_short) if width >= height else (new_short, new_long)


def boundaries(length: int, parts: int) -> Array:
    """Return where each of `parts` equal parts starts, and where the last ends."""
    return (2 * length * np.arange(parts + 1) + parts - 1) // (2 * parts)


def coordinates(length: int, cells: int, cell_units: int) -> Array:
    """Return each pixel's position in steps of 1 / cell_units of a cell, at any resolution."""
    step = ((cells * cell_units) << 31) // length
    return ((2 * np.arange(length) + 1) * step) >> 32


def candidates(centers: Array, present: Array, columns: int, rows: int) -> tuple[Array, Array]:
    """Return each cell's nine superpixels (rows, columns, 9), and their (..., 9, 6) scorers.

    A scorer's dot product with a pixel's (L, a, b, x, y, 1) is 16 times their squared distance,
    less a term that all nine share, plus its index 0 to 8. So the minimum's low 4 bits are argmin.
    """
    place = np.arange(9)
    row = np.arange(rows)[:, None, None] + place // 3 - 1
    column = np.arange(columns)[:, None] + place % 3 - 1
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    ids = np.where(inside, row * columns + column, 0)
    exact = centers.T.astype(float)  # every value below is an integer under 2^53
    scorers = np.column_stack([-32 * exact, 16 * (exact**2).sum(axis=1)])[ids]
    scorers[..., 5] += place
    scorers[~(inside & present[ids])] = 0, 0, 0, 0, 0, _ABSENT_SCORE
    return ids, scorers


def members(length: int, cells: int) -> Array:
    """Return the (cells, widest) pixels of each cell; a narrower cell repeats its last."""
    edges = boundaries(length, cells)
    return np.minimum(edges[:-1, None] + np.arange(np.diff(edges).max()), edges[1:, None] - 1)


def nearest(features: Array, ids: Array, scorers: Array) -> Array:
    """Return the nearest superpixel for (cells, 6, pixels) features."""
    winners = np.empty((len(features), features.shape[2]), np.intp)
    step = max(1, _BLOCK_PIXELS // features.shape[2])
    for first in range(0, len(features), step):
        part = slice(first, first + step)
        winners[part] = (scorers[part] @ features[part]).min(axis=1)
    winners &= 15
    winners += 9 * np.arange(len(features))[:, None]
    return ids.take(winners)


def features_by_cell(lab: list[Array], x: Array, y: Array) -> Array:
    """Stack planes shaped (rows, columns, cell height, cell width) as (cells, 6, pixels)."""
    rows, columns, height, width = lab[0].shape
    features = np.empty((rows, columns, 6, height, width))
    for index, plane in enumerate([*lab, x[:, None, :], y[:, None, :, None], np.ones(1)]):
        features[:, :, index] = plane
    return features.reshape(rows * columns, 6, -1)


def unpadded(length: int, cells: int) -> Array:
    """Return where each pixel lies in the flattened table of `members`."""
    return np.searchsorted(members(length, cells).ravel(), np.arange(length))
