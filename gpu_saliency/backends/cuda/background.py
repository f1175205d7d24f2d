"""Launches background.cu and background_regions.cu."""

import numpy as np

from gpu_saliency.backends.background import SIDE_SAMPLES, Background
from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array

_THREADS, _LABELLING_THREADS = 4 * SIDE_SAMPLES, 1024
_SURFACE_WORDS = 21


def find_background(gpu: Launcher, batch: Batch, windows: Array) -> Background:
    xp, found = gpu.xp, Background.allocate(gpu.xp.zeros, batch, windows)
    images, capacity = shape = found.cells.shape
    surfaces = xp.empty((images, _SURFACE_WORDS), np.int32)
    colors, flags = xp.empty(shape, np.uint32), xp.empty(shape, np.uint8)
    scratch = xp.empty((min(images, gpu.multiprocessors), 4, capacity), np.uint32)

    def on_each_cell(kernel: str, *tables: Array) -> None:
        gpu.launch(
            f"background.{kernel}", len(batch.shares), _THREADS,
            batch.layout, batch.shares, windows, surfaces, capacity, *tables,
        )  # fmt: skip

    def on_each_image(kernel: str, *tables: Array) -> None:
        gpu.launch(
            f"background_regions.{kernel}", len(scratch), _LABELLING_THREADS,
            batch.layout, windows, surfaces, images, capacity, scratch, *tables,
        )  # fmt: skip

    gpu.launch(
        "background.fit_surface", images, _THREADS,
        batch.pixels, batch.alpha, batch.layout, windows, surfaces, found.trust,
    )  # fmt: skip
    on_each_cell("average_cells", batch.pixels, colors)
    on_each_cell("classify_cells", colors, flags)
    on_each_image("vote_on_regions", flags)
    on_each_cell("set_thresholds", colors, flags, found.cells, found.scenery)
    on_each_image("judge_components", found.cells, found.scenery, found.trust)
    return found


def paint_background(gpu: Launcher, batch: Batch, background: Background, maps: Array) -> None:
    gpu.launch(
        f"background.paint_background_{maps.dtype}", len(batch.shares), _THREADS,
        batch.pixels, batch.layout, batch.shares, background.windows, background.trust,
        background.cells, background.scenery, background.cells.shape[1], maps,
    )  # fmt: skip
