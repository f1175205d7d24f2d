"""SLIC's search for a pixel's nearest centre in the 3x3 cells around it.

Scores are whole numbers in float32, which multiplies faster than int32. With Lab counted from grey
and positions from the cell's middle they stay below 2^24, so they are exact.
"""

import functools
from typing import Any

import numpy as np

from gpu_saliency.backends.numba.color import FIXED_OFFSETS
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined
from gpu_saliency.backends.numba.lanes import keep_scalar, lesser, load, spread, store, where_less
from gpu_saliency.core.arrays import Array

LANES = 16  # rows of pixels are padded by this much
NEVER = 1e30
# A candidate's row holds -2 times its L, a, b, x and y, then its squared norm, which is NEVER for
# an empty superpixel, and last its payload: the label or value that its pixels receive.
X, Y, LENGTH, PAYLOAD = range(3, 7)
_ROW = 8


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
def origin_of(row: int, column: int, units: int) -> Any:
    """Return the origin that is subtracted from a cell's points to keep their scores exact."""
    x, y = column * units + units // 2, row * units + units // 2
    return np.intp(FIXED_OFFSETS[0]), np.intp(FIXED_OFFSETS[1]), np.intp(FIXED_OFFSETS[2]), x, y


def candidate_tables(columns: int, rows: int) -> tuple[Array, Array]:
    """Return room for all centres inside a ring of empty ones, and for one cell's nine."""
    table = np.zeros((rows + 2, columns + 2, _ROW), np.float32)
    table[:, :, LENGTH] = NEVER
    return table, np.empty((9, _ROW), np.float32)


@inlined
def tabulate(centers: Array, areas: Array, payloads: Array, units: int, table: Array) -> None:
    """Give each centre a candidate's row, as seen from its own cell."""
    columns = table.shape[1] - 2
    for row in range(len(table) - 2):
        for column in range(columns):
            keep_scalar()
            cell, origin = np.uintp(row * columns + column), origin_of(row, column, units)
            own, length = table[row + 1, column + 1], 0
            for feature in range(5):
                offset = centers[feature, cell] - origin[feature]
                own[feature], length = -2 * offset, length + offset * offset
            own[LENGTH], own[PAYLOAD] = length if areas[cell] > 0 else NEVER, payloads[cell]


@inlined
def list_candidates(table: Array, row: int, column: int, units: int, near: Array) -> None:
    """Fill `near` with the rows of the 3x3 centres around a cell, as seen from that cell."""
    for down in range(3):
        for across in range(3):
            place, at = 3 * down + across, (np.uintp(row + down), np.uintp(column + across))
            x, y = np.float32((across - 1) * units), np.float32((down - 1) * units)
            own = table[at]
            store(near, (place, 0), load(own, 0, _ROW))
            near[place, X], near[place, Y] = own[X] - (x + x), own[Y] - (y + y)
            near[place, LENGTH] = own[LENGTH] + x * (x - own[X]) + y * (y - own[Y])


@inlined
def nearest(near: Array, lightness: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    """Return the payload of the nearest candidate, for each of some float32 lanes of points."""
    least = payload = spread(np.inf, np.float32, LANES)
    for place in range(9):
        score = x * near[place, X] + near[place, LENGTH] + y * near[place, Y]
        score = score + lightness * near[place, 0] + a * near[place, 1] + b * near[place, 2]
        payload = where_less(score, least, near[place, PAYLOAD], payload)
        least = lesser(least, score)
    return payload
