"""Launches features.cu."""

import numpy as np

from gpu_saliency.backends.cuda.launcher import Launcher, blocks_for
from gpu_saliency.backends.tables import Affinity, Graph, WorkingImages
from gpu_saliency.core.arrays import Array

_NODES_PER_BLOCK = 32
_MEANS_THREADS, _TILE = 160, 8


def roughness(gpu: Launcher, working: WorkingImages) -> Array:
    images, _, pixels = working.lab.shape
    planes = gpu.xp.empty((images, 2, pixels), np.uint8)
    gpu.launch(
        "features.roughness", (blocks_for(pixels, 256), images), 256,
        working.lab, working.grids, pixels, planes,
    )  # fmt: skip
    return planes


def weigh_features(gpu: Launcher, graph: Graph, features: Array, floor: float) -> Affinity:
    images, dimensions, nodes = features.shape
    weights = gpu.xp.empty(graph.neighbors.shape, np.float32)
    degrees = gpu.xp.empty((images, 1, nodes), np.float32)
    gpu.launch(
        "features.weigh_features", (blocks_for(nodes, _NODES_PER_BLOCK), images), 256,
        graph.starts, graph.neighbors, gpu.xp.ascontiguousarray(features),
        dimensions, nodes, floor, weights, degrees,
    )  # fmt: skip
    return Affinity(graph, weights, degrees)


def similar_means(gpu: Launcher, features: Array, values: Array, members: Array) -> Array:
    (images, rows, nodes), dimensions = values.shape, features.shape[1]
    means = gpu.xp.empty(values.shape, np.float32)
    tables = [gpu.xp.ascontiguousarray(table) for table in (features, values, members)]
    at_once = 1 if rows == 1 else 4
    for first_row in range(0, rows, at_once):
        gpu.launch(
            f"features.similar_means_{at_once}", images * blocks_for(nodes, _MEANS_THREADS),
            _MEANS_THREADS, *tables, dimensions, rows, nodes, first_row, means,
            words=blocks_for(nodes, _TILE) * _TILE * (1 + at_once + dimensions), other_bytes=0,
        )  # fmt: skip
    return means
