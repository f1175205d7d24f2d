"""From a histogram to each colour's saliency: Eq. 3, 4 and 9 to 12 of FASA."""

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
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, kernel
from gpu_saliency.backends.numba.exponential import decay
from gpu_saliency.backends.numba.lanes import greater, lesser
from gpu_saliency.backends.tables import Batch, ColorModel, ColorRatings, Histogram
from gpu_saliency.core.arrays import Array

_SALIENCY, _PROBABILITY, _CONTRAST, _X, _Y, _X_VARIANCE, _Y_VARIANCE, _WEIGHTS = range(8)


def rate_colors(batch: Batch, histogram: Histogram, model: ColorModel) -> ColorRatings:
    images, _, capacity = histogram.sums.shape
    ratings = np.zeros((images, 7, capacity), np.float32)
    owners = np.zeros((images, capacity), np.int32)
    # These tables have a column for each kept colour, and `places` maps a bin to its column.
    colors, pooled = np.empty((3, capacity), np.int32), np.empty((5, capacity))
    rated, places = np.empty((8, capacity)), np.empty(capacity, np.int32)
    row = np.empty((2, capacity), np.float32)
    for index, (_, width, height) in enumerate(batch.host_layout.tolist()):
        count, color_range = _keep_common(
            histogram.sums[index],
            histogram.ranges[index],
            histogram.bins,
            round(model.coverage * 1e6),
            colors,
            pooled,
            places,
            owners[index],
        )
        sigma = max(min(model.sigma * COLOR_UNITS, model.sigma_per_range * color_range), 1)
        prior = width, height, bool(model.heavy_tails), float(model.probability_floor)
        _rate(colors, pooled, count, 0.5 / sigma**2, prior, row, rated, places, ratings[index])
    return ColorRatings(ratings[:, 0:1], ratings[:, 1:2], ratings[:, 2:3], ratings[:, 3:], owners)


@brief_kernel
def _keep_common(
    sums: Array,
    ranges: Array,
    bins: int,
    millionths: int,
    colors: Array,
    pooled: Array,
    places: Array,
    owners: Array,
) -> tuple[int, int]:
    """Pool the bins into the commonest colours. Return their number and their widest range."""
    counts = sums[0]
    total = count = widest = 0
    for color in range(len(counts)):
        total += counts[color]
    for color in range(len(counts)):
        places[color] = -1
        if counts[color] and (
            millionths == 1_000_000
            or _pixels_ranked_before(counts, color) * 1_000_000 < millionths * total
        ):
            colors[0, count], colors[1, count], colors[2, count] = _center(color, ranges, bins)
            for moment in range(5):
                pooled[moment, count] = sums[moment, color]
            places[color], owners[color] = count, color
            count += 1

    for color in range(len(counts)):
        if counts[color] and places[color] < 0:
            center, least = _center(color, ranges, bins), np.inf
            for other in range(len(counts)):
                if places[other] >= 0 and owners[other] == other:
                    squared = _squared_distance(center, colors, places[other])
                    if squared < least:
                        least, places[color], owners[color] = squared, places[other], other
            for moment in range(5):
                pooled[moment, places[color]] += sums[moment, color]

    for channel in range(3):
        low = high = colors[channel, 0]
        for kept in range(count):
            low, high = lesser(low, colors[channel, kept]), greater(high, colors[channel, kept])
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


@kernel
def _rate(
    colors: Array,
    sums: Array,
    count: int,
    sharpness: float,
    prior: tuple[int, int, bool, float],
    row: Array,
    rated: Array,
    places: Array,
    ratings: Array,
) -> None:
    """`row` is room for one colour's distances and weights to all the others."""
    for kept in range(count):
        rated[_SALIENCY, kept] = rated[_WEIGHTS, kept] = 0
    for kept in range(count):
        color = colors[0, kept], colors[1, kept], colors[2, kept]
        for other in range(count):
            squared = np.float32(_squared_distance(color, colors, other))
            row[0, other] = np.sqrt(squared)
            row[1, other] = decay(squared * np.float32(sharpness))  # Eq. 3
        pixels = distances = weights = x = y = xx = yy = 0.0
        for other in range(count):
            weight = row[1, other]
            pixels += sums[0, other]
            distances += row[0, other] * sums[0, other]
            weights += weight * sums[0, other]
            x, y = x + weight * sums[1, other], y + weight * sums[2, other]
            xx, yy = xx + weight * sums[3, other], yy + weight * sums[4, other]
        x, y = x / weights, y / weights  # Eq. 4
        xx, yy = greater(xx / weights - x * x, 0), greater(yy / weights - y * y, 0)
        rated[_X, kept], rated[_X_VARIANCE, kept] = x, xx
        rated[_Y, kept], rated[_Y_VARIANCE, kept] = y, yy
        rated[_PROBABILITY, kept] = _probability(x, y, xx, yy, prior)
        rated[_CONTRAST, kept] = distances / (pixels * COLOR_UNITS)  # Eq. 11
        # Eq. 12. The weights are symmetric, so each colour can add its term to all the sums.
        term = rated[_PROBABILITY, kept] * rated[_CONTRAST, kept]
        for other in range(count):
            rated[_SALIENCY, other] += row[1, other] * term
            rated[_WEIGHTS, other] += row[1, other]
    for kept in range(count):
        rated[_SALIENCY, kept] /= rated[_WEIGHTS, kept]

    for column in range(len(places)):
        if places[column] >= 0:
            for field in range(len(ratings)):
                ratings[field, column] = rated[field, places[column]]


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
