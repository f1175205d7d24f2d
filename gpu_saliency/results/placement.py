"""Places a crop window of a given length along one axis of a saliency map.

It works on the map's projections: its sums over each column, or over each row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Projection = NDArray[np.float64]

# The constants in this group are fractions of the window's length.
_HEADROOM = 0.01  # left free beyond the subject's end
_MAX_RAISE = 0.5  # A window moves up this far at most for a subject's top that is not a head.
_MAX_THIN_TOP = 0.04  # Thin parts above the body, such as ears, are kept if shorter than this.
# A top of this mean width is a head. A narrower one is a mast or a tail, and a wider a close-up.
_MIN_HEAD_WIDTH, _MAX_HEAD_WIDTH = 0.22, 0.85
_CLOSE_UP_CUT = 0.4  # In a close-up, at most this is cut from the top, so that the eyes stay in.
_MAX_GAP = 0.1  # Salient stretches that are further apart than this are separate subjects.

# These two are fractions of the body's widest row.
_THIN_ROW = 0.13  # A row that is no wider than this lies above the body.
_MAX_HEAD_TO_BODY = 0.65  # A head is narrower than this.

# A Gaussian prior on a subject's vertical position, as a fraction of the height from the top.
_PRIOR_MEAN, _PRIOR_STD = 0.55, 0.2
_TAIL_FRACTION = 0.002  # of the subject's weight, ignored at each end by `_trimmed_extent`
_SCORE_TOLERANCE = 0.03  # A window gives up this fraction of its score to centre a wide subject.
_MINOR_SUBJECT = 0.1  # A subject with less than this fraction of the heaviest's weight is ignored.


class Profile(NamedTuple):
    """Sums over each column of a map, or over each row."""

    saliency: Projection  # of the squared saliency
    # Of the fourth power, inside the subject only. The power suppresses faint parts like shadows.
    subject: Projection


class Silhouette(NamedTuple):
    """The subject's width in each row. Faint pixels count in full, since faces are often faint."""

    widths: Projection  # in pixels
    # The same, with each pixel weighted by its column's part of the subject, so limbs count little.
    body: Projection


def window_start(
    profile: Profile, length: int, margin: float | None, silhouette: Silhouette | None = None
) -> int:
    """Return the first column or row of the window.

    With a margin, the window also keeps the subject's thin extremities if they fit. Give
    `silhouette` for the vertical axis, where the window favours the subject's top.
    """
    side = len(profile.subject)
    if length == side or not profile.subject.any():
        return (side - length) // 2
    scores = _window_scores(profile, length, vertical=silhouette is not None)
    best = int(np.argmax(scores))
    subject = _main_subjects(profile.subject, best, length)
    centre = float(subject @ (np.arange(side) + 0.5) / subject.sum())
    first, last = extent(profile.subject)
    if margin is None or last - first > length:
        first, last = _trimmed_extent(subject)
    if (spare := length - (last - first)) >= 0:
        # The subject fits. Centre the window on its centroid, but keep both of its ends inside.
        padding = min(spare / 2, _HEADROOM * length if margin is None else margin * (last - first))
        start = np.clip(centre - length / 2, last + padding - length, first - padding)
        top = max(0, round(start))
        if silhouette and silhouette.body[top] > _THIN_ROW * silhouette.body.max():
            # The window's top edge cuts the silhouette, as when a faint head is above the subject.
            start = max(_raise_to_top(silhouette, top, length), last - length)
    elif silhouette:  # The subject is too tall.
        start = _raise_to_top(silhouette, best, length)
    else:  # The subject is too wide. Take the best centred of the windows that score near the best.
        good = np.flatnonzero(scores >= (1 - _SCORE_TOLERANCE) * scores[best])
        start = np.clip(good[np.argmin(np.abs(good + length / 2 - centre))], first, last - length)
    return int(np.clip(round(start), 0, side - length))


def extent(projection: Projection) -> tuple[int, int]:
    """Return the subject's half-open range, with its thin extremities but no distant specks."""
    filled = np.flatnonzero(_main_subjects(projection, 0, len(projection)))
    return int(filled[0]), int(filled[-1]) + 1


def _window_scores(profile: Profile, length: int, *, vertical: bool) -> Projection:
    """Score each possible start by the saliency inside its window."""
    if vertical:
        positions = (np.arange(len(profile.saliency)) + 0.5) / len(profile.saliency)
        prior = np.exp(-0.5 * ((positions - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
        return _window_fractions(profile.saliency * prior, length)
    # The middle two thirds count twice, which keeps salient parts away from the window's sides.
    inset = length // 6
    middle = _window_fractions(profile.saliency, length - 2 * inset)
    return _window_fractions(profile.saliency, length) + middle[inset : len(middle) - inset]


def _raise_to_top(silhouette: Silhouette, start: int, length: int) -> float:
    """Move a window up to the subject's top, if that is near or has the width of a head."""
    widths, body = silhouette
    top = _last_true(body[: start + 1] <= _THIN_ROW * body.max())
    upper_part = slice(top, top + length // 2 + 1)
    width = widths[upper_part].mean() / length
    # A wide top is a close-up only in a tall image. In a wide one it may be a row of faces.
    if width > _MAX_HEAD_WIDTH and 2 * length < len(body):
        return min(start, top + _CLOSE_UP_CUT * length)
    is_head = width > _MIN_HEAD_WIDTH and body[upper_part].mean() < _MAX_HEAD_TO_BODY * body.max()
    if start - top > _MAX_RAISE * length and not is_head:
        return start
    very_top = _last_true(body[: top + 1] == 0)
    return (very_top if top - very_top < _MAX_THIN_TOP * length else top) - _HEADROOM * length


def _last_true(flags: NDArray[np.bool_]) -> int:
    return int(np.flatnonzero(flags).max(initial=0))


def _window_fractions(projection: Projection, length: int) -> Projection:
    """Return the fraction of the total that lies in the window at each possible start."""
    cumulative = np.concatenate([[0], np.cumsum(projection)])
    fractions: Projection = (cumulative[length:] - cumulative[:-length]) / max(cumulative[-1], 1e-9)
    return fractions


def _main_subjects(projection: Projection, start: int, length: int) -> Projection:
    """Split a projection into subjects at its gaps, and weigh each by its part inside a window.

    Return it with zeros before the first subject that is not minor, and after the last.
    """
    filled = np.flatnonzero(projection)
    gaps = np.flatnonzero(np.diff(filled) > _MAX_GAP * length + 1)
    starts, ends = filled[np.append(0, gaps + 1)], filled[np.append(gaps, -1)] + 1
    cumulative = np.concatenate([[0], np.cumsum(projection)])
    weights = np.diff(cumulative[np.clip([starts, ends], start, start + length)], axis=0)[0]
    kept = np.flatnonzero(weights >= _MINOR_SUBJECT * weights.max())
    first, last = starts[kept[0]], ends[kept[-1]]
    return np.pad(projection[first:last], (first, len(projection) - last))


def _trimmed_extent(projection: Projection) -> tuple[int, int]:
    """Return the half-open range that holds all of the weight but its two tails."""
    cumulative = np.cumsum(projection)
    quantiles = np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    first, last = np.searchsorted(cumulative, cumulative[-1] * quantiles)
    return int(first), int(last) + 1
