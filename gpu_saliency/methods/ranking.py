"""Manifold ranking (Zhou et al., NIPS 2003) on the graph of Yang et al. (CVPR 2013)."""

import dataclasses
from dataclasses import dataclass

from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import within
from gpu_saliency.methods.scene import Scene, SuperpixelMethod


@dataclass(frozen=True, kw_only=True)
class RankingMethod(SuperpixelMethod):
    """The parameters of manifold ranking.

    Parameters
    ----------
    alpha : float
        How far a seed's rank spreads.
    falloff : float
        An edge weighs exp(-falloff * d), where d is its Lab distance stretched to [0, 1].
    damping : float
        This share of the mean degree is added to every degree, so that a seed with weak edges
        cannot outshine the object.
    """

    alpha: float = within(0.99, 0, 0.999)
    falloff: float = within(10.0, 0, 30)
    damping: float = within(0.015, 0, 10)


class Ranker:
    """Solves (D + damping mean(D) I - alpha W) g = y on one scene, for any seeds y."""

    def __init__(self, scene: Scene, method: RankingMethod, features: Array | None = None) -> None:
        """An edge's length is the distance between its ends' `features`, or else their colours."""
        if features is None:
            graph = scene.graph(join_border=True, two_hops=True)
        else:
            nodes = dataclasses.replace(scene.superpixels, colors=_standardized(scene, features))
            graph = scene.backend.connect(nodes, True, True)
        scale = method.falloff / scene.xp.maximum(graph.longest - graph.shortest, 1e-3)
        self._scene, self._alpha = scene, method.alpha
        self._affinity = scene.backend.weigh(graph, graph.shortest, scale, power=1, floor=0)
        degrees = self._affinity.degrees
        self._diagonal = degrees + method.damping * scene.mean(degrees)

    def __call__(self, seeds: Array) -> Array:
        """Rank the superpixels by each row of seeds, stretched to [0, 1]."""
        ranks = self._scene.solve(self._affinity, self._diagonal, self._alpha, seeds)
        return self._scene.stretch(ranks)


def _standardized(scene: Scene, features: Array) -> Array:
    """Centre features of any scale, and divide them by the root of their total variance."""
    offsets = features - scene.mean(features)
    variances = scene.mean(offsets * offsets).swapaxes(1, 2)
    total = scene.backend.mean(variances, scene.xp.ones_like(variances)) * features.shape[1]
    return offsets / scene.xp.sqrt(total + 1e-30)
