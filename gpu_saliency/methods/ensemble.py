"""An ensemble of cues over one table of colour and texture."""

from dataclasses import dataclass

import numpy as np

from gpu_saliency.backends.constants import LAB_UNITS
from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch, Side
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import Estimate, within
from gpu_saliency.methods.ground import with_ground
from gpu_saliency.methods.regions import SuperpixelRegions
from gpu_saliency.methods.scene import Scene, SuperpixelMethod

# In Lab units.
_MID_GREY = 50
_SHADOW_LIFT = 10  # added to L where it divides a and b, which are mostly noise near black
_LEAST_ROUGHNESS = 0.2  # about what rounding to 8 bits leaves on a smooth surface
_LEAST_DEVIATION = 5  # a feature that holds only noise is not stretched further

# As shares of the image.
_LEAST_SPREAD = 0.03  # about half a superpixel
_FARTHEST_OFFSET = 0.24  # so that a second object is not lost for being far from the first
_VOTING_RANGE = 0.2  # over which a superpixel's say falls by a factor of e

# Times `falloff`. A walk should not leak out of an object; a vote should reach all its parts.
_WALK_FALLOFF = 1.4
_VOTING_FALLOFF = 0.8

_STOP_CHANCE = 0.008  # for each step of a walk, from a superpixel of the mean degree
_LEAST_STEP = 5e-5  # so that an odd patch of ground is not cut off from the border
_HEIGHT_WEIGHT = 0.25  # sky and ground are wide but low, so width tells more than height
_LEAST_RISE = 0.27  # of the way from the mean to the peak; a small object has a small deviation
_SURE = 0.96  # Beyond this the sigmoid is level, so most of a map has nothing to choose between.


@dataclass(frozen=True, kw_only=True)
class Ensemble(SuperpixelMethod):
    """The default method: an object is cut off from the border, and its like lie close by.

    On a plain, smooth or see-through ground, the subject is what departs from it, pixel by pixel.

    Parameters
    ----------
    superpixels, compactness, slic_iterations, working_pixels, ignore_bars, solver_iterations
        As for every superpixel method, with its own defaults; see docs/methods.md.
    texture_weight : float
        The Lab distance that counts as much as a factor of e in roughness.
    falloff : float
        Two superpixels are alike by exp(-falloff * d), where d is the distance between their
        colours and textures, in standard deviations.
    walk_weight : float
        Weight of the cue that random walks from an object seldom end on the border.
    border_weight : float
        Weight of the cue that few superpixels like an object lie on the border.
    spread_weight : float
        Weight of the cue that superpixels like an object lie near its centre.
    bottom_weight : float
        How much the bottom counts as border. Subjects are cut off there far more than elsewhere.
    vote_weight : float
        Weight of the cue that nearby superpixels like an object's were salient in a first draft.
    centering_rounds : int
        How often the object's centre is estimated.
    smoothing : float
        How hard like neighbours are drawn to the same saliency.
    threshold : float
        The map is 0.5 this many standard deviations above the mean, or higher for a small object.
    steepness : float
        Slope of the final sigmoid, for each standard deviation. Lower gives a softer map.

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Ensemble(steepness=3)).shape
    (400, 600)
    """

    revision = 3

    compactness: float = within(20.0, 1, 100)
    slic_iterations: int = within(4, 1, 100)
    working_pixels: int = within(40_000, 2**10, 2**18)
    texture_weight: float = within(6.5, 0, 100)
    falloff: float = within(3.8, 0, 10)
    walk_weight: float = within(1.5, 0, 100)
    border_weight: float = within(0.65, 0, 100)
    spread_weight: float = within(3.5, 0, 100)
    bottom_weight: float = within(0.25, 0, 1)
    vote_weight: float = within(0.5, 0, 100)
    centering_rounds: int = within(2, 1, 10)
    smoothing: float = within(50.0, 0, 100)
    threshold: float = within(0.4, 0, 3)
    steepness: float = within(8.0, 0.1, 100)

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        estimate = super().estimate(backend, batch)
        assert isinstance(estimate.regions, SuperpixelRegions)
        return with_ground(estimate, estimate.regions.superpixels.grids[:, :4])

    def rate(self, scene: Scene) -> Array:
        xp, positions = scene.xp, scene.positions
        features = self.falloff * appearance(scene, self.texture_weight)
        del scene.working  # On a GPU, its memory then holds the graphs.
        on_bottom = scene.superpixels.sides == int(Side.BOTTOM)
        border = xp.where(on_bottom, np.float32(self.bottom_weight), scene.border)
        moments = scene.stack(positions, _squared_length(positions), border)
        of_the_like = scene.similar_means(features, moments)

        walks = _walks_to_border(scene, _WALK_FALLOFF * features, border)
        on_border = xp.sqrt(of_the_like[:, 3:])
        cues = -self.walk_weight * walks - self.border_weight * on_border

        centers = of_the_like[:, :2]
        variances = of_the_like[:, 2:3] - _squared_length(centers) + _LEAST_SPREAD**2
        evidence = scene.stretch(cues)
        for _ in range(self.centering_rounds):
            # The power leaves only the strongest evidence a say in where the object is.
            offsets = centers - scene.mean(positions, evidence**8)
            offsets = xp.clip(offsets, -_FARTHEST_OFFSET, _FARTHEST_OFFSET)
            spread = xp.sqrt(variances + _squared_length(offsets))
            evidence = scene.stretch(cues - self.spread_weight * spread)

        draft = scene.stretch(scene.smooth(evidence, self.smoothing, features))
        votes = scene.similar_means(
            scene.stack(_VOTING_FALLOFF * features, positions / _VOTING_RANGE),
            scene.stretch(self._sigmoid(scene, draft, self.steepness / 2)),
        )
        smoothed = scene.smooth(evidence + self.vote_weight * votes, self.smoothing, features)
        smoothed = scene.stretch(smoothed)
        scene.stages.update(
            {
                "walks to the border": walks,
                "like the border": on_border,
                "spread": spread,
                "evidence": evidence,
                "votes": votes,
                "smoothed": smoothed,
            }
        )
        values = scene.stretch(self._sigmoid(scene, smoothed, self.steepness))
        return xp.clip(2 * values - 1, -_SURE, _SURE)

    def _sigmoid(self, scene: Scene, values: Array, steepness: float) -> Array:
        xp, mean = scene.xp, scene.mean(values)
        offsets = values - mean
        deviation = xp.sqrt(scene.mean(offsets * offsets) + 1e-6)
        rise = xp.maximum(self.threshold * deviation, _LEAST_RISE * (1 - mean))
        # Once stretched, this is the logistic function, and it cannot overflow.
        return xp.tanh(steepness / 2 * (offsets - rise) / deviation)


def appearance(scene: Scene, texture_weight: float) -> Array:
    """Return lightness, a, b and the roughness across and down, in standard deviations."""
    backend, lightness = scene.backend, scene.lightness
    # Shade lowers a and b along with L, so their ratio varies less over one surface.
    chroma = scene.colors[:, 1:] * ((_MID_GREY + _SHADOW_LIFT) / (lightness + _SHADOW_LIFT))
    roughness = backend.superpixel_means(scene.superpixels, backend.roughness(scene.working))
    texture = texture_weight * scene.xp.log(roughness + _LEAST_ROUGHNESS * LAB_UNITS)
    features = scene.stack(lightness, chroma, texture)
    offsets = features - scene.mean(features)
    return offsets / scene.xp.sqrt(scene.mean(offsets * offsets) + _LEAST_DEVIATION**2)


def _walks_to_border(scene: Scene, features: Array, border: Array) -> Array:
    """Return the root of the chance that a random walk ends on the border.

    A walk steps between like superpixels, and soon ends where it finds none.
    """
    xp, graph = scene.xp, scene.graph(join_border=True, two_hops=True)
    affinity = scene.backend.weigh_features(graph, features, _LEAST_STEP)
    stop = _STOP_CHANCE * scene.mean(affinity.degrees) + 1e-6
    chances = stop * scene.solve(affinity, affinity.degrees + stop, 1, border)
    return xp.sqrt(xp.maximum(chances, 0))


def _squared_length(vectors: Array) -> Array:
    squares = vectors * vectors
    return squares[:, :1] + _HEIGHT_WEIGHT * squares[:, 1:]
