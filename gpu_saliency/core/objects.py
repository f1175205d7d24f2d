"""Salient objects, made on the host from a few numbers each."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# What a pixel's own width adds to the variance of pixel centres.
PIXEL_VARIANCE = 1 / 12
# A component that is this many times smaller than the largest is a fragment, and not an object.
_FRAGMENT_RATIO = 50


@dataclass(frozen=True)
class SalientObject:
    """Where one object is. Pixel (x, y) covers the square from (x, y) to (x + 1, y + 1).

    Attributes
    ----------
    box : tuple of int
        Half-open (x0, y0, x1, y1), inside the image.
    center : tuple of float
        The (x, y) centre of mass.
    ellipse : tuple of float
        (cx, cy, width, height) of the upright ellipse with the object's centre and spread.
    score : float
        In (0, 1]: its mean saliency, times its area over that of the image's largest object.
    area : int
        Its number of pixels.
    track : int or None
        In a video, a number that the object keeps from frame to frame. It plays no part in ``==``.

    Examples
    --------
    >>> image = np.zeros((300, 400, 3), np.uint8)
    >>> image[100:180, 120:240] = 255, 0, 0
    >>> best = gs.detect(image, "fasa").objects[0]
    >>> best.box, best.center, best.area
    ((120, 100, 240, 180), (180.0, 140.0), 9600)
    """

    box: tuple[int, int, int, int]
    center: tuple[float, float]
    ellipse: tuple[float, float, float, float]
    score: float
    area: int = 0
    track: int | None = field(default=None, compare=False)


class Component(NamedTuple):
    """A connected component of a mask, or several that were merged."""

    area: int
    box: Sequence[int]
    mass: float  # the sum of its saliency
    center: Sequence[float]
    spread: Sequence[float]  # the standard deviations of x and y
    ranks: int = 0  # a bit for the rank, by mass, of each component that it is made of


def without_fragments(components: Sequence[Component]) -> list[Component]:
    largest = max((component.area for component in components), default=0)
    return [component for component in components if component.area * _FRAGMENT_RATIO > largest]


def as_objects(components: Sequence[Component]) -> tuple[SalientObject, ...]:
    largest = max((component.area for component in components), default=1)
    return _best_first(as_object(component, component.mass / largest) for component in components)


def merge_overlapping(components: Iterable[Component]) -> list[Component]:
    """Merge components until no two boxes overlap."""
    apart: list[Component] = []
    for component in components:
        while other := next((one for one in apart if _overlap(one.box, component.box)), None):
            apart.remove(other)
            component = _merged(other, component)
        apart.append(component)
    return apart


def joined(objects: Sequence[SalientObject]) -> SalientObject:
    """Return the one object that several objects of an image make up."""
    if len(objects) == 1:
        return objects[0]
    components = (
        Component(one.area, one.box, one.score, one.center, [side / 4 for side in one.ellipse[2:]])
        for one in objects
    )
    whole = functools.reduce(_merged, components)
    return as_object(whole, whole.mass)


def colors_as_objects(
    values: Iterable[float],
    areas: Iterable[int],
    rectangles: Iterable[Sequence[float]],
    size: Sequence[int],
) -> tuple[SalientObject, ...]:
    """Make an object of each colour's mean x and y and their variances: Eq. 7 and 8 of FASA."""
    objects = []
    for value, area, rectangle in zip(values, areas, rectangles, strict=True):
        center = [mean + 0.5 for mean in rectangle[:2]]
        spread = [math.sqrt(max(variance, 0) + PIXEL_VARIANCE) for variance in rectangle[2:]]
        (x0, x1), (y0, y1) = map(_even_span, center, spread, size)
        component = Component(area, (x0, y0, x1, y1), value * area, center, spread)
        objects.append(as_object(component, value))
    return _best_first(objects)


def _even_span(center: float, spread: float, length: int) -> tuple[int, int]:
    """Return the pixels that have this centre and spread if they all count alike."""
    reach = math.sqrt(3) * spread
    start = min(max(math.floor(center - reach + 0.5), 0), length - 1)
    return start, min(max(math.floor(center + reach + 0.5), start + 1), length)


def _overlap(one: Sequence[int], other: Sequence[int]) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _merged(one: Component, other: Component) -> Component:
    area = one.area + other.area
    share, center, spread = other.area / area, [], []
    for axis in range(2):
        offset = other.center[axis] - one.center[axis]
        within = (1 - share) * one.spread[axis] ** 2 + share * other.spread[axis] ** 2
        center.append(one.center[axis] + share * offset)
        spread.append(math.sqrt(within + share * (1 - share) * offset**2))
    box = *map(min, one.box[:2], other.box[:2]), *map(max, one.box[2:], other.box[2:])
    return Component(area, box, one.mass + other.mass, center, spread, one.ranks | other.ranks)


def as_object(component: Component, score: float) -> SalientObject:
    area, (x0, y0, x1, y1), _, (x, y), (across, down), _ = component
    ellipse = x, y, 4 * across, 4 * down
    return SalientObject((x0, y0, x1, y1), (x, y), ellipse, min(score, 1.0), area)


def _best_first(objects: Iterable[SalientObject]) -> tuple[SalientObject, ...]:
    return tuple(sorted(objects, key=lambda found: -found.score))
