"""Detect motion between frames, on downscaled copies of them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.results.drawing import flatten

Floats = NDArray[np.float32]

# Frames are downscaled to about this size, at which sensor noise has averaged out.
_LONGER_SIDE = 160
_ROWS_IN_A_CELL = 4  # Averaging about this many of a cell's rows is enough.
# A cell has moved if its colour changed by this share of the frame's standard deviation.
_MOTION_SHARE = 0.5
_MOTION_LEVELS = (8, 24)  # That threshold is clamped to this range, on the scale of 255.
# A frame differs entirely if this share of its cells moved, or this share of its saliency.
_NEW_SHARE, _NEW_SALIENT_SHARE = 0.5, 0.8


class SmallFrame(NamedTuple):
    """A frame and its map, with one value for each square cell of pixels."""

    colors: Floats  # (3, h, w), 0 to 255
    saliency: Floats  # (h, w)
    cell: int  # The side of a cell, in pixels.
    shape: tuple[int, ...]  # the frame's height and width

    @classmethod
    def of(cls, image: NDArray[np.uint8], saliency: Floats) -> "SmallFrame":
        least = math.ceil(max(saliency.shape) / _LONGER_SIDE)
        step = max(1, least // _ROWS_IN_A_CELL)  # Skipping rows saves most of the time.
        rows = math.ceil(least / step)

        def reduced(picture: Image.Image) -> NDArray[Any]:
            return np.asarray(picture.reduce((rows * step, rows)))

        colors = reduced(flatten(np.ascontiguousarray(image[::step])))
        small = reduced(Image.fromarray(np.ascontiguousarray(saliency[::step])))
        planes = np.moveaxis(colors, -1, 0).astype(np.float32, order="C")
        return cls(planes, small, rows * step, saliency.shape)

    def motion_since(self, colors: Floats) -> Floats:
        """Return each cell's change of colour. Above 1, something moved there."""
        contrast = max(picture.std(axis=(1, 2)).max() for picture in (colors, self.colors))
        change: Floats = np.abs(self.colors - colors).max(axis=0)
        return change / np.float32(np.clip(_MOTION_SHARE * contrast, *_MOTION_LEVELS))

    def differs_entirely(self, before: "SmallFrame") -> bool:
        """Say whether almost nothing stayed in place, as at a cut or in a fast pan."""
        if self.shape != before.shape:
            return True
        moved, salient = self.motion_since(before.colors) > 1, self.saliency + before.saliency
        return bool(
            moved.mean() > _NEW_SHARE or salient[moved].sum() > _NEW_SALIENT_SHARE * salient.sum()
        )
