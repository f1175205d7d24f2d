"""Launches surround.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.tables import WorkingImages
from gpu_saliency.core.arrays import Array


def surroundedness(gpu: Launcher, working: WorkingImages) -> Array:
    images, _, pixels = working.lab.shape
    surrounded = gpu.xp.empty(working.lab.shape, np.uint8)
    words = pixels // 2 + pixels // 32  # two bytes a pixel, and room to pad the rows
    gpu.launch(
        "surround.surroundedness", 3 * images, 256,
        working.lab, working.grids, pixels, words, surrounded,
        words=words,
    )  # fmt: skip
    return surrounded
