"""Jacobi-preconditioned conjugate gradients.

The matrix is cut into bands of rows, and each band keeps only its columns that are not all zero.
One SIMD product then covers a band's whole column. Nodes with many edges are put first: they lie
near the border and have mostly the same neighbours, so their bands are dense.
"""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import SOLVER_TOLERANCE
from gpu_saliency.backends.numba.compiler import aligned, floats, inlined, kernel
from gpu_saliency.backends.numba.lanes import lesser, load, spread, store
from gpu_saliency.backends.tables import Affinity, Status
from gpu_saliency.core.arrays import Array

_BAND = 16
_GROUP = 4  # columns are summed in this many totals, so that one sum need not wait for another
_DIAGONAL, _INVERSE, _X, _RESIDUAL, _DIRECTION, _PRODUCT = range(6)


def solve(
    affinity: Affinity,
    diagonals: Array,
    coupling: float,
    targets: Array,
    iterations: int,
    status: Array,
) -> Array:
    solutions = np.zeros(targets.shape, np.float32)
    vectors = aligned((6, -(-targets.shape[2] // _BAND) * _BAND), np.float32)
    for index in range(len(targets)):
        if (key := (index, float(coupling))) not in affinity.matrices:
            affinity.matrices[key] = _banded(affinity, *key)
        system = floats(diagonals[index]), floats(targets[index]), solutions[index]
        if not _solve(affinity.matrices[key], system, int(iterations), vectors):
            status[index] |= Status.NOT_CONVERGED
    return solutions


def _banded(affinity: Affinity, index: int, coupling: float) -> tuple[Array, ...]:
    graph, nodes = affinity.graph, affinity.degrees.shape[2]
    bands = -(-nodes // _BAND)
    most = min(graph.starts.item(index, -1), bands * nodes) + bands * _GROUP
    order, places, slots = np.empty((3, nodes), np.uint32)
    matrix = (
        order,  # of the nodes
        np.empty(bands + 1, np.uint32),  # where each band's columns start
        np.empty(most, np.uint16),  # which columns they are
        aligned((most, _BAND), np.float32),
    )
    edges = graph.starts[index], graph.neighbors[index], affinity.weights[index]
    _cut_into_bands(edges, coupling, places, slots, matrix)
    return matrix


@kernel
def _cut_into_bands(edges: Any, coupling: float, places: Array, slots: Array, matrix: Any) -> None:
    (starts, neighbors, weights), (order, band_starts, columns, entries) = edges, matrix
    nodes, placed = len(order), 0
    for later in range(2):
        for node in range(nodes):
            if ((starts[node + 1] - starts[node]) * nodes <= starts[-1]) == later:
                order[placed], places[node], slots[node] = node, placed, 0
                placed += 1

    # A node's slot is 1 + the index of the last column that was stored for it, or 0 before any.
    band_starts[0] = used = 0
    for band in range(len(band_starts) - 1):
        for row in range(lesser(nodes - band * _BAND, _BAND)):
            node = order[band * _BAND + row]
            for edge in range(np.uint32(starts[node]), np.uint32(starts[node + 1])):
                other = np.uint16(neighbors[edge])
                if slots[other] <= band_starts[band]:
                    store(entries, (used, 0), spread(0, np.float32, _BAND))
                    columns[used], slots[other] = places[other], used + 1
                    used += 1
                entries[np.uintp(slots[other] - 1), row] = weights[edge] * np.float32(coupling)
        while used % _GROUP:
            store(entries, (used, 0), spread(0, np.float32, _BAND))
            columns[used] = 0
            used += 1
        band_starts[band + 1] = used


@kernel
def _solve(matrix: Any, system: Any, iterations: int, vectors: Array) -> bool:
    order, (diagonals, targets, solutions) = matrix[0], system
    all_converged = True
    for row in range(len(targets)):
        for place in range(vectors.shape[1]):
            diagonal = target = np.float32(0)
            if place < len(order):
                diagonal = diagonals[row % len(diagonals), order[place]]
                target = targets[row, order[place]]
            inverse = np.float32(1) / diagonal if diagonal > 0 else np.float32(0)
            vectors[_DIAGONAL, place], vectors[_INVERSE, place] = diagonal, inverse
            vectors[_X, place], vectors[_RESIDUAL, place] = 0, target
            vectors[_DIRECTION, place] = inverse * target
        if _converge(matrix, vectors, iterations):
            for place in range(len(order)):
                solutions[row, order[place]] = vectors[_X, place]
        else:
            all_converged = False
    return all_converged


@inlined
def _converge(matrix: Any, vectors: Array, iterations: int) -> Any:
    """Improve x from 0 in place, and say whether the residual reached the tolerance."""
    x, residual, inverse = vectors[_X], vectors[_RESIDUAL], vectors[_INVERSE]
    direction, product = vectors[_DIRECTION], vectors[_PRODUCT]
    error = _dot(residual, direction)
    goal = error * np.float32(SOLVER_TOLERANCE**2)
    for _ in range(iterations):
        if error <= goal:
            break
        _multiply(matrix, vectors[_DIAGONAL], direction, product)
        curvature = _dot(direction, product)
        if not curvature > 0:
            return False
        step = error / curvature
        for at in range(0, len(x), _BAND):
            store(x, at, load(x, at, _BAND) + load(direction, at, _BAND) * step)
            left = load(residual, at, _BAND) - load(product, at, _BAND) * step
            store(residual, at, left)
            store(product, at, left * load(inverse, at, _BAND))
        error, previous = _dot(residual, product), error
        turn = error / previous
        for at in range(0, len(x), _BAND):
            store(direction, at, load(product, at, _BAND) + load(direction, at, _BAND) * turn)
    return error <= goal < np.inf


@inlined
def _dot(one: Array, other: Array) -> Any:
    total = np.float32(0)
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@inlined
def _multiply(matrix: Any, diagonal: Array, vector: Array, product: Array) -> None:
    _, band_starts, columns, entries = matrix
    for band in range(len(band_starts) - 1):
        a = b = c = d = spread(0, np.float32, _BAND)
        for at in range(band_starts[band], band_starts[band + 1], _GROUP):
            a += load(entries, (at, 0), _BAND) * vector[columns[np.uintp(at)]]
            b += load(entries, (at + 1, 0), _BAND) * vector[columns[np.uintp(at + 1)]]
            c += load(entries, (at + 2, 0), _BAND) * vector[columns[np.uintp(at + 2)]]
            d += load(entries, (at + 3, 0), _BAND) * vector[columns[np.uintp(at + 3)]]
        first = band * _BAND
        own = load(diagonal, first, _BAND) * load(vector, first, _BAND)
        store(product, first, own - (a + b + c + d))
