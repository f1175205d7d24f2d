"""Launches ratings.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.tables import Batch, ColorModel, ColorRatings, Histogram

_ENTRY_WORDS = 13


def rate_colors(
    gpu: Launcher, batch: Batch, histogram: Histogram, model: ColorModel
) -> ColorRatings:
    images, _, capacity = histogram.sums.shape
    tables = [gpu.xp.empty((images, rows, capacity), np.float32) for rows in (1, 1, 1, 4)]
    tables.append(gpu.xp.empty((images, capacity), np.int32))
    gpu.launch(
        "ratings.rate_colors", images, 512,
        batch.layout, histogram.ranges, histogram.sums, histogram.bins,
        model.sigma, model.sigma_per_range, round(model.coverage * 1e6),
        model.heavy_tails, model.probability_floor, *tables,
        words=_ENTRY_WORDS * capacity, other_bytes=256,
    )  # fmt: skip
    return ColorRatings(*tables)
