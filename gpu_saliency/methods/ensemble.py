"""An ensemble of cues over one table of colour and texture."""

from dataclasses import dataclass

from gpu_saliency.arrays import Array
from gpu_saliency.backends.constants import LAB_UNITS
from gpu_saliency.methods.base import within
from gpu_saliency.methods.scene import Scene, SuperpixelMethod

_LEAST_ROUGHNESS = 0.2  # Lab units: about what rounding to 8 bits leaves on a smooth surface
_LEAST_DEVIATION = 5.0  # Lab units: a feature that holds only noise is not stretched further
_LEAST_SPREAD = 0.03  # of the image: half a superpixel
_BORDER_SHARPNESS = 1.5
_SMOOTH_SHARPNESS = 0.75
_LEAST_WEIGHT = 0.003  # keeps a lone odd superpixel tied to its neighbours
_LEAST_RISE = 0.25
_STOP = 0.005
_MOST_REDNESS = 2
_VERTICAL = 0.25
_FIRST_STEEPNESS = 4
_REACH = 0.2
_AGREEMENT = 2


@dataclass(frozen=True, kw_only=True)
class Ensemble(SuperpixelMethod):
    """The most accurate method: an object is unlike the border, and its like lie close together.

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Ensemble(redness_weight=0)).shape
    (400, 600)
    """

    texture_weight: float = within(10.0, 0, 100)
    falloff: float = within(3.0, 0, 10)
    spread_weight: float = within(3.0, 0, 100)
    redness_weight: float = within(0.05, 0, 100)
    centering_rounds: int = within(3, 0, 10)
    smoothing: float = within(20.0, 0, 100)
    threshold: float = within(0.7, 0, 10)
    steepness: float = within(6.0, 0.1, 100)

    def rate(self, scene: Scene) -> Array:
        features = self._features(scene)
        scaled = self.falloff * features
        apart = _apart_from_border(scene, _BORDER_SHARPNESS * scaled)
        evidence = apart + self.redness_weight * scene.xp.clip(
            features[:, 1:2], -_MOST_REDNESS, _MOST_REDNESS
        )
        evidence, spread = self._less_spread(scene, scaled, evidence)
        affinity = scene.backend.weigh_features(
            scene.graph(), _SMOOTH_SHARPNESS * scaled, _LEAST_WEIGHT
        )
        diagonal = self.smoothing * affinity.degrees + scene.present
        smoothed = scene.solve(affinity, diagonal, self.smoothing, scene.stretch(evidence))
        margin = self._margin(scene, smoothed)
        first = _soft_step(scene, _FIRST_STEEPNESS * margin) * scene.present
        agreed = scene.solve(affinity, diagonal, self.smoothing, first)
        scene.stages.update(
            {"apart from the border": apart, "spread": spread, "smoothed": smoothed}
        )
        return _soft_step(scene, self.steepness * self._margin(scene, margin + _AGREEMENT * agreed))

    def _features(self, scene: Scene) -> Array:
        """Return L, a, b and the texture across and down, each in its standard deviations."""
        backend, xp = scene.backend, scene.xp
        roughness = backend.superpixel_means(scene.superpixels, backend.roughness(scene.working))
        texture = self.texture_weight * xp.log(roughness + _LEAST_ROUGHNESS * LAB_UNITS)
        features = scene.stack(scene.superpixels.colors, texture)
        offsets = features - scene.mean(features)
        return offsets / xp.sqrt(scene.mean(offsets * offsets) + _LEAST_DEVIATION**2)

    def _less_spread(self, scene: Scene, features: Array, evidence: Array) -> tuple[Array, Array]:
        backend, xp, positions = scene.backend, scene.xp, scene.superpixels.positions
        moments = backend.similar_means(
            features, scene.stack(positions, positions * positions), scene.present
        )
        means = moments[:, :2]
        variances = moments[:, 2:] - means * means + _LEAST_SPREAD**2
        total, spread = evidence, scene.present
        for _ in range(self.centering_rounds):
            offsets = means - backend.mean(positions, scene.stretch(total) ** 4)
            squares = variances + xp.minimum(offsets * offsets, _REACH**2)
            spread = xp.sqrt(squares[:, :1] + _VERTICAL * squares[:, 1:])
            total = evidence - self.spread_weight * spread
        return total, spread

    def _margin(self, scene: Scene, values: Array) -> Array:
        """Return how many standard deviations each value lies above the image's threshold."""
        xp, values = scene.xp, scene.stretch(values)
        mean = scene.mean(values)
        offsets = values - mean
        deviation = xp.sqrt(scene.mean(offsets * offsets) + 1e-6)
        rise = xp.maximum(self.threshold * deviation, _LEAST_RISE * (1 - mean))
        return (offsets - rise) / deviation


def _apart_from_border(scene: Scene, features: Array) -> Array:
    graph = scene.graph(join_border=True, two_hops=True)
    affinity = scene.backend.weigh_features(graph, features, 0)
    stop = _STOP * scene.mean(affinity.degrees) + 1e-6
    shares = scene.solve(affinity, affinity.degrees + stop, 1, scene.border)
    return scene.stretch(-scene.xp.sqrt(scene.xp.maximum(shares, 0)))


def _soft_step(scene: Scene, values: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * scene.xp.tanh(0.5 * values)
