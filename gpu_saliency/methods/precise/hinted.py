"""The procedures that follow a user's hints. prompting.py says what a procedure is."""

from collections.abc import Sequence

import numpy as np

from gpu_saliency.core.hints import Hints, Point
from gpu_saliency.core.instances import Mask
from gpu_saliency.methods.precise import grids
from gpu_saliency.methods.precise.grids import area
from gpu_saliency.methods.precise.network import Answer, Grid, Prompt
from gpu_saliency.methods.precise.prompting import LEAST_PEAK, Asking, Subject

# What a background point leaves is only a scrap if it is under this share of what it takes.
LEAST_REMAINDER = 0.1
OUTLINE_ERROR = 2  # in cells. Masks that are no farther apart than this may well touch.
LEAST_SCORE = 0.1  # An answer with less than this share of the best one's score is not credible.
MOST_GROWTH = 4  # An answer that joins separate things may have this many times their area.
LARGEST_REPAIR = 0.25  # One overruled point may change no more than this share of a mask.


def follow_hints(hints: Hints) -> Asking[list[Answer]]:
    """Return an answer for each box, or one for the points if there is no box.

    The box, or else the first point, gives a first answer. The other points correct it.
    """
    boxes, on, off = hints
    choices = yield [Prompt(box) for box in boxes] or [_click(on[0])]
    answers = [_whole_object(each, on, off) for each in choices]
    if len(on + off) > (0 if boxes else 1):
        answers = [(yield from _correct(answers[0], hints))]
    answers = [Answer(grids.without_weak_islands(one, LEAST_PEAK), score) for one, score in answers]
    if hints.has_points:
        answers = [Answer((yield from _insist(answers[0].logits, on, off)), answers[0].score)]
    return answers


def remove_from(subject: Subject, points: Sequence[Point]) -> Asking[tuple[Subject, Mask]]:
    """Remove what a click on each point would select. Also return the cells that this concerns."""
    answers = yield [_click(point) for point in points]
    removed = np.full_like(subject.logits, -np.inf)
    for point, choices in zip(points, answers, strict=True):
        # An answer that holds the whole subject would leave nothing, so it is the last resort.
        parts = [one for one in choices if _spares(one.logits > 0, subject.logits > 0)]
        chosen = _whole_object(parts or [min(choices, key=_area_of)], [point], [])
        removed = np.maximum(removed, chosen.logits)
    logits = grids.without_weak_islands(np.minimum(subject.logits, -removed), LEAST_PEAK)
    gone = (subject.logits > 0) & (logits <= 0)
    for piece in grids.components(logits > 0, 0):
        if area(piece) < LEAST_REMAINDER * area(gone) and (_with_margin(piece) & gone).any():
            logits[piece] *= -1
    changed = (removed > 0) | ((subject.logits > 0) & (logits <= 0))
    return Subject(logits, subject.things), _with_margin(changed)


def _correct(first: Answer, hints: Hints) -> Asking[Answer]:
    """Ask again with all the points, and add each point's own thing if that lies apart."""
    boxes, on, off = hints
    box = boxes[0] if boxes else None
    beyond = [point for point in on if not _holds(first.logits, point)]
    [corrected], *clicked = yield [
        Prompt(box, on, off, previous=first.logits),
        *map(_click, beyond),
    ]
    near, apart = _with_margin(first.logits > 0), {}
    for point, choices in zip(beyond, clicked, strict=True):
        thing = _whole_object(choices, [point], off)
        if not (near & (thing.logits > 0)).any():
            apart[point] = thing
    if apart and _area_of(corrected) > MOST_GROWTH * sum(map(_area_of, [first, *apart.values()])):
        # The model has joined separate things by what surrounds them, so it is not told of them.
        own, corrected = [point for point in on if point not in apart], first
        if len(own) + len(off) > (0 if box else 1):
            [[corrected]] = yield [Prompt(box, own, off, previous=first.logits)]
    logits, scores = zip(corrected, *apart.values(), strict=True)
    return Answer(np.maximum.reduce(logits), min(scores))


def _insist(logits: Grid, on: Sequence[Point], off: Sequence[Point]) -> Asking[Grid]:
    """Give each point that was overruled the smallest thing that it lies on, or take that away."""
    for sign, points, opposite in ((1, on, off), (-1, off, on)):
        for point in points:
            if _holds(sign * logits, point):
                continue
            [choices] = yield [_click(point)]
            for thing, _ in sorted(choices, key=_area_of):
                change = area((thing > 0) & (sign * logits <= 0))
                is_small = change < LARGEST_REPAIR * area(logits > 0)
                if is_small and _obedience(thing, [point], opposite) == 1:
                    logits = sign * np.maximum(sign * logits, thing)
                    break
    return logits


def _whole_object(choices: list[Answer], on: Sequence[Point], off: Sequence[Point]) -> Answer:
    """Of the credible answers that obey the most points, take the one with most expected area."""
    least = LEAST_SCORE * max(answer.score for answer in choices)

    def merit(answer: Answer) -> tuple[bool, int, float]:
        logits, score = answer
        return score >= least, _obedience(logits, on, off), score * _area_of(answer)

    return max(choices, key=merit)


def _obedience(logits: Grid, on: Sequence[Point], off: Sequence[Point]) -> int:
    """Count the points that a mask rightly holds, less those that it wrongly holds."""
    return sum(_holds(logits, point) for point in on) - sum(_holds(logits, point) for point in off)


def _click(point: Point) -> Prompt:
    return Prompt(points=[point], ambiguous=True)


def _holds(logits: Grid, point: Point) -> bool:
    return bool(logits[int(point[1]), int(point[0])] > 0)


def _area_of(answer: Answer) -> int:
    return area(answer.logits > 0)


def _with_margin(mask: Mask) -> Mask:
    from scipy import ndimage

    return ndimage.maximum_filter(mask, 2 * OUTLINE_ERROR + 1)


def _spares(removed: Mask, subject: Mask) -> bool:
    """Whether more than scraps would be left."""
    least = LEAST_REMAINDER * area(subject & removed)
    return any(area(piece) >= least for piece in grids.components(subject & ~removed, 0))
