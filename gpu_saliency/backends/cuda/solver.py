"""Launches solver.cu."""

import numpy as np

from gpu_saliency.backends.cuda.graph import SuperpixelGraph
from gpu_saliency.backends.cuda.launcher import Launcher
from gpu_saliency.backends.tables import Affinity, Graph
from gpu_saliency.core.arrays import Array

_THREADS = 512
_MOST_FAR_NODES = 360  # Above this, a photo's two-hop graph no longer fits the registers.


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
    gpu.launch(
        f"solver.{_kernel_for(graph, nodes)}", images * rows, _THREADS,
        graph.starts, graph.neighbors, affinity.weights,
        xp.ascontiguousarray(diagonals), xp.ascontiguousarray(targets),
        nodes, rows, diagonals.shape[1], coupling, iterations,
        solutions, status,
    )  # fmt: skip
    return solutions


def _kernel_for(graph: Graph, nodes: int) -> str:
    """Choose by the edges that a photo would have. Every kernel is right for any number of them."""
    if not isinstance(graph, SuperpixelGraph):
        return "solve_dense"
    if graph.is_far:
        return "solve_far" if nodes <= _MOST_FAR_NODES else "solve_dense"
    return "solve_near" if nodes <= _THREADS else "solve_large"
