"""From a painted map to its mask, and to the mask's connected components."""

import numpy as np

from gpu_saliency.backends import objects as numbers
from gpu_saliency.backends.numba.compiler import brief_kernel, inlined, kernel
from gpu_saliency.backends.numba.lanes import any_less, greater, lesser, load, spread
from gpu_saliency.backends.numba.runs import (
    COLUMNS,
    KEPT,
    LABEL,
    START,
    STOP,
    WEIGHT,
    join_corners,
    label_runs,
    list_gaps,
    list_runs,
)
from gpu_saliency.backends.objects import MOST_COMPONENTS, Components, Maps, MaskRule
from gpu_saliency.core.arrays import Array

# For each level, this has the greatest float that rounds to a lower level. Halves round to even.
_BELOW_LEVEL = np.arange(256, dtype=np.float32) - np.float32(0.5)
_BELOW_LEVEL[::2] = np.nextafter(_BELOW_LEVEL[::2], np.float32(-1))


def find_components(maps: Maps, rule: MaskRule) -> Components:
    components = Components.allocate(np.zeros, len(maps.host_layout))
    for index, plane in enumerate(maps.planes(maps.values)):
        components.levels[index], _, _ = _segment(plane, rule, components.records[index])
    return components


def draw_masks(maps: Maps, rule: MaskRule, ranks: int | None) -> Array:
    masks = np.zeros(maps.values.shape, bool)
    records = None if ranks is None else Components.allocate(np.zeros, 1).records[0]
    for plane, mask in zip(maps.planes(maps.values), maps.planes(masks), strict=True):
        _, runs, rows = _segment(plane, rule, records)
        _draw(runs, rows, -1 if ranks is None else ranks << 1, mask)
    return masks


def _segment(plane: Array, rule: MaskRule, records: Array | None) -> tuple[int, Array, Array]:
    """Return the mask's level, runs and rows. With `records`, also measure its components."""
    height, width = plane.shape
    bits = np.empty((height, width // 64 + 1), np.uint64)
    work = np.zeros(256 + numbers.LEVEL_SAMPLES, np.int64)
    level = _threshold(plane, rule.scattered, rule.lowest_level, rule.highest_level, work, bits)
    # A row has at most one gap more than it has runs, and `list_gaps` writes one ahead.
    runs = np.empty((2, join_corners(bits) + height + 1, COLUMNS), np.int64)
    rows = np.empty((2, height + 1), np.int64)
    _clean(bits, width, runs, rows)
    runs, rows = runs[0], rows[0]
    if records is not None:
        _sum_levels(plane, runs, rows)
        best, sums = (
            np.empty(MOST_COMPONENTS + 1, np.int64),
            np.zeros((MOST_COMPONENTS, 5), np.int64),
        )
        best = best[: _rank_best(runs, rows, best)]
        _measure(runs, rows, best, sums, records, records.view(np.uint16), records.view(np.float32))
    return level, runs, rows


@kernel
def _threshold(
    plane: Array, scattered: bool, lowest_level: int, highest_level: int, work: Array, bits: Array
) -> int:
    """Choose the mask's lowest level and return it. Set the bits of the pixels that reach it."""
    counts = work[:256]
    _count_levels(plane, work[256 : 256 + lesser(plane.shape[1], numbers.LEVEL_SAMPLES)], counts)
    level: int = lesser(greater(_split(counts, scattered) + 1, lowest_level), highest_level)
    _mark(plane, level, bits)
    return level


@kernel
def _clean(bits: Array, width: int, runs: Array, rows: Array) -> None:
    """Drop specks and invert the mask, twice, which also fills pinholes. Label it in `runs[0]`."""
    list_runs(bits, runs[0], rows[0])
    largest = rows[0, 0]  # A literal 0 would make Numba compile `_drop_specks` a second time.
    for turn in range(3):
        own, other = turn % 2, 1 - turn % 2
        label_runs(runs[own], rows[own])
        if turn < 2:
            largest = _drop_specks(runs[own, : rows[own, -1]], largest, turn == 1)
            list_gaps(runs[own], rows[own], width, runs[other], rows[other])


@inlined
def _scale(plane: Array) -> np.float32:
    return np.float32(1 if plane.itemsize == 1 else 255)


@inlined
def level_at(row: Array, x: int) -> np.int32:
    scaled = greater(np.float32(0), np.float32(row[x]) * _scale(row))
    return np.int32(np.rint(lesser(scaled, 255)))


@inlined
def _count_levels(plane: Array, columns: Array, counts: Array) -> None:
    (height, width), lines = plane.shape, lesser(len(plane), numbers.LEVEL_SAMPLES)
    for column in range(len(columns)):
        columns[column] = (2 * column + 1) * width // (2 * len(columns))
    for line in range(lines):
        row = plane[(2 * line + 1) * height // (2 * lines)]
        for x in columns:
            counts[level_at(row, x)] += 1
    peak = np.int32(255)
    if counts[255] == 0:
        peak = np.int32(0)
        for y in range(height):
            for x in range(width):
                peak = greater(peak, level_at(plane[y], x))
            if peak == 255:
                break
    counts[peak] += 1


@inlined
def _split(counts: Array, scattered: bool) -> int:
    total = mass = peak = 0
    for level in range(256):
        total += counts[level]
        mass += counts[level] * level
        peak = level if counts[level] else peak
    below = moment = most = first = last = 0
    for level in range(256):
        below += counts[level]
        moment += counts[level] * level
        mean_gap = mass * below - moment * total
        separation = mean_gap * ((mean_gap << 16) // greater(below * (total - below), 1))
        first = level if separation > most else first
        last = level if separation >= most else last
        most = greater(most, separation)
    split = greater((first + last) // 2 if most else 0, peak * numbers.LEAST_LEVEL // 100)
    if scattered:
        mean = lesser(greater(mass // total, peak * numbers.LEAST_MEAN_LEVEL // 100), split)
        between, enough = 0, total * numbers.GRADED_SHARE // 100 + 1
        for level in range(mean + 1, split + 1):
            between += counts[level]
        split -= (split - mean) * lesser(between, enough) // enough
    return int(split)


@inlined
def _mark(plane: Array, level: int, bits: Array) -> None:
    (height, width), unmarked = plane.shape, spread(_BELOW_LEVEL[level], np.float32, 64)
    whole = width // 64
    for y in range(height):
        for word in range(whole):
            scaled = spread(load(plane, (y, 64 * word), 64), np.float32, 64) * _scale(plane)
            bits[y, word] = any_less(unmarked, scaled)
        rest, tail = 0, plane[y, 64 * whole :]
        for x in range(len(tail)):
            rest |= int(level_at(tail, x) >= level) << x
        bits[y, whole] = rest


@inlined
def _drop_specks(runs: Array, largest: int, are_holes: bool) -> int:
    """Set KEPT for all but the specks, and return the area of the largest foreground component."""
    tiny_surplus = octaves_seen = 0
    for run in range(len(runs)):
        area = runs[run, WEIGHT]
        if area > 0:
            largest = largest if are_holes else greater(largest, area)
            tiny_surplus += 1 if area <= numbers.TINY_AREA else -1
            octave = 0
            while numbers.TINY_AREA << octave < area:
                octave += 1
            octaves_seen |= 1 << octave
    # Adding 1 carries into the lowest clear bit, which is the first empty octave's.
    gap = numbers.TINY_AREA * ((octaves_seen + 1) & ~octaves_seen) // 2
    speck_area = lesser(tiny_surplus + 1, largest // numbers.SPECK_RATIO)
    speck_area = greater(lesser(speck_area, gap), 0)
    for run in range(len(runs)):
        runs[run, KEPT] = runs[run, WEIGHT] > speck_area
    return largest


@kernel
def _sum_levels(plane: Array, runs: Array, rows: Array) -> None:
    """Set each component's WEIGHT to the sum of its pixels' levels."""
    for y in range(len(plane)):
        for run in range(rows[y], rows[y + 1]):
            values, total = plane[y, runs[run, START] : runs[run, STOP]], np.int32(0)
            for x in range(len(values)):
                total = np.int32(total + level_at(values, x))
            runs[run, WEIGHT] = 0
            runs[runs[run, LABEL], WEIGHT] += total


@brief_kernel
def _rank_best(runs: Array, rows: Array, best: Array) -> int:
    """List the best components and return their number. Each one's KEPT becomes its rank + 1."""
    chosen = 0
    for run in range(rows[-1]):
        if runs[run, LABEL] == run:
            place = chosen
            while place and runs[best[place - 1], WEIGHT] < runs[run, WEIGHT]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = run
            chosen = lesser(chosen + 1, MOST_COMPONENTS)
    for rank in range(chosen):
        runs[best[rank], KEPT] = rank + 1
    return chosen


@brief_kernel
def _measure(
    runs: Array, rows: Array, best: Array, sums: Array, records: Array, halves: Array, floats: Array
) -> None:
    """Sum each component's 1, x, y, x^2 and y^2, and write a RECORD through three views of it."""
    for y in range(len(rows) - 1):
        for run in range(rows[y], rows[y + 1]):
            rank = runs[runs[run, LABEL], KEPT] - 1
            if rank < 0:
                continue
            start, stop, box = runs[run, START], runs[run, STOP], halves[rank, 2:6]
            if run == best[rank]:
                box[0], box[1] = start, y
            box[0], box[2], box[3] = lesser(start, box[0]), greater(stop, box[2]), y + 1
            length, ends = stop - start, start + stop - 1
            sums[rank, 0] += length
            sums[rank, 1] += length * ends // 2
            sums[rank, 2] += length * y
            sums[rank, 3] += length * (3 * ends * ends + length * length - 1) // 12
            sums[rank, 4] += length * y * y
    for rank in range(len(best)):
        area = records[rank, 0] = sums[rank, 0]
        center, deviation = floats[rank, 4:6], floats[rank, 6:8]
        floats[rank, 3] = runs[best[rank], WEIGHT] / 255
        for axis in range(2):
            mean = sums[rank, 1 + axis] / area
            center[axis] = mean + 0.5
            deviation[axis] = np.sqrt(sums[rank, 3 + axis] / area - mean * mean + 1 / 12)


@kernel
def _draw(runs: Array, rows: Array, chosen: int, mask: Array) -> None:
    """Draw each component for which bit number KEPT of `chosen` is set."""
    for y in range(len(mask)):
        for run in range(rows[y], rows[y + 1]):
            if chosen >> runs[runs[run, LABEL], KEPT] & 1:
                line = mask[y, runs[run, START] : runs[run, STOP]]
                for x in range(len(line)):
                    line[x] = True
