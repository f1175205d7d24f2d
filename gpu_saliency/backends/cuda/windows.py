"""Launches windows.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher, blocks_for
from gpu_saliency.backends.tables import Batch
from gpu_saliency.backends.windows import BAR_SAMPLES
from gpu_saliency.core.arrays import Array


def find_pictures(gpu: Launcher, batch: Batch) -> Array:
    windows = gpu.xp.empty((len(batch), 4), np.int32)
    gpu.launch(
        "windows.find_pictures", len(batch), BAR_SAMPLES, batch.pixels, batch.layout, windows
    )
    return windows


def has_structure(gpu: Launcher, batch: Batch, windows: Array) -> Array:
    extremes = gpu.xp.empty((len(batch), 8), np.int32)
    found = gpu.xp.empty((len(batch), 1, 1), np.float32)
    gpu.launch("windows.try_blocks", len(batch), 32, batch.pixels, batch.layout, windows, extremes)
    gpu.launch(
        "windows.measure_blocks", len(batch.shares), 32,
        batch.pixels, batch.layout, batch.shares, windows, extremes,
    )  # fmt: skip
    gpu.launch(
        "windows.has_structure", blocks_for(len(batch), 32), 32,
        batch.layout, windows, extremes, len(batch), found,
    )  # fmt: skip
    return found
