"""Launches confidence.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.objects import Components, Maps
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array


def rate_confidence(
    gpu: Launcher, batch: Batch, windows: Array, maps: Maps, components: Components
) -> Array:
    confidences = gpu.xp.empty((len(batch), 1, 1), np.float32)
    gpu.launch(
        f"confidence.rate_confidence_{maps.values.dtype}", len(batch), 256,
        batch.pixels, batch.layout, windows, maps.values,
        components.levels, components.records, components.records.shape[1], confidences,
    )  # fmt: skip
    return confidences
