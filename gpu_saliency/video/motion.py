"""Detect motion between frames, on downscaled copies of them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import NumpyBackend
from gpu_saliency.results.drawing import flatten

Floats = NDArray[np.float32]

# Frames are downscaled to about this size, at which sensor noise has averaged out.
_LONGER_SIDE = 160
_ROWS_IN_A_CELL = 3  # Averaging about this many of a cell's rows is enough.
# A cell has moved if its colour changed by this share of the frame's standard deviation.
_MOTION_SHARE = 0.5
# That threshold is clamped to this range, on the scale of 255. Below it lies a sensor's noise.
_LEAST_LEVELS, _MOST_LEVELS = 8, 24


class SmallFrame(NamedTuple):
    """A frame with one colour for each square cell of pixels."""

    colors: Floats  # (3, h, w), 0 to 255
    cell: int  # The side of a cell, in pixels.
    shape: tuple[int, ...]  # the frame's height and width
    deviation: float  # the largest of the channels' standard deviations

    @classmethod
    def of(cls, image: NDArray[np.uint8], host: NumpyBackend) -> "SmallFrame":
        least = math.ceil(max(image.shape[:2]) / _LONGER_SIDE)
        step = max(1, least // _ROWS_IN_A_CELL)  # Skipping rows saves most of the time.
        cell = math.ceil(least / step) * step
        if image.shape[2] == 3:
            colors = host.average_cells(image, (cell, cell), step)
        else:
            rows = np.asarray(flatten(np.ascontiguousarray(image[::step])))
            colors = host.average_cells(rows, (cell, cell // step), 1)
        return cls(colors, cell, image.shape[:2], float(colors.std(axis=(1, 2)).max()))

    def sample(self, plane: NDArray[Any]) -> NDArray[Any]:
        """Return a full-size plane's value at the middle of each cell."""
        return plane.take(_middle_pixels(self.shape, self.cell))

    def motion_since(self, colors: Floats, least_levels: float = _LEAST_LEVELS) -> Floats:
        """Return each cell's change of colour. Above 1, something moved there."""
        change: Floats = np.abs(self.colors - colors).max(axis=0)
        return change / np.float32(
            np.clip(_MOTION_SHARE * self.deviation, least_levels, _MOST_LEVELS)
        )


@functools.lru_cache(8)
def _middle_pixels(shape: tuple[int, int], cell: int) -> NDArray[np.intp]:
    rows, columns = (np.minimum(np.arange(0, side, cell) + cell // 2, side - 1) for side in shape)
    pixels: NDArray[np.intp] = np.add.outer(rows * shape[1], columns)
    return pixels
