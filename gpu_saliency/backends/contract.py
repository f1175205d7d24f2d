"""What a backend provides: an array namespace, and the operations that methods are made of.

The NumPy backend defines each operation exactly. No operation waits for a device, and what one
gives for an image does not depend on the rest of the batch. Methods use the namespace only for
elementwise work, because a library's order of summing may change with the batch's shape.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.background import Background
from gpu_saliency.backends.objects import Components, Maps, MaskRule
from gpu_saliency.backends.tables import (
    Affinity,
    Batch,
    ColorModel,
    ColorRatings,
    Graph,
    Histogram,
    Planes,
    Superpixels,
    WorkingImages,
    lay_out,
)
from gpu_saliency.core.arrays import Array, UserArray, to_host
from gpu_saliency.core.images import Arrays, Images

T = TypeVar("T")
COMPILING = "Compiling for this CPU (once, a few seconds)"


class RowOperations(ABC):
    """Arithmetic on (N, R, K) tables. `members` is (N, 1, K) float32 weights; 0 omits a column."""

    xp = np  # or CuPy

    @abstractmethod
    def mean(self, values: Array, members: Array) -> Array:
        """Return each row's (N, R, 1) mean, weighted by `members`; 0 if they are all 0."""

    @abstractmethod
    def stretch(self, values: Array, members: Array) -> Array:
        """Scale each row so that its members span [0, 1]. Others, and constant rows, become 0."""

    def fuse(self, step: Callable[..., T], *arguments: Any) -> T:
        """Return `step(self, *arguments)`, which a GPU computes in one launch.

        The step gets tables and numbers, and returns a float32 table or a tuple of them. It may
        slice and stack rows, call these operations, and use the elementwise functions that
        cuda/fused.py lists. It may branch and loop on ints and bools, but not on floats. On a GPU,
        `minimum`, `maximum` and `clip` ignore NaN.
        """
        return step(self, *arguments)


class Backend(RowOperations):
    name: str
    description: str
    device: int | None
    batch_pixels: int  # enough work for one call to be efficient
    # A call may use one CPU thread for every this many pixels of its largest image. More threads
    # would only wait for the GIL.
    pixels_per_thread = 1

    @property
    def on_gpu(self) -> bool:
        return self.device is not None

    @property
    def must_compile(self) -> bool:
        """Whether the first result will take some seconds longer, as COMPILING tells the user."""
        return False

    # Moving data. Images are on the host or on this backend's device.

    @abstractmethod
    def working_on(self, images: Images) -> AbstractContextManager[None]:
        """Select the device and stream for all work on these images."""

    @abstractmethod
    def load(self, images: Images) -> Batch:
        """Pack images as 8-bit RGB, with transparent parts laid over black or white."""

    @abstractmethod
    def collect(
        self, images: Images, batch: Batch, maps: Array | None, tables: Sequence[Array]
    ) -> tuple[Arrays, list[NDArray[Any]]]:
        """Wait for the work. Return maps shaped and placed like `images`, and host tables."""

    def room_for_maps(self, images: Images, dtype: str) -> Arrays:
        """Do as `Images.room_for_maps`, in the host memory that this backend fills fastest."""
        return images.room_for_maps(dtype)

    def adopt(self, array: UserArray) -> Array:
        """Return a host array, or any array on this backend's device, as one of `xp`."""
        return to_host(array)

    def load_planes(self, planes: Images) -> Planes:
        """Pack planes with equal numbers of channels as float32, scaling unsigned to [0, 1]."""
        host_layout, rows = lay_out(planes), []
        for block in map(self.adopt, planes.blocks):
            cells = block.reshape(-1, block.shape[-1]).astype(np.float32)
            rows.append(cells / np.iinfo(block.dtype).max if block.dtype.kind == "u" else cells)
        values = rows[0] if len(rows) == 1 else self.xp.concatenate(rows)
        return Planes(self.xp.ascontiguousarray(values), self.adopt(host_layout), host_layout)

    @abstractmethod
    def resize(self, planes: Planes, batch: Batch) -> Array:
        """Return planes of depth 1 as flat float32 maps of the images' sizes, by a tent filter.

        That is bilinear where a plane is enlarged, and a weighted mean where it is reduced.
        """

    @abstractmethod
    def pool(self, planes: Planes, superpixels: Superpixels) -> Array:
        """Resample planes to the working size, and return (N, depth, K) superpixel means."""

    # Whole images. A window is an int32 row of left, top, width and height.

    @abstractmethod
    def find_pictures(self, batch: Batch) -> Array:
        """Return the (N, 4) windows that lie inside any letterbox bars or thin frame."""

    @abstractmethod
    def has_structure(self, batch: Batch, windows: Array) -> Array:
        """Return (N, 1, 1) float32: 0 where a window is flat or a smooth gradient, else 1."""

    @abstractmethod
    def find_background(self, batch: Batch, windows: Array) -> Background:
        """Tell each window's subject from its background, if that is smooth or transparent."""

    @abstractmethod
    def paint_background(self, batch: Batch, background: Background, maps: Array) -> None:
        """Raise painted maps on the subjects and lower them on the background, in place."""

    # Colour histograms

    @abstractmethod
    def histogram(self, batch: Batch, bins: int) -> Histogram:
        """Count each image's Lab colours, with their spatial moments."""

    @abstractmethod
    def rate_colors(self, batch: Batch, histogram: Histogram, model: ColorModel) -> ColorRatings:
        """Apply Eq. 3, 4 and 9 to 12 of FASA."""

    @abstractmethod
    def paint_bins(self, batch: Batch, histogram: Histogram, values: Array, dtype: str) -> Array:
        """Give each pixel its bin's value from an (N, 1, K) table."""

    # Superpixels

    @abstractmethod
    def downscale(self, batch: Batch, windows: Array, pixels: int, cells: int) -> WorkingImages:
        """Box-filter each window to at most `pixels`, with a SLIC grid of at most `cells`."""

    @abstractmethod
    def slic(self, working: WorkingImages, compactness: float, iterations: int) -> Superpixels:
        """Cluster the working pixels by colour and position."""

    @abstractmethod
    def surroundedness(self, working: WorkingImages) -> Array:
        """Return (N, 3, P) uint8: how many thresholds of a channel cut a pixel off the border."""

    @abstractmethod
    def superpixel_means(self, superpixels: Superpixels, planes: Array) -> Array:
        """Average (N, R, P) uint8 planes into an (N, R, K) table."""

    @abstractmethod
    def paint_superpixels(
        self, batch: Batch, superpixels: Superpixels, values: Array, dtype: str
    ) -> Array:
        """Give each full-size pixel its nearest centre's value, and 0 outside the window."""

    @abstractmethod
    def apply_alpha(self, batch: Batch, maps: Array) -> None:
        """Scale painted maps by their pixels' opacity, in place."""

    # Graphs. Tables are (N, R, K) float32, and a number for each image is (N, 1, 1) float32.

    @abstractmethod
    def connect(self, superpixels: Superpixels, join_border: bool, two_hops: bool) -> Graph:
        """Join touching superpixels, then all on the border, then neighbours of neighbours.

        An edge's length is the distance between its ends' `colors`, which may have any depth.
        """

    @abstractmethod
    def weigh(self, graph: Graph, shift: Array, scale: Array, power: int, floor: float) -> Affinity:
        """Weigh each edge by exp(-((length - shift) * scale) ** power) + floor; power is 1 or 2."""

    @abstractmethod
    def solve(
        self,
        affinity: Affinity,
        diagonals: Array,
        coupling: float,
        targets: Array,
        iterations: int,
        status: Array,
    ) -> Array:
        """Solve (diag(d) - coupling W) x = t for each row t of `targets`, by conjugate gradients.

        `diagonals` has one row, or one for each target. Where d is 0, x is 0. A system that does
        not converge sets its image's status.
        """

    @abstractmethod
    def geodesic_sums(self, graph: Graph, values: Array, sigma: Array, shortening: Array) -> Array:
        """Sum values over all nodes, weighted by a Gaussian of the shortest path to each.

        Every edge is first shortened by `shortening`, to no less than 0.
        """

    @abstractmethod
    def contrast(self, superpixels: Superpixels, weights: Array, sigma: float) -> Array:
        """Sum Lab distances to all nodes, times their weights and a Gaussian of their distance."""

    # Features. Two nodes' similarity is exp(-distance) between their columns of features.

    @abstractmethod
    def roughness(self, working: WorkingImages) -> Array:
        """Return (N, 2, P) uint8: how far L is outside its two neighbours' range, in x and in y.

        It is in fixed point, and is 0 on ramps, on clean edges and where a neighbour is missing.
        """

    @abstractmethod
    def weigh_features(self, graph: Graph, features: Array, floor: float) -> Affinity:
        """Weigh each edge by the similarity of its ends, plus `floor`."""

    @abstractmethod
    def similar_means(self, features: Array, values: Array, members: Array) -> Array:
        """Average the values, weighted by `members` and by similarity. Non-members get 0."""

    # A network's patches

    @abstractmethod
    def squares(self, batch: Batch, windows: Array, side: int) -> Array:
        """Resize each window to (N, side, side, 3) uint8, as Pillow's bilinear filter does."""

    def inner_products(self, one: Array, other: Array) -> Array:
        """Multiply each row of an (N, R, C) table by each of an (N, K, C) one, into (N, R, K).

        Its last bits may depend on the batch, as do those of the network features it is for.
        """
        return self.xp.matmul(one, other.swapaxes(1, 2))

    @abstractmethod
    def join_all(self, weights: Array) -> Affinity:
        """Make the graph of all pairs from symmetric (N, K, K) weights, for `solve` alone."""

    # Painted maps. A uint8 map and the float32 one that rounds to it give the same results.

    @abstractmethod
    def find_components(self, maps: Maps, rule: MaskRule) -> Components:
        """Threshold each map, remove its specks and pinholes, and measure the best components."""

    @abstractmethod
    def draw_masks(self, maps: Maps, rule: MaskRule, ranks: int | None) -> Array:
        """Return the masks of `find_components` as flat bools.

        With `ranks`, draw only the components whose ranks are the set bits of that number.
        """

    @abstractmethod
    def measure_masks(
        self, batch: Batch, windows: Array, maps: Maps, components: Components
    ) -> Array:
        """Return (N, 5) float32: the MEASURES of confidence.py, or zeros for an empty mask."""
