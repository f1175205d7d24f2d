"""Detect motion between frames, on downscaled copies of them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    def of(cls, image: NDArray[np.uint8]) -> "SmallFrame":
        least = math.ceil(max(image.shape[:2]) / _LONGER_SIDE)
        step = max(1, least // _ROWS_IN_A_CELL)  # Skipping rows saves most of the time.
        rows = math.ceil(least / step)
        colors = np.asarray(
            flatten(np.ascontiguousarray(image[::step])).reduce((rows * step, rows))
        )
        planes = np.moveaxis(colors, -1, 0).astype(np.float32, order="C")
        return cls(planes, rows * step, image.shape[:2], float(planes.std(axis=(1, 2)).max()))

    def sample(self, plane: NDArray[np.float32 | np.bool_]) -> Floats:
        """Return a full-size plane's value at the middle of each cell."""
        rows, columns = (
            np.minimum(np.arange(0, side, self.cell) + self.cell // 2, side - 1)
            for side in self.shape
        )
        return np.asarray(plane[np.ix_(rows, columns)], np.float32)

    def motion_since(self, colors: Floats, least_levels: float = _LEAST_LEVELS) -> Floats:
        """Return each cell's change of colour. Above 1, something moved there."""
        change: Floats = np.abs(self.colors - colors).max(axis=0)
        return change / np.float32(
            np.clip(_MOTION_SHARE * self.deviation, least_levels, _MOST_LEVELS)
        )
