"""Shortest paths between all pairs of superpixels, by elimination.

Nodes are removed in order, and the paths through each become edges between its later neighbours.
They are then put back in reverse: a node's path to any later one starts with one of those edges.
Superpixels are numbered in scan order, so each has few later neighbours. Unlike Dijkstra's
algorithm, this updates whole rows of the distance matrix at a time, which vectorises.
"""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import GEODESIC_REACH
from gpu_saliency.backends.numba.compiler import aligned, floats, inlined, kernel
from gpu_saliency.backends.numba.exponential import decay
from gpu_saliency.backends.numba.lanes import (
    any_less,
    greater,
    keep_scalar,
    lesser,
    load,
    lowest_bit,
    spread,
    store,
)
from gpu_saliency.backends.tables import Graph
from gpu_saliency.core.arrays import Array

_LANES = 32


def geodesic_sums(graph: Graph, values: Array, sigma: Array, shortening: Array) -> Array:
    images, _, nodes = values.shape
    sums = np.empty(values.shape, np.float32)
    paths = aligned((nodes, -(-nodes // _LANES) * _LANES), np.float32)
    later = np.empty(nodes, np.uint16)
    for index in range(images):
        edges = graph.starts[index], graph.neighbors[index], graph.lengths[index]
        width = float(sigma.item(index))
        reach = GEODESIC_REACH * width
        _find_paths(edges, float(shortening.item(index)), reach, paths, later)
        _sum_weighted(paths, reach, 0.5 / width**2, floats(values[index]), sums[index])
    return sums


@kernel
def _find_paths(edges: Any, shortening: float, reach: float, paths: Array, later: Array) -> None:
    """Fill `paths` with lengths that are the shortest wherever those are within reach."""
    (starts, neighbors, lengths), (nodes, padded) = edges, paths.shape
    for node in range(nodes):
        for other in range(padded):
            paths[node, other] = np.inf
        for edge in range(np.uint32(starts[node]), np.uint32(starts[node + 1])):
            length = lengths[edge] - np.float32(shortening)
            paths[node, np.uint16(neighbors[edge])] = greater(length, 0)
        paths[node, node] = 0

    # Aligned vectors also write left of the diagonal, which is harmless: they write real paths.
    for node in range(nodes):
        for other in later[: _list_later(paths, node, reach, later)]:
            step = paths[node, other]
            for at in range(other // _LANES * _LANES, padded, _LANES):
                through = load(paths, (node, at), _LANES) + step
                store(paths, (other, at), lesser(load(paths, (other, at), _LANES), through))

    for node in range(nodes - 1, -1, -1):
        count = _list_later(paths, node, reach, later)
        for at in range(node // _LANES * _LANES, padded, _LANES):
            shortest = load(paths, (node, at), _LANES)
            for index in range(count):
                through = load(paths, (later[index], at), _LANES) + paths[node, later[index]]
                shortest = lesser(shortest, through)
            store(paths, (node, at), shortest)
        for mirror in range(np.uintp(node), np.uintp(nodes)):
            keep_scalar()
            paths[mirror, np.uintp(node)] = paths[np.uintp(node), mirror]


@inlined
def _list_later(paths: Array, node: int, reach: float, later: Array) -> int:
    count, limit = 0, spread(reach, np.float32, _LANES)
    for first in range(node // _LANES * _LANES, paths.shape[1], _LANES):
        # These have a bit for each lane.
        beyond = any_less(limit, load(paths, (node, first), _LANES))
        within = ~beyond & ((1 << _LANES) - 1) & (-1 << greater(node + 1 - first, 0))
        while within:
            later[np.uintp(count)] = first + lowest_bit(within)
            count, within = count + 1, within & (within - 1)
    return count


@kernel
def _sum_weighted(paths: Array, reach: float, sharpness: float, values: Array, sums: Array) -> None:
    rows, nodes = values.shape
    for node in range(nodes):
        for other in range(paths.shape[1]):
            length = paths[node, other]
            weight = decay(length * length * np.float32(sharpness))
            paths[node, other] = weight if length <= np.float32(reach) else np.float32(0)
        for row in range(rows):
            total = np.float32(0)
            for other in range(nodes):
                total += paths[node, other] * values[row, other]
            sums[row, node] = total
