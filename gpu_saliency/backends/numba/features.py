"""Texture, and the similarity of superpixels by any table of features."""

from typing import Any

import numpy as np

from gpu_saliency.backends.numba.compiler import floats, inlined, kernel
from gpu_saliency.backends.numba.exponential import decay
from gpu_saliency.backends.numba.lanes import greater, lesser
from gpu_saliency.backends.tables import Affinity, Graph, WorkingImages
from gpu_saliency.core.arrays import Array


def roughness(working: WorkingImages) -> Array:
    images, _, pixels = working.lab.shape
    planes = np.zeros((images, 2, pixels), np.uint8)
    for index, (width, height) in enumerate(working.grids[:, 4:6].tolist()):
        _roughness(working.lab[index, 0], width, height, planes[index])
    return planes


@kernel
def _roughness(lightness: Array, width: int, height: int, planes: Array) -> None:
    for first in range(0, width * height, width):
        _overshoot(lightness[first : first + width], 1, planes[0, first:])
    _overshoot(lightness[: width * height], width, planes[1])


@inlined
def _overshoot(line: Array, step: int, results: Array) -> None:
    middles, afters, results = line[step:], line[2 * step :], results[step:]
    for at in range(len(afters)):
        before, middle, after = np.int32(line[at]), np.int32(middles[at]), np.int32(afters[at])
        beyond = greater(middle - greater(before, after), lesser(before, after) - middle)
        results[at] = lesser(greater(beyond, 0), 255)


def weigh_features(graph: Graph, features: Array, floor: float) -> Affinity:
    weights = np.empty(graph.lengths.shape, np.float32)
    degrees = np.empty((len(weights), 1, features.shape[2]), np.float32)
    for index, table in enumerate(floats(features)):
        edges = graph.starts[index], graph.neighbors[index], weights[index]
        _weigh_features(edges, table, float(floor), degrees[index, 0])
    return Affinity(graph, weights, degrees)


@kernel
def _weigh_features(edges: Any, features: Array, floor: float, degrees: Array) -> None:
    starts, neighbors, weights = edges
    for node in range(len(degrees)):
        for edge in range(np.uint32(starts[node]), np.uint32(starts[node + 1])):
            other, square = np.uint16(neighbors[edge]), np.float32(0)
            for row in range(len(features)):
                difference = features[row, node] - features[row, other]
                square += difference * difference
            weights[edge] = square
    for edge in range(starts[-1]):
        weights[edge] = decay(np.sqrt(weights[edge])) + np.float32(floor)
    for node in range(len(degrees)):
        own, degree = weights[starts[node] : starts[node + 1]], 0.0
        for edge in range(len(own)):
            degree += own[edge]
        degrees[node] = degree


def similar_means(features: Array, values: Array, members: Array) -> Array:
    means, weights = np.zeros(values.shape, np.float32), np.empty(values.shape[2], np.float32)
    features, values, members = floats(features), floats(values), floats(members)
    for index in range(len(means)):
        _similar_means(features[index], values[index], members[index, 0], weights, means[index])
    return means


@kernel
def _similar_means(
    features: Array, values: Array, members: Array, weights: Array, means: Array
) -> None:
    nodes = len(members)
    for node in range(nodes):
        if not members[node] > 0:
            continue
        for other in range(nodes):
            weights[other] = 0
        for row in range(len(features)):
            own = features[row, node]
            for other in range(nodes):
                difference = own - features[row, other]
                weights[other] += difference * difference
        total = np.float32(0)
        for other in range(nodes):
            weights[other] = decay(np.sqrt(weights[other])) * members[other]
            total += weights[other]
        for row in range(len(values)):
            weighted = np.float32(0)
            for other in range(nodes):
                weighted += weights[other] * values[row, other]
            means[row, node] = weighted / total
