"""The S-measure of Fan et al., ICCV 2017, with objects and regions weighted equally."""

import math
from typing import NamedTuple

import numpy as np

from gpu_saliency.metrics.arrays import Floats
from gpu_saliency.metrics.value_counts import ValueCounts

_EPSILON = float(np.finfo(np.float64).eps)


class Moments(NamedTuple):
    """The number of some pixels, the sum of their values, and the sum of the squares."""

    pixels: float
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.pixels

    @property
    def squared_deviations(self) -> float:
        """The sum of squared distances from the mean."""
        return max(0.0, self.squares - self.total * self.mean)


def structure_score(value_counts: ValueCounts) -> float:
    moments = np.zeros((4, 2, 3))  # The axes are quadrant, object or background, and moment.
    lowest, highest = np.full(4, np.inf), np.full(4, -np.inf)
    for quadrant, values, *by_class in value_counts:
        moments[quadrant] += [_moments(values, part) for part in by_class]
        lowest[quadrant] = values.min(initial=lowest[quadrant])
        highest[quadrant] = values.max(initial=highest[quadrant])
    inside, outside = (Moments(*part) for part in moments.sum(axis=0).tolist())
    if not (inside.pixels and outside.pixels):
        return inside.mean if inside.pixels else 1 - outside.mean
    objects = inside.pixels * _object_score(inside.mean, inside)
    objects += outside.pixels * _object_score(1 - outside.mean, outside)
    regions = sum(map(_weighted_similarity, moments, lowest == highest))
    return max(0.0, (objects + regions) / (inside.pixels + outside.pixels) / 2)


def _moments(values: Floats, counts: Floats) -> Moments:
    weighted = values * counts
    return Moments(counts.sum(), weighted.sum(), (weighted * values).sum())


def _object_score(mean: float, part: Moments) -> float:
    """Return the paper's object-aware score, which rewards values that are high and uniform."""
    return 2 * mean / (mean**2 + 1 + math.sqrt(part.squared_deviations / max(part.pixels - 1, 1)))


def _weighted_similarity(by_class: Floats, is_flat: bool) -> float:
    """Return a quadrant's structural similarity to its mask, times its number of pixels."""
    inside, whole = Moments(*by_class[0].tolist()), Moments(*by_class.sum(axis=0).tolist())
    if inside.pixels in (0, whole.pixels):
        return whole.pixels if is_flat else 0.0
    mask = Moments(whole.pixels, inside.pixels, inside.pixels)
    numerator = 4 * whole.mean * mask.mean * (inside.total - whole.total * mask.mean)
    deviations = whole.squared_deviations + mask.squared_deviations
    denominator = (whole.mean**2 + mask.mean**2) * deviations
    return whole.pixels * numerator / (denominator + _EPSILON * (whole.pixels - 1))
