"""RBD: saliency optimisation from robust background detection."""

import math
from dataclasses import dataclass

from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import within
from gpu_saliency.methods.scene import Scene, SuperpixelMethod


@dataclass(frozen=True, kw_only=True)
class Rbd(SuperpixelMethod):
    """A classic baseline: regions well connected to the border are background.

    Parameters
    ----------
    superpixels, compactness, slic_iterations, working_pixels, ignore_bars, solver_iterations
        As for every superpixel method; see docs/methods.md.
    geodesic_sigma : float
        The path length, in Lab units, over which superpixels count as one region.
    contrast_sigma : float
        The share of the image over which contrast is summed.
    smoothness_sigma : float
        The Lab distance over which neighbours are drawn to the same saliency.
    background_weight : float
        How hard the background is drawn to 0.

    References
    ----------
    W. Zhu, S. Liang, Y. Wei and J. Sun, "Saliency Optimization from Robust Background Detection",
    CVPR 2014.

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Rbd(geodesic_sigma=10)).shape
    (400, 600)
    """

    revision = 4

    geodesic_sigma: float = within(7.0, 0.1, 100)
    contrast_sigma: float = within(0.4, 0.05, 10)
    smoothness_sigma: float = within(10.0, 0.1, 100)
    background_weight: float = within(5.0, 0.1, 100)

    def rate(self, scene: Scene) -> Array:
        background = self._background(scene)
        contrast = scene.stretch(
            scene.backend.contrast(scene.superpixels, background, self.contrast_sigma)
        )
        foreground = contrast * scene.above_mean(contrast)
        scene.stages.update({"background": background, "foreground": foreground})
        return optimize(
            scene, foreground, self.background_weight * background, self.smoothness_sigma
        )

    def _background(self, scene: Scene) -> Array:
        """Rate each region by its length along the border over the root of its area."""
        graph = scene.graph(join_border=True)
        sums = scene.backend.geodesic_sums(
            graph,
            scene.stack(scene.border, scene.present),
            scene.each_image(self.geodesic_sigma),
            graph.mean_shortest,
        )
        squared_connectivity = sums[:, :1] * sums[:, :1] / scene.xp.maximum(sums[:, 1:], 1)
        return 1 - scene.xp.exp(squared_connectivity * -0.5)


def optimize(scene: Scene, foreground: Array, background: Array, sigma: float) -> Array:
    """Draw the foreground to 1, the background to 0 and similar neighbours together."""
    affinity = scene.backend.weigh(
        scene.graph(join_border=True),
        scene.each_image(0),
        scene.each_image(1 / (math.sqrt(2) * sigma)),
        power=2,
        floor=0.1,
    )
    return scene.solve(affinity, affinity.degrees + background + foreground, 1, foreground)
