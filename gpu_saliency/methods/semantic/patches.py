"""Computes each patch's saliency from its features: seed, rank, and refit.

Values are (N, R, P) float32: N images, R quantities, and P patches in row-major order.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Affinity
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.confidence import PATCHES
from gpu_saliency.methods.semantic.network import PatchFeatures
from gpu_saliency.methods.table_math import sum_of_rows

# The similarity of two patches mixes the cosines of their middle and of their last tokens. These
# are the middle's weight in the ranking and in the refit. Middle tokens separate an object's parts,
# and last tokens separate objects.
RANKING_MIDDLE_WEIGHT = 0.2
REFIT_MIDDLE_WEIGHT = 0.6

# The affinity of two patches is exp((similarity - 1) / temperature).
CUE_TEMPERATURE = 0.105
RANKING_TEMPERATURE = 0.08

# The seeds' weights for five standardised cues: log attention; the middle and the last token's
# cosine to the class token; and the log of the middle and of the last token's norm.
NETWORK_CUE_WEIGHTS = 0.58, -0.31, 0.26, 0.41, -0.48
# A patch is penalised if the patches similar to it lie on the border, or are spread out.
BORDER_WEIGHT = 2.6
SIDE_WEIGHTS = 1.0, 0.88, 0.66  # left and right, top, bottom: subjects often stand on the bottom
SPREAD_WEIGHT = 16.6
MIN_SPREAD = 0.03  # as a fraction of the image's side

COUPLING = 100.0  # The ranking's weight of smoothness over the graph, against keeping to the seeds.

# The refit's target is a soft threshold of the rank, plus a little of the rank and the attention.
# The threshold rises with the mean rank, or else most of a landscape would pass it.
TARGET_THRESHOLD, THRESHOLD_PER_MEAN_RANK = 0.27, 0.5
TARGET_SLOPE = 25.0
TARGET_RANK_WEIGHT, TARGET_ATTENTION_WEIGHT = 0.28, 0.09
RIDGE = 2.5
# A logistic function turns the refitted value into a probability of being subject.
SUBJECT_THRESHOLD, SUBJECT_SLOPE = 0.58, 18.0


class Ratings(NamedTuple):
    stages: Array  # (N, 5, P): a row for each name in STAGES
    confidence: Array  # (N, 1, 1)


# The focus is the attention at the middle depth, which is highest on faces. It places crops.
STAGES = "attention", "seeds", "ranked", "refitted", "focus"


def logistic(backend: Backend, values: Array) -> Array:
    """Return 1 / (1 + exp(-values)), in a way that cannot overflow."""
    return 0.5 + 0.5 * backend.xp.tanh(0.5 * values)


class PatchRater:
    """Rates the patches of N images. If a solver fails, it sets that image's entry of `status`."""

    def __init__(
        self, backend: Backend, features: PatchFeatures, iterations: int, status: Array
    ) -> None:
        self._backend, self._xp, self._features = backend, backend.xp, features
        self._iterations, self._status = iterations, status
        logs = self._xp.log(features.attention + 1e-12)
        self._log_focus, self._log_attention = logs[:, :1], logs[:, 1:]
        self._ones = self._xp.ones_like(self._log_attention)
        side = math.isqrt(features.attention.shape[2])
        self._position_cues = self._xp.asarray(_position_cues(side))
        self._last_cosines = backend.inner_products(features.last, features.last)
        self._middle_minus_last = backend.inner_products(features.middle, features.middle)
        self._middle_minus_last -= self._last_cosines

    def rate(self) -> Ratings:
        distances = 1 - self._similarity(RANKING_MIDDLE_WEIGHT)
        seeds = self._seeds(self._affinities(distances, CUE_TEMPERATURE))
        ranks = self._rank(self._affinities(distances, RANKING_TEMPERATURE), seeds)
        fitted = self._refit(ranks)
        probabilities = logistic(self._backend, SUBJECT_SLOPE * (fitted - SUBJECT_THRESHOLD))
        stages = [self._log_attention, seeds, ranks, probabilities, self._log_focus]
        return Ratings(self._xp.concatenate(stages, axis=1), self._confidence(seeds, probabilities))

    def _seeds(self, affinities: Array) -> Array:
        """Return a weighted sum of cues, each averaged over similar patches by `affinities`."""
        xp, features = self._xp, self._features
        network_cues = [self._log_attention, features.class_cosines, xp.log(features.norms + 1e-12)]
        rows = xp.concatenate([*network_cues, self._position_cues * self._ones, self._ones], axis=1)
        sums = self._backend.inner_products(rows, affinities)
        means, count = sums[:, :-1] / sums[:, -1:], len(NETWORK_CUE_WEIGHTS)
        # Over the similar patches: the mean border length, position and squared position.
        border, x, y, squared = (means[:, row, None] for row in range(count, count + 4))
        weights = xp.asarray(np.array(NETWORK_CUE_WEIGHTS, np.float32)[:, None])
        seeds = (
            sum_of_rows(weights * self._standardize(means[:, :count]))
            - BORDER_WEIGHT * xp.sqrt(border + 1e-3)
            - SPREAD_WEIGHT * xp.sqrt(squared - x * x - y * y + MIN_SPREAD**2)
        )
        return seeds - self._mean(seeds)

    def _rank(self, affinities: Array, seeds: Array) -> Array:
        """Solve (mean(D) I + coupling (D - W)) x = seeds, for affinities W with degrees D."""
        images, patches, _ = affinities.shape
        affinities.reshape(images, -1)[:, :: patches + 1] = 0  # the diagonal
        graph = self._backend.join_all(affinities)
        diagonal = COUPLING * graph.degrees + self._mean(graph.degrees) + 1e-6
        return self._stretch(self._solve(graph, diagonal, COUPLING, seeds))

    def _refit(self, ranks: Array) -> Array:
        """Fit targets y by kernel ridge regression: S (S + r I)^-1 y = y - r (S + r I)^-1 y."""
        threshold = TARGET_THRESHOLD + THRESHOLD_PER_MEAN_RANK * self._mean(ranks)
        targets = logistic(self._backend, TARGET_SLOPE * (ranks - threshold))
        attention = self._standardize(self._log_attention)
        targets += TARGET_RANK_WEIGHT * ranks + TARGET_ATTENTION_WEIGHT * attention
        targets -= self._mean(targets)
        kernel = self._backend.join_all(self._similarity(REFIT_MIDDLE_WEIGHT))
        residuals = RIDGE * self._solve(kernel, RIDGE * self._ones, -1, targets)
        return self._stretch(targets - residuals)

    def _confidence(self, seeds: Array, subject: Array) -> Array:
        """Weigh how far the seeds and the middle tokens set the subject apart from the rest."""
        mean, background = self._backend.mean, 1 - subject
        cosines = self._backend.inner_products(subject, self._similarity(1))
        area = self._mean(subject)
        measures = {
            "seed_gap": mean(seeds, subject) - mean(seeds, background),
            "similarity": mean(cosines, background) / (area * subject.shape[2]),
            "area": area,
        }
        return PATCHES.chance(measures, self._xp)

    def _similarity(self, middle_weight: float) -> Array:
        similarity = middle_weight * self._middle_minus_last
        similarity += self._last_cosines
        return similarity

    def _affinities(self, distances: Array, temperature: float) -> Array:
        exponents = distances * (-1 / temperature)
        return self._xp.exp(exponents, out=exponents)

    def _solve(self, affinity: Affinity, diagonal: Array, coupling: float, targets: Array) -> Array:
        limits = self._iterations, self._status
        return self._backend.solve(affinity, diagonal, coupling, targets, *limits)

    def _mean(self, values: Array) -> Array:
        return self._backend.mean(values, self._ones)

    def _stretch(self, values: Array) -> Array:
        return self._backend.stretch(values, self._ones)

    def _standardize(self, values: Array) -> Array:
        offsets = values - self._mean(values)
        return offsets / self._xp.sqrt(self._mean(offsets * offsets) + 1e-10)


@functools.cache
def _position_cues(side: int) -> Array:
    """Return four rows for a square grid: border length per unit area, x, y and x^2 + y^2."""
    y, x = (np.indices((side, side)) + 0.5) / side - 0.5
    border = np.zeros((side, side))
    sides, top, bottom = SIDE_WEIGHTS
    border[:, [0, -1]] += sides
    border[0] += top
    border[-1] += bottom
    return np.array([side * border, x, y, x * x + y * y], np.float32).reshape(4, -1)
