"""The plain-background step. Most photos get no further than the fit, and compile only that."""

import functools
from typing import Any

import numpy as np

from gpu_saliency.backends import background as rules
from gpu_saliency.backends.background import Background
from gpu_saliency.backends.numba.background_cells import distance, judge, level_of
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, kernel, rows_of
from gpu_saliency.backends.numba.lanes import greater, keep_scalar, lesser
from gpu_saliency.backends.numpy.background_fit import (
    Grid,
    Surface,
    grid_of,
    samples,
    search,
    terms_at,
)
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array

_SAMPLES = 4 * rules.SIDE_SAMPLES
_RED = 6  # The table of samples has six rows of the quadratic's terms, then red, green and blue.


def find_background(batch: Batch, windows: Array) -> Background:
    return search(_fit, judge, batch, windows)


@functools.lru_cache(128)
def _blank_samples(shape: tuple[int, int]) -> Array:
    table = np.zeros((_RED + 3, _SAMPLES), np.int32)
    table[:_RED] = terms_at(*samples(shape), shape).T
    return table


def _fit(grid: Grid) -> Surface:
    coefficients = np.empty((6, 3), np.int64)
    medians = _fit_samples(
        rows_of(grid.batch, grid.image),
        grid.window,
        grid.side,
        samples(grid.shape),
        _blank_samples(grid.shape).copy(),
        (np.empty(_SAMPLES, np.int32), np.empty(256, np.int32), np.empty((6, 9), np.int64)),
        coefficients,
    )
    return Surface(coefficients, *medians)


@inlined
def _median(levels: Array, tally: Array) -> int:
    for level in range(len(tally)):
        tally[level] = 0
    for level in levels:
        keep_scalar()
        tally[np.uintp(lesser(level, 255))] += 1
    seen = 0
    for level in range(len(tally)):
        seen += tally[level]
        if seen > len(levels) // 2:
            break
    return level


@brief_kernel
def _fit_samples(
    rgb: Array, window: Any, side: int, places: Any, table: Array, work: Any, coefficients: Array
) -> tuple[int, int, int]:
    (left, top, width, height), (errors, tally, system) = window, work
    for sample in range(_SAMPLES):
        y, x = places[0][sample] * side, places[1][sample] * side
        down, across = lesser(side, height - y), lesser(side, width - x)
        red = green = blue = down * across // 2
        for row in range(top + y, top + y + down):
            for at in range(3 * (left + x), 3 * (left + x + across), 3):
                keep_scalar()
                red += rgb[np.uintp(row), np.uintp(at)]
                green += rgb[np.uintp(row), np.uintp(at + 1)]
                blue += rgb[np.uintp(row), np.uintp(at + 2)]
        for channel, total in enumerate((red, green, blue)):
            table[_RED + channel, sample] = np.uint32(total) // np.uint32(down * across)
        nearby = rgb[top + abs(y - 2)]
        errors[sample] = distance(rgb[top + y], 3 * (left + x), nearby, 3 * (left + abs(x - 2)))
    grain = _median(errors, tally)

    for channel in range(3):
        for term in range(6):
            coefficients[term, channel] = 0
        coefficients[0, channel] = _median(table[_RED + channel], tally) << 8
    for done in range(rules.FIT_ROUNDS + 1):
        for sample in range(_SAMPLES):
            error = 0
            for channel in range(3):
                total = 0
                for term in range(6):
                    total += table[term, sample] * coefficients[term, channel]
                error = greater(error, abs(table[_RED + channel, sample] - level_of(total)))
            errors[sample] = error
        misfit = _median(errors, tally)
        if done < rules.FIT_ROUNDS:
            _solve(table, errors, greater(3 * misfit // 2, rules.BASE_NOISE), system, coefficients)

    for sample in range(_SAMPLES):
        before, after, largest = (sample - 1) % _SAMPLES, (sample + 1) % _SAMPLES, 0
        for channel in range(3):
            line = table[_RED + channel]
            largest = greater(largest, abs(line[before] + line[after] - 2 * line[sample]))
        errors[sample] = largest
    return misfit, _median(errors, tally), grain


@inlined
def _solve(table: Array, errors: Array, limit: int, system: Array, coefficients: Array) -> None:
    for sample in range(_SAMPLES):
        errors[sample] = -1 if errors[sample] <= limit else 0
    for term in range(6):
        for other in range(term, len(table)):
            total = np.int32(rules.FIT_RIDGE * (0 < term == other))
            for sample in range(_SAMPLES):
                product = table[term, sample] * table[other, sample]
                total = np.int32(total + (product & errors[sample]))
            system[term, other] = total
        for other in range(term):
            keep_scalar()
            system[term, other] = system[other, term]
    for pivot in range(len(system)):
        for term in range(len(system)):
            for other in range(pivot + 1, len(table) * (term != pivot)):
                system[term, other] -= (
                    system[term, pivot] * system[pivot, other] // system[pivot, pivot]
                )
    for term in range(len(system)):
        for channel in range(3):
            coefficients[term, channel] = (system[term, _RED + channel] << 16) // system[term, term]


def paint_background(batch: Batch, background: Background, maps: Array) -> None:
    levels = np.arange(256, dtype=maps.dtype)
    shades = levels if maps.dtype == np.uint8 else levels / 255
    for index in np.flatnonzero(background.trust).tolist():
        grid, doubt = grid_of(batch, background.windows, index), 255 - int(background.trust[index])
        tables, painted = grid.tables_in(background), batch.plane(maps, index)
        _paint(rows_of(batch, index), grid.window, grid.side, tables, doubt, shades, painted)


@kernel
def _paint(
    rgb: Array, window: Any, side: int, tables: Any, doubt: int, shades: Array, painted: Array
) -> None:
    """`shades` has each level as a value of the map's type."""
    (left, top, width, height), (cells, scenery) = window, tables
    for y in range(height):
        pixels, line = rgb[top + y, 3 * left :], painted[top + y, left:]
        row, verdicts = cells[y // side], scenery[y // side]
        for column in range(len(row)):
            threshold, largest = row[column, 3], 255 - verdicts[column]
            level = 255 if threshold == rules.ALL_SUBJECT else 0
            low, high = shades[lesser(level, largest)], shades[greater(level, doubt)]
            for x in range(column * side, lesser((column + 1) * side, width)):
                keep_scalar()
                if rules.ALL_SUBJECT < threshold < rules.ALL_BACKGROUND:
                    rise = 255 * distance(pixels, 3 * x, row[column], 0) // threshold - 128
                    level = lesser(greater(rise, 0), 255)
                    low, high = shades[lesser(level, largest)], shades[greater(level, doubt)]
                line[np.uintp(x)] = lesser(greater(line[np.uintp(x)], low), high)
