"""From a value for each colour or superpixel to a full-size map."""

from typing import Any

import numpy as np

from gpu_saliency.backends.numba.cells import (
    LANES,
    LENGTH,
    NEVER,
    PAYLOAD,
    axis,
    list_candidates,
    nearest,
    origin_of,
)
from gpu_saliency.backends.numba.color import apply_curves, fixed_lab
from gpu_saliency.backends.numba.compiler import floats, inlined, kernel, rows_of
from gpu_saliency.backends.numba.lanes import greater, keep_scalar, lesser, load, spread, store
from gpu_saliency.backends.numpy.paint import shades
from gpu_saliency.backends.tables import Batch, Histogram, Superpixels
from gpu_saliency.core.arrays import Array


def paint_bins(batch: Batch, histogram: Histogram, values: Array, dtype: str) -> Array:
    maps = np.empty(batch.pixel_count, dtype)
    palettes = np.ascontiguousarray(shades(values, dtype), dtype)
    for index, (first, width, height) in enumerate(batch.host_layout.tolist()):
        part = slice(first, first + width * height)
        _look_up(palettes[index], histogram.pixel_bins[part], maps[part])
    return maps


@kernel
def _look_up(palette: Array, bins: Array, painted: Array) -> None:
    for pixel in range(len(bins)):
        keep_scalar()
        painted[pixel] = palette[bins[pixel]]


def paint_superpixels(batch: Batch, superpixels: Superpixels, values: Array, dtype: str) -> Array:
    maps = np.zeros(batch.pixel_count, dtype)
    palettes, units = floats(shades(values, dtype)), superpixels.cell_units
    for index, (left, top, width, height, _, _, columns, rows) in enumerate(
        superpixels.grids.tolist()
    ):
        curves, line = np.empty((3, width + LANES), np.uint16), np.empty(width + LANES, dtype)
        _paint(
            rows_of(batch, index),
            (left, top, units),
            (*axis(width, columns, units), *axis(height, rows, units)),
            (superpixels.centers[index], superpixels.areas[index, 0], palettes[index]),
            (np.empty((9, 7), np.float32), curves, line),
            batch.plane(maps, index),
        )
    return maps


@kernel
def _paint(rgb: Array, place: Any, grid: Any, tables: Any, work: Any, painted: Array) -> None:
    (left, top, units), (x_edges, xs, y_edges, ys) = place, grid
    (centers, areas, palette), (near, curves, line), columns = tables, work, len(x_edges) - 1
    for cell in range(columns * (len(y_edges) - 1)):
        origin = origin_of(cell, columns, units)
        list_candidates(cell, columns, origin, centers, areas, near)
        lowest, highest = np.float32(np.inf), np.float32(-np.inf)
        for candidate in range(9):
            if near[candidate, LENGTH] < NEVER / 2:
                near[candidate, PAYLOAD] = shade = palette[np.uintp(near[candidate, PAYLOAD])]
                lowest, highest = lesser(lowest, shade), greater(highest, shade)
        # If all nine candidates have one value, the nearest of them need not be found.
        if lowest == highest == 0:
            continue
        first, last = np.intp(x_edges[cell % columns]), np.intp(x_edges[cell % columns + 1])
        for x in range(0, last - first, LANES):
            store(line, x, spread(lowest, np.float32, LANES))
        for y in range(y_edges[cell // columns], y_edges[cell // columns + 1]):
            if lowest != highest:
                apply_curves(rgb[top + y, 3 * (left + first) : 3 * (left + last)], curves)
                down = spread(ys[y] - origin[4], np.float32, LANES)
                for x in range(0, last - first, LANES):
                    lightness, a, b = fixed_lab(curves, x)
                    across = load(xs, first + x, LANES) - origin[3]
                    lab = _floats(lightness), _floats(a), _floats(b)
                    store(line, x, nearest(near, *lab, across, down))
            target = painted[top + y, left + first :]
            for x in range(last - first):
                keep_scalar()
                target[x] = line[x]


@inlined
def _floats(lanes: Any) -> Any:
    return spread(lanes, np.float32, LANES)
