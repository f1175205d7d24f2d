"""The weighted F of Margolin et al., CVPR 2014, with beta = 1.

The paper takes a distance transform of the whole mask, with each pixel's nearest object pixel. But
distances matter only up to `_MAX_DISTANCE`, and nearest pixels only within `_BLUR_RADIUS` of the
object. Computing just those is several times faster.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.metrics.arrays import Mask, bounds, dilated, strips, widened
from gpu_saliency.metrics.inputs import Pair
from gpu_saliency.metrics.value_counts import ValueCounts

_BLUR_RADIUS = 3
_GAUSSIAN = np.exp(-(np.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1) ** 2) / (2 * 5**2))
_GAUSSIAN /= _GAUSSIAN.sum()
# The blur reads pixels up to 3 rows and 3 columns off the object, whose nearest may be 4 rows away.
_SEARCH_RADIUS = 4
# The (row, column) offsets of a pixel's neighbours, nearest first. Ties are broken as in SciPy's
# distance transform, which PySODMetrics uses.
_NEIGHBOURS = np.array(
    [
        (down, across)
        for square, across, down in sorted(
            (down**2 + across**2, across, down)
            for down in range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1)
            for across in range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1)
        )
        if 0 < square <= 2 * _BLUR_RADIUS**2
    ]
)
_HALVING_DISTANCE = 5
# Beyond this distance, the discount on a false positive moves the score by less than 0.0000005.
_MAX_DISTANCE = 90
# The discount for each squared distance from the object.
_DISTANCES = np.sqrt(np.arange(_MAX_DISTANCE**2 + 1))
_DISCOUNTS = np.exp2(-_DISTANCES / _HALVING_DISTANCE).astype(np.float32)
_DISCOUNTS[0] = _DISCOUNTS[-1] = 0


def weighted_score(value_counts: ValueCounts) -> float:
    pair = value_counts.pair
    area = np.count_nonzero(pair.mask)
    if not area:
        return 0.0
    rows, columns = bounds(pair.mask)
    true_positives = area - sum(
        _false_negatives(pair, strip, columns)
        for strip in strips(rows, columns.stop - columns.start, 32)
    )
    # The paper weights a false positive by 2, less a discount that grows towards the object.
    background = sum((counts.values * counts.outside).sum() for counts in value_counts)
    false_positives = 2 * background - _discount(pair, rows, columns)
    return float(2 * true_positives / (true_positives + false_positives + area))


def _false_negatives(pair: Pair, rows: slice, columns: slice) -> float:
    """Sum the object's errors in some rows, each lowered to the blurred error if that is less."""
    height, width = pair.mask.shape
    seen_rows = widened(rows, _BLUR_RADIUS + _SEARCH_RADIUS, height)
    seen = seen_rows, widened(columns, _BLUR_RADIUS, width)
    # The margin lets each neighbour be reached by a fixed offset in the flattened array.
    inner = np.s_[_SEARCH_RADIUS:-_SEARCH_RADIUS, _SEARCH_RADIUS:-_SEARCH_RADIUS]
    mask = np.zeros(np.add(pair.mask[seen].shape, 2 * _SEARCH_RADIUS), bool)
    error, rim = np.zeros(mask.shape, np.float32), np.zeros_like(mask)
    mask[inner] = pair.mask[seen]
    np.subtract(1, pair.stretch_part(*seen), out=error[inner])
    error *= mask
    rim[inner] = (dilated(mask, _BLUR_RADIUS) ^ mask)[inner]
    stride, flat = len(mask[0]), error.ravel()
    _copy_nearest(flat, mask.ravel(), np.flatnonzero(rim), stride)

    first = (_SEARCH_RADIUS + rows.start - seen_rows.start) * stride
    last = first + (rows.stop - rows.start) * stride
    reach = _BLUR_RADIUS * (stride + 1)
    blurred = _blurred(_blurred(flat[first - reach : last + reach], stride), 1)
    np.minimum(blurred, flat[first:last], out=blurred)
    blurred *= mask.ravel()[first:last]
    return float(blurred.sum())


def _copy_nearest(
    error: NDArray[np.float32], mask: Mask, places: NDArray[np.intp], stride: int
) -> None:
    """Give each background place its nearest object pixel's error, as the paper does to blur."""
    # Most places find their pixel among the first neighbours, so search in groups.
    for steps in np.split(_NEIGHBOURS @ (stride, 1), [4, 12, 24, 36]):
        on_object = mask[steps[:, None] + places]
        is_found = on_object.any(axis=0)
        found, places = places[is_found], places[~is_found]
        error[found] = error[found + steps[on_object[:, is_found].argmax(axis=0)]]


def _blurred(values: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    """Blur along one direction. The result lacks `_BLUR_RADIUS` steps at each end."""
    length = len(values) - 2 * _BLUR_RADIUS * step
    shifted = [values[tap * step :][:length] for tap in range(2 * _BLUR_RADIUS + 1)]
    total = shifted[_BLUR_RADIUS] * np.float32(_GAUSSIAN[_BLUR_RADIUS])
    for tap in range(_BLUR_RADIUS):
        both = shifted[tap] + shifted[-1 - tap]
        both *= np.float32(_GAUSSIAN[tap])
        total += both
    return total


def _discount(pair: Pair, rows: slice, columns: slice) -> float:
    """Sum the background's errors, each halved for every 5 pixels that it lies from the object."""
    height, width = pair.mask.shape
    near_rows = widened(rows, _MAX_DISTANCE, height)
    near_columns = widened(columns, _MAX_DISTANCE, width)
    along_rows = _distances_along_rows(pair.mask[rows, near_columns])
    count = near_rows.stop - near_rows.start
    discount = 0.0
    for strip in strips(near_columns, count):
        squares = np.full((count, strip.stop - strip.start), _MAX_DISTANCE**2, np.uint16)
        part = along_rows[:, strip.start - near_columns.start : strip.stop - near_columns.start]
        np.square(part, out=squares[rows.start - near_rows.start :][: len(part)], dtype=np.uint16)
        _spread_along_columns(squares)
        if pair.ignored is not None:
            squares *= ~pair.ignored[near_rows, strip]
        discounts = _DISCOUNTS.take(squares, mode="wrap")
        discounts *= pair.stretch_part(near_rows, strip)
        discount += float(discounts.sum())
    return discount


def _distances_along_rows(mask: Mask) -> NDArray[np.uint8]:
    """Return how far each pixel is from a set one in its row, up to `_MAX_DISTANCE`."""
    distances = np.multiply(~mask.T, _MAX_DISTANCE, dtype=np.uint8, order="C")
    candidates = np.empty_like(distances)
    for step in (1 << power for power in range(_MAX_DISTANCE.bit_length())):
        _relax(distances, candidates, step, step)
    return distances.T


def _spread_along_columns(squares: NDArray[np.uint16]) -> None:
    """Turn squared distances along rows into squared Euclidean distances, in place.

    Moving one more row away costs the next odd number, since the first n of those add up to n * n.
    """
    candidates = np.empty_like(squares)
    for step in range(_MAX_DISTANCE):
        if step % 8 == 0 and step**2 >= squares.max():
            return
        _relax(squares, candidates, 1, 2 * step + 1)


def _relax(distances: NDArray[Any], candidates: NDArray[Any], rows: int, cost: int) -> None:
    """Lower each distance to that of the pixel `rows` above or below, plus `cost`."""
    np.add(distances, cost, out=candidates)
    lower, upper = distances[rows:], distances[:-rows]
    np.minimum(lower, candidates[:-rows], out=lower)
    np.minimum(upper, candidates[rows:], out=upper)
