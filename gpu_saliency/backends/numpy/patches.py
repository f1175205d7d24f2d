"""The complete graph of a network's patches."""

import numpy as np

from gpu_saliency.backends.tables import Affinity, Graph
from gpu_saliency.core.arrays import Array


def join_all(weights: Array) -> Affinity:
    images, nodes, _ = weights.shape
    starts = np.tile(nodes * np.arange(nodes + 1, dtype=np.int32), (images, 1))
    neighbors = np.tile(np.arange(nodes, dtype=np.int16), (images, nodes))
    edges = weights.reshape(images, -1)
    return Affinity(
        Graph(starts, neighbors, edges, np.empty(0)), edges, weights.sum(axis=2)[:, None]
    )
