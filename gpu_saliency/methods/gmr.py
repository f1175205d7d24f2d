"""GMR: saliency by graph-based manifold ranking."""

from dataclasses import dataclass

import numpy as np

from gpu_saliency.backends.tables import Side
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.ranking import Ranker, RankingMethod
from gpu_saliency.methods.scene import Scene


@dataclass(frozen=True, kw_only=True)
class Gmr(RankingMethod):
    """A classic baseline: rank from each side, then again from the regions unlike all four.

    It has the parameters of every method that ranks superpixels; see docs/methods.md.

    References
    ----------
    C. Yang, L. Zhang, H. Lu, X. Ruan and M.-H. Yang, "Saliency Detection via Graph-Based Manifold
    Ranking", CVPR 2013.

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Gmr(alpha=0.95)).shape
    (400, 600)
    """

    revision = 4

    def rate(self, scene: Scene) -> Array:
        rank = Ranker(scene, self)
        unlike_sides = unlike_every_side(scene, rank(side_seeds(scene)))
        seeds = scene.above_mean(unlike_sides)
        scene.stages.update({"unlike the sides": unlike_sides, "foreground seeds": seeds})
        return rank(seeds)


def side_seeds(scene: Scene) -> Array:
    bits = scene.stack(*(scene.superpixels.sides & int(side) for side in Side))
    return (bits != 0).astype(np.float32)


def unlike_every_side(scene: Scene, ranks: Array) -> Array:
    unlike = scene.present - ranks
    return unlike[:, 0:1] * unlike[:, 1:2] * unlike[:, 2:3] * unlike[:, 3:4]
