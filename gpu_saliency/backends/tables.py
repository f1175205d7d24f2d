"""The data that operations pass on. Every backend lays it out the same way.

N counts images, K the capacity for superpixels or colour bins, P the capacity for working pixels
and R the rows of a table. Capacities depend on the parameters alone, never on the batch.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.constants import LAB_UNITS
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.hints import Hints
from gpu_saliency.core.images import Images

_NO_SHARES = np.empty((0, 3), np.int32)


class Status(IntFlag):
    """The reasons why an image has no map."""

    BAD_VALUES = 1
    NOT_CONVERGED = 2
    NOT_FINITE = 4


class Side(IntFlag):
    LEFT = 1
    RIGHT = 2
    TOP = 4
    BOTTOM = 8


@dataclass(frozen=True)
class Planes:
    """A grid of values for each image, of any size, end to end in one buffer."""

    values: Array  # (cells, depth) float32
    layout: Array  # (N, 3) int64: first cell, width, height
    host_layout: NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    """Images of any sizes, end to end in one buffer."""

    pixels: Array  # uint8, RGB interleaved
    alpha: Array | None  # uint8, one a pixel
    layout: Array  # (N, 3) int64: first pixel, width, height
    host_layout: NDArray[np.int64]
    windows: Array  # (N, 4) int32: the window of each whole image
    status: Array  # (N,) int32 of Status
    # (blocks, 3) int32, on a GPU: each thread block's image, its part of it, and the part count.
    shares: Array = field(default_factory=lambda: _NO_SHARES)
    planes: dict[str, Planes] = field(default_factory=dict)
    hints: list[Hints] = field(default_factory=list)  # one for each image, or none
    errors: dict[int, Exception] = field(default_factory=dict)  # by image, as the host finds them

    def __len__(self) -> int:
        return len(self.host_layout)

    @property
    def pixel_count(self) -> int:
        first, width, height = self.host_layout[-1].tolist()
        return int(first + width * height)

    def image(self, index: int) -> Array:
        first, width, height = self.host_layout[index].tolist()
        return self.pixels[3 * first : 3 * (first + width * height)].reshape(height, width, 3)

    def plane(self, flat: Array, index: int) -> Array:
        """Return one image's (H, W) part of an array that has one value a pixel."""
        first, width, height = self.host_layout[index].tolist()
        return flat[first : first + width * height].reshape(height, width)


def lay_out(images: Images) -> NDArray[np.int64]:
    layout = np.zeros((len(images), 3), np.int64)
    layout[:, 1:] = images.sizes
    if len(layout) > 1:  # Skipping the call lowers a single image's latency.
        np.cumsum(layout[:-1, 1] * layout[:-1, 2], out=layout[1:, 0])
    return layout


def whole_windows(layout: NDArray[np.int64]) -> NDArray[np.int32]:
    windows = np.zeros((len(layout), 4), np.int32)
    windows[:, 2:] = layout[:, 1:]
    return windows


@dataclass(frozen=True)
class Histogram:
    """Each image's colours, cut into `bins` steps of each Lab channel's own range."""

    bins: int
    ranges: Array  # (N, 2, 3) int32: lowest and highest opponent value of each channel
    sums: Array  # (N, 5, K) int64: pixels, and their sums of x, y, x^2 and y^2
    pixel_bins: Array  # uint16, one a pixel


@dataclass(frozen=True)
class ColorModel:
    """FASA's parameters, as `rate_colors` takes them."""

    sigma: float
    sigma_per_range: float  # sigma is at most this share of the colours' range
    coverage: float
    heavy_tails: bool
    probability_floor: float


@dataclass(frozen=True)
class ColorRatings:
    """FASA's values for each bin; 0 for an empty one."""

    saliency: Array  # (N, 1, K) float32, not stretched
    probability: Array
    contrast: Array
    rectangles: Array  # (N, 4, K) float32, in pixels: Eq. 4's mean x and y, and their variances
    owners: Array  # (N, K) int32: the bin itself, or for a rare colour the bin it was merged into


@dataclass(frozen=True)
class WorkingImages:
    """Small Lab copies of the images, and the grid of cells that superpixels start from."""

    # (N, 8) int32: the window's left, top, width and height in the image; the copy's width and
    # height; the grid's columns and rows.
    grids: Array
    lab: Array  # (N, 3, P) uint16 in fixed point, rows end to end
    cells: int  # K


@dataclass(frozen=True)
class Superpixels:
    """Superpixel k started in cell k of the grid, counted by rows. Some are empty."""

    grids: Array
    cell_units: int  # the width of one cell, in the fixed point of `centers`
    labels: Array  # (N, P) int16
    centers: Array  # (N, 5, K) int32: L, a, b, x and y in fixed point
    areas: Array  # (N, 1, K) float32, in working pixels
    colors: Array  # (N, 3, K) float32 Lab
    positions: Array  # (N, 2, K) float32: x and y as shares of the window
    sides: Array  # (N, 1, K) int32 of Side
    touching: Array  # (N, K, ceil(K / 32)) uint32: bit j of row i is set if i and j touch

    @classmethod
    def allocate(
        cls, new: Callable[..., Array], working: WorkingImages, compactness: float
    ) -> Self:
        """Allocate SLIC's results with a function such as `numpy.zeros`."""
        images, _, pixels = working.lab.shape
        cells = working.cells
        return cls(
            grids=working.grids,
            # One cell then counts as much as a Lab distance of `compactness`.
            cell_units=round(compactness * LAB_UNITS),
            labels=new((images, pixels), np.int16),
            centers=new((images, 5, cells), np.int32),
            areas=new((images, 1, cells), np.float32),
            colors=new((images, 3, cells), np.float32),
            positions=new((images, 2, cells), np.float32),
            sides=new((images, 1, cells), np.int32),
            touching=new((images, cells, -(-cells // 32)), np.uint32),
        )


@dataclass(frozen=True)
class Graph:
    """Edges between superpixels, in compressed sparse rows. Each is stored both ways.

    On a GPU, the whole batch's edges are in one flat array, into which `starts` points.
    """

    starts: Array  # (N, K + 1) int32
    neighbors: Array  # (N, E) int16, ascending within a row
    lengths: Array  # (N, E) float32: Lab distances
    statistics: Array  # (4, N, 1, 1) float32, whose rows have the names below

    shortest = property(lambda self: self.statistics[0])
    longest = property(lambda self: self.statistics[1])
    deviation = property(lambda self: self.statistics[2])  # the lengths' standard deviation
    mean_shortest = property(lambda self: self.statistics[3])  # the mean of each node's shortest

    @classmethod
    def allocate(cls, new: Callable[..., Array], superpixels: Superpixels, far: bool) -> Self:
        """Allocate edges between any two nodes if `far`, else only between touching ones."""
        images, _, nodes = superpixels.areas.shape
        # A pixel's superpixel is from a cell beside its own, so touching ones are within 3 cells.
        edges = nodes * (nodes if far else min(nodes, 7 * 7 - 1))
        return cls(
            starts=new((images, nodes + 1), np.int32),
            neighbors=new((images, edges), np.int16),
            lengths=new((images, edges), np.float32),
            statistics=new((4, images, 1, 1), np.float32),
        )


@dataclass(frozen=True)
class Affinity:
    graph: Graph
    weights: Array  # (N, E) float32
    degrees: Array  # (N, 1, K) float32
    # A solver's own form of the matrix, by image and coupling, which later solves use again.
    matrices: dict[tuple[int, float], object] = field(default_factory=dict)
