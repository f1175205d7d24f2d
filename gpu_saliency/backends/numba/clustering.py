"""SLIC on a fixed grid: the twin of `slic` in numpy/superpixels.py.

The pixels are first sorted by cell, so that all in one SIMD vector have the same nine candidates.
"""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import CHROMA_OFFSET, LAB_UNITS
from gpu_saliency.backends.numba.cells import (
    LANES,
    axis,
    candidate_tables,
    list_candidates,
    nearest,
    origin_of,
    tabulate,
)
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, kernel
from gpu_saliency.backends.numba.lanes import (
    any_unequal,
    greater,
    keep_scalar,
    load,
    lowest_bit,
    spread,
    store,
)
from gpu_saliency.backends.tables import Side, Superpixels, WorkingImages
from gpu_saliency.core.arrays import Array

_COMPARED = 64  # labels that are compared at once
_LEFT, _RIGHT, _TOP, _BOTTOM = map(int, Side)
# A pixel in `points` has L, a, b, x, y, its current label and its next label. A superpixel in
# `sums` has its sums of L, a, b, x and y, and its area.
_X, _Y, _LABEL, _CHOICE = range(3, 7)
_AREA = 5


def slic(working: WorkingImages, compactness: float, iterations: int) -> Superpixels:
    found = Superpixels.allocate(np.zeros, working, compactness)
    units = found.cell_units
    for index, (width, height, columns, rows) in enumerate(working.grids[:, 4:].tolist()):
        area, cells = width * height, columns * rows
        grid = *axis(width, columns, units), *axis(height, rows, units)
        # Vector loads and stores run past the ends of rows, so these buffers are padded.
        lab, labels = np.empty((3, area + LANES), np.uint16), np.empty(area + _COMPARED, np.int16)
        points, starts = np.empty((7, area + _COMPARED), np.int16), np.empty(cells + 1, np.intp)
        sums, tables = np.zeros((cells, 6), np.int64), candidate_tables(columns, rows)
        centers, areas = found.centers[index], found.areas[index, 0]
        lab[:, :area] = working.lab[index, :, :area]
        _sort_by_cell(lab, grid, units, points, starts, sums)
        _iterate(
            int(iterations), points, starts, units, tables, np.arange(cells), sums, centers, areas
        )
        _unsort(points[_LABEL], starts, grid, labels)
        _find_neighbors(labels, width, height, found.sides[index, 0], found.touching[index])
        found.labels[index, :area] = labels[:area]
        _describe(
            sums, (columns * units, rows * units), found.colors[index], found.positions[index]
        )
    return found


@kernel
def _sort_by_cell(
    lab: Array, grid: Any, units: int, points: Array, starts: Array, sums: Array
) -> None:
    """Give each pixel its own cell's label, and sum each cell's pixels."""
    x_edges, xs, y_edges, ys = grid
    width, columns = np.intp(x_edges[-1]), len(x_edges) - 1
    starts[0] = done = np.intp(0)
    for cell in range(len(sums)):
        left, right = np.intp(x_edges[cell % columns]), np.intp(x_edges[cell % columns + 1])
        top, bottom = np.intp(y_edges[cell // columns]), np.intp(y_edges[cell // columns + 1])
        origin, first = origin_of(cell // columns, cell % columns, units), done
        for y in range(top, bottom):
            for x in range(left, right, LANES):
                at = np.intp(done + x - left)
                for channel in range(3):
                    lanes = load(lab, (channel, y * width + x), LANES) - origin[channel]
                    store(points, (channel, at), lanes)
                store(points, (_X, at), load(xs, x, LANES) - origin[_X])
                store(points, (_Y, at), spread(ys[y] - origin[_Y], np.int16, LANES))
                store(points, (_LABEL, at), spread(cell, np.int16, LANES))
            done += right - left
        for feature in range(5):
            total = origin[feature] * (done - first)
            for pixel in range(np.uintp(first), np.uintp(done)):
                total += points[feature, pixel]
            sums[cell, feature] = total
        starts[cell + 1], sums[cell, _AREA] = done, done - first


@kernel
def _iterate(
    iterations: int,
    points: Array,
    starts: Array,
    units: int,
    tables: Any,
    payloads: Array,
    sums: Array,
    centers: Array,
    areas: Array,
) -> None:
    """Put each centre on its pixels' mean, and give each pixel to its nearest centre, in turns."""
    table, near = tables
    for turn in range(iterations + 1):
        _place_centers(sums, centers, areas)
        if turn < iterations:
            tabulate(centers, areas, payloads, units, table)
            _choose(points, starts, units, table, near)
            _move(points, starts, table.shape[1] - 2, units, sums)


@inlined
def _place_centers(sums: Array, centers: Array, areas: Array) -> None:
    for cell in range(len(sums)):
        keep_scalar()
        areas[cell] = area = np.intp(sums[cell, _AREA])
        for feature in range(5):
            centers[feature, cell] = (sums[cell, feature] + area // 2) / greater(area, 1)


@inlined
def _choose(points: Array, starts: Array, units: int, table: Array, near: Array) -> None:
    columns = table.shape[1] - 2
    for row in range(len(table) - 2):
        for column in range(columns):
            list_candidates(table, row, column, units, near)
            cell = row * columns + column
            for first in range(starts[cell], starts[cell + 1], LANES):
                lightness = _row(points, 0, first)
                a, b = _row(points, 1, first), _row(points, 2, first)
                x, y = _row(points, _X, first), _row(points, _Y, first)
                store(points, (_CHOICE, first), nearest(near, lightness, a, b, x, y))


@inlined
def _move(points: Array, starts: Array, columns: int, units: int, sums: Array) -> None:
    """Move the few pixels that chose another label. A branch in `_choose` would stall its loop."""
    for cell in range(len(sums)):
        origin, end = origin_of(cell // columns, cell % columns, units), starts[cell + 1]
        for first in range(starts[cell], end, _COMPARED):
            labels = load(points, (_LABEL, first), _COMPARED)
            moved = any_unequal(labels, load(points, (_CHOICE, first), _COMPARED))
            moved &= _first_lanes(end - first)
            while moved:
                at = np.uintp(first + lowest_bit(moved))
                old, new = np.uint16(points[_LABEL, at]), np.uint16(points[_CHOICE, at])
                for feature in range(5):
                    value = points[feature, at] + origin[feature]
                    sums[old, feature] -= value
                    sums[new, feature] += value
                sums[old, _AREA] -= 1
                sums[new, _AREA] += 1
                points[_LABEL, at], moved = new, moved & (moved - 1)


@brief_kernel
def _describe(sums: Array, size: tuple[int, int], colors: Array, positions: Array) -> None:
    """Give each superpixel with pixels its mean Lab colour, and its place as shares of `size`."""
    for cell in range(len(sums)):
        area = np.float32(sums[cell, _AREA])
        if area > 0:
            for channel in range(3):
                mean = np.float32(sums[cell, channel]) / area / np.float32(LAB_UNITS)
                colors[channel, cell] = mean - np.float32(CHROMA_OFFSET if channel else 0)
            for along in range(2):
                mean = np.float32(sums[cell, _X + along]) / area
                positions[along, cell] = mean / np.float32(size[along])


@inlined
def _row(points: Array, row: int, first: int) -> Any:
    return spread(load(points, (row, first), LANES), np.float32, LANES)


@inlined
def _first_lanes(count: int) -> Any:
    return -1 if count >= _COMPARED else (1 << count) - 1


@kernel
def _unsort(by_cell: Array, starts: Array, grid: Any, labels: Array) -> None:
    """Put the labels back in scan order. The next cell overwrites a store's overrun."""
    x_edges, _, y_edges, _ = grid
    width, columns = np.intp(x_edges[-1]), len(x_edges) - 1
    for row in range(len(y_edges) - 1):
        for y in range(np.intp(y_edges[row]), np.intp(y_edges[row + 1])):
            for column in range(columns):
                left, right = np.intp(x_edges[column]), np.intp(x_edges[column + 1])
                first = starts[row * columns + column] + (y - y_edges[row]) * (right - left)
                for x in range(0, right - left, LANES):
                    store(labels, y * width + left + x, load(by_cell, first + x, LANES))


@kernel
def _find_neighbors(labels: Array, width: int, height: int, sides: Array, touching: Array) -> None:
    for x in range(width):
        sides[labels[x]] |= _TOP
        sides[labels[(height - 1) * width + x]] |= _BOTTOM
    for first in range(0, height * width, width):
        sides[labels[first]] |= _LEFT
        sides[labels[first + width - 1]] |= _RIGHT
        # Most pairs of labels equal the pair above or to the left, and so can be skipped.
        _join_pairs(labels, first, width - 1, 1, width, touching)
    _join_pairs(labels, 0, (height - 1) * width, width, 1, touching)


@inlined
def _join_pairs(
    labels: Array, start: int, count: int, step: int, back: int, touching: Array
) -> None:
    """Join the labels of pixels `step` apart, unless the pair `back` before has the same labels."""
    for first in range(start, start + count, _COMPARED):
        own, others = load(labels, first, _COMPARED), load(labels, first + step, _COMPARED)
        pairs = any_unequal(own, others) & _first_lanes(start + count - first)
        if first >= back:
            changed = any_unequal(own, load(labels, first - back, _COMPARED))
            pairs &= changed | any_unequal(others, load(labels, first - back + step, _COMPARED))
        while pairs:
            at = first + lowest_bit(pairs)
            one, other = np.uint16(labels[np.uintp(at)]), np.uint16(labels[np.uintp(at + step)])
            touching[one, other // 32] |= 1 << other % 32
            touching[other, one // 32] |= 1 << one % 32
            pairs &= pairs - 1
