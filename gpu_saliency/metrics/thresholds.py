"""Every measure that needs only two histograms: the map on the object and on the background."""

from dataclasses import dataclass

import numpy as np

from gpu_saliency.metrics.arrays import Floats
from gpu_saliency.metrics.value_counts import ValueCounts

LEVELS = 256
BETA_SQUARED = 0.3


@dataclass(frozen=True)
class ThresholdScores:
    """One image's results. Entry t of a curve is for the pixels at level t and above."""

    precision: Floats
    recall: Floats
    false_positive_rate: Floats
    e_curve: Floats
    adaptive_e_measure: float
    adaptive_precision: float
    adaptive_recall: float
    mae: float
    auc: float | None


def f_measure(precision: Floats | float, recall: Floats | float) -> Floats:
    denominator = BETA_SQUARED * np.asarray(precision) + recall
    return (1 + BETA_SQUARED) * precision * recall / np.where(denominator > 0, denominator, 1)


def enhanced_alignment(
    true_positives: Floats, false_positives: Floats, positives: float, negatives: float
) -> Floats:
    """Return the E-measure (Fan et al., IJCAI 2018) of binary maps, from their pixel counts."""
    total = positives + negatives
    # The axes are: off or on in the mask, off or on in the map, and the maps.
    counts = np.array(
        [
            [negatives - false_positives, false_positives],
            [positives - true_positives, true_positives],
        ]
    )
    if positives and negatives:
        mask_bias = np.arange(2)[:, None, None] - positives / total
        map_bias = np.arange(2)[:, None] - (true_positives + false_positives) / total
        alignment = 2 * mask_bias * map_bias / (mask_bias**2 + map_bias**2)
        sums = (counts * (1 + alignment) ** 2 / 4).sum(axis=(0, 1))
    else:
        sums = counts[0, 0] + counts[1, 1]
    # The authors' code, and so every published figure, divides by one less than the pixels.
    return np.asarray(np.minimum(sums / max(total - 1, 1), 1))


def threshold_scores(value_counts: ValueCounts) -> ThresholdScores:
    counts, sums = np.zeros((2, LEVELS)), np.zeros(2)
    for _, values, *by_class in value_counts:
        levels = (values * (LEVELS - 1)).astype(np.intp)
        counts += [np.bincount(levels, pixels, LEVELS) for pixels in by_class]
        sums += [(values * pixels).sum() for pixels in by_class]
    true_positives, false_positives = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    (sum_inside, sum_outside), positives, negatives = sums, true_positives[0], false_positives[0]
    recall = true_positives / max(positives, 1)
    false_positive_rate = false_positives / max(negatives, 1)
    area = -np.trapezoid(np.append(recall, 0), np.append(false_positive_rate, 0))

    adaptive_threshold = min(2 * (sum_inside + sum_outside) / (positives + negatives), 1)
    adaptive_true = adaptive_false = 0.0
    for _, values, inside, outside in value_counts:
        adaptive_true += inside[values >= adaptive_threshold].sum()
        adaptive_false += outside[values >= adaptive_threshold].sum()
    alignments = enhanced_alignment(
        np.append(true_positives, adaptive_true),
        np.append(false_positives, adaptive_false),
        positives,
        negatives,
    )
    return ThresholdScores(
        precision=true_positives / np.maximum(true_positives + false_positives, 1),
        recall=recall,
        false_positive_rate=false_positive_rate,
        e_curve=alignments[:-1],
        adaptive_e_measure=float(alignments[-1]),
        adaptive_precision=float(adaptive_true / max(adaptive_true + adaptive_false, 1)),
        adaptive_recall=float(adaptive_true / max(positives, 1)),
        mae=float((positives - sum_inside + sum_outside) / (positives + negatives)),
        auc=abs(float(area)) if positives and negatives else None,
    )
