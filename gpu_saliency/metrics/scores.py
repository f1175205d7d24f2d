"""All the measures over a dataset."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gpu_saliency.metrics.arrays import Floats
from gpu_saliency.metrics.boundary import boundary_score
from gpu_saliency.metrics.boxes import MAX_BOXES, boxes_needed
from gpu_saliency.metrics.inputs import as_map, load_mask, make_pair
from gpu_saliency.metrics.structure import structure_score
from gpu_saliency.metrics.thresholds import LEVELS, ThresholdScores, f_measure, threshold_scores
from gpu_saliency.metrics.value_counts import ValueCounts
from gpu_saliency.metrics.weighted import weighted_score

# For these measures, a dataset's score is the mean over the images that have a value.
AVERAGED = (
    "mae",
    "adaptive_f",
    "adaptive_precision",
    "adaptive_recall",
    "auc",
    "s_measure",
    "weighted_f",
    "e_measure",
    "adaptive_e_measure",
    "boundary_f",
)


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
        With each map thresholded at twice its mean.
    auc : float or None
        Area under the ROC curve, over the images that have both object and background.
    s_measure, weighted_f : float or None
        None with ``quick=True``.
    e_measure, max_e_measure, adaptive_e_measure : float
        Enhanced alignment: its mean over the thresholds, at the best one, and at the adaptive one.
    boundary_f : float
        The F-score of the outline's pixels within 2 pixels, with each map thresholded at 0.5.
    detection_rate : tuple of 10 floats, or None
        The share of objects found by the first 1, 2, ... 10 boxes. None without any boxes.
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
    e_measure: float
    max_e_measure: float
    adaptive_e_measure: float
    boundary_f: float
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
    """One image's measures. `boxes_needed` is what the function of that name returns."""

    thresholded: ThresholdScores
    s_measure: float | None
    weighted_f: float | None
    boundary_f: float
    boxes_needed: Floats | None

    @property
    def f_curve(self) -> Floats:
        return f_measure(self.thresholded.precision, self.thresholded.recall)

    def averaged(self) -> dict[str, float | None]:
        """Return this image's value of each measure in `AVERAGED`."""
        one = self.thresholded
        adaptive_f = float(f_measure(one.adaptive_precision, one.adaptive_recall))
        known = (
            vars(one)
            | vars(self)
            | {"adaptive_f": adaptive_f, "e_measure": float(one.e_curve.mean())}
        )
        return {name: known[name] for name in AVERAGED}


def score_image(
    saliency: Any,
    mask: Any,
    objects: Sequence[Any] | None = None,
    *,
    quick: bool = False,
    resize: bool = False,
    ignore: int | None = None,
) -> ImageScores:
    saliency = as_map(saliency)
    pair = make_pair(saliency, load_mask(mask, ignore), resize=resize)
    value_counts = ValueCounts(pair)
    down, across = np.divide(pair.mask.shape, saliency.shape)
    return ImageScores(
        threshold_scores(value_counts),
        None if quick else structure_score(value_counts),
        None if quick else weighted_score(value_counts),
        boundary_score(pair),
        None if objects is None else boxes_needed(objects, pair.mask, (across, down)),
    )


class Totals:
    """Running sums over images, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self.count = 0
        self._curves = np.zeros((5, LEVELS))
        self._sums = dict.fromkeys(AVERAGED, 0.0)
        self._counts = Counter[str]()
        self._found = np.zeros(MAX_BOXES)

    def add(self, image: ImageScores) -> None:
        self.count += 1
        one = image.thresholded
        self._curves += (
            one.precision,
            one.recall,
            image.f_curve,
            one.false_positive_rate,
            one.e_curve,
        )
        for name, value in image.averaged().items():
            if value is not None:
                self._sums[name] += value
                self._counts[name] += 1
        if (ranks := image.boxes_needed) is not None:
            self._counts.update(with_boxes=1, objects=len(ranks))
            self._found += (ranks[:, None] <= np.arange(1, MAX_BOXES + 1)).sum(axis=0)

    def scores(self) -> Scores:
        if not self.count:
            raise ValueError("There are no maps to score.")
        precision, recall, f_curve, false_positives, e_curve = self._curves / self.count
        means: dict[str, Any] = {
            name: total / self._counts[name] if self._counts[name] else None
            for name, total in self._sums.items()
        }
        rates = tuple((self._found / max(self._counts["objects"], 1)).tolist())
        return Scores(
            count=self.count,
            max_f=float(f_curve.max()),
            pooled_max_f=float(f_measure(precision, recall).max()),
            max_e_measure=float(e_curve.max()),
            detection_rate=rates if self._counts["with_boxes"] == self.count else None,
            precision_curve=tuple(precision.tolist()),
            recall_curve=tuple(recall.tolist()),
            f_curve=tuple(f_curve.tolist()),
            false_positive_curve=tuple(false_positives.tolist()),
            **means,
        )


def summarize(images: Iterable[ImageScores]) -> Scores:
    totals = Totals()
    for image in images:
        totals.add(image)
    return totals.scores()
