"""All the measures over a dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from statistics import fmean
from typing import Any

import numpy as np

from gpu_saliency.metrics.boxes import MAX_BOXES, boxes_needed, share_found
from gpu_saliency.metrics.inputs import Floats, as_pair, stretched
from gpu_saliency.metrics.spatial import structure_score, weighted_score
from gpu_saliency.metrics.thresholds import Thresholded, f_measure, threshold


@dataclass(frozen=True)
class Scores:
    """How well a set of maps matches its masks. Each score is a mean over the images.

    Attributes
    ----------
    count : int
        The number of images.
    mae : float
        Mean absolute error: the only score where lower is better.
    max_f : float
        The highest point of `f_curve`.
    pooled_max_f : float
        The highest F of `precision_curve` and `recall_curve`, which many papers call max F.
    adaptive_f, adaptive_precision, adaptive_recall : float
        With each map cut at twice its mean.
    auc : float or None
        Area under the ROC curve, over the images that have both object and background.
    s_measure, weighted_f : float or None
        None with ``quick=True``.
    detection_rate : tuple of 10 floats, or None
        The share of objects found by the first 1, 2, ... 10 boxes. None without `objects`.
    precision_curve, recall_curve, f_curve, false_positive_curve : tuples of 256 floats
        Entry t is for the pixels at level t and above.

    Examples
    --------
    >>> scores = gs.metrics.evaluate([np.eye(8)], [np.eye(8)])
    >>> scores.count, scores.mae, scores.recall_curve[128]
    (1, 0.0, 1.0)
    """

    count: int
    mae: float
    max_f: float
    pooled_max_f: float
    adaptive_f: float
    adaptive_precision: float
    adaptive_recall: float
    auc: float | None
    s_measure: float | None
    weighted_f: float | None
    detection_rate: tuple[float, ...] | None
    precision_curve: tuple[float, ...] = field(repr=False)
    recall_curve: tuple[float, ...] = field(repr=False)
    f_curve: tuple[float, ...] = field(repr=False)
    false_positive_curve: tuple[float, ...] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Return everything but the curves, as ``gpu-saliency eval --json`` prints it.

        Examples
        --------
        >>> gs.metrics.evaluate([np.eye(8)], [np.eye(8)]).summary()["max_f"]
        1.0
        """
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}


@dataclass(frozen=True)
class ImageScores:
    thresholded: Thresholded
    s_measure: float | None
    weighted_f: float | None
    boxes_needed: Floats | None


def evaluate(
    maps: Iterable[Any],
    masks: Iterable[Any],
    *,
    objects: Iterable[Sequence[Any]] | None = None,
    quick: bool = False,
) -> Scores:
    """Score saliency maps against their ground-truth masks.

    Each map is first stretched to [0, 1], unless it is constant.

    Parameters
    ----------
    maps : iterable of arrays of shape (H, W)
        uint8, uint16, bool, or floats in [0, 1]; NumPy, CuPy or torch. They are read one at a
        time, so a generator needs no more memory than one image.
    masks : iterable of arrays
        One for each map, of its size. See `as_mask`.
    objects : iterable of sequences, optional
        For each map, its `SalientObject`s or boxes, best first. Gives `Scores.detection_rate`.
    quick : bool
        Leave out the S-measure and weighted F, which take nearly all of the time.

    Returns
    -------
    Scores

    Examples
    --------
    >>> mask = np.zeros((30, 40), bool)
    >>> mask[10:20, 10:30] = True
    >>> scores = gs.metrics.evaluate([np.roll(mask, 2, axis=1)], [mask], quick=True)
    >>> round(scores.max_f, 3), round(scores.mae, 3)
    (0.9, 0.033)
    """
    if 2 in (getattr(maps, "ndim", None), getattr(masks, "ndim", None)):
        raise ValueError(
            "evaluate takes many maps and masks: for one, use evaluate([map], [mask])."
        )
    given = {"maps": maps, "masks": masks} | ({} if objects is None else {"objects": objects})
    ended = object()
    images: list[ImageScores] = []
    for index, row in enumerate(zip_longest(*given.values(), fillvalue=ended)):
        for name, item in zip(given, row, strict=True):
            if item is ended:
                raise ValueError(f"There are too few {name}: they end after {index}.")
        try:
            images.append(score_image(*row, quick=quick))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Image {index}: {error}") from error
    return summarize(images)


def score_image(
    saliency: Any, mask: Any, objects: Sequence[Any] | None = None, *, quick: bool = False
) -> ImageScores:
    saliency, mask = as_pair(saliency, mask)
    values = None if quick else stretched(saliency)
    return ImageScores(
        threshold(saliency, mask),
        None if values is None else structure_score(values, mask),
        None if values is None else weighted_score(values, mask),
        None if objects is None else boxes_needed(objects, mask),
    )


def summarize(images: Sequence[ImageScores]) -> Scores:
    if not images:
        raise ValueError("There are no maps to score.")
    each = [image.thresholded for image in images]
    precision = np.mean([one.precision for one in each], axis=0)
    recall = np.mean([one.recall for one in each], axis=0)
    f_curve = np.mean([f_measure(one.precision, one.recall) for one in each], axis=0)
    false_positives = np.mean([one.false_positive_rate for one in each], axis=0)
    needed = [image.boxes_needed for image in images if image.boxes_needed is not None]
    return Scores(
        count=len(images),
        mae=fmean(one.mae for one in each),
        max_f=float(f_curve.max()),
        pooled_max_f=float(f_measure(precision, recall).max()),
        adaptive_f=fmean(f_measure(one.adaptive_precision, one.adaptive_recall) for one in each),
        adaptive_precision=fmean(one.adaptive_precision for one in each),
        adaptive_recall=fmean(one.adaptive_recall for one in each),
        auc=_mean_of_known(one.auc for one in each),
        s_measure=_mean_of_known(image.s_measure for image in images),
        weighted_f=_mean_of_known(image.weighted_f for image in images),
        detection_rate=(
            tuple(share_found(needed, boxes) for boxes in range(1, MAX_BOXES + 1))
            if len(needed) == len(images)
            else None
        ),
        precision_curve=tuple(precision.tolist()),
        recall_curve=tuple(recall.tolist()),
        f_curve=tuple(f_curve.tolist()),
        false_positive_curve=tuple(false_positives.tolist()),
    )


def _mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
