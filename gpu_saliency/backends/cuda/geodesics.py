"""Launches geodesics.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher, blocks_for
from gpu_saliency.backends.tables import Graph
from gpu_saliency.core.arrays import Array

_WARPS = 2


def geodesic_sums(
    gpu: Launcher, graph: Graph, values: Array, sigma: Array, shortening: Array
) -> Array:
    images, rows, nodes = values.shape
    sums = gpu.xp.empty(values.shape, np.float32)
    ring = 1 << (nodes - 1).bit_length()
    gpu.launch(
        "geodesics.geodesic_sums", (blocks_for(nodes, _WARPS), images), 32 * _WARPS,
        graph.starts, graph.neighbors, graph.lengths, gpu.xp.ascontiguousarray(values),
        sigma, shortening, nodes, ring, rows, sums,
        words=_WARPS * (nodes + ring),
    )  # fmt: skip
    return sums
