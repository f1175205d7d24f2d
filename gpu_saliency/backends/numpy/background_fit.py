"""Fits a smooth surface to the border of an image, and says whether that explains the border."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpu_saliency.backends import background as rules
from gpu_saliency.backends.background import Background, cell_count, cell_side
from gpu_saliency.backends.numpy.objects import sample_places
from gpu_saliency.backends.numpy.windows import crop
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array


class Surface(NamedTuple):
    """A quadratic in each channel, the border's noise statistics, and the limits that they set."""

    coefficients: Array  # (6, 3) int64, for `terms_at`
    misfit: int  # the median distance from a sample to the surface
    noise: int  # the median second difference from sample to sample
    grain: int  # the median distance between two nearby pixels

    @property
    def tolerance(self) -> int:
        """The distance from the surface up to which a cell lies on it."""
        rise = int(abs(self.coefficients[1:]).sum(axis=0).max()) >> 8
        return rules.BASE_NOISE + 2 * self.misfit + rise // rules.CURVE_SLACK

    @property
    def smooth_bend(self) -> int:
        """The bend up to which a cell is smooth."""
        return rules.BASE_NOISE + 2 * self.noise

    @property
    def least_threshold(self) -> int:
        """The distance that a pixel needs to stand out from grain, noise and mottling."""
        measured = 5 * self.grain // 2 + self.noise + self.misfit**2
        # A pixel starts to count at half the threshold, which BASE_NOISE alone must not pass.
        return rules.BASE_NOISE + max(measured, rules.BASE_NOISE)

    @property
    def clear_contrast(self) -> int:
        """The contrast below which an outline is faint. Noise and mottling raise it."""
        return rules.LEAST_CONTRAST + 2 * self.noise + 4 * self.misfit**2


class Grid(NamedTuple):
    """The cells over one image's window."""

    batch: Batch
    image: int
    window: tuple[int, int, int, int]
    side: int
    shape: tuple[int, int]

    def tables_in(self, background: Background) -> tuple[Array, Array]:
        """View this image's cells as (rows, columns, 4) bytes, and its scenery."""
        used = self.image, slice(self.shape[0] * self.shape[1])
        cells = background.cells[used].view(np.uint8)
        return cells.reshape(*self.shape, 4), background.scenery[used].reshape(self.shape)

    def window_of(self, flat: Array) -> Array:
        left, top, width, height = self.window
        return self.batch.plane(flat, self.image)[top : top + height, left : left + width]

    def pixels(self) -> Array:
        return crop(self.batch, self.image, np.array(self.window))


def grid_of(batch: Batch, windows: Array, index: int) -> Grid:
    left, top, width, height = windows[index].tolist()
    side = cell_side(max(batch.host_layout[index, 1:].tolist()))
    shape = cell_count(height, side), cell_count(width, side)
    return Grid(batch, index, (left, top, width, height), side, shape)


def search(
    fit: Callable[[Grid], Surface],
    judge: Callable[[Grid, Surface, Array, Array], int],
    batch: Batch,
    windows: Array,
) -> Background:
    """Fit each border. If it is plain, `judge` fills `cells` and `scenery` and returns `trust`."""
    found = Background.allocate(np.zeros, batch, windows)
    for index in range(len(batch)):
        grid = grid_of(batch, windows, index)
        if batch.alpha is not None and _alpha_is_mask(grid.window_of(batch.alpha)):
            found.trust[index] = 255  # Every cell is ALL_SUBJECT, so the map becomes the alpha.
        elif min(grid.shape) >= rules.LEAST_CELLS:
            surface = fit(grid)
            if surface.misfit <= rules.MOST_MISFIT:
                found.trust[index] = judge(grid, surface, *grid.tables_in(found))
    return found


def _alpha_is_mask(alpha: Array) -> bool:
    sampled = alpha[np.ix_(*(sample_places(side, rules.ALPHA_GRID) for side in alpha.shape))]
    return bool(np.count_nonzero(sampled < rules.TRANSPARENT_ALPHA) >= rules.TRANSPARENT_SAMPLES)


def inset_of(shape: tuple[int, int]) -> int:
    """Return the number of cells between the border and the samples."""
    return min(shape) // rules.INSET_DIVISOR


@functools.lru_cache(128)
def samples(shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the rows and columns of cells along the top, the bottom, the left and the right."""
    inset = inset_of(shape)
    y, x = (inset + sample_places(side - 2 * inset, rules.SIDE_SAMPLES) for side in shape)
    near = np.full_like(y, inset)
    return np.r_[near, shape[0] - 1 - near, y, y], np.r_[x, x, near, shape[1] - 1 - near]


def cell_means(image: Array, side: int) -> Array:
    height, width = image.shape[:2]
    tops, lefts = np.arange(0, height, side), np.arange(0, width, side)
    bands = image[::side].astype(np.int32)
    for row in range(1, side):
        bands[: len(image[row::side])] += image[row::side]
    areas = np.outer(np.diff(tops, append=height), np.diff(lefts, append=width))[..., None]
    return ((np.add.reduceat(bands, lefts, axis=1) + areas // 2) // areas).astype(np.int32)


def distance(offsets: Array) -> Array:
    sizes = np.abs(offsets)
    return np.maximum(np.maximum(sizes[..., 0], sizes[..., 1]), sizes[..., 2])


def terms_at(y: Array, x: Array, shape: tuple[int, int]) -> Array:
    """Return 1, u, v, uu, uv and vv in steps of 1 / 256, where u and v run from -1 to 1."""
    u, v = (2 * x + 1) * 256 // shape[1] - 256, (2 * y + 1) * 256 // shape[0] - 256
    return np.stack([np.full_like(u, 256), u, v, u * u >> 8, u * v >> 8, v * v >> 8], axis=-1)


def colors_at(terms: Array, coefficients: Array) -> Array:
    return np.clip((terms @ coefficients + 2**15) >> 16, 0, 255)


def fit_surface(grid: Grid) -> Surface:
    """Fit by least squares, each round to the samples that lay nearest to the last surface."""
    image, side, (y, x) = grid.pixels(), grid.side, samples(grid.shape)
    means = np.zeros((*grid.shape, 3), np.int32)
    for row in (y[0], y[rules.SIDE_SAMPLES]):
        means[row] = cell_means(image[row * side :][:side], side)[0]
    for column in (x[2 * rules.SIDE_SAMPLES], x[-1]):
        means[:, column] = cell_means(image[:, column * side :][:, :side], side)[:, 0]
    colors, terms = means[y, x], terms_at(y, x, grid.shape)

    errors = distance(colors - _median(colors))
    ridge = rules.FIT_RIDGE * np.eye(6, 9, dtype=np.int64)
    ridge[0] = 0
    for _ in range(rules.FIT_ROUNDS):
        kept = errors <= max(3 * _median(errors) // 2, rules.BASE_NOISE)
        system = terms[kept].T @ np.hstack([terms, colors])[kept] + ridge
        # Gauss-Jordan elimination in integers gives every backend the same bits.
        for pivot, equation in enumerate(system):
            others = np.arange(len(system)) != pivot
            system[others] -= system[others, pivot, None] * equation // equation[pivot]
        coefficients = (system[:, 6:] << 16) // system.diagonal()[:, None]
        errors = distance(colors - colors_at(terms, coefficients))

    noise = _median(distance(np.roll(colors, 1, axis=0) + np.roll(colors, -1, axis=0) - 2 * colors))
    pixels, nearby = image[y * side, x * side], image[abs(y * side - 2), abs(x * side - 2)]
    grain = _median(distance(pixels.astype(int) - nearby))
    return Surface(coefficients, int(_median(errors)), min(int(noise), 255), int(grain))


def _median(values: Array) -> Any:
    """Return the upper median: a number for one column, and a row for several."""
    return np.sort(values, axis=0)[len(values) // 2]
