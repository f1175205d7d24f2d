"""The two measures that depend on where the errors lie. Both take a stretched map."""

import numpy as np
from scipy import ndimage

from gpu_saliency.metrics.inputs import Floats, Mask

_EPSILON = float(np.finfo(np.float64).eps)
_GAUSSIAN = np.exp(-(np.arange(-3, 4) ** 2) / (2 * 5**2))
_GAUSSIAN /= _GAUSSIAN.sum()
_HALVING_DISTANCE = 5


def structure_score(values: Floats, mask: Mask) -> float:
    """The S-measure of Fan et al., ICCV 2017, with objects and regions weighted equally."""
    share = np.count_nonzero(mask) / mask.size
    if share in (0, 1):
        return float(values.mean() if share else 1 - values.mean())
    objects = share * _uniformly_high(values[mask])
    objects += (1 - share) * _uniformly_high(1 - values[~mask])
    regions = sum(
        mask[rows, columns].size
        / mask.size
        * _similarity(values[rows, columns], mask[rows, columns])
        for rows in _split_at_centroid(mask.sum(axis=1))
        for columns in _split_at_centroid(mask.sum(axis=0))
    )
    return max(0.0, float(objects + regions) / 2)


def weighted_score(values: Floats, mask: Mask) -> float:
    """The weighted F of Margolin et al., CVPR 2014, with beta = 1."""
    if not mask.any():
        return 0.0
    distance, nearest = ndimage.distance_transform_edt(~mask, return_indices=True)
    error = np.abs(values - mask)

    # A miss is partly forgiven where its neighbours are hits. The background takes the error of
    # the nearest object pixel, so that it has no say in that.
    smoothed = error[nearest[0], nearest[1]]
    for axis in (0, 1):
        smoothed = ndimage.correlate1d(smoothed, _GAUSSIAN, axis, mode="constant")
    misses = np.minimum(error[mask], smoothed[mask])

    # A false alarm costs up to twice as much far from the object.
    false_alarms = (error[~mask] * (2 - np.exp2(-distance[~mask] / _HALVING_DISTANCE))).sum()
    hits = misses.size - misses.sum()
    return float(2 * hits / (hits + false_alarms + misses.size))


def _uniformly_high(values: Floats) -> float:
    mean = values.mean()
    spread = values.std(ddof=1) if values.size > 1 else 0
    return float(2 * mean / (mean**2 + 1 + spread))


def _split_at_centroid(counts: Floats) -> list[slice]:
    cut = round(float(np.average(np.arange(counts.size), weights=counts))) + 1
    return [slice(cut), slice(cut, None)] if cut < counts.size else [slice(cut)]


def _similarity(values: Floats, mask: Mask) -> float:
    map_mean, mask_mean = values.mean(), mask.mean()
    map_offsets, mask_offsets = values - map_mean, mask - mask_mean
    numerator = 4 * map_mean * mask_mean * (map_offsets * mask_offsets).sum()
    denominator = (map_mean**2 + mask_mean**2) * ((map_offsets**2).sum() + (mask_offsets**2).sum())
    if denominator == 0:
        return 1.0
    return float(numerator / (denominator + _EPSILON * (mask.size - 1)))
