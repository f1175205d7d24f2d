"""Each measure alone, for one map and its mask. `evaluate` gives all of them for a dataset."""

from typing import Any

from gpu_saliency.metrics.arrays import Floats
from gpu_saliency.metrics.boundary import boundary_score
from gpu_saliency.metrics.inputs import as_pair
from gpu_saliency.metrics.structure import structure_score
from gpu_saliency.metrics.thresholds import f_measure, threshold_scores
from gpu_saliency.metrics.value_counts import ValueCounts
from gpu_saliency.metrics.weighted import weighted_score


def mae(saliency: Any, mask: Any) -> float:
    """Return the mean absolute error of a map. Lower is better.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(gs.metrics.mae([[0.0, 0.8, 0.4, 1.0]], [[0, 0, 1, 1]]), 3)
    0.35
    """
    return threshold_scores(ValueCounts(as_pair(saliency, mask))).mae


def precision_recall(saliency: Any, mask: Any) -> tuple[Floats, Floats]:
    """Return a map's precision-recall curve.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    precision, recall : arrays of shape (256,)
        Entry t is for the pixels at level t and above.

    Examples
    --------
    >>> precision, recall = gs.metrics.precision_recall([[0.0, 0.8, 0.4, 1.0]], [[0, 0, 1, 1]])
    >>> float(precision[255]), float(recall[255])
    (1.0, 0.5)
    """
    result = threshold_scores(ValueCounts(as_pair(saliency, mask)))
    return result.precision, result.recall


def max_f(saliency: Any, mask: Any) -> float:
    """Return a map's F (beta squared = 0.3) at the best of 256 thresholds.

    A dataset's max F takes one threshold for all of its maps, so it is not the mean of these.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(gs.metrics.max_f([[0.0, 0.8, 0.4, 1.0]], [[0, 0, 1, 1]]), 3)
    0.812
    """
    return float(f_measure(*precision_recall(saliency, mask)).max())


def adaptive_f(saliency: Any, mask: Any) -> float:
    """Return a map's F (beta squared = 0.3) at twice its mean, or at 1 if that is lower.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(gs.metrics.adaptive_f([[0.0, 0.8, 0.4, 1.0]], [[0, 0, 1, 1]]), 3)
    0.812
    """
    result = threshold_scores(ValueCounts(as_pair(saliency, mask)))
    return float(f_measure(result.adaptive_precision, result.adaptive_recall))


def auc(saliency: Any, mask: Any) -> float | None:
    """Return the area under a map's ROC curve over 256 thresholds.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float or None
        None for an empty or a full mask, which has no such curve.

    Examples
    --------
    >>> round(gs.metrics.auc([[0.0, 0.8, 0.4, 1.0]], [[0, 0, 1, 1]]), 3)
    0.75
    """
    return threshold_scores(ValueCounts(as_pair(saliency, mask))).auc


def s_measure(saliency: Any, mask: Any) -> float:
    """Return a map's structure measure (Fan et al., ICCV 2017).

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(gs.metrics.s_measure(np.eye(8), np.eye(8)), 3)
    1.0
    """
    return structure_score(ValueCounts(as_pair(saliency, mask)))


def weighted_f(saliency: Any, mask: Any) -> float:
    """Return a map's weighted F (Margolin et al., CVPR 2014).

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> gs.metrics.weighted_f(np.eye(8), np.eye(8))
    1.0
    """
    return weighted_score(ValueCounts(as_pair(saliency, mask)))


def e_measure(saliency: Any, mask: Any) -> float:
    """Return a map's enhanced alignment (Fan et al., IJCAI 2018), averaged over 256 thresholds.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> round(gs.metrics.e_measure(np.eye(100), np.eye(100)), 3)
    0.997
    """
    return float(threshold_scores(ValueCounts(as_pair(saliency, mask))).e_curve.mean())


def boundary_f(saliency: Any, mask: Any) -> float:
    """Return the F-score of a map's outline at 0.5, within 2 pixels of its mask's outline.

    Parameters
    ----------
    saliency, mask : arrays of shape (H, W), or paths
        As for `evaluate`.

    Returns
    -------
    float

    Examples
    --------
    >>> mask = np.pad(np.ones((20, 20)), 10)
    >>> [round(gs.metrics.boundary_f(np.roll(mask, shift, axis=1), mask), 2) for shift in (2, 5)]
    [1.0, 0.5]
    """
    return boundary_score(as_pair(saliency, mask))
