"""Launches paint.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher, blocks_for
from gpu_saliency.backends.tables import Batch, Histogram, Superpixels
from gpu_saliency.core.arrays import Array


def paint_bins(
    gpu: Launcher, batch: Batch, histogram: Histogram, values: Array, dtype: str
) -> Array:
    maps, capacity = gpu.xp.empty(batch.pixel_count, dtype), values.shape[2]
    gpu.launch(
        f"paint.paint_bins_{dtype}", len(batch.shares), 128,
        histogram.pixel_bins, batch.layout, batch.shares, values, capacity, maps,
        words=capacity,
    )  # fmt: skip
    return maps


def paint_superpixels(
    gpu: Launcher, batch: Batch, superpixels: Superpixels, values: Array, dtype: str
) -> Array:
    xp, (images, _, cells) = gpu.xp, values.shape
    prepared = xp.empty((images, cells, 6), np.int32), xp.empty((images, cells), np.float32)
    gpu.launch(
        "paint.prepare_cells", (blocks_for(cells, 256), images), 256,
        superpixels.grids, superpixels.centers, superpixels.areas, values,
        cells, superpixels.cell_units, *prepared,
    )  # fmt: skip
    maps = xp.empty(batch.pixel_count, dtype)
    gpu.launch(
        f"paint.paint_superpixels_{dtype}", len(batch.shares), 256,
        batch.pixels, batch.layout, batch.shares, gpu.lab_tables, superpixels.grids,
        *prepared, values, cells, superpixels.cell_units, maps,
    )  # fmt: skip
    return maps


def apply_alpha(gpu: Launcher, batch: Batch, maps: Array) -> None:
    blocks = blocks_for(maps.size, 256)
    gpu.launch(f"paint.apply_alpha_{maps.dtype}", blocks, 256, batch.alpha, maps.size, maps)
