"""Resizing RGB pixels, for crops and for a network's square input images."""

import numpy as np
from PIL import Image
from PIL.Image import Resampling

from gpu_saliency.core.arrays import Array


def resample(image: Array, size: tuple[int, int], resampling: Resampling) -> Array:
    """Resize (H, W, 3) uint8 pixels to a width and height, by the bilinear or bicubic filter."""
    picture = Image.fromarray(image)
    # Two calls fix the order of the axes, which matters because Pillow rounds between them.
    for step in ((size[0], picture.height), size):
        picture = picture.resize(step, resampling)
    return np.asarray(picture)
