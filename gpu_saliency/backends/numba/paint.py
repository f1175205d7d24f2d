"""From a value for each colour or superpixel to a full-size map."""

from typing import Any

import numpy as np

from gpu_saliency.backends.numba.cells import (
    LANES,
    LENGTH,
    NEVER,
    PAYLOAD,
    axis,
    candidate_tables,
    list_candidates,
    nearest,
    origin_of,
    tabulate,
)
from gpu_saliency.backends.numba.color import apply_curves, fixed_lab
from gpu_saliency.backends.numba.compiler import floats, inlined, kernel, rows_of
from gpu_saliency.backends.numba.lanes import (
    as_word,
    greater,
    keep_scalar,
    lesser,
    load,
    spread,
    store,
)
from gpu_saliency.backends.numpy.paint import shades
from gpu_saliency.backends.tables import Batch, Histogram, Superpixels
from gpu_saliency.core.arrays import Array

_RUN = 1024  # pixels painted at a time


def paint_bins(batch: Batch, histogram: Histogram, values: Array, dtype: str) -> Array:
    maps = np.empty(batch.pixel_count, dtype)
    palettes = np.ascontiguousarray(shades(values, dtype), dtype)
    for index, (first, width, height) in enumerate(batch.host_layout.tolist()):
        part = slice(first, first + width * height)
        _look_up(palettes[index], histogram.pixel_bins[part], maps[part])
    return maps


@kernel
def _look_up(palette: Array, bins: Array, painted: Array) -> None:
    whole = len(bins) // 4 * 4
    for first in range(0, whole, 4):
        keep_scalar()
        four = as_word(load(bins, first, 4))
        for step in range(4):
            painted[np.uintp(first + step)] = palette[np.uint16(four >> 16 * step)]
    for pixel in range(whole, len(bins)):
        keep_scalar()
        painted[pixel] = palette[bins[pixel]]


def paint_superpixels(batch: Batch, superpixels: Superpixels, values: Array, dtype: str) -> Array:
    maps = np.zeros(batch.pixel_count, dtype)
    palettes, units = floats(shades(values, dtype)), superpixels.cell_units
    for index, (left, top, width, height, _, _, columns, rows) in enumerate(
        superpixels.grids.tolist()
    ):
        room = max(width, _RUN) + LANES
        run = np.empty((3, room), np.uint16), np.empty((2, room), np.float32), np.empty(room, dtype)
        _paint(
            rows_of(batch, index),
            (left, top, units),
            (*axis(width, columns, units), *axis(height, rows, units)),
            (superpixels.centers[index], superpixels.areas[index, 0], palettes[index]),
            (*candidate_tables(columns, rows), *run),
            batch.plane(maps, index),
        )
    return maps


@kernel
def _paint(rgb: Array, place: Any, grid: Any, tables: Any, work: Any, painted: Array) -> None:
    (left, top, units), (x_edges, xs, y_edges, ys) = place, grid
    (centers, areas, palette), (table, near, curves, positions, run) = tables, work
    columns = len(x_edges) - 1
    tabulate(centers, areas, palette, units, table)
    for cell in range(columns * (len(y_edges) - 1)):
        origin = origin_of(cell // columns, cell % columns, units)
        list_candidates(table, cell // columns, cell % columns, units, near)
        lowest, highest = np.float32(np.inf), np.float32(-np.inf)
        for candidate in range(9):
            if near[candidate, LENGTH] < NEVER / 2:
                shade = near[candidate, PAYLOAD]
                lowest, highest = lesser(lowest, shade), greater(highest, shade)
        # If all nine candidates have one value, the nearest of them need not be found.
        if lowest == highest == 0:
            continue
        first, last = np.intp(x_edges[cell % columns]), np.intp(x_edges[cell % columns + 1])
        upper, lower = np.intp(y_edges[cell // columns]), np.intp(y_edges[cell // columns + 1])
        width = int(last - first)
        # A cell's rows are short, so several are laid end to end to fill the lanes.
        step = greater(_RUN // greater(width, 1), 1)
        for start in range(upper, lower, step):
            rows = lesser(step, lower - start)
            if lowest == highest:
                for at in range(0, rows * width, LANES):
                    store(run, at, spread(lowest, np.float32, LANES))
            else:
                for row in range(rows):
                    line = rgb[np.uintp(top + start + row)]
                    apply_curves(line, left + first, width, curves, row * width)
                    down = spread(ys[np.uintp(start + row)] - origin[4], np.float32, LANES)
                    for x in range(0, width, LANES):
                        across = load(xs, first + x, LANES) - origin[3]
                        store(positions, (0, row * width + x), across)
                        store(positions, (1, row * width + x), down)
                _find_shades(near, curves, positions, rows * width, run)
            for row in range(rows):
                _copy(run, row * width, width, painted[np.uintp(top + start + row)], left + first)


@inlined
def _find_shades(near: Array, curves: Array, positions: Array, count: int, run: Array) -> None:
    for at in range(0, count, LANES):
        lightness, a, b = fixed_lab(curves, at)
        x, y = load(positions, (0, at), LANES), load(positions, (1, at), LANES)
        store(run, at, nearest(near, _floats(lightness), _floats(a), _floats(b), x, y))


@inlined
def _copy(source: Array, start: int, count: int, target: Array, first: int) -> None:
    """The last lanes overlap the ones before, so that none is written past the end."""
    if count < LANES:
        for x in range(count):
            keep_scalar()
            target[first + x] = source[start + x]
        return
    for x in range(0, count, LANES):
        at = lesser(x, count - LANES)
        store(target, first + at, load(source, start + at, LANES))


@inlined
def _floats(lanes: Any) -> Any:
    return spread(lanes, np.float32, LANES)
