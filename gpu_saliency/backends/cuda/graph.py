"""Launches graph.cu."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.cuda import streams
from gpu_saliency.backends.cuda.launcher import Launcher, blocks_for
from gpu_saliency.backends.tables import Affinity, Graph, Superpixels
from gpu_saliency.core.arrays import Array

_NODES_PER_BLOCK = 32
# By `join_border` and `two_hops`: a little more than a node of a photo has on average.
_USUAL_EDGES = {(False, False): 8, (True, False): 24, (False, True): 28, (True, True): 68}
_LEAST_ROOM, _MOST_ROOM = 2**22, 2**30  # for a batch's edges
_HEADROOM = 1.125


def connect(gpu: Launcher, superpixels: Superpixels, join_border: bool, two_hops: bool) -> Graph:
    """Build the graphs in one table, which is sized for as many edges as photos usually have.

    Noise and thin strips have several times more. Such a batch raises MemoryError when it is
    collected, and is done again in halves, with a table sized by the edges that it counted.
    """
    xp, kind = gpu.xp, (bool(join_border), bool(two_hops))
    images, nodes, row_words = superpixels.touching.shape
    room, claimed = images * nodes * nodes, xp.zeros(1, np.uint64)
    usual = int(images * nodes * gpu.edges_per_node.get(kind, _USUAL_EDGES[kind]))
    usual = min(max(usual, _LEAST_ROOM, nodes * nodes), _MOST_ROOM)
    if usual < room and (checks := streams.checks.get()) is not None:
        room = usual
        checks.append(streams.Check(claimed, partial(_check_room, gpu, kind, images * nodes, room)))
    starts, neighbors = xp.empty((images, nodes + 1), np.int32), xp.empty(room, np.int16)
    gpu.launch(
        "graph.connect", images, 256,
        superpixels.touching, superpixels.sides, nodes, room, join_border, two_hops,
        claimed, starts, neighbors,
        words=(nodes + 2) * row_words,
    )  # fmt: skip
    measure = partial(_measure, gpu, starts, neighbors, superpixels.colors)
    return SuperpixelGraph(starts, neighbors, any(kind), measure)


class SuperpixelGraph(Graph):
    """A graph whose edges are measured only when their lengths are first asked for.

    Lengths are two thirds of a graph's memory, and a method that weighs features needs none.
    """

    is_far: bool  # whether it also joins superpixels that do not touch
    _measured: Callable[[], tuple[Array, Array]]

    def __init__(
        self,
        starts: Array,
        neighbors: Array,
        is_far: bool,
        measure: Callable[[], tuple[Array, Array]],
    ) -> None:
        vars(self).update(
            starts=starts, neighbors=neighbors, is_far=is_far, _measured=cache(measure)
        )

    lengths = property(lambda self: self._measured()[0])
    statistics = property(lambda self: self._measured()[1])


def _measure(gpu: Launcher, starts: Array, neighbors: Array, colors: Array) -> tuple[Array, Array]:
    images, depth, nodes = colors.shape
    lengths = gpu.xp.empty(neighbors.shape, np.float32)
    statistics = gpu.xp.empty((4, images, 1, 1), np.float32)
    gpu.launch(
        "graph.measure", images, 256,
        starts, neighbors, gpu.xp.ascontiguousarray(colors), depth, nodes, lengths, statistics,
    )  # fmt: skip
    return lengths, statistics


def _check_room(
    gpu: Launcher, kind: tuple[bool, bool], nodes: int, room: int, claimed: NDArray[np.uint64]
) -> None:
    if (edges := claimed.item()) > room:
        gpu.edges_per_node[kind] = _HEADROOM * edges / nodes
        raise MemoryError(f"the graphs have {edges:,} edges, and room for {room:,}")


def weigh(
    gpu: Launcher, graph: Graph, shift: Array, scale: Array, power: int, floor: float
) -> Affinity:
    images, nodes = len(graph.starts), graph.starts.shape[1] - 1
    weights = gpu.xp.empty(graph.lengths.shape, np.float32)
    degrees = gpu.xp.empty((images, 1, nodes), np.float32)
    gpu.launch(
        "graph.weigh", (blocks_for(nodes, _NODES_PER_BLOCK), images), 256,
        graph.starts, graph.lengths, shift, scale, nodes, power, floor, weights, degrees,
    )  # fmt: skip
    return Affinity(graph, weights, degrees)


def contrast(gpu: Launcher, superpixels: Superpixels, weights: Array, sigma: float) -> Array:
    images, rows, nodes = weights.shape
    sums = gpu.xp.empty(weights.shape, np.float32)
    gpu.launch(
        "graph.contrast", (blocks_for(nodes, _NODES_PER_BLOCK), images, rows), 256,
        superpixels.colors, superpixels.positions, gpu.xp.ascontiguousarray(weights),
        nodes, -0.5 / sigma**2, sums,
    )  # fmt: skip
    return sums
