"""Boundary F: how well the outline of a map follows its mask's (Perazzi et al., CVPR 2016)."""

import numpy as np

from gpu_saliency.metrics.arrays import Mask, strips, widened
from gpu_saliency.metrics.inputs import Pair

# Two outline pixels match within this distance. Up to 2, a disc is a cross grown that many times.
_TOLERANCE = 2


def boundary_score(pair: Pair) -> float:
    height, width = pair.mask.shape
    # The first entries are for the map's outline, and the second for the mask's.
    lengths, matched = np.zeros(2), np.zeros(2)
    for rows in strips(slice(0, height), width, 32):
        seen = widened(rows, _TOLERANCE + 1, height)
        found, truth = pair.stretch_part(seen, slice(None)) >= 0.5, pair.mask[seen]
        if pair.ignored is not None:  # Any course through the ignored pixels is right.
            truth = np.where(pair.ignored[seen], found, truth)
        masks = np.stack([found, truth])
        near = outlines = masks & _grown(~masks)
        for _ in range(_TOLERANCE):
            near = _grown(near)
        own = slice(rows.start - seen.start, rows.stop - seen.start)
        lengths += [np.count_nonzero(one[own]) for one in outlines]
        matched += [np.count_nonzero(one[own]) for one in outlines & near[::-1]]
    if not matched.all():
        return float(not lengths.any())
    precision, recall = matched / lengths
    return float(2 * precision * recall / (precision + recall))


def _grown(masks: Mask) -> Mask:
    """Add the four neighbours of each set pixel, in a stack of masks."""
    grown = masks.copy()
    grown[:, 1:] |= masks[:, :-1]
    grown[:, :-1] |= masks[:, 1:]
    grown[:, :, 1:] |= masks[:, :, :-1]
    grown[:, :, :-1] |= masks[:, :, 1:]
    return grown
