"""What the segmentation model is asked about an image, and what is made of its answers.

Each procedure is a generator that yields a list of prompts, is sent their answers, and returns its
result. `run_together` steps those of many images at once, so that a GPU gets prompts in batches.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.objects import MOST_COMPONENTS
from gpu_saliency.core.instances import Mask, bounding_box
from gpu_saliency.methods.precise import grids
from gpu_saliency.methods.precise.grids import area
from gpu_saliency.methods.precise.network import Answer, Embedding, Grid, Prompt, Segmenter

T = TypeVar("T")
Asking = Generator[list[Prompt], list[list[Answer]], T]

CERTAIN = 10.0  # Logits are clipped to this, so that no answer outvotes the others.
LEAST_SHARE = 0.02  # A region with less of the subject's area than this is not asked about.
OUTLINE_POINTS = 4
# Answers are averaged. The weight of one falls by a factor of e as its IoU falls by this.
IOU_TEMPERATURE = 0.03
COARSE_WEIGHT = 0.7  # The coarse map adds or takes this much of a logit, which settles close calls.
LEAST_PEAK = 2.0  # An island or a hole whose logits are all nearer to 0 is removed.
MOST_CLICKS = 12
MOST_OBJECTS = 255 - MOST_COMPONENTS  # `painting.divide` numbers objects in a byte.
SLIVER_DEPTH = 1.5  # Cells that are no deeper than this in a region are only an outline's error.


class Subject(NamedTuple):
    logits: Grid
    things: list[Grid]  # the logits of each separate thing that was recognised in it


def find_subject(coarse: Grid) -> Asking[Subject]:
    """Outline what a coarse map in [0, 1] marks, and tell the things in it apart."""
    marked = coarse > 0.5
    outline = yield from _outline(marked)
    things = yield from _find_things(marked | (outline > 0))
    logits = np.maximum.reduce([outline, *things]) + COARSE_WEIGHT * (2 * coarse - 1)
    return Subject(grids.without_weak_islands(logits, LEAST_PEAK), things)


def owners(subject: Subject) -> list[Grid]:
    """Return a grid for each object. A point belongs to the object whose grid is highest there.

    A connected component in which no thing was recognised is an object too. Every other cell that
    no thing claims goes to the nearest object.
    """
    from scipy import ndimage

    mask = subject.logits > 0
    claims = [np.maximum(thing, 0) * mask for thing in subject.things]
    claims = [claim for claim in claims if area(claim > 0) > LEAST_SHARE * area(mask)]
    members = [member for claim in claims for member in _members(claim)]
    if len(members) > len(claims):  # A member of a group may also have been found by itself.
        claims = reduce(partial(_with_thing, subject=mask), members[:MOST_OBJECTS], [])
    claimed = np.add.reduce([np.zeros_like(subject.logits), *claims]) > 0
    for component in grids.components(mask, LEAST_SHARE)[:MOST_COMPONENTS]:
        if not (claimed & component).any():
            claims.append(component.astype(np.float32))
    if len(claims) < 2:
        return claims
    is_free = np.max(claims, axis=0) == 0
    nearest = ndimage.distance_transform_edt(is_free, return_distances=False, return_indices=True)
    nearest_owner = np.argmax(claims, axis=0)[tuple(nearest)]
    return [claim + np.float32(0.5) * (nearest_owner == k) for k, claim in enumerate(claims)]


def run_together(
    segmenter: Segmenter, backend: Backend, procedures: Sequence[tuple[Embedding, Asking[T]]]
) -> list[T]:
    """Run each image's procedure to its end, and return their results."""
    results: dict[int, T] = {}
    replies: dict[int, list[list[Answer]] | None] = dict.fromkeys(range(len(procedures)))
    while replies:
        asked: dict[int, list[Prompt]] = {}
        for image, reply in replies.items():
            try:
                procedure = procedures[image][1]
                asked[image] = next(procedure) if reply is None else procedure.send(reply)
            except StopIteration as end:
                results[image] = end.value
        by_form = defaultdict(list)
        for image, prompts in asked.items():
            for at, prompt in enumerate(prompts):
                by_form[prompt.form].append((image, at))
        answers: dict[tuple[int, int], list[Answer]] = {}
        for places in by_form.values():
            questions = [(procedures[image][0], asked[image][at]) for image, at in places]
            answers.update(zip(places, segmenter.decode(backend, questions), strict=True))
        replies = {i: [answers[i, at] for at in range(len(asked[i]))] for i in asked}
    return [results[image] for image in range(len(procedures))]


def _members(claim: Grid) -> list[Grid]:
    """Split a group that the model took for one thing, such as a row of coins.

    A thing that is partly hidden has pieces too, but one of them holds at least half of it.
    """
    pieces = grids.components(claim > 0, LEAST_SHARE)
    if 2 * area(pieces[0]) >= area(claim > 0):
        return [claim]
    return [claim * piece for piece in pieces[:MOST_COMPONENTS]]


def _outline(marked: Mask) -> Asking[Grid]:
    """Ask about each connected component in two ways, and average the answers that fit it best."""
    components, prompts = grids.components(marked, LEAST_SHARE), []
    parts = components[:MOST_COMPONENTS]
    for part in parts:
        box, points = bounding_box(part), grids.spread_points(part, OUTLINE_POINTS)
        prompts += [Prompt(box, ambiguous=True), Prompt(box, points)]
    answers = yield prompts
    outline = np.full(marked.shape, -CERTAIN, np.float32)
    for unasked in components[MOST_COMPONENTS:]:  # These keep their coarse outlines.
        outline[unasked] = CERTAIN
    for part, from_box, from_points in zip(parts, answers[::2], answers[1::2], strict=True):
        logits = np.clip([answer.logits for answer in from_box + from_points], -CERTAIN, CERTAIN)
        overlaps = np.array([grids.iou(one > 0, part) for one in logits], np.float32)
        weights = np.exp((overlaps - overlaps.max()) / IOU_TEMPERATURE)
        outline = np.maximum(outline, np.average(logits, 0, weights))
    return outline


def _find_things(subject: Mask) -> Asking[list[Grid]]:
    """Click on the deepest cell that is not yet explained, until the subject is covered.

    A click's thing is the answer with the most cells on the subject, less those off it.
    """
    things: list[Grid] = []
    unexplained, least_area = subject.copy(), LEAST_SHARE * area(subject)
    for _ in range(MOST_CLICKS):
        depth = grids.depths(unexplained)
        if area(depth > SLIVER_DEPTH) <= least_area:
            break
        point = grids.peak(depth)
        [choices] = yield [Prompt(points=[point], ambiguous=True)]
        gains = [2 * area((one > 0) & subject) - area(one > 0) for one, _ in choices]
        thing = choices[int(np.argmax(gains))].logits
        # The click's surroundings count as explained, so that a poor answer is not asked for again.
        unexplained &= (thing <= 0) & (grids.distances_from(point, len(subject)) > depth.max())
        if max(gains) > 0:
            things = _with_thing(things, thing, subject)
    return [thing for thing in things if area((thing > 0) & subject) > least_area]


def _with_thing(things: list[Grid], new: Grid, subject: Mask) -> list[Grid]:
    """Add a thing. One that lies mostly in another is a part of it, and the two are joined."""
    mask, separate = (new > 0) & subject, []
    for old in things:
        other = (old > 0) & subject
        if 2 * area(mask & other) > min(area(mask), area(other)):
            new = np.maximum(new, old)
        else:
            separate.append(old)
    return [*separate, new]
