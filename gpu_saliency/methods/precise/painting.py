"""From logits on the model's grid to an image's map, and to its objects' masks. All on the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.backends.numpy.color import strips
from gpu_saliency.core.hints import Point
from gpu_saliency.core.instances import OUTLINE_LEVEL, Mask, Patch, bounding_box
from gpu_saliency.methods.precise.network import GRID_STRIDE, Grid

Window = tuple[int, int, int, int]  # x0, y0, x1, y1 in the image's pixels

_REACH = 2  # the radius of the bicubic filter, in cells
# The guided filter's window is 5 pixels of the guide, whose grey levels are from 0 to 255.
_GUIDE_WINDOW, _LEAST_VARIANCE = 5, 100.0
_INVISIBLE = 1 / 512  # A value under this is 0 in an 8-bit map.
_STRIP_PIXELS = 2**18  # A strip is enlarged and used while it is still in the CPU's cache.


class EdgeFitter:
    """Fits logits to an image's edges, by the guided filter of He, Sun and Tang (ECCV 2010).

    It is made from the square that the model saw, and works at twice the grid's resolution.
    """

    def __init__(self, square: NDArray[np.uint8]) -> None:
        grey = Image.fromarray(square).convert("L").reduce(GRID_STRIDE // 2)
        self._guide = np.asarray(grey, np.float32) - np.float32(128)
        self._mean = _box_mean(self._guide)
        self._variance: Grid = _box_mean(self._guide**2) - self._mean**2 + _LEAST_VARIANCE

    def saliency(self, logits: Grid) -> Grid:
        """Return values in [0, 1]. Unlike a sigmoid, they leave no haze far from the outline."""
        side = len(self._guide)
        values = np.clip(_enlarged(logits, (side, side), (0, 0, side, side)), -1, 1)
        mean = _box_mean(values)
        slope = (_box_mean(self._guide * values) - self._mean * mean) / self._variance
        fitted = _box_mean(slope) * self._guide + _box_mean(mean - slope * self._mean)
        saliency = np.clip(0.5 + 0.5 * fitted, 0, 1)
        return saliency * (saliency > _INVISIBLE)


def paint(saliency: Grid, saliency_map: Grid, limits: Window | None = None) -> Patch:
    """Raise a map to a grid's values, within limits, and return the grid's own mask."""
    height, width = saliency_map.shape
    x0, y0, x1, y1 = _window(saliency > 0, (width, height), limits or (0, 0, width, height))
    if x0 >= x1 or y0 >= y1:
        return Patch(np.zeros((0, 0), bool))
    window = saliency_map[y0:y1, x0:x1]
    mask = np.empty(window.shape, bool)
    for rows in strips(y1 - y0, x1 - x0, _STRIP_PIXELS):
        values = _enlarged(saliency, (width, height), (x0, y0 + rows.start, x1, y0 + rows.stop))
        target = window[rows]
        np.maximum(target, values, out=target)
        target.clip(0, 1, out=target)  # The bicubic filter overshoots.
        mask[rows] = values >= OUTLINE_LEVEL
    return Patch(mask, x0, y0)


def fill(saliency_map: Grid, window: Window) -> Patch:
    x0, y0, x1, y1 = window
    saliency_map[y0:y1, x0:x1] = 1
    return Patch(np.ones((y1 - y0, x1 - x0), bool), x0, y0)


def lower(saliency_map: Grid, saliency: Grid, cells: Mask) -> None:
    """Lower a map to a grid's values, but only in some cells of a coarser grid."""
    height, width = saliency_map.shape
    x0, y0, x1, y1 = window = _window(cells, (width, height), (0, 0, width, height))
    if x0 < x1 and y0 < y1:
        zoom = len(saliency) // len(cells)
        ceiling = np.where(cells.repeat(zoom, 0).repeat(zoom, 1), saliency, np.float32(1))
        target = saliency_map[y0:y1, x0:x1]
        np.minimum(target, np.maximum(_enlarged(ceiling, (width, height), window), 0), out=target)


def pin(saliency_map: Grid, on: Sequence[Point], off: Sequence[Point], side: int) -> bool:
    """Draw a dot at each point that a map contradicts, and return whether there was one.

    The dot's radius is about one cell of a grid with this side.
    """
    pixels = {(int(x), int(y)): True for x, y in on} | {(int(x), int(y)): False for x, y in off}
    widest, is_changed = _REACH * max(saliency_map.shape) / side, False
    for (x, y), is_on in pixels.items():
        if (saliency_map[y, x] >= OUTLINE_LEVEL) == is_on:
            continue
        # The dot fades to nothing before it reaches a point of the other kind.
        gaps = [math.dist(other, (x, y)) for other, kind in pixels.items() if kind != is_on]
        reach = max(int(min([widest, *gaps])), 1)
        x0, y0 = max(x - reach, 0), max(y - reach, 0)
        target = saliency_map[y0 : y + reach, x0 : x + reach]
        rows, columns = np.ogrid[y0 : y0 + target.shape[0], x0 : x0 + target.shape[1]]
        distances = np.minimum(np.hypot(columns - x, rows - y) / reach, 1)
        target[:] = np.maximum(target, 1 - distances) if is_on else np.minimum(target, distances)
        is_changed = True
    return is_changed


def divide(mask: Mask, owners: Sequence[Grid]) -> list[Patch]:
    """Give each pixel of a mask to the object whose grid is highest there."""
    if len(owners) < 2 or not mask.any():
        return [Patch(mask)]
    size, limits = (mask.shape[1], mask.shape[0]), bounding_box(mask)
    winners = np.zeros(mask.shape, np.uint8)
    windows = [_window(owner > 0, size, limits) for owner in owners]
    for rows in strips(size[1], size[0], _STRIP_PIXELS):
        top, bottom = rows.start, rows.stop
        highest = np.full((bottom - top, size[0]), -np.inf, np.float32)
        for index, (owner, (x0, y0, x1, y1)) in enumerate(zip(owners, windows, strict=True)):
            y0, y1 = max(y0, top), min(y1, bottom)
            if x0 < x1 and y0 < y1:
                values = _enlarged(owner, size, (x0, y0, x1, y1))
                best = highest[y0 - top : y1 - top, x0:x1]
                winners[y0:y1, x0:x1][values > best] = index
                np.maximum(best, values, out=best)
    return [
        Patch(mask[y0:y1, x0:x1] & (winners[y0:y1, x0:x1] == index), x0, y0)
        for index, (x0, y0, x1, y1) in enumerate(windows)
    ]


def _box_mean(values: NDArray[Any]) -> Grid:
    from scipy import ndimage

    return ndimage.uniform_filter(values, _GUIDE_WINDOW)


def _window(cells: Mask, size: tuple[int, int], limits: Window) -> Window:
    """Return the pixels within limits that some cells can affect. There may be none."""
    if not cells.any():
        return 0, 0, 0, 0
    box = np.add(bounding_box(cells), [-_REACH, -_REACH, _REACH, _REACH])
    pixels = box * np.tile(size, 2) / len(cells)
    x0, y0 = np.maximum(np.floor(pixels[:2]), limits[:2]).astype(int).tolist()
    x1, y1 = np.minimum(np.ceil(pixels[2:]), limits[2:]).astype(int).tolist()
    return x0, y0, x1, y1


def _enlarged(grid: Grid, size: tuple[int, int], window: Window) -> Grid:
    """Resize a grid to an image's size, but compute only one window."""
    x0, y0, x1, y1 = window
    side, (width, height) = len(grid), size
    box = x0 * side / width, y0 * side / height, x1 * side / width, y1 * side / height
    picture = Image.fromarray(grid).resize((x1 - x0, y1 - y0), Image.Resampling.BICUBIC, box)
    return np.asarray(picture)
