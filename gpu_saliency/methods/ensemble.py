"""An ensemble of cues over one table of colour and texture."""

from dataclasses import dataclass

import numpy as np

from gpu_saliency.backends.constants import LAB_UNITS
from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch, Side
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import Estimate, within
from gpu_saliency.methods.scene import Scene, SuperpixelMethod
from gpu_saliency.methods.table_math import TableMath, fused

# In Lab units.
_MID_GREY = 50
_SHADOW_LIFT = 10  # added to L where it divides a and b, which are mostly noise near black
_LEAST_ROUGHNESS = 0.2  # about what rounding to 8 bits leaves on a smooth surface
_LEAST_DEVIATION = 5  # a feature that holds only noise is not stretched further

# As shares of the image's sides.
_LEAST_SPREAD = 0.03  # This is about half a superpixel.
_FARTHEST_OFFSET = 0.24  # This cap keeps a second object that lies far from the first.
_VOTING_RANGE = 0.2  # A vote's weight falls by a factor of e over this distance.

# These scale `falloff`: a walk should not leak out of an object, and a vote should reach all of it.
_WALK_FALLOFF = 1.4
_VOTING_FALLOFF = 0.8

_STOP_CHANCE = 0.008  # for each step of a walk, from a superpixel of the mean degree
_LEAST_EDGE_WEIGHT = 5e-5  # This floor lets walks from an outlier superpixel reach the border.
_HEIGHT_WEIGHT = 0.25  # Sky and land are wide bands, so spread in x says more than spread in y.
# The sigmoid's midpoint is at least this share of the way from the mean to the peak, because a
# small object leaves the standard deviation small.
_LEAST_RISE = 0.27
# Saliency this close to 0 or 1 is clipped, so that most neighbours are equal and quick to paint.
_SATURATION = 0.02


@dataclass(frozen=True, kw_only=True)
class Ensemble(SuperpixelMethod):
    """The default method: an object is cut off from the border, and similar regions lie near it.

    On a plain, smooth or transparent background, the subject is cut out pixel by pixel.

    Parameters
    ----------
    superpixels, compactness, slic_iterations, working_pixels, ignore_bars, solver_iterations
        As for every superpixel method, with its own defaults; see docs/methods.md.
    texture_weight : float
        The Lab distance that counts as much as a factor of e in roughness.
    falloff : float
        The similarity of two superpixels is exp(-falloff * d), for the distance d between their
        colours and textures, in standard deviations.
    walk_weight : float
        Weight of the cue that random walks from an object seldom end on the border.
    border_weight : float
        Weight of the cue that few superpixels similar to an object lie on the border.
    spread_weight : float
        Weight of the cue that superpixels similar to an object lie near its centre.
    bottom_weight : float
        How much the bottom counts as border. Subjects are cut off there far more than elsewhere.
    vote_weight : float
        Weight of the cue that similar superpixels nearby were salient in a first pass.
    centering_rounds : int
        How often the object's centre is estimated.
    smoothing : float
        How hard similar neighbours are drawn to the same saliency.
    threshold : float
        The map is 0.5 this many standard deviations above the mean, or higher for a small object.
    steepness : float
        Slope of the final sigmoid, for each standard deviation. Lower gives a softer map.
    plain_background : bool
        Cut the subject out pixel by pixel where the background is plain, smooth or transparent.

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Ensemble(steepness=3)).shape
    (400, 600)
    """

    revision = 4
    box_threshold = 0.02  # A subject that fills the frame scores high only in parts.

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
    plain_background: bool = True

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        estimate = super().estimate(backend, batch)
        return estimate.with_plain_background() if self.plain_background else estimate

    def rate(self, scene: Scene) -> Array:
        """Return values in [0, 1], so that a subclass can multiply them by a prior."""
        positions, sides = scene.positions, scene.superpixels.sides
        features = appearance(scene, self.texture_weight)
        del scene.working  # This frees GPU memory for the graphs.
        features, walk_features, border, moments = _cue_inputs(
            scene, features, positions, sides, self.falloff, self.bottom_weight
        )
        walks, on_border, spread, evidence = _weigh_cues(
            scene,
            *_walk_to_border(scene, walk_features, border),
            scene.similar_means(features, moments),
            positions,
            self.walk_weight,
            self.border_weight,
            self.spread_weight,
            self.centering_rounds,
        )
        smooth = scene.smoother(self.smoothing, features)
        sigmoid = self.threshold, self.steepness
        votes = scene.similar_means(
            *_voting_inputs(scene, smooth(evidence), features, positions, *sigmoid)
        )
        voted = _add_votes(scene, evidence, votes, self.vote_weight)
        smoothed, values, scene.separation = _to_saliency(scene, smooth(voted), evidence, *sigmoid)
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
        return values


def appearance(scene: Scene, texture_weight: float) -> Array:
    """Return lightness, a, b and the roughness across and down, in standard deviations."""
    backend = scene.backend
    roughness = backend.superpixel_means(scene.superpixels, backend.roughness(scene.working))
    return _standardize(scene, scene.colors, roughness, texture_weight)


@fused
def _standardize(math: TableMath, colors: Array, roughness: Array, texture_weight: float) -> Array:
    # Shade lowers a and b along with L, so their ratio varies less over one surface.
    chroma = colors[:, 1:] * ((_MID_GREY + _SHADOW_LIFT) / (colors[:, :1] + _SHADOW_LIFT))
    texture = texture_weight * math.xp.log(roughness + _LEAST_ROUGHNESS * LAB_UNITS)
    features = math.stack(colors[:, :1], chroma, texture)
    offsets = features - math.mean(features)
    return offsets / math.xp.sqrt(math.mean(offsets * offsets) + _LEAST_DEVIATION**2)


@fused
def _cue_inputs(
    math: TableMath, features: Array, positions: Array, sides: Array, falloff: float, bottom: float
) -> tuple[Array, Array, Array, Array]:
    """Return the features for similarity and for walks, the border weights, and the moments."""
    features = falloff * features
    border = math.xp.where(sides == int(Side.BOTTOM), bottom, (sides != 0).astype(np.float32))
    moments = math.stack(positions, _squared_length(positions), border)
    return features, _WALK_FALLOFF * features, border, moments


def _walk_to_border(scene: Scene, features: Array, border: Array) -> tuple[Array, Array]:
    """Return two factors whose product is the chance that a random walk ends on the border.

    A walk steps between similar superpixels, so it tends to stop inside an isolated region.
    """
    graph = scene.graph(join_border=True, two_hops=True)
    affinity = scene.backend.weigh_features(graph, features, _LEAST_EDGE_WEIGHT)
    stop_weight, diagonal = _stop_weights(scene, affinity.degrees)
    return stop_weight, scene.solve(affinity, diagonal, 1, border)


@fused
def _stop_weights(math: TableMath, degrees: Array) -> tuple[Array, Array]:
    stop_weight = _STOP_CHANCE * math.mean(degrees) + 1e-6
    return stop_weight, degrees + stop_weight


@fused
def _weigh_cues(
    math: TableMath,
    stop_weight: Array,
    border_visits: Array,
    similar: Array,
    positions: Array,
    walk_weight: float,
    border_weight: float,
    spread_weight: float,
    centering_rounds: int,
) -> tuple[Array, Array, Array, Array]:
    """Return the three cues against saliency, and the evidence for it that they give together.

    `similar` has the moments' means over similar superpixels: x, y, squared length, border weight.
    """
    xp = math.xp
    walks = xp.sqrt(xp.maximum(stop_weight * border_visits, 0))
    on_border = xp.sqrt(similar[:, 3:])
    cues = -walk_weight * walks - border_weight * on_border

    centers = similar[:, :2]
    variances = similar[:, 2:3] - _squared_length(centers) + _LEAST_SPREAD**2
    evidence = math.stretch(cues)
    for _ in range(centering_rounds):
        # The power lets only the strongest evidence decide where the object is.
        offsets = centers - math.mean(positions, evidence**8)
        offsets = xp.clip(offsets, -_FARTHEST_OFFSET, _FARTHEST_OFFSET)
        spread = xp.sqrt(variances + _squared_length(offsets))
        evidence = math.stretch(cues - spread_weight * spread)
    return walks, on_border, spread, evidence


@fused
def _voting_inputs(
    math: TableMath,
    draft: Array,
    features: Array,
    positions: Array,
    threshold: float,
    steepness: float,
) -> tuple[Array, Array]:
    """Return the features whose similarity weighs the votes, and each superpixel's vote."""
    votes = math.stretch(_sigmoid(math, math.stretch(draft), threshold, steepness / 2))
    return math.stack(_VOTING_FALLOFF * features, positions / _VOTING_RANGE), votes


@fused
def _add_votes(math: TableMath, evidence: Array, votes: Array, weight: float) -> Array:
    return evidence + weight * votes


@fused
def _to_saliency(
    math: TableMath, smoothed: Array, evidence: Array, threshold: float, steepness: float
) -> tuple[Array, Array, Array]:
    """Return the smoothed evidence in [0, 1], the saliency, and how well the cues separate.

    The last is the share of the raw evidence's variance that the saliency explains.
    """
    smoothed = math.stretch(smoothed)
    values = math.stretch(_sigmoid(math, smoothed, threshold, steepness))
    saliency = math.xp.clip((values - _SATURATION) / (1 - 2 * _SATURATION), 0, 1)
    return smoothed, saliency, _squared_correlation(math, evidence, saliency)


def _squared_correlation(math: TableMath, one: Array, other: Array) -> Array:
    one, other = one - math.mean(one), other - math.mean(other)
    covariance = math.mean(one * other)
    return covariance * covariance / (math.mean(one * one) * math.mean(other * other) + 1e-9)


def _sigmoid(math: TableMath, values: Array, threshold: float, steepness: float) -> Array:
    xp, mean = math.xp, math.mean(values)
    offsets = values - mean
    deviation = xp.sqrt(math.mean(offsets * offsets) + 1e-6)
    rise = xp.maximum(threshold * deviation, _LEAST_RISE * (1 - mean))
    # Once stretched, this is the logistic function, and it cannot overflow.
    return xp.tanh(steepness / 2 * (offsets - rise) / deviation)


def _squared_length(vectors: Array) -> Array:
    squares = vectors * vectors
    return squares[:, :1] + _HEIGHT_WEIGHT * squares[:, 1:]
