"""From a histogram to each colour's saliency: Eq. 3, 4 and 9 to 12 of FASA.

The colours lie on a grid, so the Gaussian weights of Eq. 3 are a product of one for each axis. A
weighted sum over all pairs of colours is then three short blurs.
"""

import math
from typing import Any

import numpy as np

from gpu_saliency.backends.constants import (
    COLOR_UNITS,
    CURVE_BITS,
    LAB_GAINS,
    PRIOR_MEAN,
    PRIOR_PRECISION,
)
from gpu_saliency.backends.numba.compiler import aligned, brief_kernel, inlined, kernel
from gpu_saliency.backends.numba.exponential import decay
from gpu_saliency.backends.numba.lanes import four_from, greater, lesser, load, spread, store
from gpu_saliency.backends.tables import Batch, ColorModel, ColorRatings, Histogram
from gpu_saliency.core.arrays import Array

_SALIENCY, _PROBABILITY, _CONTRAST, _X, _Y, _X_VARIANCE, _Y_VARIANCE = range(7)
_LANES = 8  # The numbers of one bin that are blurred at once.


def rate_colors(batch: Batch, histogram: Histogram, model: ColorModel) -> ColorRatings:
    images, _, capacity = histogram.sums.shape
    ratings = np.zeros((images, 7, capacity), np.float32)
    owners = np.zeros((images, capacity), np.int32)
    # `kept` and `colors` have a column for each kept colour: its bin, and its L, a, b and pixels.
    kept, colors = np.empty(capacity, np.uint32), np.empty((4, capacity), np.int32)
    grids = aligned((2, capacity, _LANES), np.float64)
    weights = np.empty((3, histogram.bins, histogram.bins))
    for index, (_, width, height) in enumerate(batch.host_layout.tolist()):
        sums, ranges, coverage = histogram.sums[index], histogram.ranges[index], model.coverage
        count, color_range = _keep_common(
            sums, ranges, histogram.bins, round(coverage * 1e6), kept, colors, owners[index]
        )
        sigma = max(min(model.sigma * COLOR_UNITS, model.sigma_per_range * color_range), 1)
        _weigh_steps(ranges, 0.5 / sigma**2, weights)
        prior = width, height, bool(model.heavy_tails), float(model.probability_floor)
        _rate(sums, owners[index], kept[:count], colors, weights, prior, grids, ratings[index])
    return ColorRatings(ratings[:, 0:1], ratings[:, 1:2], ratings[:, 2:3], ratings[:, 3:], owners)


@brief_kernel
def _keep_common(
    sums: Array,
    ranges: Array,
    bins: int,
    millionths: int,
    kept: Array,
    colors: Array,
    owners: Array,
) -> tuple[int, int]:
    """Give each bin to one of the commonest colours. Return their number and their widest range."""
    counts = sums[0]
    total = count = widest = 0
    for color in range(len(counts)):
        total += counts[color]
    for color in range(len(counts)):
        if counts[color]:
            owners[color] = -1
            if (
                millionths == 1_000_000
                or _pixels_ranked_before(counts, color) * 1_000_000 < millionths * total
            ):
                colors[0, count], colors[1, count], colors[2, count] = _center(color, ranges, bins)
                kept[count] = owners[color] = color
                count += 1

    for color in range(len(counts)):
        if owners[color] < 0:
            center, least = _center(color, ranges, bins), np.inf
            for other in range(count):
                squared = _squared_distance(center, colors, other)
                if squared < least:
                    least, owners[color] = squared, kept[other]

    for channel in range(3):
        low = high = colors[channel, 0]
        for place in range(count):
            low, high = lesser(low, colors[channel, place]), greater(high, colors[channel, place])
        widest = greater(widest, high - low)
    return count, widest


@inlined
def _pixels_ranked_before(counts: Array, color: int) -> int:
    """Count the pixels of the colours that a stable sort by falling count puts before this one."""
    pixels = 0
    for other in range(len(counts)):
        if counts[other] + (other < color) > counts[color]:
            pixels += counts[other]
    return pixels


@inlined
def _center(color: int, ranges: Array, bins: int) -> tuple[int, int, int]:
    return (
        color // (bins * bins) * _bin_width(ranges, 0, bins),
        color // bins % bins * _bin_width(ranges, 1, bins),
        color % bins * _bin_width(ranges, 2, bins),
    )


@inlined
def _bin_width(ranges: Array, channel: int, bins: int) -> Any:
    span = (ranges[1, channel] - ranges[0, channel] + 1) * LAB_GAINS[channel] * COLOR_UNITS
    return (span // bins) >> CURVE_BITS


@inlined
def _squared_distance(color: tuple[int, int, int], colors: Array, other: int) -> Any:
    lightness = color[0] - colors[0, other]
    a, b = color[1] - colors[1, other], color[2] - colors[2, other]
    return np.int32(lightness * lightness + a * a + b * b)


@brief_kernel
def _weigh_steps(ranges: Array, sharpness: float, weights: Array) -> None:
    """Apply Eq. 3 to each pair of steps along each axis."""
    bins = weights.shape[1]
    for channel in range(3):
        width = _bin_width(ranges, channel, bins)
        for step in range(bins):
            for other in range(bins):
                distance = (step - other) * width
                weights[channel, step, other] = decay(np.float32(distance * distance * sharpness))


@kernel
def _rate(
    sums: Array,
    owners: Array,
    kept: Array,
    colors: Array,
    weights: Array,
    prior: tuple[int, int, bool, float],
    grids: Array,
    ratings: Array,
) -> None:
    given, blurred, pixels = grids[0], grids[1], 0
    _clear(given)
    for color in range(len(owners)):
        if sums[0, color]:
            pixels += sums[0, color]
            for moment in range(5):
                given[owners[color], moment] += sums[moment, color]
    for place, color in enumerate(kept):
        colors[3, place] = given[color, 0]
    _blur(given, weights, blurred)

    _clear(given)
    for place, color in enumerate(kept):
        moments, rated = blurred[color], ratings[:, color]
        x, y = moments[1] / moments[0], moments[2] / moments[0]  # Eq. 4
        xx = greater(moments[3] / moments[0] - x * x, 0)
        yy = greater(moments[4] / moments[0] - y * y, 0)
        probability = _probability(x, y, xx, yy, prior)
        contrast = _sum_distances(colors, place, len(kept)) / (pixels * COLOR_UNITS)  # Eq. 11
        rated[_X], rated[_Y], rated[_X_VARIANCE], rated[_Y_VARIANCE] = x, y, xx, yy
        rated[_PROBABILITY], rated[_CONTRAST] = probability, contrast
        given[color, 0], given[color, 1] = 1, probability * contrast
    _blur(given, weights, blurred)
    for color in kept:
        ratings[_SALIENCY, color] = blurred[color, 1] / blurred[color, 0]  # Eq. 12

    for color in range(len(owners)):
        if sums[0, color] and owners[color] != color:
            for field in range(len(ratings)):
                ratings[field, color] = ratings[field, owners[color]]


@inlined
def _clear(grid: Array) -> None:
    for color in range(len(grid)):
        store(grid, (color, 0), spread(0, np.float64, _LANES))


@kernel
def _blur(grid: Array, weights: Array, blurred: Array) -> None:
    """Give each bin the weighted sums over all bins. This overwrites `grid`."""
    bins, stride = weights.shape[1], len(grid)
    for channel in range(3):
        source, target = (blurred, grid) if channel == 1 else (grid, blurred)
        stride //= bins
        for block in range(0, len(grid), stride * bins):
            for first in range(block, block + stride):
                _blur_line(source, first, stride, weights[channel], target)


@inlined
def _blur_line(source: Array, first: int, stride: int, weights: Array, target: Array) -> None:
    """Four sums at a time share each load. Those past the line's end repeat its last one."""
    for step in range(0, len(weights), 4):
        i, j, k, m = four_from(step, len(weights))
        a = b = c = d = spread(0, np.float64, _LANES)
        for other in range(len(weights)):
            lanes, row = load(source, (first + other * stride, 0), _LANES), weights[other]
            a, b = a + lanes * row[np.uintp(i)], b + lanes * row[np.uintp(j)]
            c, d = c + lanes * row[np.uintp(k)], d + lanes * row[np.uintp(m)]
        store(target, (first + i * stride, 0), a)
        store(target, (first + j * stride, 0), b)
        store(target, (first + k * stride, 0), c)
        store(target, (first + m * stride, 0), d)


@inlined
def _sum_distances(colors: Array, place: int, count: int) -> float:
    """Sum a kept colour's distance to every pixel."""
    color, total = (colors[0, place], colors[1, place], colors[2, place]), 0.0
    for other in range(count):
        distance = np.sqrt(np.float32(_squared_distance(color, colors, other)))
        total += distance * np.float32(colors[3, other])
    return total


@inlined
def _probability(
    x: float, y: float, x_variance: float, y_variance: float, prior: tuple[int, int, bool, float]
) -> float:
    """Apply Eq. 9 and 10."""
    width, height, heavy_tails, floor = prior
    offsets = (
        math.sqrt(12 * x_variance) / width - PRIOR_MEAN[0],
        math.sqrt(12 * y_variance) / height - PRIOR_MEAN[1],
        x / width - 0.5 - PRIOR_MEAN[2],
        y / height - 0.5 - PRIOR_MEAN[3],
    )
    half = 0.0  # of the squared Mahalanobis distance
    for row in range(4):
        for column in range(4):
            half += offsets[row] * PRIOR_PRECISION[row, column] * offsets[column] / 2
    return (1 / (1 + half) ** 3 if heavy_tails else math.exp(-half)) + floor
