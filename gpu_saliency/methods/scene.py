"""The superpixels and graphs that every method but FASA is built on."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpu_saliency.backends.contract import Backend, RowOperations
from gpu_saliency.backends.tables import Affinity, Batch, Graph, Status, WorkingImages
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.errors import MethodError
from gpu_saliency.methods.base import Estimate, Method, qualified_name, within
from gpu_saliency.methods.regions import SuperpixelRegions
from gpu_saliency.methods.table_math import TableMath, fused, sum_of_rows

MAX_SUPERPIXELS = 2048
_LEAST_SIMILARITY = 0.002  # With this floor, even a superpixel unlike its neighbours is smoothed.


@dataclass(frozen=True, kw_only=True)
class SuperpixelMethod(Method):
    """The base of methods that rate superpixels. For a cue of your own, subclass it with `rate`.

    A subclass is a frozen dataclass, whose fields are its parameters. It runs on every backend.

    Parameters
    ----------
    superpixels : int
        The most superpixels in an image.
    compactness : float
        The Lab distance that counts as much as one superpixel's width, in SLIC.
    slic_iterations : int
    working_pixels : int
        Larger images are averaged down to this for everything but the final painting.
    ignore_bars : bool
        Leave out letterbox bars, and score them 0.
    solver_iterations : int
        An image whose solve takes more raises `ConvergenceError`.

    Examples
    --------
    >>> class Reddest(gs.SuperpixelMethod):
    ...     def rate(self, scene):
    ...         return scene.smooth(scene.a)
    >>> gs.saliency(data.coffee(), Reddest()).shape
    (400, 600)
    """

    superpixels: int = within(300, 1, MAX_SUPERPIXELS)
    compactness: float = within(25.0, 1, 100)
    slic_iterations: int = within(5, 1, 100)
    working_pixels: int = within(19_200, 2**10, 2**18)
    ignore_bars: bool = True
    solver_iterations: int = within(1000, 1, 100_000)

    @abstractmethod
    def rate(self, scene: "Scene") -> Array:
        """Return each superpixel's saliency as an (N, 1, K) table on any scale."""

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        scene = Scene(backend, batch, self)
        members = scene.present * backend.has_structure(batch, scene.windows)
        regions = SuperpixelRegions(backend, batch, scene.superpixels, members, scene.windows)
        values = regions.stretch(self._checked_rate(scene))
        return Estimate(
            regions, values, scene.stages, scene.confidence, separation=scene.separation
        )

    def _checked_rate(self, scene: "Scene") -> Array:
        values = self.rate(scene)
        if self.rate.__module__.startswith("gpu_saliency."):  # Our own cues need no checks.
            return values
        xp, name, shape = scene.xp, qualified_name(self), scene.present.shape
        if not isinstance(values, xp.ndarray) or values.shape != shape:
            found = getattr(values, "shape", type(values).__name__)
            raise MethodError(f"{name}.rate must return an array of shape {shape}, not {found}.")
        values = xp.where(scene.present > 0, values, 0).astype(np.float32)
        undefined = scene.mean((~xp.isfinite(values)).astype(np.float32)).reshape(-1) > 0
        scene.batch.status[...] |= undefined * np.int32(Status.NOT_FINITE)
        return values


class Scene(TableMath):
    """A batch cut into superpixels, which `SuperpixelMethod.rate` is given.

    A table is (N, R, K) float32 on the backend's device: N images, R rows and K superpixels, some
    of which are empty. Use `xp` for elementwise work and these methods for every reduction, so that
    an image's map does not depend on its batch.

    Attributes
    ----------
    xp : module
        NumPy or CuPy.
    colors, lightness, a, b : table
        Mean CIE Lab colours: all three rows, and each alone.
    positions, x, y : table
        Centres, as shares of the picture's width and height.
    present, border : table
        1 for a superpixel that has pixels, and for one that touches the border. Otherwise 0.
    stages : dict
        Tables of one row that are put here by name are drawn by `explain`.
    confidence : array or None
        An (N, 1, 1) float32 array that is put here replaces the usual `Result.confidence`.

    Examples
    --------
    >>> class Central(gs.SuperpixelMethod):
    ...     def rate(self, scene):
    ...         return -scene.distance(scene.similar_means(scene.colors / 10, scene.positions), 0.5)
    >>> float(gs.saliency(data.coffee(), Central()).max())
    1.0
    """

    def __init__(self, backend: Backend, batch: Batch, method: SuperpixelMethod) -> None:
        self.backend = backend
        self.batch, self._solver_iterations = batch, method.solver_iterations
        self.windows = backend.find_pictures(batch) if method.ignore_bars else batch.windows
        self._sizes = method.working_pixels, method.superpixels
        self._working: WorkingImages | None = None
        self.superpixels = backend.slic(self.working, method.compactness, method.slic_iterations)
        present, self.border = backend.fuse(_flags, self.superpixels.areas, self.superpixels.sides)
        super().__init__(backend, present)
        self.stages: dict[str, Array] = {}
        self.confidence: Array | None = None
        self.separation: Array | None = None
        self._graphs: dict[tuple[bool, bool], Graph] = {}

    @property
    def working(self) -> WorkingImages:
        """The small Lab images. Deleting them frees their memory until they are next asked for."""
        if self._working is None:
            self._working = self.backend.downscale(self.batch, self.windows, *self._sizes)
        return self._working

    @working.deleter
    def working(self) -> None:
        self._working = None

    @property
    def colors(self) -> Array:
        return self.superpixels.colors

    @property
    def lightness(self) -> Array:
        return self.colors[:, 0:1]

    @property
    def a(self) -> Array:
        return self.colors[:, 1:2]

    @property
    def b(self) -> Array:
        return self.colors[:, 2:3]

    @property
    def positions(self) -> Array:
        return self.superpixels.positions

    @property
    def x(self) -> Array:
        return self.positions[:, 0:1]

    @property
    def y(self) -> Array:
        return self.positions[:, 1:2]

    def graph(self, *, join_border: bool = False, two_hops: bool = False) -> Graph:
        """Return a graph of touching superpixels, which all cues that ask for it share."""
        key = join_border, two_hops
        if key not in self._graphs:
            self._graphs[key] = self.backend.connect(self.superpixels, *key)
        return self._graphs[key]

    def similar_means(self, features: Array, values: Array) -> Array:
        """Average values over all superpixels, weighted by exp(-distance) between features."""
        return self.backend.similar_means(_floats(features), _floats(values), self.present)

    def smooth(self, values: Array, strength: float = 10, features: Array | None = None) -> Array:
        """Smooth values between touching superpixels, in proportion to their similarity.

        This solves (I + strength L) x = values, for the Laplacian L of exp(-distance) between
        features, which by default are the colours over 10.
        """
        return self.smoother(strength, features)(_floats(values) * self.present)

    def smoother(self, strength: float, features: Array | None) -> Callable[[Array], Array]:
        """Set `smooth` up once for several tables, which must be 0 at empty superpixels."""
        features = self.colors / 10 if features is None else _floats(features)
        affinity = self.backend.weigh_features(self.graph(), features, _LEAST_SIMILARITY)
        diagonal = _smoothing_diagonal(self, affinity.degrees, float(strength))
        return partial(self.solve, affinity, diagonal, strength)

    def each_image(self, number: float) -> Array:
        return self.xp.full((len(self.present), 1, 1), number, np.float32)

    def surroundedness(self) -> Array:
        """Return one row: at how many colour thresholds a superpixel is cut off from the border."""
        planes = self.backend.surroundedness(self.working)
        return sum_of_rows(self.backend.superpixel_means(self.superpixels, planes))

    def solve(self, affinity: Affinity, diagonals: Array, coupling: float, targets: Array) -> Array:
        return self.backend.solve(
            affinity, diagonals, coupling, targets, self._solver_iterations, self.batch.status
        )


def _floats(table: Array) -> Array:
    return table.astype(np.float32, copy=False)


def _flags(operations: RowOperations, areas: Array, sides: Array) -> tuple[Array, Array]:
    """Return 1 for each superpixel that has pixels, and 1 for each that touches the border."""
    return operations.xp.minimum(areas, 1), (sides != 0).astype(np.float32)


@fused
def _smoothing_diagonal(math: TableMath, degrees: Array, strength: float) -> Array:
    return strength * degrees + math.present
