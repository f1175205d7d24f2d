"""Which part of an image is picture, and whether there is anything in it."""

from functools import reduce

import numpy as np

from gpu_saliency.backends.numpy.objects import sample_places
from gpu_saliency.backends.tables import Batch
from gpu_saliency.backends.windows import (
    BAR_BLACK,
    BAR_HALF,
    BAR_MARGIN,
    BAR_MISMATCH,
    BAR_MOST,
    BAR_RINGING,
    BAR_ROUNDS,
    BAR_SAMPLES,
    BAR_SHARE,
    BAR_TOLERANCE,
    BEND_LEAST_SIDE,
    FAR_BEND,
    FAR_STRIDES,
    FLAT_BLOCK,
    FLAT_SPAN,
    FRAME_MISMATCH,
    FRAME_MOST,
    NEAR_BEND,
    NEAR_STRIDES,
)
from gpu_saliency.core.arrays import Array


def crop(batch: Batch, index: int, window: Array) -> Array:
    left, top, width, height = window[:4].tolist()
    return batch.image(index)[top : top + height, left : left + width]


def find_pictures(batch: Batch) -> Array:
    windows = batch.windows.copy()
    for index, window in enumerate(windows):
        for _ in range(BAR_ROUNDS):
            image = crop(batch, index, window)
            top, bottom = _between_bars(image)
            left, right = _between_bars(image[top:bottom].swapaxes(0, 1))
            if not (top or left):
                break
            window[:] = window[0] + left, window[1] + top, right - left, bottom - top
    return windows


def _between_bars(image: Array) -> tuple[int, int]:
    """Return the rows between matching bars at the top and bottom, or all the rows."""
    height = len(image)
    first_row = image[0, _samples(image.shape[1])]
    color = np.sort(first_row, axis=0)[len(first_row) // 2].astype(np.int16)
    top, top_is_sharp = _bar_depth(image, color)
    bottom, bottom_is_sharp = _bar_depth(image[::-1], color) if top else (0, False)
    start, stop = top + BAR_MARGIN, height - bottom - BAR_MARGIN
    matching = bottom > 0 and 100 * abs(top - bottom) <= max(BAR_MISMATCH * height, 100)
    if not (matching and (top_is_sharp or bottom_is_sharp) and start < stop):
        return 0, height
    is_thin = 100 * top <= FRAME_MOST * max(image.shape[:2])
    if top_is_sharp and is_thin and _is_frame(image, top, color):
        return start, stop
    # A plain background continues down the left and right edges, and a bar's colour does not. A bar
    # that ends softly may be the background of a product, so then less of the edges must match.
    plain = BAR_SHARE if top_is_sharp and bottom_is_sharp else BAR_HALF
    edges = image[start:stop, [0, -1]].swapaxes(0, 1)
    along = _percent_matching(edges, color)
    # Unless the colour is black, one matching edge is enough: a product may cover the other.
    if along.min() >= plain or (along.max() >= BAR_SHARE and color.sum() > BAR_BLACK):
        return 0, height
    return start, stop


def _is_frame(image: Array, depth: int, color: Array) -> bool:
    """Say whether the other three sides have sharp bars that are as deep as the top's."""
    sides = image[::-1], image.swapaxes(0, 1), image.swapaxes(0, 1)[::-1]
    bars = (_bar_depth(side, color) for side in sides)
    return all(is_sharp and abs(other - depth) <= FRAME_MISMATCH for other, is_sharp in bars)


def _bar_depth(image: Array, color: Array) -> tuple[int, bool]:
    """Return a top bar's depth, or 0, and whether it ends sharply, in a line under BAR_HALF."""
    if _percent_matching(image[:2], color).min() < BAR_SHARE:
        return 0, False
    matching = _percent_matching(image[: len(image) * BAR_MOST // 100 + 1], color)
    end = int(np.argmax(matching < BAR_SHARE))
    picture = np.flatnonzero(matching[end : end + BAR_RINGING + 1] < BAR_HALF)
    return (end + int(picture[0]), True) if len(picture) else (end, False)


def _samples(length: int) -> Array:
    return sample_places(length, min(length, BAR_SAMPLES))


def _percent_matching(lines: Array, color: Array) -> Array:
    close = np.abs(lines[:, _samples(lines.shape[1])] - color) <= BAR_TOLERANCE
    matches = close[..., 0] & close[..., 1] & close[..., 2]
    return 100 * np.count_nonzero(matches, axis=1) // matches.shape[1]


def has_structure(batch: Batch, windows: Array) -> Array:
    found = [_has_structure(crop(batch, index, window)) for index, window in enumerate(windows)]
    return np.array(found, np.float32).reshape(-1, 1, 1)


def _has_structure(image: Array) -> bool:
    height, width = image.shape[:2]
    block = block_side(width, height)
    tops, lefts = _block_starts(height, block), _block_starts(width, block)

    def sums_from(tops: Array) -> Array:
        columns = sum(image[tops + row].astype(np.int16) for row in range(block))
        return reduce(np.add, (np.take(columns, lefts + column, axis=1) for column in range(block)))

    # Most photos have a sharp bend in their middle row of blocks, which saves summing the others.
    if min(width, height) >= BEND_LEAST_SIDE:
        middle = sums_from(tops[len(tops) // 2, None])[0]
        if _bend(middle, NEAR_STRIDES) > NEAR_BEND * block**2:
            return True
    return exceeds_a_gradient(sums_from(tops), width, height)


def block_side(width: int, height: int) -> int:
    return FLAT_BLOCK if min(width, height) >= 2 * FLAT_BLOCK else 1


def _block_starts(length: int, block: int) -> Array:
    """Blocks overlap a little, so that all are whole and evenly spaced, and no pixel is missed."""
    count = -(-length // block)
    return np.arange(count) * (length - block) // max(count - 1, 1)


def exceeds_a_gradient(sums: Array, width: int, height: int) -> bool:
    """Say whether the (rows, columns, 3) sums of blocks hold more than noise and a gradient."""
    area = block_side(width, height) ** 2
    span = max(int(np.ptp(sums[..., channel])) for channel in range(3))
    if span <= FLAT_SPAN * area or min(width, height) < BEND_LEAST_SIDE:
        return span > FLAT_SPAN * area
    near, far = (
        max(_bend(sums, strides), _bend(sums.swapaxes(0, 1), strides))
        for strides in (NEAR_STRIDES, FAR_STRIDES)
    )
    return near > NEAR_BEND * area or far > max(FLAT_SPAN * area, span * FAR_BEND // 100)


def _bend(sums: Array, strides: int) -> int:
    """Return the greatest bend along the first axis."""
    step = max(len(sums) // strides, 2)
    return int(abs(sums[: -2 * step] + sums[2 * step :] - 2 * sums[step:-step]).max())
