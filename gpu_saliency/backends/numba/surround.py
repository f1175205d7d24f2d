"""Boolean-map surroundedness, by reconstruction.

A pixel's eight lanes are its three channels and a spare, then their negatives, so one sweep over
the image works on all six reconstructions.
"""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import SURROUND_LEAST_RANGE, SURROUND_LEVELS
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, kernel
from gpu_saliency.backends.numba.lanes import any_less, greater, lesser, load, spread, store
from gpu_saliency.backends.tables import WorkingImages
from gpu_saliency.core.arrays import Array

_LANES = 8
_TOP_LEVELS = (SURROUND_LEVELS - 1) * 0x01010101  # in each of four lanes
_STRIDE = 32  # lanes that the median takes at once


def surroundedness(working: WorkingImages) -> Array:
    surrounded = np.zeros(working.lab.shape, np.uint8)
    for index, (width, height) in enumerate(working.grids[:, 4:6].tolist()):
        if min(width, height) > 2:
            padded = np.zeros((height + 2, width + 2 + _STRIDE // 4), np.uint32)
            medians = np.empty((height, width + _STRIDE // 4), np.uint32)
            ceiling, reached = np.empty((2, height, width), np.int64)
            _quantize(working.lab[index], width, padded)
            _median(padded.view(np.uint8), 4 * width, medians.view(np.uint8))
            _seed_from_border(medians, ceiling, reached)
            _reconstruct(ceiling.view(np.uint8), reached.view(np.uint8), np.zeros(height, np.intp))
            _enclosed(ceiling.ravel(), reached.ravel(), surrounded[index])
    return surrounded


@brief_kernel
def _quantize(lab: Array, width: int, padded: Array) -> None:
    """Put each channel's levels in a byte of a word, and repeat the edges once."""
    height = len(padded) - 2
    for channel in range(3):
        low = high = lab[channel, 0]
        for pixel in range(width * height):
            low, high = lesser(low, lab[channel, pixel]), greater(high, lab[channel, pixel])
        span = greater(np.intp(high - low) + 1, SURROUND_LEAST_RANGE)
        # Multiplying by `scale` and shifting equals dividing by `span`, because span^2 < 2^25.
        scale = (SURROUND_LEVELS << 25) // span + 1
        for y in range(height + 2):
            source = lab[channel, greater(lesser(y, height) - 1, 0) * width :]
            for x in range(width):
                level = np.uint32((source[x] - low) * scale) >> 25
                padded[y, np.uintp(x + 1)] |= np.uint32(level) << 8 * channel
            padded[y, 0], padded[y, width + 1] = padded[y, 1], padded[y, width]


@inlined
def _sorted(a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    low, high = lesser(a, b), greater(a, b)
    return lesser(low, c), greater(low, lesser(high, c)), greater(high, c)


@inlined
def _column(padded: Array, y: int, at: int) -> tuple[Any, Any, Any]:
    top, middle = load(padded, (y, at), _STRIDE), load(padded, (y + 1, at), _STRIDE)
    return _sorted(top, middle, load(padded, (y + 2, at), _STRIDE))


@brief_kernel
def _median(padded: Array, length: int, medians: Array) -> None:
    """Take 3x3 medians: sort the columns, then take median(max(lows), median(mids), min(highs))."""
    for y in range(len(medians)):
        for at in range(0, length, _STRIDE):
            a, b, c = _column(padded, y, at), _column(padded, y, at + 4), _column(padded, y, at + 8)
            low, high = _sorted(a[0], b[0], c[0])[2], _sorted(a[2], b[2], c[2])[0]
            store(medians, (y, at), _sorted(low, _sorted(a[1], b[1], c[1])[1], high)[1])


@brief_kernel
def _seed_from_border(medians: Array, ceiling: Array, reached: Array) -> None:
    height, width = ceiling.shape
    for y in range(height):
        for x in range(width):
            ceiling[y, x] = medians[y, x] | (_TOP_LEVELS - medians[y, x]) << 32
            reached[y, x] = ceiling[y, x] if y == 0 or y == height - 1 else 0
        reached[y, 0], reached[y, -1] = ceiling[y, 0], ceiling[y, -1]


@kernel
def _reconstruct(ceiling: Array, reached: Array, last_change: Array) -> None:
    """Spread `reached` inwards, never above `ceiling`, by sweeps down and up until it settles.

    A row is skipped if neither it nor the row before has changed since the last such sweep.
    """
    height, width = len(ceiling), ceiling.shape[1] // _LANES
    sweep, latest = 1, 0
    while latest >= sweep - 1 or sweep == 2:
        step = 1 if sweep % 2 else -1
        first_y, first_x = (0, 0) if step > 0 else (height - 1, width - 1)
        for rows_done in range(1, height - 1):
            y = first_y + step * rows_done
            if sweep > 2 and greater(last_change[y], last_change[y - step]) < sweep - 1:
                continue
            level = load(reached, (y, _LANES * first_x), _LANES)
            gain = nothing = spread(0, np.uint8, _LANES)
            for done in range(1, width - 1):
                at = _LANES * (first_x + step * done)
                old, limit = load(reached, (y, at), _LANES), load(ceiling, (y, at), _LANES)
                offered = greater(old, load(reached, (y - step, at), _LANES))
                level = lesser(greater(level, offered), limit)
                store(reached, (y, at), level)
                gain = greater(gain, level - old)
            if any_less(nothing, gain):
                last_change[y] = latest = sweep
        sweep += 1


@brief_kernel
def _enclosed(ceiling: Array, reached: Array, surrounded: Array) -> None:
    for channel in range(3):
        for pixel in range(len(ceiling)):
            enclosed = ceiling[pixel] - reached[pixel]
            surrounded[channel, pixel] = (enclosed + (enclosed >> 32)) >> 8 * channel
