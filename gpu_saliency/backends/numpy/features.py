"""Texture, and the similarity of superpixels by any table of features."""

import numpy as np

from gpu_saliency.backends.tables import Affinity, Graph, WorkingImages
from gpu_saliency.core.arrays import Array


def roughness(working: WorkingImages) -> Array:
    images, _, pixels = working.lab.shape
    planes = np.zeros((images, 2, pixels), np.uint8)
    for index, (width, height) in enumerate(working.grids[:, 4:6].tolist()):
        lightness = working.lab[index, 0, : width * height].reshape(height, width).astype(np.int16)
        across, down = (plane[: width * height].reshape(height, width) for plane in planes[index])
        across[:, 1:-1] = _overshoot(lightness[:, :-2], lightness[:, 1:-1], lightness[:, 2:])
        down[1:-1] = _overshoot(lightness[:-2], lightness[1:-1], lightness[2:])
    return planes


def _overshoot(before: Array, middle: Array, after: Array) -> Array:
    between = np.clip(middle, np.minimum(before, after), np.maximum(before, after))
    return np.minimum(np.abs(middle - between), 255)


def weigh_features(graph: Graph, features: Array, floor: float) -> Affinity:
    images, _, nodes = features.shape
    weights = np.zeros(graph.lengths.shape, np.float32)
    degrees = np.zeros((images, 1, nodes), np.float32)
    for index, starts in enumerate(graph.starts):
        rows = np.repeat(np.arange(nodes), np.diff(starts))
        columns = graph.neighbors[index, : len(rows)].astype(np.intp)
        distances = np.sqrt(sum((f[rows] - f[columns]) ** 2 for f in features[index]))
        weights[index, : len(rows)] = np.exp(-distances) + floor
        degrees[index, 0] = np.bincount(rows, weights[index, : len(rows)], nodes)
    return Affinity(graph, weights, degrees)


def similar_means(features: Array, values: Array, members: Array) -> Array:
    means = np.zeros_like(values)
    for index in range(len(values)):
        distances = np.sqrt(sum(np.subtract.outer(f, f) ** 2 for f in features[index]))
        weights = np.exp(-distances) * members[index]
        sums = np.einsum("ij,rj->ri", weights, values[index])
        np.divide(sums, weights.sum(axis=1), out=means[index], where=members[index] > 0)
    return means
