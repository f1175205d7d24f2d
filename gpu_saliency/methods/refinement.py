"""Snaps a coarse map to an image's edges, using local colour models of subject and background."""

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

_COLOR_REACH = 4.0  # Similarity falls by a factor of e over this Lab distance.
_REACH_IN_CELLS = 0.7  # Nearness falls by a factor of e over this many pixels of the coarse map.
_LEAST_REACH = 0.005  # That distance is at least this share of the image's side.
_ROUNDS = 3
_GAIN = 0.7  # below 1, because each round counts the same colours again
_ODDS_EPSILON = 0.02  # keeps the odds of 0 and 1 finite


@dataclass(frozen=True, kw_only=True)
class Refinement(Block):
    """A Bayesian update, with the plane "map" as the prior and superpixels' colours as evidence.

    The evidence is an odds ratio: the odds of being subject among nearby superpixels of a similar
    colour, over those among all nearby ones. Where colour says nothing, the map is not shifted.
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
        near_and_similar = scene.stack(near, scene.colors / _COLOR_REACH)

        def log_odds_among(features: Array, chances: Array) -> Array:
            inside = xp.clip(2 * chances - 0.5, 0, 1)
            return _log_odds(xp, backend.similar_means(features, inside, scene.superpixels.areas))

        chances = xp.clip(backend.pool(coarse, scene.superpixels), 0, 1)
        prior, by_place = _log_odds(xp, chances), log_odds_among(near, chances)
        # A fine map locates edges better than superpixels do, so it gets a lower gain.
        gain = _GAIN * xp.minimum(self.superpixels / (4 * cells[:, :1] * cells[:, 1:]), 1)
        for _ in range(_ROUNDS):
            evidence = gain * (log_odds_among(near_and_similar, chances) - by_place)
            chances = 1 / (1 + xp.exp(-prior - evidence))
        return evidence


def _log_odds(xp: ModuleType, chances: Array) -> Array:
    odds = chances + _ODDS_EPSILON
    odds /= 1 + _ODDS_EPSILON - chances
    return xp.log(odds, out=odds)
