"""A network's square input images, and the complete graph of its patches."""

import numpy as np
from PIL import Image

from gpu_saliency.backends.numpy.windows import crop
from gpu_saliency.backends.tables import Affinity, Batch, Graph
from gpu_saliency.core.arrays import Array


def squares(batch: Batch, windows: Array, side: int) -> Array:
    resized = np.empty((len(batch), side, side, 3), np.uint8)
    for index, window in enumerate(windows):
        picture = Image.fromarray(crop(batch, index, window))
        # Two calls fix the order of the axes, which matters because Pillow rounds between them.
        for size in ((side, picture.height), (side, side)):
            picture = picture.resize(size, Image.Resampling.BILINEAR)
        resized[index] = np.asarray(picture)
    return resized


def join_all(weights: Array) -> Affinity:
    images, nodes, _ = weights.shape
    starts = np.tile(nodes * np.arange(nodes + 1, dtype=np.int32), (images, 1))
    neighbors = np.tile(np.arange(nodes, dtype=np.int16), (images, nodes))
    edges = weights.reshape(images, -1)
    return Affinity(
        Graph(starts, neighbors, edges, np.empty(0)), edges, weights.sum(axis=2)[:, None]
    )
