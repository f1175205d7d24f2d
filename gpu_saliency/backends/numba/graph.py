"""Graphs of superpixels: their edges, weights and contrast."""

from typing import Any

import numpy as np

from gpu_saliency.backends.numba.compiler import brief_kernel, floats, inlined, kernel
from gpu_saliency.backends.numba.exponential import decay
from gpu_saliency.backends.numba.lanes import greater, lesser, lowest_bit
from gpu_saliency.backends.tables import Affinity, Graph, Superpixels
from gpu_saliency.core.arrays import Array


def connect(superpixels: Superpixels, join_border: bool, two_hops: bool) -> Graph:
    graph = Graph.allocate(np.empty, superpixels, join_border or two_hops)
    colors = floats(superpixels.colors)
    for index in range(len(graph.starts)):
        joined = superpixels.touching[index]
        edges = graph.starts[index], graph.neighbors[index], graph.lengths[index]
        if join_border or two_hops:
            near, far = joined.copy(), np.zeros_like(joined)
            _join(superpixels.sides[index, 0], bool(join_border), bool(two_hops), near, far)
            joined = far if two_hops else near
        graph.statistics[:, index, 0, 0] = _list_edges(joined, colors[index], *edges)
    return graph


@kernel
def _join(sides: Array, join_border: bool, two_hops: bool, near: Array, far: Array) -> None:
    """Add the border's edges to the bit matrix `near`, and put its two-hop graph in `far`."""
    nodes, words = near.shape
    for word in range(words * join_border):
        border = 0
        for node in range(32 * word, lesser(32 * word + 32, nodes)):
            border |= (sides[node] != 0) << node % 32
        for node in range(nodes):
            near[node, word] |= border * (sides[node] != 0)
    for node in range(nodes * two_hops):
        for word in range(words):
            bits = near[node, word]
            far[node, word] |= bits
            while bits:
                neighbor = np.uintp(32 * word + lowest_bit(bits))
                for other in range(words):
                    far[node, other] |= near[neighbor, other]
                bits = np.uint32(bits & (bits - 1))


@kernel
def _list_edges(
    joined: Array, colors: Array, starts: Array, neighbors: Array, lengths: Array
) -> tuple[float, float, float, float]:
    """Turn a bit matrix into sparse rows without self-loops, and return `Graph.statistics`."""
    nodes, words = joined.shape
    starts[0] = edges = connected = 0
    shortest, longest, nearest_sum, total, squares = np.inf, 0.0, 0.0, 0.0, 0.0
    for node in range(nodes):
        nearest = np.inf
        for word in range(words):
            bits = np.uint32(joined[node, word] & ~((word == node // 32) << node % 32))
            while bits:
                other = np.uintp(32 * word + lowest_bit(bits))
                length = np.float64(np.sqrt(_squared_distance(colors, node, other)))
                neighbors[np.uintp(edges)], lengths[np.uintp(edges)] = other, length
                nearest, longest = lesser(nearest, length), greater(longest, length)
                total, squares = total + length, squares + length * length
                edges += 1
                bits = np.uint32(bits & (bits - 1))
        starts[node + 1] = edges
        if edges > starts[node]:
            shortest = lesser(shortest, nearest)
            nearest_sum, connected = nearest_sum + nearest, connected + 1
    if not edges:
        return 0.0, 0.0, 0.0, 0.0
    variance = greater((squares - total * total / edges) / edges, 0)
    return shortest, longest, np.sqrt(variance), nearest_sum / connected


@inlined
def _squared_distance(table: Array, one: int, other: Any) -> Any:
    if len(table) == 3:
        return _squared_color_distance(table, one, other)
    square = np.float32(0)
    for row in range(len(table)):
        difference = table[row, one] - table[row, other]
        square += difference * difference
    return square


@inlined
def _squared_color_distance(colors: Array, one: int, other: Any) -> Any:
    lightness = colors[0, one] - colors[0, other]
    a, b = colors[1, one] - colors[1, other], colors[2, one] - colors[2, other]
    return lightness * lightness + a * a + b * b


def weigh(graph: Graph, shift: Array, scale: Array, power: int, floor: float) -> Affinity:
    weights = np.empty(graph.lengths.shape, np.float32)
    degrees = np.empty((len(weights), 1, graph.starts.shape[1] - 1), np.float32)
    for index in range(len(weights)):
        curve = float(shift.item(index)), float(scale.item(index)), power == 2, float(floor)
        _weigh(graph.starts[index], graph.lengths[index], curve, weights[index], degrees[index, 0])
    return Affinity(graph, weights, degrees)


@brief_kernel
def _weigh(starts: Array, lengths: Array, curve: Any, weights: Array, degrees: Array) -> None:
    shift, scale, squared, floor = curve
    for edge in range(starts[-1]):
        scaled = (lengths[edge] - np.float32(shift)) * np.float32(scale)
        weights[edge] = decay(scaled * scaled if squared else scaled) + np.float32(floor)
    for node in range(len(degrees)):
        row, degree = weights[starts[node] : starts[node + 1]], 0.0
        for edge in range(len(row)):
            degree += row[edge]
        degrees[node] = degree


def contrast(superpixels: Superpixels, weights: Array, sigma: float) -> Array:
    sums = np.empty(weights.shape, np.float32)
    for index in range(len(sums)):
        colors, positions = superpixels.colors[index], superpixels.positions[index]
        _contrast(colors, positions, floats(weights[index]), 0.5 / sigma**2, sums[index])
    return sums


@kernel
def _contrast(
    colors: Array, positions: Array, weights: Array, sharpness: float, sums: Array
) -> None:
    rows, nodes = weights.shape
    for row in range(rows):
        for node in range(nodes):
            total = np.float32(0)
            for other in range(nodes):
                x = positions[0, node] - positions[0, other]
                y = positions[1, node] - positions[1, other]
                nearness = decay((x * x + y * y) * np.float32(sharpness))
                distance = np.sqrt(_squared_color_distance(colors, node, other))
                total += distance * nearness * weights[row, other]
            sums[row, node] = total
