"""The confidence: a logistic regression for the chance that a mask is right.

A mask is right if its IoU with the labelled subject is at least 0.5, so none is right in an image
without a subject. `python -m benchmarks.confidence` fits the weights.
"""

import math
from collections.abc import Iterator, Mapping
from types import ModuleType

from gpu_saliency.backends.confidence import MEASURES
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import Estimate


class Regression:
    def __init__(self, intercept: float, **weights: float) -> None:
        self.intercept, self.weights = intercept, weights

    def chance(self, measures: Mapping[str, Array], xp: ModuleType = math) -> Array:
        """Take numbers, or arrays of the library `xp`."""
        log_odds: Array | float = self.intercept
        for name, weight in self.weights.items():
            log_odds = log_odds + weight * measures[name]
        return 0.5 + 0.5 * xp.tanh(0.5 * log_odds)


# The weights depend on what is known of a map. backends/confidence.py lists the masks' measures.
ANY_MAP = Regression(-7.89, sharpness=7.41, distinctness=3.29, stability=4.34, offset=-6.89)
SCATTERED_MAP = Regression(-6.52, sharpness=3.62, distinctness=3.01, stability=3.85)
WITH_SEPARATION = Regression(
    -12.57, separation=8.53, sharpness=5.51, distinctness=2.08, stability=5.16, remoteness=-20.24
)
# A network also finds a subject that fills the frame or shares its background's colours, so only
# its patches are measured, in semantic/patches.py.
PATCHES = Regression(-3.36, seed_gap=0.77, similarity=-13.64, area=3.52)


def list_evidence(estimate: Estimate, measures: Array) -> list[Array]:
    """Return the tables that `rate` needs on the host, given those of `Backend.measure_masks`."""
    trust = None if estimate.background is None else estimate.background.trust
    own = estimate.separation if estimate.confidence is None else estimate.confidence
    return [table for table in (measures, own, trust) if table is not None]


def rate(estimate: Estimate, evidence: Iterator[Array]) -> list[float]:
    """Return each image's confidence, taking the tables of `list_evidence` from an iterator."""
    # For the few images of a call on a CPU, Python's numbers are several times faster than NumPy's.
    masks = [dict(zip(MEASURES, row, strict=True)) for row in next(evidence).tolist()]
    by_map = SCATTERED_MAP if estimate.regions.mask_rule.scattered else ANY_MAP
    if estimate.confidence is not None:
        rated = next(evidence).ravel().tolist()
    elif estimate.separation is not None:
        pairs = zip(masks, next(evidence).ravel().tolist(), strict=True)
        rated = [WITH_SEPARATION.chance(mask | {"separation": share}) for mask, share in pairs]
    else:
        rated = list(map(by_map.chance, masks))
    if estimate.background is None:
        return rated
    # A method's own evidence is for its map as it was before the plain-background step.
    rows = zip(rated, next(evidence).tolist(), masks, strict=True)
    return [max(own, trust / 255 * by_map.chance(mask)) for own, trust, mask in rows]
