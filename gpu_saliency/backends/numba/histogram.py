"""The Lab histogram with its spatial moments."""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import BIN_SHIFT, CURVE_BITS
from gpu_saliency.backends.numba.color import COLOR_LANES, apply_curves, opponents
from gpu_saliency.backends.numba.compiler import aligned, inlined, kernel, rows_of
from gpu_saliency.backends.numba.lanes import (
    any_unequal,
    as_word,
    greater,
    lesser,
    load,
    spread,
    store,
)
from gpu_saliency.backends.tables import Batch, Histogram
from gpu_saliency.core.arrays import Array

_RUN = 2048  # pixels converted at a time
_MOST = 2**15 - 1  # The opponent values a and b are within this, so 16 bits find their range.

# Within a tile, a pixel's five moments fit two words, which one instruction adds to its bin:
# x^2 and y^2 in 32 bits each, and x, y and 1 in 23, 23 and 17.
_TILE = 256
_STEPS = np.arange(_TILE)
_ACROSS = np.column_stack([_STEPS**2, _STEPS | 1 << 46])
_DOWN = np.column_stack([_STEPS**2 << 32, _STEPS << 23])
_COPIES = 8  # Adjacent pixels add to different copies of a bin, so that no add waits for another.
_WORDS = 2 * _COPIES


def histogram(batch: Batch, bins: int) -> Histogram:
    ranges = np.empty((len(batch), 2, 3), np.int32)
    sums = np.zeros((len(batch), 5, bins**3), np.int64)
    pixel_bins = np.empty(batch.pixel_count + COLOR_LANES, np.uint16)
    packed = aligned((bins**3, _WORDS), np.int64)
    packed[:] = 0
    for index, (first, width, height) in enumerate(batch.host_layout.tolist()):
        curves = aligned((-(-width * height // _RUN), 3, _RUN), np.uint16)
        _find_bins(rows_of(batch, index).ravel(), bins, curves, ranges[index], pixel_bins[first:])
        _sum_moments(batch.plane(pixel_bins, index), packed, sums[index])
    return Histogram(bins, ranges, sums, pixel_bins[:-COLOR_LANES])


@kernel
def _find_bins(rgb: Array, bins: int, curves: Array, ranges: Array, found: Array) -> None:
    low_l, low_a, low_b = np.uint16(1 << CURVE_BITS), np.int16(_MOST), np.int16(_MOST)
    high_l, high_a, high_b = np.uint16(0), np.int16(-_MOST), np.int16(-_MOST)
    for run in range(len(curves)):
        part, converted = rgb[3 * _RUN * run : 3 * _RUN * (run + 1)], curves[run]
        apply_curves(part, 0, len(part) // 3, converted, 0)
        for pixel in range(len(part) // 3):
            lightness = converted[1, pixel]
            a = np.int16(converted[0, pixel] - lightness)
            b = np.int16(lightness - converted[2, pixel])
            low_l, high_l = lesser(low_l, lightness), greater(high_l, lightness)
            low_a, high_a = lesser(low_a, a), greater(high_a, a)
            low_b, high_b = lesser(low_b, b), greater(high_b, b)
    ranges[0, 0], ranges[0, 1], ranges[0, 2] = low_l, low_a, low_b
    ranges[1, 0], ranges[1, 1], ranges[1, 2] = high_l, high_a, high_b

    scale_l = (bins << BIN_SHIFT) // (np.intp(high_l) - np.intp(low_l) + 1)
    scale_a = (bins << BIN_SHIFT) // (high_a - low_a + 1)
    scale_b = (bins << BIN_SHIFT) // (high_b - low_b + 1)
    for first in range(0, len(rgb) // 3, COLOR_LANES):
        lanes = opponents(curves[first // _RUN], first % _RUN)
        step_l = (lanes[0] - low_l) * scale_l >> BIN_SHIFT
        step_a = (lanes[1] - low_a) * scale_a >> BIN_SHIFT
        step_b = (lanes[2] - low_b) * scale_b >> BIN_SHIFT
        store(found, first, (step_l * bins + step_a) * bins + step_b)


@kernel
def _sum_moments(found: Array, packed: Array, sums: Array) -> None:
    height, width = found.shape
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            for y in range(lesser(height - top, _TILE)):
                _add_row(found[top + y, left : left + _TILE], load(_DOWN, (y, 0), 2), packed)
            _unpack(packed, left, top, sums)


@inlined
def _add_row(line: Array, down: Any, packed: Array) -> None:
    whole = len(line) // _COPIES * _COPIES
    for first in range(0, whole, _COPIES):
        words = as_word(load(line, first, 4)), as_word(load(line, first + 4, 4))
        for copy in range(_COPIES):
            x = np.uintp(first + copy)
            color = np.uint16(words[copy // 4] >> 16 * (copy % 4))
            _add(packed, color, copy, load(_ACROSS, (x, 0), 2) + down)
    for last in range(whole, len(line)):
        _add(packed, line[last], last - whole, load(_ACROSS, (last, 0), 2) + down)


@inlined
def _add(packed: Array, color: Any, copy: int, moments: Any) -> None:
    place = color, 2 * copy
    store(packed, place, load(packed, place, 2) + moments)


@inlined
def _unpack(packed: Array, left: int, top: int, sums: Array) -> None:
    """Add a tile's packed moments to `sums`, in the image's coordinates, and clear them."""
    empty = spread(0, np.int64, _WORDS)
    for color in range(len(packed)):
        if not any_unequal(load(packed, (color, 0), _WORDS), empty):
            continue
        squares = plain = 0
        for copy in range(_COPIES):
            squares += packed[color, 2 * copy]
            plain += packed[color, 2 * copy + 1]
            packed[color, 2 * copy] = packed[color, 2 * copy + 1] = 0
        count, x, y = plain >> 46, plain % (1 << 23), (plain >> 23) % (1 << 23)
        sums[0, color] += count
        sums[1, color] += x + left * count
        sums[2, color] += y + top * count
        sums[3, color] += squares % (1 << 32) + left * (2 * x + left * count)
        sums[4, color] += (squares >> 32) + top * (2 * y + top * count)
