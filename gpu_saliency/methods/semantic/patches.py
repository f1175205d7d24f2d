"""From a network's description of the patches to each one's saliency. See docs/semantic.md.

Tables are (N, R, P) float32, for the P patches of a square counted by rows.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Affinity
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.semantic.network import PatchFeatures
from gpu_saliency.methods.table_math import sum_of_rows

# The middle tokens' share of a similarity. They tell parts apart, and the last ones things.
RANKING_SHARE = 0.2
FITTING_SHARE = 0.6

# Two patches are alike by exp((similarity - 1) / temperature).
CUE_TEMPERATURE = 0.105
RANKING_TEMPERATURE = 0.08

# For each standard deviation of: log attention; the cosine to the class token, in the middle and
# at last; and the log of the token's length, in the middle and at last.
NETWORK_WEIGHTS = 0.58, -0.31, 0.26, 0.41, -0.48
BORDER_WEIGHT = 2.6
SIDE_SHARES = 1.0, 0.88, 0.66  # left and right, top, bottom: subjects often stand on the bottom
SPREAD_WEIGHT = 16.6
LEAST_SPREAD = 0.03  # of the image

COUPLING = 100.0  # between like patches in the ranking, over each one's tie to its seed

# A label is a step at a rank that rises with the mean rank, so that a whole landscape does not
# pass, plus a little of the rank and of the attention themselves.
LABEL_STEP = 0.27, 0.5
LABEL_SLOPE = 25.0
RANK_IN_LABEL, ATTENTION_IN_LABEL = 0.28, 0.09
RIDGE = 2.5
INSIDE_STEP, INSIDE_SLOPE = 0.58, 18.0

# A logistic regression of photos against squares of their backgrounds, on ECSSD and PASCAL-S.
CONFIDENCE_STEP, CONFIDENCE_SLOPE = 2.9, 4.3


class Ratings(NamedTuple):
    stages: Array  # the rows of STAGES
    confidence: Array  # (N, 1, 1)


STAGES = "attention", "seeds", "ranked", "refitted"


def logistic(backend: Backend, values: Array) -> Array:
    """Return 1 / (1 + exp(-values)), in a way that cannot overflow."""
    return 0.5 + 0.5 * backend.xp.tanh(0.5 * values)


class PatchRater:
    """Rates the patches of a few images. An image whose solve fails has its `status` set."""

    def __init__(
        self, backend: Backend, seen: PatchFeatures, iterations: int, status: Array
    ) -> None:
        self._backend, self._xp, self._seen = backend, backend.xp, seen
        self._iterations, self._status = iterations, status
        self._ones = self._xp.ones_like(seen.attention)
        self._attention = self._xp.log(seen.attention + 1e-12)
        self._places = self._xp.asarray(_places(math.isqrt(seen.attention.shape[2])))
        self._last = backend.inner_products(seen.last, seen.last)
        self._middle_less_last = backend.inner_products(seen.middle, seen.middle)
        self._middle_less_last -= self._last

    def rate(self) -> Ratings:
        distances = 1 - self._similarity(RANKING_SHARE)
        seeds = self._seeds(self._likeness(distances, CUE_TEMPERATURE))
        ranks = self._rank(self._likeness(distances, RANKING_TEMPERATURE), seeds)
        inside = logistic(self._backend, INSIDE_SLOPE * (self._refit(ranks) - INSIDE_STEP))
        stages = self._xp.concatenate([self._attention, seeds, ranks, inside], axis=1)
        return Ratings(stages, self._confidence(seeds))

    def _seeds(self, likeness: Array) -> Array:
        """Weigh cues, each of which is a mean over the patches like one."""
        xp, seen = self._xp, self._seen
        by_network = [self._attention, seen.class_cosines, xp.log(seen.norms + 1e-12)]
        rows = xp.concatenate([*by_network, self._places * self._ones, self._ones], axis=1)
        sums = self._backend.inner_products(rows, likeness)
        means, count = sums[:, :-1] / sums[:, -1:], len(NETWORK_WEIGHTS)
        border, x, y, squared = (means[:, row, None] for row in range(count, count + 4))
        weights = xp.asarray(np.array(NETWORK_WEIGHTS, np.float32)[:, None])
        seeds = (
            sum_of_rows(weights * self._standard(means[:, :count]))
            - BORDER_WEIGHT * xp.sqrt(border + 1e-3)
            - SPREAD_WEIGHT * xp.sqrt(squared - x * x - y * y + LEAST_SPREAD**2)
        )
        return seeds - self._mean(seeds)

    def _rank(self, likeness: Array, seeds: Array) -> Array:
        """Solve (mean(D) I + coupling (D - W)) x = seeds, for the likeness W of all pairs."""
        images, patches, _ = likeness.shape
        likeness.reshape(images, -1)[:, :: patches + 1] = 0
        affinity = self._backend.join_all(likeness)
        diagonal = COUPLING * affinity.degrees + self._mean(affinity.degrees) + 1e-6
        return self._stretch(self._solve(affinity, diagonal, COUPLING, seeds))

    def _refit(self, ranks: Array) -> Array:
        """Fit labels y by kernel ridge regression: S (S + r I)^-1 y = y - r (S + r I)^-1 y."""
        step = LABEL_STEP[0] + LABEL_STEP[1] * self._mean(ranks)
        labels = logistic(self._backend, LABEL_SLOPE * (ranks - step))
        labels += RANK_IN_LABEL * ranks + ATTENTION_IN_LABEL * self._standard(self._attention)
        labels -= self._mean(labels)
        kernel = self._backend.join_all(self._similarity(FITTING_SHARE))
        return self._stretch(labels - RIDGE * self._solve(kernel, RIDGE * self._ones, -1, labels))

    def _confidence(self, seeds: Array) -> Array:
        """The seeds vary most where the cues agree, and some kind of patch keeps to one place."""
        deviation = self._xp.sqrt(self._mean(seeds * seeds))
        return logistic(self._backend, CONFIDENCE_SLOPE * (deviation - CONFIDENCE_STEP))

    def _similarity(self, middle_share: float) -> Array:
        similarity = middle_share * self._middle_less_last
        similarity += self._last
        return similarity

    def _likeness(self, distances: Array, temperature: float) -> Array:
        exponents = distances * (-1 / temperature)
        return self._xp.exp(exponents, out=exponents)

    def _solve(self, affinity: Affinity, diagonal: Array, coupling: float, targets: Array) -> Array:
        limits = self._iterations, self._status
        return self._backend.solve(affinity, diagonal, coupling, targets, *limits)

    def _mean(self, values: Array) -> Array:
        return self._backend.mean(values, self._ones)

    def _stretch(self, values: Array) -> Array:
        return self._backend.stretch(values, self._ones)

    def _standard(self, values: Array) -> Array:
        offsets = values - self._mean(values)
        return offsets / self._xp.sqrt(self._mean(offsets * offsets) + 1e-10)


@functools.cache
def _places(across: int) -> Array:
    """Return four rows: the border's length in a patch for its area, x, y and x^2 + y^2."""
    y, x = (np.indices((across, across)) + 0.5) / across - 0.5
    border = np.zeros((across, across))
    beside, top, bottom = SIDE_SHARES
    border[:, [0, -1]] += beside
    border[0] += top
    border[-1] += bottom
    return np.array([across * border, x, y, x * x + y * y], np.float32).reshape(4, -1)
