"""The working image, and SLIC on a fixed grid (Achanta et al., TPAMI 2012)."""

import numpy as np

from gpu_saliency.backends.constants import CHROMA_OFFSET, LAB_UNITS
from gpu_saliency.backends.numpy import cells
from gpu_saliency.backends.numpy.color import fixed_lab
from gpu_saliency.backends.numpy.windows import crop
from gpu_saliency.backends.tables import Batch, Side, Superpixels, WorkingImages
from gpu_saliency.core.arrays import Array


def lay_grids(windows: Array, pixels: int, cell_count: int) -> Array:
    grids = np.empty((len(windows), 8), np.int32)
    for index, (left, top, width, height) in enumerate(windows.tolist()):
        size = cells.fit(width, height, pixels)
        grids[index] = left, top, width, height, *size, *cells.fit(*size, cell_count)
    return grids


def downscale(batch: Batch, windows: Array, pixels: int, cells: int) -> WorkingImages:
    grids = lay_grids(windows, pixels, cells)
    lab = np.zeros((len(batch), 3, pixels), np.uint16)
    for index, (width, height) in enumerate(grids[:, 4:6].tolist()):
        small = _box_means(crop(batch, index, grids[index]), width, height)
        lab[index, :, : width * height] = fixed_lab(small.reshape(-1, 3))
    return WorkingImages(grids, lab, cells)


def _box_means(image: Array, width: int, height: int) -> Array:
    xs, ys = cells.boundaries(image.shape[1], width), cells.boundaries(image.shape[0], height)
    sums = _sum_between(_sum_between(image, ys).swapaxes(0, 1), xs).swapaxes(0, 1)
    areas = np.outer(np.diff(ys), np.diff(xs)).astype(np.uint32)[:, :, None]
    return (sums + areas // 2) // areas


def _sum_between(lines: Array, edges: Array) -> Array:
    """Do what np.add.reduceat does along the first axis, several times faster."""
    starts, sizes = edges[:-1], np.diff(edges)
    sums = lines[starts].astype(np.uint32)
    for step in range(1, sizes.min()):
        sums += lines[starts + step]
    longer = np.flatnonzero(sizes > sizes.min())
    sums[longer] += lines[edges[longer + 1] - 1]
    return sums


def slic(working: WorkingImages, compactness: float, iterations: int) -> Superpixels:
    found = Superpixels.allocate(np.zeros, working, compactness)
    for index, (width, height, columns, rows) in enumerate(working.grids[:, 4:].tolist()):
        lab = working.lab[index, :, : width * height].reshape(3, height, width)
        labels, sums, areas = _cluster(lab, columns, rows, found.cell_units, iterations)
        used = slice(columns * rows)
        divisor = np.maximum(areas, 1)
        means = sums.astype(np.float32) / divisor.astype(np.float32)
        found.labels[index, : width * height] = labels.ravel()
        found.areas[index, 0, used] = areas
        found.centers[index, :, used] = (sums + areas // 2) // divisor
        found.colors[index, :, used] = means[:3] / LAB_UNITS
        found.colors[index, 1:, used] -= CHROMA_OFFSET * (areas > 0)
        found.positions[index, 0, used] = means[3] / (columns * found.cell_units)
        found.positions[index, 1, used] = means[4] / (rows * found.cell_units)
        borders = labels[:, 0], labels[:, -1], labels[0], labels[-1]
        for side, border in zip(Side, borders, strict=True):
            found.sides[index, 0, border] |= int(side)
        found.touching[index] = _touching(labels, working.cells)
    return found


def _cluster(
    lab: Array, columns: int, rows: int, cell_units: int, iterations: int
) -> tuple[Array, Array, Array]:
    """Return the labels, each superpixel's (5, K) sums of L, a, b, x and y, and its area."""
    _, height, width = lab.shape
    x = cells.coordinates(width, columns, cell_units)
    y = cells.coordinates(height, rows, cell_units)
    points = np.array([*lab, *np.meshgrid(x, y)], float).reshape(5, -1)

    across, down = cells.members(width, columns), cells.members(height, rows)
    by_cell = down[:, None, :, None] * width + across[:, None, :]
    features = cells.features_by_cell(list(points[:3, by_cell]), x[across], y[down])
    in_image_order = np.empty(width * height, np.intp)
    in_image_order[by_cell.ravel()] = np.arange(by_cell.size)

    # Centres start at their cells' means, because single pixels as seeds are sensitive to noise.
    labels = in_image_order // by_cell[0, 0].size
    for done in range(iterations + 1):
        areas = np.bincount(labels, minlength=columns * rows)
        sums = np.array([np.bincount(labels, row, columns * rows) for row in points], np.int64)
        if done < iterations:
            centers = (sums + areas // 2) // np.maximum(areas, 1)
            ids, scorers = cells.candidates(centers, areas > 0, columns, rows)
            labels = cells.nearest(features, ids, scorers.reshape(-1, 9, 6)).take(in_image_order)
    return labels.reshape(height, width), sums, areas


def _touching(labels: Array, capacity: int) -> Array:
    touching = np.zeros((capacity, -(-capacity // 32) * 32), bool)
    for one, other in ((labels[:, :-1], labels[:, 1:]), (labels[:-1], labels[1:])):
        differ = one != other
        one, other = one[differ], other[differ]
        touching[one, other] = touching[other, one] = True
    return np.packbits(touching, axis=1, bitorder="little").view("<u4")


def superpixel_means(superpixels: Superpixels, planes: Array) -> Array:
    images, _, capacity = superpixels.areas.shape
    sums = np.empty((images, planes.shape[1], capacity), np.float32)
    for index, (width, height) in enumerate(superpixels.grids[:, 4:6].tolist()):
        labels = superpixels.labels[index, : width * height]
        sums[index] = [np.bincount(labels, p[: len(labels)], capacity) for p in planes[index]]
    return sums / np.maximum(superpixels.areas, 1)
