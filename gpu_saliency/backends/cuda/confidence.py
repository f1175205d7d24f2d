"""Launches confidence.cu."""

import numpy as np

from gpu_saliency.backends.confidence import MEASURES
from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.objects import Components, Maps
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array


def measure_masks(
    gpu: Launcher, batch: Batch, windows: Array, maps: Maps, components: Components
) -> Array:
    measures = gpu.xp.empty((len(batch), len(MEASURES)), np.float32)
    gpu.launch(
        f"confidence.measure_masks_{maps.values.dtype}", len(batch), 256,
        batch.pixels, batch.layout, windows, maps.values,
        components.levels, components.records, components.records.shape[1], measures,
    )  # fmt: skip
    return measures
