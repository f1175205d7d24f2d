"""Every measure that needs only two histograms: the map on the object and on the background."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.metrics.inputs import Floats, Mask, stretched

LEVELS = 256
BETA_SQUARED = 0.3


@dataclass(frozen=True)
class Thresholded:
    """One image's results. Entry t of a curve is for the pixels at level t and above."""

    precision: Floats
    recall: Floats
    false_positive_rate: Floats
    adaptive_precision: float
    adaptive_recall: float
    mae: float
    auc: float | None


def f_measure(precision: Floats | float, recall: Floats | float) -> Floats:
    denominator = BETA_SQUARED * np.asarray(precision) + recall
    return (1 + BETA_SQUARED) * precision * recall / np.where(denominator > 0, denominator, 1)


def threshold(saliency: NDArray[Any], mask: Mask) -> Thresholded:
    values, inside, outside = _tally(saliency, mask)
    positives, negatives = inside.sum(), outside.sum()

    levels = (values * (LEVELS - 1)).astype(np.intp)
    hits = np.bincount(levels, inside, LEVELS)[::-1].cumsum()[::-1]
    false_alarms = np.bincount(levels, outside, LEVELS)[::-1].cumsum()[::-1]
    recall = hits / max(positives, 1)
    false_positive_rate = false_alarms / max(negatives, 1)
    area = -np.trapezoid(np.append(recall, 0), np.append(false_positive_rate, 0))

    sum_inside, sum_outside = (values * inside).sum(), (values * outside).sum()
    chosen = values >= min(2 * (sum_inside + sum_outside) / mask.size, 1)
    chosen_hits = inside[chosen].sum()
    return Thresholded(
        precision=hits / np.maximum(hits + false_alarms, 1),
        recall=recall,
        false_positive_rate=false_positive_rate,
        adaptive_precision=float(chosen_hits / max(chosen_hits + outside[chosen].sum(), 1)),
        adaptive_recall=float(chosen_hits / max(positives, 1)),
        mae=float((positives - sum_inside + sum_outside) / mask.size),
        auc=abs(float(area)) if positives and negatives else None,
    )


def _tally(saliency: NDArray[Any], mask: Mask) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
    """Return stretched values, and how many object and background pixels have each."""
    if saliency.dtype.kind == "f":
        return stretched(saliency).ravel(), mask.ravel(), ~mask.ravel()
    everywhere = np.bincount(saliency.ravel())
    inside = np.bincount(saliency[mask], minlength=everywhere.size)
    used = np.flatnonzero(everywhere)
    return stretched(used.astype(saliency.dtype)), inside[used], (everywhere - inside)[used]
