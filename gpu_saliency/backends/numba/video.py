"""The heavy steps of a video's motion and smoothing. A cell is a square of pixels."""

from typing import Any

import numpy as np

from gpu_saliency.backends.numba.compiler import (
    as_rows,
    brief_kernel,
    exact_kernel,
    floats,
    inlined,
    kernel,
)
from gpu_saliency.backends.numba.lanes import greater, keep_scalar, lesser, load, spread, store
from gpu_saliency.backends.numba.objects import level_at
from gpu_saliency.backends.numpy.video import FADED, FLOW_DAMPING, FLOW_LEAST_DAMPING, FLOW_WINDOW
from gpu_saliency.core.arrays import Array

_LANES = 16
_REACH = FLOW_WINDOW // 2
_YY, _XY, _XX, _YT, _XT = range(5)  # products of the gradients down and across, and the change


def average_cells(image: Array, cell: tuple[int, int], step: int) -> Array:
    height, width, _ = image.shape
    colors = np.empty((3, -(-height // cell[1]), -(-width // cell[0])), np.float32)
    # A pixel is loaded as four lanes, so the sums of the columns have a spare element.
    columns = np.zeros(3 * width + 1, np.uint32)
    _average_cells(as_rows(image), cell, step, columns, np.empty(4, np.int32), colors)
    return colors


@kernel
def _average_cells(
    rgb: Array, cell: Any, step: int, columns: Array, mean: Array, colors: Array
) -> None:
    height, width, (across, down) = len(rgb), rgb.shape[1] // 3, cell
    for row in range(colors.shape[1]):
        lines = 0
        for y in range(row * down, lesser(row * down + down, height), step):
            line, kept, lines = rgb[y], np.uint32(lines > 0), lines + 1
            for at in range(len(line)):
                columns[at] = np.uint32(columns[at] * kept) + line[at]
        for column in range(colors.shape[2]):
            left, right = column * across, lesser(column * across + across, width)
            area, total = lines * (right - left), spread(0, np.uint32, 4)
            for x in range(left, right):
                total += load(columns, 3 * x, 4)
            store(mean, 0, spread(total, np.float64, 4) * (1 / area) + 0.5)
            for channel in range(3):
                colors[channel, row, column] = mean[channel]


def interpolate(planes: Array, points: Array) -> Array:
    values, width = np.empty((len(planes), *points.shape[1:]), np.float32), points.shape[2]
    work = np.empty((2, width), np.float32), np.empty((2, width), np.uint32)
    _interpolate(
        floats(planes).reshape(len(planes), -1), planes.shape[2], floats(points), work, values
    )
    return values


@kernel
def _interpolate(flat: Array, width: int, points: Array, work: Any, values: Array) -> None:
    (shares, corners), height = work, flat.shape[1] // width
    # The four cells are moved back from the last row and column, so that all of them exist.
    below, beside = np.uint32(width * (height > 1)), np.uint32(width > 1)
    for row in range(points.shape[1]):
        _locate(points[0, row], height, corners[0], shares[0])
        _locate(points[1, row], width, corners[1], shares[1])
        for column in range(points.shape[2]):
            corners[0, column] = corners[0, column] * width + corners[1, column]
        for channel in range(len(flat)):
            plane, line = flat[channel], values[channel, row]
            for column in range(len(line)):
                keep_scalar()
                at, down, across = corners[0, column], shares[0, column], shares[1, column]
                a, b, c, d = (
                    plane[at],
                    plane[at + beside],
                    plane[at + below],
                    plane[at + below + beside],
                )
                upper, lower = a + across * (b - a), c + across * (d - c)
                line[column] = upper + down * (lower - upper)


@inlined
def _locate(places: Array, length: int, starts: Array, shares: Array) -> None:
    for at in range(len(places)):
        place = lesser(greater(np.float32(0), places[at]), length - 1)
        starts[at] = start = lesser(np.int32(place), greater(length - 2, 0))
        shares[at] = place - np.float32(start)


def refine_flow(now: Array, moved: Array, flow: Array) -> Array:
    _, height, width = now.shape
    products = np.zeros((5, height, width), np.float32)
    means, refined = np.empty_like(products), np.empty((2, height, width), np.float32)
    lines = np.empty((3, width + 2 * _REACH), np.float32)
    _sum_products(floats(now), floats(moved), floats(flow), lines, products)
    _average_windows(products, lines[0], means)
    _solve_flow(means.reshape(5, -1), floats(flow).reshape(2, -1), refined.reshape(2, -1))
    return refined


@brief_kernel
def _sum_products(now: Array, moved: Array, flow: Array, lines: Array, products: Array) -> None:
    channels, height, width = now.shape
    downs, acrosses, changes = lines[0], lines[1], lines[2]
    for channel in range(channels):
        one, other = now[channel], moved[channel]
        for y in range(height):
            above, below = np.uintp(greater(y - 1, 0)), np.uintp(lesser(y + 1, height - 1))
            scale = np.float32(0.5 / (below - above))
            for x in range(width):
                downs[x] = (
                    one[below, x] + other[below, x] - one[above, x] - other[above, x]
                ) * scale
            _gradient_across(one[y], other[y], acrosses)
            for x in range(width):
                explained = downs[x] * flow[0, y, x] + acrosses[x] * flow[1, y, x]
                changes[x] = one[y, x] - other[y, x] + explained
            _add_product(downs, downs, products[_YY, y])
            _add_product(downs, acrosses, products[_XY, y])
            _add_product(acrosses, acrosses, products[_XX, y])
            _add_product(downs, changes, products[_YT, y])
            _add_product(acrosses, changes, products[_XT, y])


@inlined
def _gradient_across(one: Array, other: Array, slopes: Array) -> None:
    """Differentiate the mean of two rows, with one-sided differences at the ends."""
    last, half = len(one) - 1, np.float32(0.5)
    for x in range(last - 1):
        slopes[x + 1] = (one[x + 2] + other[x + 2] - one[x] - other[x]) * (half * half)
    slopes[0] = (one[1] + other[1] - one[0] - other[0]) * half
    slopes[last] = (one[last] + other[last] - one[last - 1] - other[last - 1]) * half


@inlined
def _add_product(one: Array, other: Array, sums: Array) -> None:
    for x in range(len(sums)):
        sums[x] += one[x] * other[x]


@brief_kernel
def _average_windows(planes: Array, line: Array, means: Array) -> None:
    """Average over square windows, with the planes mirrored at their edges."""
    count, height, width = planes.shape
    inside = line[_REACH:]
    for plane in range(count):
        for y in range(height):
            for step in range(FLOW_WINDOW):
                source = planes[plane, _mirrored(y + step - _REACH, height)]
                for x in range(width):
                    inside[x] = source[x] + (inside[x] if step else np.float32(0))
            for beyond in range(_REACH):
                line[_REACH - 1 - beyond] = inside[beyond]
                inside[width + beyond] = inside[width - 1 - beyond]
            for x in range(width):
                total = np.float32(0)
                for step in range(FLOW_WINDOW):
                    total += line[x + step]
                means[plane, y, x] = total * np.float32(1 / FLOW_WINDOW**2)


@inlined
def _mirrored(at: int, length: int) -> Any:
    return lesser(greater(at, -1 - at), 2 * length - 1 - at)


@brief_kernel
def _solve_flow(means: Array, flow: Array, refined: Array) -> None:
    cells, total = flow.shape[1], 0.0
    for at in range(cells):
        total += means[_YY, at] + means[_XX, at]
    damping = np.float32(FLOW_DAMPING * total / cells + FLOW_LEAST_DAMPING)
    for at in range(cells):
        yy, xy, xx = means[_YY, at] + damping, means[_XY, at], means[_XX, at] + damping
        yt, xt = means[_YT, at] + damping * flow[0, at], means[_XT, at] + damping * flow[1, at]
        determinant = yy * xx - xy * xy
        refined[0, at] = (xx * yt - xy * xt) / determinant
        refined[1, at] = (yy * xt - xy * yt) / determinant


def blend_maps(new: Array, mean: Array, weights: Array, cell: int) -> None:
    lines = np.empty((4, weights.shape[2] * cell + _LANES), np.float32)
    middles = (np.arange(cell + _LANES, dtype=np.float32) + 0.5) / cell - 0.5
    _blend_maps(new, mean, floats(weights), cell, middles, lines)


@exact_kernel
def _blend_maps(
    new: Array, mean: Array, weights: Array, cell: int, middles: Array, lines: Array
) -> None:
    """`middles` has each pixel's offset from its cell's middle, in cells."""
    (height, width), (factors, of_new, of_mean) = new.shape, (weights[0], weights[1], weights[2])
    above, own, below, kept = lines[0], lines[1], lines[2], lines[3]
    last, scale = len(factors) - 1, np.float32(255)
    for row in range(len(factors)):
        _widen(factors[greater(row - 1, 0)], of_new[row], cell, middles, above)
        _widen(factors[row], of_new[row], cell, middles, own)
        _widen(factors[lesser(row + 1, last)], of_new[row], cell, middles, below)
        for column in range(factors.shape[1]):
            for x in range(0, cell, _LANES):
                store(kept, column * cell + x, spread(of_mean[row, column], np.float32, _LANES))
        for y in range(row * cell, lesser(row * cell + cell, height)):
            offset = middles[y - row * cell]
            nearest, share = above if offset < 0 else below, abs(offset)
            values, means = new[y], mean[y]
            for x in range(width):
                weight = own[x] + share * (nearest[x] - own[x])
                value = np.float32(level_at(values, x)) * weight + kept[x] * means[x]
                value = lesser(value, 1) if value >= np.float32(FADED) else np.float32(0)
                means[x] = value
                values[x] = np.int32(np.rint(value * scale)) if new.itemsize == 1 else value


@exact_kernel
def _widen(factors: Array, weights: Array, cell: int, middles: Array, line: Array) -> None:
    """Interpolate a row of cells' factors at each pixel, times its cell's weight for one level."""
    last, zero = len(factors) - 1, spread(0, np.float32, _LANES)
    for column in range(len(factors)):
        own, weight = factors[column], weights[column] * np.float32(1 / 255)
        before, after = factors[greater(column - 1, 0)], factors[lesser(column + 1, last)]
        for x in range(0, cell, _LANES):
            offsets = load(middles, x, _LANES)
            rise = lesser(offsets, zero) * (own - before) + greater(offsets, zero) * (after - own)
            store(line, column * cell + x, (rise + own) * weight)
