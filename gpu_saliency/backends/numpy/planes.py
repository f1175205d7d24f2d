"""From planes of any size to full-size maps, and to tables of superpixels."""

import numpy as np
from PIL import Image

from gpu_saliency.backends.tables import Batch, Planes, Superpixels
from gpu_saliency.core.arrays import Array

_STRIP_PIXELS = 2**18


def resize(planes: Planes, batch: Batch) -> Array:
    maps = np.empty(batch.pixel_count, np.float32)
    for index, (first, width, height) in enumerate(planes.host_layout.tolist()):
        plane = planes.values[first : first + width * height].reshape(height, width)
        target = batch.plane(maps, index)
        if plane.shape == target.shape:
            target[:] = plane
            continue
        # Resize in strips, so that each is still in the CPU's cache when it is copied to the map.
        picture, step = Image.fromarray(plane), -(-_STRIP_PIXELS // target.shape[1])
        for top in range(0, len(target), step):
            strip = target[top : top + step]
            box = 0, top * height / len(target), width, (top + len(strip)) * height / len(target)
            strip[:] = picture.resize(strip.shape[::-1], Image.Resampling.BILINEAR, box)
    return maps


def pool(planes: Planes, superpixels: Superpixels) -> Array:
    from scipy.sparse import coo_array

    images, _, nodes = superpixels.areas.shape
    sums = np.empty((images, planes.values.shape[1], nodes), np.float32)
    for index, (first, columns, rows) in enumerate(planes.host_layout.tolist()):
        width, height = superpixels.grids[index, 4:6].tolist()
        (xs, across), (ys, down) = _two_nearest(width, columns), _two_nearest(height, rows)
        cells = ys[:, None, :, None] * columns + xs[:, None, :]
        weights = down[:, None, :, None] * across[:, None, :]
        owners = np.tile(superpixels.labels[index, : width * height], 4)
        shares = coo_array((weights.ravel(), (owners, cells.ravel())), (nodes, columns * rows))
        # Summing the weights of repeated cells first takes a sort, which pays only for deep planes.
        shares = shares.tocsr() if planes.values.shape[1] > 16 else shares
        sums[index] = (shares @ planes.values[first : first + columns * rows]).T
    return sums / np.maximum(superpixels.areas, 1)


def _two_nearest(pixels: int, cells: int) -> tuple[Array, Array]:
    """Return the (2, pixels) cells on either side of each pixel's centre, and their weights."""
    places = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
    before = places.astype(np.intp)
    beyond = places - before
    return np.stack([before, np.minimum(before + 1, cells - 1)]), np.stack([1 - beyond, beyond])
