"""Reduce the flicker of a video's maps, without leaving trails behind moving objects."""

import math
from typing import Any

import numpy as np

from gpu_saliency.video import flow
from gpu_saliency.video.motion import Floats, SmallFrame
from gpu_saliency.video.shots import ShotFrame

DEFAULT_SMOOTHING = 0.3
# Pull the gain towards 1 with this weight, so that a small static area cannot decide it alone.
_GAIN_PRIOR = 0.1
# A cell is damped to 0 as its mean saliency falls from its present one to this share of that.
_DAMPED_SHARE = 0.8
_EPSILON = 1e-6


class Smoother:
    """Smooths the maps of one shot, in two steps.

    First it damps what was not salient a moment ago, following the picture's motion. Then it takes
    an exponential moving average of each pixel, which restarts wherever the picture changes.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._time: float | None = None

    def step(self, read: ShotFrame, saliency: Floats) -> None:
        """Smooth the next frame's map in place."""
        small, time, cells = read.small, read.frame.time, read.small.sample(saliency)
        if self._time is None:
            self._history = _History(small, cells)
            self._mean, self._mean_cells, self._mean_colors = saliency.copy(), cells, small.colors
        else:
            decay = np.float32(math.exp((self._time - time) / self._seconds))
            damping = self._history.step(small, cells, decay)
            _multiply(saliency, damping, small.cell)
            cells *= damping
            # Compare with the averaged colours, not the last frame's, so that slow motion adds up.
            # Dilating by one cell includes the cells that a moving edge covers only in part.
            still = _stillness(_dilated(small.motion_since(self._mean_colors)))
            old_weight = decay * still
            new_weight: Any = (
                1 - decay + (decay - old_weight) * _gain(cells, self._mean_cells, still)
            )
            _blend(saliency, self._mean, new_weight, old_weight, small.cell)
            self._mean_colors = small.colors + old_weight * (self._mean_colors - small.colors)
            self._mean_cells = np.minimum(new_weight * cells + old_weight * self._mean_cells, 1)
            # Once a second, zero the values that would decay to subnormal floats, which are slow.
            if int(time) != int(self._time):
                self._mean[self._mean < _EPSILON] = 0
            if read.frame.pixels.shape[2] == 4:
                np.minimum(saliency, read.frame.pixels[..., 3] / np.float32(255), out=saliency)
        self._time = time


class _History:
    """The mean saliency near each bit of the scene, which moves along with it."""

    def __init__(self, small: SmallFrame, cells: Floats) -> None:
        # The planes are the mean, the number of frames in it, and the last frame's colours.
        self._planes = np.stack([_dilated(cells), np.ones_like(cells), *small.colors])

    def step(self, small: SmallFrame, cells: Floats, decay: np.float32) -> Floats:
        """Take the next frame, and return the factor that damps each cell."""
        from scipy import ndimage

        greys = (colors.mean(axis=0, keepdims=True) for colors in (small.colors, self._planes[2:]))
        motion = flow.optical_flow(*greys)
        before, near = flow.warped(self._planes, motion), _dilated(cells)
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


def _multiply(plane: Floats, cells: Floats, cell: int) -> None:
    """Multiply a map by a factor that is interpolated between the middles of its cells."""
    rows = flow.resized(cells, (len(cells), cells.shape[1] * cell))[:, : plane.shape[1]]
    ramp = (np.arange(cell, dtype=np.float32)[:, None] + 0.5) / cell
    plane[: cell // 2] *= rows[0]
    tops, slopes = range(cell // 2, len(plane), cell), np.diff(rows, axis=0, append=rows[-1:])
    for top, row, slope in zip(tops, rows, slopes, strict=False):
        strip = plane[top : top + cell]
        strip *= row + ramp[: len(strip)] * slope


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
