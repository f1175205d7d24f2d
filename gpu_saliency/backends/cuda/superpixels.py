"""Launches superpixels.cu."""

import math

import numpy as np

from gpu_saliency.backends.cuda.launcher import SHARED_BYTES, Launcher, blocks_for
from gpu_saliency.backends.tables import Batch, Superpixels, WorkingImages
from gpu_saliency.core.arrays import Array

_THREADS_PER_MULTIPROCESSOR = 2048


def downscale(
    gpu: Launcher, batch: Batch, windows: Array, pixels: int, cells: int
) -> WorkingImages:
    images = len(batch)
    grids = gpu.xp.empty((images, 8), np.int32)
    lab = gpu.xp.zeros((images, 3, pixels), np.uint16)
    gpu.launch(
        "superpixels.lay_grids", blocks_for(images, 256), 256, windows, images, pixels, cells, grids
    )
    # Teams grow while the GPU has idle threads and a box has rows to share out.
    idle = gpu.multiprocessors * _THREADS_PER_MULTIPROCESSOR // (images * pixels)
    box_rows = math.isqrt(batch.pixel_count // (images * pixels))
    team_bits = max(min(idle, box_rows, 32), 1).bit_length() - 1
    # Once the GPU is full, a block does more pixels, to repay loading the Lab tables.
    run = 12 if idle == 0 else 1
    gpu.launch(
        "superpixels.downscale", (blocks_for(pixels << team_bits, 256 * run), images), 256,
        batch.pixels, batch.layout, grids, gpu.lab_tables, pixels, team_bits, run, lab,
    )  # fmt: skip
    return WorkingImages(grids, lab, cells)


def slic(gpu: Launcher, working: WorkingImages, compactness: float, iterations: int) -> Superpixels:
    images, _, pixels = working.lab.shape
    found = Superpixels.allocate(gpu.xp.empty, working, compactness)
    words = 12 * working.cells
    gpu.launch(
        "superpixels.slic", images, 512 if 4 * words > SHARED_BYTES else 768,
        working.lab, working.grids, pixels, working.cells, found.cell_units, iterations,
        found.labels, found.centers, found.areas, found.colors, found.positions,
        found.sides, found.touching,
        words=words, other_bytes=0,
    )  # fmt: skip
    return found


def superpixel_means(gpu: Launcher, superpixels: Superpixels, planes: Array) -> Array:
    (images, rows, pixels), cells = planes.shape, superpixels.areas.shape[2]
    means = gpu.xp.empty((images, rows, cells), np.float32)
    gpu.launch(
        "superpixels.superpixel_means", images * rows, 256,
        planes, superpixels.labels, superpixels.areas, superpixels.grids,
        rows, pixels, cells, means,
        words=cells,
    )  # fmt: skip
    return means
