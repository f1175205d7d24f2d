"""FASA: fast, accurate and size-aware salient object detection."""

from dataclasses import dataclass

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch, ColorModel
from gpu_saliency.methods.base import Estimate, Method, within
from gpu_saliency.methods.regions import ColorRectangles, ColorRegions


@dataclass(frozen=True, kw_only=True)
class Fasa(Method):
    """The fastest method: colours that stand out and are spread like an object are salient.

    Parameters
    ----------
    bins : int
        Steps in each Lab channel's range.
    sigma : float
        Width of the colour weights in Eq. 3, in Lab units.
    adaptive_sigma : bool
        Cap `sigma` at a quarter of the colours' range, for faint images.
    coverage : float
        Share of the pixels whose colours are kept; rarer colours join the nearest kept one.
    heavy_tails : bool
        Replace the Gaussian of Eq. 9, under which a small object loses to the background.
    probability_floor : float
        Added to every colour's probability, whose peak is 1.
    object_threshold : float
        Colours more salient than this make objects. With `group_objects`, fainter ones may too.
    group_objects : bool
        Make objects of the mask's components, merging those whose boxes overlap. Otherwise each
        colour gives its own rectangle of Eq. 4.

    References
    ----------
    G. Yildirim and S. Süsstrunk, "FASA: Fast, Accurate, and Size-Aware Salient Object Detection".

    Examples
    --------
    >>> gs.saliency(data.coffee(), gs.Fasa(sigma=12)).shape
    (400, 600)
    """

    revision = 4

    bins: int = within(8, 2, 16)
    sigma: float = within(16.0, 0.1, 1000)
    adaptive_sigma: bool = True
    coverage: float = within(1.0, 0.01, 1)
    heavy_tails: bool = True
    probability_floor: float = within(0.002, 0, 1)
    object_threshold: float = within(0.5, 0, 1)
    group_objects: bool = True

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        histogram = backend.histogram(batch, self.bins)
        model = ColorModel(
            sigma=self.sigma,
            sigma_per_range=0.25 if self.adaptive_sigma else 1e6,
            coverage=self.coverage,
            heavy_tails=self.heavy_tails,
            probability_floor=self.probability_floor,
        )
        ratings = backend.rate_colors(batch, histogram, model)
        # A flat image's bins all get weight 0, so that its noise is not stretched into an object.
        members = histogram.sums[:, :1].astype(np.float32)
        members *= backend.has_structure(batch, batch.windows)
        kind = ColorRegions if self.group_objects else ColorRectangles
        regions = kind(backend, batch, histogram, ratings, members, self.object_threshold)
        stages = {"probability": ratings.probability, "contrast": ratings.contrast}
        return Estimate(regions, regions.stretch(ratings.saliency), stages)


FASA_PAPER = Fasa(
    adaptive_sigma=False,
    coverage=0.95,
    heavy_tails=False,
    probability_floor=0,
    object_threshold=0.75,
    group_objects=False,
)
