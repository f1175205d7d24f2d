"""Which part of an image is picture, and whether there is anything in it."""

from typing import Any

import numpy as np

from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, rows_of
from gpu_saliency.backends.numba.lanes import greater, keep_scalar, lesser
from gpu_saliency.backends.numpy.windows import block_side, exceeds_a_gradient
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
    FRAME_MISMATCH,
    FRAME_MOST,
    NEAR_BEND,
    NEAR_STRIDES,
)
from gpu_saliency.core.arrays import Array

# An axis is a number of pixels, and the bytes from one to the next.
Axis = tuple[int, int]


def find_pictures(batch: Batch) -> Array:
    windows = np.empty((len(batch), 4), np.int32)
    tally = np.empty(256, np.int32)
    for index, (_, width, height) in enumerate(batch.host_layout.tolist()):
        rgb, row, x, y = rows_of(batch, index).ravel(), 3 * width, 0, 0
        for _ in range(BAR_ROUNDS):
            origin, across = y * row + 3 * x, (width, 3)
            top, bottom = _between_bars(rgb, origin, (height, row), across, tally)
            left, right = _between_bars(rgb, origin + top * row, across, (bottom - top, row), tally)
            if not (top or left):
                break
            x, y, width, height = x + left, y + top, right - left, bottom - top
        windows[index] = x, y, width, height
    return windows


@brief_kernel
def _between_bars(rgb: Array, origin: int, down: Axis, along: Axis, tally: Array) -> Axis:
    """Return the lines between matching bars at both ends of `down`, or all the lines."""
    lines, step = down
    color = (
        _median(rgb, origin, along, tally),
        _median(rgb, origin + 1, along, tally),
        _median(rgb, origin + 2, along, tally),
    )
    top, top_is_sharp = _bar_depth(rgb, origin, down, along, color)
    if not top:
        return 0, lines
    last = origin + (lines - 1) * step
    bottom, bottom_is_sharp = _bar_depth(rgb, last, (lines, -step), along, color)
    start, stop = top + BAR_MARGIN, lines - bottom - BAR_MARGIN
    matching = bottom > 0 and 100 * abs(top - bottom) <= greater(BAR_MISMATCH * lines, 100)
    if matching and (top_is_sharp or bottom_is_sharp) and start < stop:
        is_frame = top_is_sharp and bottom_is_sharp and abs(bottom - top) <= FRAME_MISMATCH
        is_frame &= 100 * top <= FRAME_MOST * greater(lines, along[0])
        for side in range(2 * is_frame):
            edge, inwards = origin + side * (along[0] - 1) * along[1], (1 - 2 * side) * along[1]
            depth, is_sharp = _bar_depth(rgb, edge, (along[0], inwards), down, color)
            is_frame &= is_sharp and abs(depth - top) <= FRAME_MISMATCH
        if is_frame:
            return start, stop
        # A plain background continues along the edges between the bars; a bar's colour does not.
        plain = BAR_SHARE if top_is_sharp and bottom_is_sharp else BAR_HALF
        least, most = 100, 0
        for side in range(2):
            edge = origin + start * step + side * (along[0] - 1) * along[1]
            percent = _percent_matching(rgb, edge, (stop - start, step), color)
            least, most = lesser(least, percent), greater(most, percent)
        if least < plain and (most < BAR_SHARE or color[0] + color[1] + color[2] <= BAR_BLACK):
            return start, stop
    return 0, lines


@inlined
def _bar_depth(rgb: Array, origin: int, down: Axis, along: Axis, color: Any) -> tuple[int, bool]:
    """Return a bar's depth, or 0, and whether it ends sharply, in a line under BAR_HALF."""
    lines, step = down
    searched, bar = lines * BAR_MOST // 100 + 1, 0
    for line in range(searched):
        matching = _percent_matching(rgb, origin + line * step, along, color)
        if matching >= BAR_SHARE and bar == line:
            bar += 1
        elif bar < 2 or line - bar > BAR_RINGING:
            break
        elif matching < BAR_HALF:
            return line, True
    return bar if 2 <= bar < searched else 0, False


@inlined
def _sample(axis: Axis, index: int, count: int) -> int:
    return (2 * index + 1) * axis[0] // (2 * count) * axis[1]


@inlined
def _median(rgb: Array, origin: int, along: Axis, tally: Array) -> int:
    count = lesser(along[0], BAR_SAMPLES)
    for level in range(len(tally)):
        tally[level] = 0
    for index in range(count):
        keep_scalar()
        tally[rgb[origin + _sample(along, index, count)]] += 1
    seen = 0
    for level in range(len(tally)):
        seen += tally[level]
        if seen > count // 2:
            break
    return level


@inlined
def _percent_matching(rgb: Array, origin: int, along: Axis, color: Any) -> Any:
    count, matches = lesser(along[0], BAR_SAMPLES), 0
    for index in range(count):
        keep_scalar()
        at = origin + _sample(along, index, count)
        difference = greater(abs(rgb[at] - color[0]), abs(rgb[at + 1] - color[1]))
        matches += greater(difference, abs(rgb[at + 2] - color[2])) <= BAR_TOLERANCE
    return 100 * matches // count


def has_structure(batch: Batch, windows: Array) -> Array:
    found = np.empty((len(batch), 1, 1), np.float32)
    for index, (left, top, width, height) in enumerate(windows.tolist()):
        block = block_side(width, height)
        sums = np.empty((-(-height // block), -(-width // block), 3), np.int16)
        has_bend = _sum_blocks(rows_of(batch, index), (left, top, width, height), block, sums)
        found[index] = has_bend or exceeds_a_gradient(sums, width, height)
    return found


@brief_kernel
def _sum_blocks(rgb: Array, window: tuple[int, int, int, int], block: int, sums: Array) -> bool:
    """Fill the blocks' sums, but stop and return True as soon as a row has a sharp bend."""
    (left, top, width, height), (rows, columns, _) = window, sums.shape
    step = (
        greater(columns // NEAR_STRIDES, 2) if lesser(width, height) >= BEND_LEAST_SIDE else width
    )
    for done in range(rows):
        # Start at the middle row of blocks, where most photos already have a sharp bend.
        row = (done + rows // 2) % rows
        first_y, line = top + row * (height - block) // greater(rows - 1, 1), sums[row]
        for column in range(columns):
            first_x = left + column * (width - block) // greater(columns - 1, 1)
            for channel in range(3):
                total = 0
                for y in range(first_y, first_y + block):
                    for x in range(first_x, first_x + block):
                        keep_scalar()
                        total += rgb[np.uintp(y), np.uintp(3 * x + channel)]
                line[column, channel] = total
                if column >= 2 * step:
                    bend = (
                        total + line[column - 2 * step, channel] - 2 * line[column - step, channel]
                    )
                    if abs(bend) > NEAR_BEND * block * block:
                        return True
    return False
