"""The band of square cells along a mask's edge: the unknown region of a matte's trimap."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

# Colours are pooled over this many cells around a corner, enough to reach both sides of the edge.
_POOL_RADIUS = 3


def cell_side(pixel_count: int) -> int:
    """Edges span more pixels in a larger photo, so cells grow with the square root of its side."""
    return max(2, round(math.pow(pixel_count, 0.25) / 6))


class Band:
    """A grid of cells over a mask, of which the band is those on the edge and next to it.

    `cells` holds the band's flat indices in the grid. `sampled` adds one more ring of cells, where
    pure subject and background colours are found. `side` is a cell's size in pixels.

    The pixels of n cells are stored as (rows, columns, n), so that NumPy's inner loops are long.
    Values that vary slowly are computed only at the cells' corners, and interpolated.

    With `near`, the band covers only the stretches of the edge at those (2, n) rows and columns.
    """

    def __init__(self, mask: NDArray[np.bool_], side: int, near: Indices | None = None) -> None:
        self._shape, self.side = mask.shape, side
        self._coverage = _coverage(mask, self.side)
        self._crossed = (self._coverage > 0) & (self._coverage < 1)
        self._in_band = _dilate(self._coverage > 0) & _dilate(self._coverage < 1)
        chosen = self._in_band
        if near is not None:
            chosen = np.zeros_like(chosen)
            chosen[tuple(near // side)] = True
            chosen = _dilate(chosen) & self._in_band
        self.cells, self.sampled = np.flatnonzero(chosen), np.flatnonzero(_dilate(chosen))
        width = self._coverage.shape[1]
        top_left = self.cells + self.cells // width  # A row has one corner more than it has cells.
        corners = top_left + np.array([0, 1, width + 1, width + 2])[:, None]
        corners, inverse = np.unique(corners, return_inverse=True)
        self._corners = np.divmod(corners, width + 1)  # the row and column of each corner
        self._cell_corners = inverse.reshape(4, -1)  # each cell's four indices into those
        centres = (np.arange(self.side, dtype=np.float32) + 0.5) / self.side
        ramps = np.stack([1 - centres, centres], axis=1)
        self._bilinear = np.kron(ramps, ramps)

    def pixels(self, cells: Indices, offsets: Indices) -> Indices:
        """Return the flat indices of each cell's pixels whose row and column are in `offsets`."""
        height, width = self._shape
        top, left = np.divmod(cells, self._coverage.shape[1])
        rows = np.clip(top * self.side + offsets[:, None], 0, height - 1)
        columns = np.clip(left * self.side + offsets[:, None], 0, width - 1)
        indices: Indices = (rows * width)[:, None] + columns
        return indices

    def edge_distances(self) -> Indices:
        """Return 0 for each sampled cell on the edge, 1 next to it, and 2 outside the band."""
        in_band, crossed = self._in_band.take(self.sampled), self._crossed.take(self.sampled)
        return 2 - in_band.astype(np.intp) - crossed

    def closeness(self) -> Floats:
        """Return each corner's closeness to the edge, from 1 on it to 0 at the band's limits."""
        covered = self._around_corners.mean(axis=(0, 1))
        closeness: Floats = 4 * covered * (1 - covered)
        return closeness

    def crossings(self, steps: Floats) -> Indices:
        """Return (2, steps, n) rows and columns along lines that cross the edge at right angles.

        `steps` are distances from the edge, in cells.
        """
        around = self._around_corners
        normals = np.stack([(around[1] - around[0]).sum(0), (around[:, 1] - around[:, 0]).sum(0)])
        lengths = np.hypot(*normals)
        on_edge = np.flatnonzero(lengths > 1)
        corners, normals = (
            np.stack(self._corners)[:, on_edge],
            normals[:, on_edge] / lengths[on_edge],
        )
        places = (corners[:, None] + steps[:, None] * normals[:, None]) * self.side
        return np.asarray(places.clip(0, np.subtract(self._shape, 1)[:, None, None]), np.intp)

    @cached_property
    def _around_corners(self) -> Floats:
        """The coverage of the 2x2 cells around each corner."""
        padded, (y, x) = np.pad(self._coverage, 1, "edge"), self._corners
        return np.array([[padded[y + down, x + across] for across in (0, 1)] for down in (0, 1)])

    def pool(self, values: Floats) -> Floats:
        """Sum (k, sampled cells) values around each corner, with Gaussian weights."""
        from scipy import sparse

        count = len(self.sampled)
        # Cells that are not sampled point at an extra row of zeros.
        slots = np.full(self._coverage.shape, count, np.int32)
        slots.put(self.sampled, np.arange(count))
        slots = np.pad(slots, _POOL_RADIUS, constant_values=count)
        diameter = 2 * _POOL_RADIUS
        windows = np.lib.stride_tricks.sliding_window_view(slots, (diameter, diameter))
        neighbors = windows[self._corners].reshape(-1)
        offsets = np.arange(0.5 - _POOL_RADIUS, _POOL_RADIUS, dtype=np.float32)
        gaussian = np.exp(-(offsets**2) / _POOL_RADIUS)
        weights = np.tile(np.outer(gaussian, gaussian).ravel(), len(self._corners[0]))
        starts = np.arange(0, len(neighbors) + 1, gaussian.size**2, dtype=np.int32)
        matrix = sparse.csr_array((weights, neighbors, starts), (len(starts) - 1, count + 1))
        return np.ascontiguousarray((matrix @ np.pad(values.T, [(0, 1), (0, 0)])).T)

    def interpolate(self, values: Floats, part: slice) -> Floats:
        """Interpolate (k, corners) values over n of the cells, to (k, side, side, n)."""
        pixels = self._bilinear @ values.take(self._cell_corners[:, part], axis=1)
        return pixels.reshape(len(values), self.side, self.side, -1)


def _coverage(mask: NDArray[np.bool_], side: int) -> Floats:
    """Return the fraction of each cell inside the mask. Partial cells repeat their last pixels."""
    counts = mask.view(np.uint8)
    for axis, dtype in enumerate((np.uint8, np.uint16)):
        starts = np.arange(0, counts.shape[axis], side)
        total = counts.take(starts, axis).astype(dtype)
        for step in range(1, side):
            total += counts.take(starts + step, axis, mode="clip")
        counts = total
    return (counts / side**2).astype(np.float32)


def _dilate(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    padded = np.pad(cells, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
