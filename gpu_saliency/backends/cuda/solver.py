"""Launches solver.cu."""

import numpy as np

from gpu_saliency.backends.cuda.graph import SuperpixelGraph
from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.tables import Affinity
from gpu_saliency.core.arrays import Array

_THREADS = 512


def solve(
    gpu: Launcher,
    affinity: Affinity,
    diagonals: Array,
    coupling: float,
    targets: Array,
    iterations: int,
    status: Array,
) -> Array:
    xp, graph = gpu.xp, affinity.graph
    images, rows, nodes = targets.shape
    solutions = xp.empty(targets.shape, np.float32)
    is_far = isinstance(graph, SuperpixelGraph) and graph.is_far
    kernel = "solve_large" if nodes > _THREADS else "solve_far" if is_far else "solve_near"
    gpu.launch(
        f"solver.{kernel}", images * rows, _THREADS,
        graph.starts, graph.neighbors, affinity.weights,
        xp.ascontiguousarray(diagonals), xp.ascontiguousarray(targets),
        nodes, rows, diagonals.shape[1], coupling, iterations,
        solutions, status,
    )  # fmt: skip
    return solutions
