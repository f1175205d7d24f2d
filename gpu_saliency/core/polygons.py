"""Exact outlines of a mask, as polygons along its pixels' edges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.instances import bounding_box

# A vertex's x is counted in quarters of a pixel, so that a slit's two sides fit inside one column.
_QUARTERS = 4


def polygons(mask: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """Return the (N, 2) corners, as x and y, of each 4-connected component.

    COCO fills every polygon of an object, so a hole cannot be a polygon of its own. It is joined
    to the outline above it by a slit of no width.

    Examples
    --------
    >>> [polygon.tolist() for polygon in polygons(np.array([[False, True, True]]))]
    [[[1, 0], [3, 0], [3, 1], [1, 1]]]
    """
    if not mask.any():
        return []
    x0, y0, x1, y1 = bounding_box(mask)
    padded = np.pad(mask[y0:y1, x0:x1], 1)
    vertices = np.concatenate([_corners(padded), _slits(padded)])
    x, y, is_right, is_lower = vertices.T
    # Every vertex has one level edge and one upright edge. So the vertices of a row, taken in
    # order, are the two ends of one edge after another, and so are those of a column.
    along_row = _partners(np.lexsort((is_right, x, y)))
    along_column = _partners(np.lexsort((is_lower, y, x)))
    points = vertices[:, :2] // (_QUARTERS, 1) + (x0, y0)
    is_done, found = bytearray(len(x)), []
    for start in range(len(x)):
        ring: list[int] = []
        vertex = start
        while not is_done[vertex]:
            ring += vertex, (other := along_row[vertex])
            is_done[vertex] = is_done[other] = True
            vertex = along_column[other]
        if ring:
            corners = points[ring]
            found.append(corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)])
    return found


def _corners(padded: NDArray[np.bool_]) -> NDArray[Any]:
    """Return x, y and two flags for each place where the outline turns.

    Where two pixels touch only diagonally, each has a corner. The flags say which one is whose.
    """
    upper_left, upper_right = padded[:-1, :-1], padded[:-1, 1:]
    lower_left, lower_right = padded[1:, :-1], padded[1:, 1:]
    y, x = np.nonzero(upper_left ^ upper_right ^ lower_left ^ lower_right)
    parts = [np.stack([x * _QUARTERS, y, 0 * x, 0 * x], axis=1)]
    is_diagonal = (upper_left == lower_right) & (upper_right == lower_left)
    y, x = np.nonzero(is_diagonal & (upper_left != upper_right))
    for is_right in (False, True):
        is_lower = upper_left[y, x] == is_right
        parts.append(np.stack([x * _QUARTERS, y, np.full(len(x), is_right), is_lower], axis=1))
    return np.concatenate(parts)


def _slits(padded: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the four vertices of a slit from each hole's first pixel up to the background."""
    from scipy import ndimage

    background, _ = ndimage.label(~padded, np.ones((3, 3)))
    vertices = []
    for label, (rows, _) in enumerate(ndimage.find_objects(background)[1:], 2):
        column = int(np.argmax(background[rows.start] == label))
        top = rows.start - int(np.argmin(padded[rows.start - 1 :: -1, column]))
        for y in (top, rows.start):
            vertices += [((column - 1) * _QUARTERS + side, y - 1, 0, 0) for side in (1, 2)]
    return np.array(vertices, np.intp).reshape(-1, 4)


def _partners(order: NDArray[np.intp]) -> list[int]:
    partners = np.empty_like(order)
    partners[order[::2]], partners[order[1::2]] = order[1::2], order[::2]
    listed: list[int] = partners.tolist()
    return listed
