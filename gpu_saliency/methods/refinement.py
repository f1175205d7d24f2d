"""Fits a coarse map to an image's edges, by which colours lie inside it nearby."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import Estimate, within
from gpu_saliency.methods.blocks import Block
from gpu_saliency.methods.regions import PixelRegions
from gpu_saliency.methods.scene import MAX_SUPERPIXELS, Scene

_COLOR_REACH = 4.0  # in Lab units
_REACH_IN_CELLS = 0.7  # of the coarse map
_LEAST_REACH = 0.005  # of the image
_ROUNDS = 3
_GAIN = 0.7  # below 1, because each round counts the same colours again
_DOUBT = 0.02  # keeps the odds of 0 and 1 finite


@dataclass(frozen=True, kw_only=True)
class Refinement(Block):
    """Takes the plane "map" for a prior, and each superpixel's colour for the evidence.

    The evidence is a ratio of odds: of being inside the map for superpixels that are near and of a
    similar colour, over the same for those that are only near. Where colour tells nothing, the
    ratio is 1 and the map stays.
    """

    superpixels: int = within(1200, 1, MAX_SUPERPIXELS)
    compactness: float = within(15.0, 1, 100)

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        scene, xp = Scene(backend, batch, self), backend.xp
        values = backend.paint_superpixels(batch, scene.superpixels, self.rate(scene), "float32")
        values += _log_odds(xp, backend.resize(batch.planes["map"], batch))
        values += 1
        values *= 0.5
        return Estimate(PixelRegions(backend, batch), xp.clip(values, 0, 1, out=values))

    def rate(self, scene: Scene) -> Array:
        """Return the log of each superpixel's ratio of odds."""
        backend, xp, coarse = scene.backend, scene.xp, scene.batch.planes["map"]
        cells = coarse.layout[:, 1:, None].astype(np.float32)
        near = scene.positions * xp.minimum(cells / _REACH_IN_CELLS, 1 / _LEAST_REACH)
        near_and_alike = scene.stack(near, scene.colors / _COLOR_REACH)

        def log_odds_among(features: Array, chances: Array) -> Array:
            inside = xp.clip(2 * chances - 0.5, 0, 1)
            return _log_odds(xp, backend.similar_means(features, inside, scene.superpixels.areas))

        chances = xp.clip(backend.pool(coarse, scene.superpixels), 0, 1)
        prior, by_place = _log_odds(xp, chances), log_odds_among(near, chances)
        # Superpixels know less of an edge than a map whose cells are smaller than they are.
        gain = _GAIN * xp.minimum(self.superpixels / (4 * cells[:, :1] * cells[:, 1:]), 1)
        for _ in range(_ROUNDS):
            evidence = gain * (log_odds_among(near_and_alike, chances) - by_place)
            chances = 1 / (1 + xp.exp(-prior - evidence))
        return evidence


def _log_odds(xp: ModuleType, chances: Array) -> Array:
    odds = chances + _DOUBT
    odds /= 1 + _DOUBT - chances
    return xp.log(odds, out=odds)
