"""From a histogram to each colour's saliency: Eq. 3, 4 and 9 to 12 of FASA."""

import numpy as np

from gpu_saliency.backends.constants import (
    COLOR_UNITS,
    CURVE_BITS,
    LAB_GAINS,
    PRIOR_MEAN,
    PRIOR_PRECISION,
)
from gpu_saliency.backends.tables import Batch, ColorModel, ColorRatings, Histogram
from gpu_saliency.core.arrays import Array


def rate_colors(batch: Batch, histogram: Histogram, model: ColorModel) -> ColorRatings:
    images, _, capacity = histogram.sums.shape
    saliency, probability, contrast = np.zeros((3, images, 1, capacity), np.float32)
    rectangles = np.zeros((images, 4, capacity), np.float32)
    owners = np.zeros((images, capacity), np.int32)
    for index in range(images):
        used = np.flatnonzero(histogram.sums[index, 0])
        sums = histogram.sums[index][:, used]
        colors = _bin_colors(used, histogram.ranges[index], histogram.bins)
        kept, owner = _keep_common(sums[0], colors, model.coverage)
        pooled = np.array([np.bincount(owner, row, len(kept)) for row in sums])
        distances = np.sqrt(_squared_distances(colors[:, kept], colors[:, kept])) / COLOR_UNITS
        color_range = np.ptp(colors[:, kept], axis=1).max() / COLOR_UNITS
        sigma = max(min(model.sigma, model.sigma_per_range * color_range), 1 / COLOR_UNITS)
        rated = _rate(pooled, distances, sigma, batch.host_layout[index, 1:], model)
        for table, rows in zip((saliency, probability, contrast, rectangles), rated, strict=True):
            table[index][:, used] = rows[..., owner]
        owners[index, used] = used[kept][owner]
    return ColorRatings(saliency, probability, contrast, rectangles, owners)


def _bin_colors(used: Array, ranges: Array, bins: int) -> Array:
    """Return the (3, K) centres of bins, from the lowest corner, in steps of 1 / COLOR_UNITS.

    They are integers so that every backend breaks a tie for the nearest colour the same way.
    """
    spans = (ranges[1] - ranges[0] + 1).astype(np.int64) * LAB_GAINS * COLOR_UNITS
    steps = (spans // bins) >> CURVE_BITS
    return np.array(np.unravel_index(used, (bins,) * 3)) * steps[:, None]


def _squared_distances(some: Array, others: Array) -> Array:
    """Return the squared distance of each pair of (3, K) integer colours, which is exact."""
    squared = -2.0 * some.T @ others.astype(float)
    squared += (some**2).sum(axis=0, dtype=float)[:, None]
    squared += (others**2).sum(axis=0, dtype=float)
    return squared


def _keep_common(counts: Array, colors: Array, coverage: float) -> tuple[Array, Array]:
    """Keep the commonest colours up to `coverage`. Return them, and each colour's nearest one."""
    order = np.argsort(-counts, kind="stable")
    before = np.cumsum(counts[order]) - counts[order]
    kept = np.sort(order[before * 1_000_000 < round(coverage * 1e6) * counts.sum()])
    owner, rare = np.empty(len(counts), np.intp), order[len(kept) :]
    owner[rare] = _squared_distances(colors[:, rare], colors[:, kept]).argmin(axis=1)
    owner[kept] = np.arange(len(kept))
    return kept, owner


def _rate(
    sums: Array, distances: Array, sigma: float, size: Array, model: ColorModel
) -> tuple[Array, Array, Array, Array]:
    weights = np.exp(distances**2 * (-0.5 / sigma**2))  # Eq. 3

    smoothed = np.einsum("kj,rj->rk", weights, sums)  # Eq. 4
    center = smoothed[1:3] / smoothed[0]
    variance = np.maximum(smoothed[3:5] / smoothed[0] - center**2, 0)

    shape = np.hstack([np.sqrt(12 * variance).T / size, center.T / size - 0.5])  # Eq. 9
    offset = shape - PRIOR_MEAN
    mahalanobis = np.einsum("ki,ij,kj->k", offset, PRIOR_PRECISION, offset)
    likelihood = (1 + mahalanobis / 2) ** -3 if model.heavy_tails else np.exp(-mahalanobis / 2)
    probability = likelihood + model.probability_floor

    contrast = np.einsum("kj,j->k", distances, sums[0]) / sums[0].sum()  # Eq. 11

    # Eq. 12 as printed leaves P R outside the sum, where the weights would cancel.
    saliency = np.einsum("kj,j->k", weights, probability * contrast) / weights.sum(axis=1)
    return saliency, probability, contrast, np.concatenate([center, variance])
