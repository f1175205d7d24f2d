"""The working image, and means over its superpixels."""

import numpy as np

from gpu_saliency.backends.numba.cells import axis
from gpu_saliency.backends.numba.color import COLOR_LANES, FIXED_OFFSETS, apply_curves, fixed_lab
from gpu_saliency.backends.numba.compiler import kernel, rows_of
from gpu_saliency.backends.numba.lanes import greater, load, spread, store
from gpu_saliency.backends.numpy.superpixels import lay_grids
from gpu_saliency.backends.tables import Batch, Superpixels, WorkingImages
from gpu_saliency.core.arrays import Array

_COPIES = 4  # Adjacent pixels add to different copies of a sum, so that no add waits for another.


def downscale(batch: Batch, windows: Array, pixels: int, cells: int) -> WorkingImages:
    grids = lay_grids(windows, pixels, cells)
    lab = np.zeros((len(batch), 3, pixels), np.uint16)
    for index, (left, top, width, height, new_width, new_height) in enumerate(
        grids[:, :6].tolist()
    ):
        area = new_width * new_height
        # An RGB pixel is loaded and stored as four lanes, so both buffers have a spare element.
        columns, small = np.empty(3 * width + 1, np.uint32), np.empty(3 * area + 1, np.uint8)
        padded = np.empty((3, area + COLOR_LANES), np.uint16)
        xs, _ = axis(width, new_width, 0)
        ys, _ = axis(height, new_height, 0)
        _shrink(rows_of(batch, index)[top:], left, xs, ys, columns, small, padded)
        lab[index, :, :area] = padded[:, :area]
    return WorkingImages(grids, lab, cells)


@kernel
def _shrink(
    rgb: Array, left: int, xs: Array, ys: Array, columns: Array, small: Array, lab: Array
) -> None:
    done, narrow = 0, np.intp(xs[-1] // (len(xs) - 1))
    for row in range(len(ys) - 1):
        for y in range(ys[row], ys[row + 1]):
            line, kept = rgb[y, 3 * left :], np.uint32(y > ys[row])
            for at in range(len(columns) - 1):
                columns[at] = np.uint32(columns[at] * kept) + line[at]
        # Boxes have only two widths, so a product with a reciprocal replaces the division.
        # Adding a half keeps an exact quotient from being rounded down to the integer below.
        area = narrow * np.intp(ys[row + 1] - ys[row])
        wider = area + np.intp(ys[row + 1] - ys[row])
        halves, shares = (area // 2 + 0.5, wider // 2 + 0.5), (1 / area, 1 / wider)
        for box in range(len(xs) - 1):
            start, is_wide = np.intp(xs[box]), np.intp(xs[box + 1] - xs[box]) > narrow
            total = load(columns, 3 * (start + narrow * is_wide), 4) * is_wide
            for x in range(start, start + narrow):
                total += load(columns, 3 * x, 4)
            half, share = (halves[1], shares[1]) if is_wide else (halves[0], shares[0])
            store(small, 3 * done, (spread(total, np.float64, 4) + half) * share)
            done += 1

    apply_curves(small, 0, done, lab, 0)
    for first in range(0, done, COLOR_LANES):
        lightness, a, b = fixed_lab(lab, first)
        store(lab, (0, first), lightness + FIXED_OFFSETS[0])
        store(lab, (1, first), a + FIXED_OFFSETS[1])
        store(lab, (2, first), b + FIXED_OFFSETS[2])


def superpixel_means(superpixels: Superpixels, planes: Array) -> Array:
    images, _, capacity = superpixels.areas.shape
    means = np.empty((images, planes.shape[1], capacity), np.float32)
    sums = np.zeros((capacity, _COPIES), np.uint32)
    for index, (width, height) in enumerate(superpixels.grids[:, 4:6].tolist()):
        labels, areas = superpixels.labels[index, : width * height], superpixels.areas[index, 0]
        _average(labels, areas, np.ascontiguousarray(planes[index]), sums, means[index])
    return means


@kernel
def _average(labels: Array, areas: Array, planes: Array, sums: Array, means: Array) -> None:
    for row in range(len(planes)):
        for pixel in range(len(labels)):
            sums[np.uint16(labels[pixel]), pixel % _COPIES] += planes[row, pixel]
        for label in range(len(areas)):
            total = 0
            for copy in range(_COPIES):
                total, sums[label, copy] = total + sums[label, copy], 0
            means[row, label] = np.float32(total) / greater(areas[label], 1)
