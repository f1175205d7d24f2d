"""Boolean-map surroundedness, by reconstruction.

A pixel's eight lanes are its three channels and a spare, then their negatives, so one sweep over
the image works on all six reconstructions. A sweep passes levels on from the left and from above,
so no pixel of an antidiagonal waits for another. The pixels are stored by antidiagonals, and one
vector takes several of them.
"""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import SURROUND_LEAST_RANGE, SURROUND_LEVELS
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, kernel
from gpu_saliency.backends.numba.lanes import (
    any_less,
    greater,
    keep_scalar,
    lesser,
    load,
    spread,
    store,
)
from gpu_saliency.backends.tables import WorkingImages
from gpu_saliency.core.arrays import Array

_LANES = 8
_AT_ONCE = 8  # pixels in a vector
_BYTES = _AT_ONCE * _LANES
_TOP_LEVELS = (SURROUND_LEVELS - 1) * 0x01010101  # in each of four lanes
_STRIDE = 32  # lanes that the median takes at once


def surroundedness(working: WorkingImages) -> Array:
    surrounded = np.zeros(working.lab.shape, np.uint8)
    for index, (width, height) in enumerate(working.grids[:, 4:6].tolist()):
        if min(width, height) > 2:
            padded = np.zeros((height + 2, width + 2 + _STRIDE // 4), np.uint32)
            medians = np.empty((height, width + _STRIDE // 4), np.uint32)
            # Pixel (x, y) is at (x + y) * pitch + y. An odd pitch spreads a row over the cache.
            pitch = (min(width, height) + _AT_ONCE) | 1
            room = (width + height) * pitch + height + _AT_ONCE
            ceiling, reached = np.zeros((2, room), np.int64)
            layout, last_change = (width, height, pitch), np.zeros(width + height, np.intp)
            _quantize(working.lab[index], width, padded)
            _median(padded.view(np.uint8), 4 * width, medians.view(np.uint8))
            _seed_from_border(medians, layout, ceiling, reached)
            _reconstruct(ceiling.view(np.uint8), reached.view(np.uint8), layout, last_change)
            _enclosed(ceiling, reached, layout, np.empty(width, np.uint32), surrounded[index])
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
def _seed_from_border(medians: Array, layout: Any, ceiling: Array, reached: Array) -> None:
    width, height, pitch = layout
    for y in range(height):
        for x in range(width):
            keep_scalar()
            at = np.uintp((x + y) * pitch + y)
            ceiling[at] = medians[y, x] | (_TOP_LEVELS - medians[y, x]) << 32
        for x in range(0, width, width - 1 if 0 < y < height - 1 else 1):
            reached[(x + y) * pitch + y] = ceiling[(x + y) * pitch + y]


@kernel
def _reconstruct(ceiling: Array, reached: Array, layout: Any, last_change: Array) -> None:
    """Spread `reached` inwards, never above `ceiling`, by sweeps to and fro until it settles.

    A diagonal is skipped if neither it nor the one before has changed since the last such sweep.
    A vector may run past its diagonal's end, into the border and padding, which never change.
    """
    width, height, pitch = layout
    sweep, latest, nothing = 1, 0, spread(0, np.uint8, _BYTES)
    while latest >= sweep - 1 or sweep == 2:
        step = 1 if sweep % 2 else -1
        beside, above = _LANES * step * pitch, _LANES * step * (pitch + 1)
        for done in range(2, width + height - 3):
            diagonal = done if step > 0 else width + height - 2 - done
            if (
                sweep > 2
                and greater(last_change[diagonal], last_change[diagonal - step]) < sweep - 1
            ):
                continue
            first = diagonal * pitch + greater(diagonal - width + 2, 1)
            last, gain = diagonal * pitch + lesser(diagonal, height - 1), nothing
            for at in range(_LANES * first, _LANES * last, _BYTES):
                old = load(reached, at, _BYTES)
                offered = greater(
                    load(reached, at - beside, _BYTES), load(reached, at - above, _BYTES)
                )
                level = lesser(greater(old, offered), load(ceiling, at, _BYTES))
                store(reached, at, level)
                gain = greater(gain, level - old)
            if any_less(nothing, gain):
                last_change[diagonal] = latest = sweep
        sweep += 1


@brief_kernel
def _enclosed(ceiling: Array, reached: Array, layout: Any, row: Array, surrounded: Array) -> None:
    """`row` is room for one row's results, with a channel in each byte."""
    width, height, pitch = layout
    for y in range(height):
        for x in range(width):
            keep_scalar()
            at = np.uintp((x + y) * pitch + y)
            enclosed = ceiling[at] - reached[at]
            row[x] = enclosed + (enclosed >> 32)
        for channel in range(3):
            line = surrounded[channel, y * width :]
            for x in range(width):
                line[x] = row[x] >> 8 * channel
