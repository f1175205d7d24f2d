"""Score saliency maps against ground-truth masks, by the protocol of PySODMetrics.

Examples
--------
>>> mask = np.zeros((30, 40), bool)
>>> mask[10:20, 10:30] = True
>>> gs.metrics.evaluate([mask], [mask]).max_f
1.0
"""

from gpu_saliency.metrics.boxes import detection_rate, mask_boxes
from gpu_saliency.metrics.evaluation import evaluate
from gpu_saliency.metrics.masks import as_mask, read_mask
from gpu_saliency.metrics.measures import (
    adaptive_f,
    auc,
    boundary_f,
    e_measure,
    mae,
    max_f,
    precision_recall,
    s_measure,
    weighted_f,
)
from gpu_saliency.metrics.plot import plot_curves
from gpu_saliency.metrics.scores import Scores

__all__ = [
    "Scores",
    "adaptive_f",
    "as_mask",
    "auc",
    "boundary_f",
    "detection_rate",
    "e_measure",
    "evaluate",
    "mae",
    "mask_boxes",
    "max_f",
    "plot_curves",
    "precision_recall",
    "read_mask",
    "s_measure",
    "weighted_f",
]
