"""Launches histogram.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.tables import Batch, Histogram


def histogram(gpu: Launcher, batch: Batch, bins: int) -> Histogram:
    xp, images = gpu.xp, len(batch)
    found = Histogram(
        bins,
        ranges=xp.empty((images, 2, 3), np.int32),
        sums=xp.zeros((images, 5, bins**3), np.int64),
        pixel_bins=xp.empty(batch.pixel_count, np.uint16),
    )
    extremes = xp.zeros((images, 2, 3), np.int32)
    inputs = batch.pixels, batch.layout, batch.shares, gpu.lab_tables, extremes
    gpu.launch("histogram.lab_range", len(batch.shares), 256, *inputs)
    gpu.launch(
        "histogram.count_colors", len(batch.shares), 256,
        *inputs, batch.pixel_count, bins, found.ranges, found.sums, found.pixel_bins,
        words=5 * bins**3, other_bytes=gpu.lab_tables.nbytes,
    )  # fmt: skip
    return found
