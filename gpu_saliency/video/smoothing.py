"""Reduce the flicker of a video's maps, without leaving trails behind moving objects."""

import math

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.checks import checked_number
from gpu_saliency.video.motion import Floats, SmallFrame

DEFAULT_SMOOTHING = 0.3
# Pull the gain towards 1 with this weight, so that a small static area cannot decide it alone.
_GAIN_PRIOR = 0.1
_EPSILON = 1e-6


def checked_smoothing(seconds: object) -> float:
    return checked_number("smoothing, in seconds,", seconds, float, 0)


class Smoother:
    """An exponential moving average of the maps, which restarts wherever the picture changes."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last: SmallFrame | None = None
        self._time = 0.0

    def step(self, image: NDArray[np.uint8], saliency: Floats, time: float) -> None:
        """Smooth the next frame's map in place."""
        from scipy import ndimage

        small = SmallFrame.of(image, saliency)
        if self._last is None or small.differs_entirely(self._last):
            self._mean, self._small_mean = saliency.copy(), small
        else:
            old = self._small_mean
            # Compare with the averaged colours, not the last frame's, so that slow motion adds up.
            change = small.motion_since(old.colors)
            # Dilating by one cell includes the cells that a moving edge covers only in part.
            still = 1 - ndimage.maximum_filter(change, 3).clip(0, 1) ** 2
            decay = math.exp((self._time - time) / self._seconds)
            old_weight = still * decay
            gain = _gain(small.saliency, old.saliency, still)
            new_weight = 1 - decay + (decay - old_weight) * gain
            _blend(saliency, self._mean, new_weight, old_weight, small.cell)
            self._small_mean = small._replace(
                colors=small.colors + old_weight * (old.colors - small.colors),
                saliency=np.minimum(new_weight * small.saliency + old_weight * old.saliency, 1),
            )
            # Once a second, zero the values that would decay to subnormal floats, which are slow.
            if int(time) != int(self._time):
                self._mean[self._mean < _EPSILON] = 0
            if image.shape[2] == 4:
                np.minimum(saliency, image[..., 3] / np.float32(255), out=saliency)
        self._last, self._time = small, time


def _gain(new: Floats, mean: Floats, still: Floats) -> float:
    """Return the least-squares factor that scales a map to the average in the static cells.

    A whole map can dim for one frame. Without this gain its moving parts, which are not averaged,
    would drop out of the mask while the static parts stay.
    """
    prior = _GAIN_PRIOR * np.square(new).sum() + _EPSILON
    return float(((still * new * mean).sum() + prior) / ((still * new * new).sum() + prior))


def _blend(new: Floats, old: Floats, new_weight: Floats, old_weight: Floats, cell: int) -> None:
    """Overwrite both maps with their weighted sum, in strips that fit the cache."""
    width = new.shape[1]
    weights = (np.repeat(cells, cell, axis=1)[:, :width] for cells in (new_weight, old_weight))
    tops, may_overflow = range(0, len(new), cell), (new_weight + old_weight).max(axis=1) > 1
    for top, is_clipped, of_new, of_old in zip(tops, may_overflow, *weights, strict=True):
        strip, mean = new[top : top + cell], old[top : top + cell]
        strip *= of_new
        mean *= of_old
        strip += mean
        mean[...] = strip.clip(0, 1, out=strip) if is_clipped else strip
