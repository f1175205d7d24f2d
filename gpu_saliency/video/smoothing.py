"""Reduce the flicker of a video's maps, without leaving trails behind moving objects."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import NumpyBackend
from gpu_saliency.results.masks import rounded_to_levels
from gpu_saliency.video import flow
from gpu_saliency.video.motion import Floats, SmallFrame
from gpu_saliency.video.shots import ShotFrame

DEFAULT_SMOOTHING = 0.3
# Pull the gain towards 1 with this weight, so that a small static area cannot decide it alone.
_GAIN_PRIOR = 0.1
# A cell is damped to 0 as its mean saliency falls from its present one to this share of that.
_DAMPED_SHARE = 0.8
# The history follows the motion and leaves no trail, so it can last this many times as long.
_HISTORY_SPANS = 2
_EPSILON = 1e-6


class Smoother:
    """Smooths the maps of one shot, in two steps.

    First it damps what was not salient a moment ago, following the picture's motion. Then it takes
    an exponential moving average of each pixel, which restarts wherever the picture changes.
    """

    def __init__(self, seconds: float, host: NumpyBackend) -> None:
        self._seconds, self._host = seconds, host
        self._time: float | None = None

    def step(self, read: ShotFrame, saliency: NDArray[Any]) -> None:
        """Smooth the next frame's map in place.

        Only its levels count, so a uint8 map gets the levels that a float32 one would.
        """
        small, time = read.small, read.frame.time
        cells = rounded_to_levels(small.sample(saliency))
        if self._time is None:
            self._history = _History(small, cells, self._host)
            self._mean = rounded_to_levels(saliency)
            self._mean_cells, self._mean_colors = cells, small.colors
        else:
            decay = np.float32(math.exp((self._time - time) / self._seconds))
            damping = self._history.step(small, cells, decay ** (1 / _HISTORY_SPANS))
            cells *= damping
            # Compare with the averaged colours, not the last frame's, so that slow motion adds up.
            # Dilating by one cell includes the cells that a moving edge covers only in part.
            still = _stillness(_dilated(small.motion_since(self._mean_colors)))
            old_weight = decay * still
            new_weight: Any = (
                1 - decay + (decay - old_weight) * _gain(cells, self._mean_cells, still)
            )
            weights = np.stack([damping, new_weight, old_weight])
            self._host.blend_maps(saliency, self._mean, weights, small.cell)
            self._mean_colors = small.colors + old_weight * (self._mean_colors - small.colors)
            self._mean_cells = np.minimum(new_weight * cells + old_weight * self._mean_cells, 1)
            if read.frame.pixels.shape[2] == 4:
                alpha = read.frame.pixels[..., 3]
                np.minimum(
                    saliency,
                    alpha if saliency.dtype == np.uint8 else rounded_to_levels(alpha),
                    out=saliency,
                )
        self._time = time


class _History:
    """The mean saliency near each bit of the scene, which moves along with it."""

    def __init__(self, small: SmallFrame, cells: Floats, host: NumpyBackend) -> None:
        self._host = host
        # The planes are the mean, the number of frames in it, and the last frame's colours.
        self._planes = np.stack([_dilated(cells), np.ones_like(cells), *small.colors])

    def step(self, small: SmallFrame, cells: Floats, decay: np.float32) -> Floats:
        """Take the next frame, and return the factor that damps each cell."""
        from scipy import ndimage

        now, last = (
            colors.mean(axis=0, keepdims=True) for colors in (small.colors, self._planes[2:])
        )
        motion = flow.optical_flow(now, last, self._host)
        before, near = flow.warped(self._planes, motion, self._host), _dilated(cells)
        # What has just come into view, or was not followed, has no history and is not damped.
        count = decay * _stillness(small.motion_since(before[2:])) * before[1]
        mean = (count * before[0] + near) / (count + 1)
        self._planes = np.stack([mean + _EPSILON, count + 1, *small.colors])
        # Comparing blurred planes keeps the damping from punching single cells out of a mask.
        usual = cells * np.minimum((mean + _EPSILON) / (near + _EPSILON), 1)
        usual, present = ndimage.gaussian_filter([usual, cells], 1, axes=(1, 2))
        ratio = (usual + _EPSILON) / (present + _EPSILON)
        # A map that brightens as a whole is not damped: some of its saliency keeps its full value.
        ratio *= (cells.max() + _EPSILON) / ((cells * ratio).max() + _EPSILON)
        damping: Floats = ((ratio - _DAMPED_SHARE) / (1 - _DAMPED_SHARE)).clip(0, 1)
        return damping


def _stillness(motion: Floats) -> Floats:
    stillness: Floats = 1 - np.square(motion.clip(0, 1))
    return stillness


def _dilated(cells: Floats) -> Floats:
    """Return the maximum of each 3x3 cells, several times faster than SciPy's filter."""
    padded = np.pad(cells, 1)
    rows = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    dilated: Floats = np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])
    return dilated


def _gain(new: Floats, mean: Floats, still: Floats) -> float:
    """Return the least-squares factor that scales a map to the average in the static cells.

    A whole map can dim for one frame. Without this gain its moving parts, which are not averaged,
    would drop out of the mask while the static parts stay.
    """
    prior = _GAIN_PRIOR * np.square(new).sum() + _EPSILON
    return float(((still * new * mean).sum() + prior) / ((still * new * new).sum() + prior))
