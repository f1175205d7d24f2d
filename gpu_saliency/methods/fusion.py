"""The fusion of foreground and background priors."""

from dataclasses import dataclass

from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import within
from gpu_saliency.methods.ranking import Ranker, RankingMethod
from gpu_saliency.methods.scene import Scene, sum_of_rows

# Lab units. Without it, rounding decides which superpixels of a plain border are seeds.
_BORDER_TOLERANCE = 0.001


@dataclass(frozen=True, kw_only=True)
class Fusion(RankingMethod):
    """Rank superpixels from surrounded seeds and from the border, and fuse.

    Parameters
    ----------
    superpixels, compactness, slic_iterations, working_pixels, ignore_bars, solver_iterations, \
alpha, falloff, damping
        As for every method that ranks superpixels; see docs/methods.md.
    typical_background : bool
        Seed the background from the border's typical colours. Eq. 5 and 6 take its outliers.
    intersect : bool
        Seed the combined map where both maps are salient, rather than where either is.
    normalize_geodesics : bool
        Make Eq. 8 a weighted mean. As a sum it rewards large flat regions.
    geodesic_scale : float
        The sigma of Eq. 8, in standard deviations of the edge lengths.

    References
    ----------
    K. Huang, C. Zhu and G. Li, "Robust Saliency Detection via Fusing Foreground and Background
    Priors".

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Fusion(superpixels=500)).shape
    (400, 600)
    """

    revision = 3

    typical_background: bool = True
    intersect: bool = True
    normalize_geodesics: bool = True
    geodesic_scale: float = within(0.5, 0, 100)

    def rate(self, scene: Scene) -> Array:
        rank = Ranker(scene, self)
        surroundedness = scene.surroundedness()
        foreground_seeds = _graded(surroundedness, scene.mean(surroundedness), scene.present)
        background_seeds = self._background_seeds(scene)
        ranks = rank(scene.stack(foreground_seeds, background_seeds))  # Eq. 3
        foreground, background = ranks[:, :1], scene.present - ranks[:, 1:]  # Eq. 7
        combined = rank(self._combined_seeds(scene, foreground, background))
        scene.stages.update(
            {
                "surroundedness": surroundedness,
                "foreground seeds": foreground_seeds,
                "background seeds": background_seeds,
                "foreground": foreground,
                "background": background,
                "combined": combined,
            }
        )
        return self._refine(scene, combined)

    def _background_seeds(self, scene: Scene) -> Array:
        colors, border = scene.superpixels.colors, scene.border
        offsets = colors - scene.backend.mean(colors, border)
        distances = scene.xp.sqrt(sum_of_rows(offsets * offsets))
        usual = scene.backend.mean(distances, border)
        if self.typical_background:
            return border - _graded(distances, usual + _BORDER_TOLERANCE, border)
        return _graded(distances, usual, border)  # Eq. 5 and 6

    def _combined_seeds(self, scene: Scene, foreground: Array, background: Array) -> Array:
        salient = scene.above_mean(scene.stack(foreground, background))
        by_foreground, by_background = salient[:, :1], salient[:, 1:]
        if not self.intersect:
            return scene.xp.maximum(by_foreground, by_background)
        both = by_foreground * by_background
        return scene.xp.where(scene.mean(both) > 0, both, by_foreground)

    def _refine(self, scene: Scene, combined: Array) -> Array:
        """Apply Eq. 8 and 9, along paths between touching superpixels."""
        graph = scene.graph()
        sigma = scene.xp.maximum(self.geodesic_scale * graph.deviation, 1)
        sums = scene.backend.geodesic_sums(
            graph, scene.stack(combined, scene.present), sigma, scene.each_image(0)
        )
        if self.normalize_geodesics:
            return sums[:, :1] / scene.xp.maximum(sums[:, 1:], 1)
        return sums[:, :1]


def _graded(values: Array, mean: Array, members: Array) -> Array:
    """Return 1 from twice the mean and 0.5 from the mean: the strong and weak seeds of Eq. 1, 2."""
    half = members * 0.5
    return (values >= mean) * half + (values >= 2 * mean) * half


FUSION_PAPER = Fusion(
    damping=0,
    typical_background=False,
    intersect=False,
    normalize_geodesics=False,
    geodesic_scale=1,
)
