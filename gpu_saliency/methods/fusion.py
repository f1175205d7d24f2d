"""The fusion of foreground and background priors."""

from dataclasses import dataclass

from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import within
from gpu_saliency.methods.ranking import Ranker, RankingMethod
from gpu_saliency.methods.scene import Scene
from gpu_saliency.methods.table_math import TableMath, fused

# Without this slack, in Lab units, rounding decides which superpixels of a plain border are seeds.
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

    revision = 4

    typical_background: bool = True
    intersect: bool = True
    normalize_geodesics: bool = True
    geodesic_scale: float = within(0.5, 0, 100)

    def rate(self, scene: Scene) -> Array:
        rank = Ranker(scene, self)
        surroundedness = scene.surroundedness()
        seeds = _first_seeds(
            scene, surroundedness, scene.colors, scene.border, self.typical_background
        )
        foreground, background, salient = _combine(scene, rank(seeds), self.intersect)  # Eq. 3
        combined = rank(salient)
        scene.stages.update(
            {
                "surroundedness": surroundedness,
                "foreground seeds": seeds[:, :1],
                "background seeds": seeds[:, 1:],
                "foreground": foreground,
                "background": background,
                "combined": combined,
            }
        )
        return self._refine(scene, combined)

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


@fused
def _first_seeds(
    math: TableMath, surroundedness: Array, colors: Array, border: Array, typical_background: bool
) -> Array:
    """Return the foreground's seeds and the background's, as two rows."""
    foreground = _seed_strengths(surroundedness, math.mean(surroundedness), math.present)
    distances = math.distance(colors, math.mean(colors, border))
    mean_distance = math.mean(distances, border)
    if typical_background:
        background = border - _seed_strengths(distances, mean_distance + _BORDER_TOLERANCE, border)
    else:
        background = _seed_strengths(distances, mean_distance, border)  # Eq. 5 and 6
    return math.stack(foreground, background)


@fused
def _combine(math: TableMath, ranks: Array, intersect: bool) -> tuple[Array, Array, Array]:
    """Return the saliency by each kind of seed, and the seeds that the two give together."""
    foreground, background = ranks[:, :1], math.present - ranks[:, 1:]  # Eq. 7
    by_foreground, by_background = math.above_mean(foreground), math.above_mean(background)
    if not intersect:
        return foreground, background, math.xp.maximum(by_foreground, by_background)
    both = by_foreground * by_background
    return foreground, background, math.xp.where(math.mean(both) > 0, both, by_foreground)


def _seed_strengths(values: Array, mean: Array, members: Array) -> Array:
    """Apply Eq. 1 and 2: 1 at or above twice the mean, 0.5 at or above the mean, and else 0."""
    half = members * 0.5
    return (values >= mean) * half + (values >= 2 * mean) * half


FUSION_PAPER = Fusion(
    damping=0,
    typical_background=False,
    intersect=False,
    normalize_geodesics=False,
    geodesic_scale=1,
)
