"""SLIC's search for a pixel's nearest centre in the 3x3 cells around it.

Scores are whole numbers in float32, which multiplies faster than int32. With Lab counted from grey
and positions from the cell's middle they stay below 2^24, so they are exact.
"""

import functools
from typing import Any

import numpy as np

from gpu_saliency.backends.numba.color import FIXED_OFFSETS
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined
from gpu_saliency.backends.numba.lanes import keep_scalar, lesser, spread, where_less
from gpu_saliency.core.arrays import Array

LANES = 16  # rows of pixels are padded by this much
NEVER = 1e30
# A candidate's row holds -2 times its L, a, b, x and y, then its squared norm, which is NEVER for
# an empty superpixel, and last its payload: the label or value that its pixels receive.
LENGTH, PAYLOAD = 5, 6


@functools.lru_cache(128)
def axis(length: int, cells: int, cell_units: int) -> tuple[Array, Array]:
    """Return where each cell starts and the last ends, and each pixel's padded coordinate."""
    edges, coordinates = np.empty(cells + 1, np.uint32), np.empty(length + LANES, np.float32)
    _lay_axis(length, cells, cell_units, edges, coordinates)
    return edges, coordinates


@brief_kernel
def _lay_axis(length: int, cells: int, cell_units: int, edges: Array, coordinates: Array) -> None:
    for cell in range(cells + 1):
        edges[cell] = (2 * length * cell + cells - 1) // (2 * cells)
    step = ((cells * cell_units) << 31) // length
    for pixel in range(len(coordinates)):
        coordinates[pixel] = ((2 * pixel + 1) * step) >> 32


@inlined
def origin_of(cell: int, columns: int, units: int) -> Any:
    """Return the origin that is subtracted from a cell's points to keep their scores exact."""
    x, y = cell % columns * units + units // 2, cell // columns * units + units // 2
    return np.intp(FIXED_OFFSETS[0]), np.intp(FIXED_OFFSETS[1]), np.intp(FIXED_OFFSETS[2]), x, y


@inlined
def list_candidates(
    cell: int, columns: int, origin: Any, centers: Array, areas: Array, near: Array
) -> None:
    """Fill the (9, 7) table of a cell's candidates. Each one's payload is its label."""
    for place in range(9):
        keep_scalar()
        column, other = cell % columns + place % 3 - 1, cell + place % 3 - 1
        other += (place // 3 - 1) * columns
        present = 0 <= column < columns and 0 <= other < len(areas) and areas[other] > 0
        length = 0
        for feature in range(5):
            offset = centers[feature, np.uintp(other * present)] - origin[feature]
            near[place, feature], length = -2 * offset, length + offset * offset
        near[place, LENGTH], near[place, PAYLOAD] = length if present else NEVER, other


@inlined
def nearest(near: Array, lightness: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    """Return the payload of the nearest candidate, for each of some float32 lanes of points."""
    least = payload = spread(np.inf, np.float32, LANES)
    for place in range(9):
        score = x * near[place, 3] + near[place, LENGTH] + y * near[place, 4]
        score = score + lightness * near[place, 0] + a * near[place, 1] + b * near[place, 2]
        payload = where_less(score, least, near[place, PAYLOAD], payload)
        least = lesser(least, score)
    return payload
