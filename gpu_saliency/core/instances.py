"""Objects that carry their own masks, because they are not simply a mask's connected components.

A result that has instances has a map that is at least OUTLINE_LEVEL on them, and lower elsewhere.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.objects import PIXEL_VARIANCE, Component, SalientObject, as_object

OUTLINE_LEVEL = 0.5
Mask = NDArray[np.bool_]


class Instance(NamedTuple):
    found: SalientObject
    mask: Mask  # of the pixels in the object's box, on the host
    box_index: int | None = None  # which of the user's boxes it answers

    @property
    def window(self) -> tuple[slice, slice]:
        x0, y0, x1, y1 = self.found.box
        return slice(y0, y1), slice(x0, x1)


class Patch(NamedTuple):
    """A mask of one rectangle of an image."""

    mask: Mask
    left: int = 0
    top: int = 0
    box_index: int | None = None

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


def measure(patches: Iterable[Patch], saliency_map: NDArray[Any]) -> tuple[Instance, ...]:
    """Measure each patch that marks a pixel: in their boxes' order, or best first."""
    trimmed = [_trimmed(patch) for patch in patches if patch.mask.any()]
    components = [_component(patch, saliency_map) for patch in trimmed]
    largest = max((component.area for component in components), default=1)
    instances = (
        Instance(as_object(component, component.mass / largest), patch.mask, patch.box_index)
        for patch, component in zip(trimmed, components, strict=True)
    )
    return tuple(sorted(instances, key=lambda one: (one.box_index or 0, -one.found.score)))


def marked(saliency_map: NDArray[Any]) -> Mask:
    return saliency_map >= (128 if saliency_map.dtype == np.uint8 else OUTLINE_LEVEL)


def bounding_box(mask: Mask) -> tuple[int, int, int, int]:
    """Return half-open x0, y0, x1, y1. The mask must not be empty."""
    columns, rows = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def union(instances: Iterable[Instance], shape: Sequence[int]) -> Mask:
    mask = np.zeros(shape, bool)
    for instance in instances:
        mask[instance.window] |= instance.mask
    return mask


def conformed(saliency_map: NDArray[Any], mask: Mask) -> NDArray[Any]:
    """Return the nearest map that reaches OUTLINE_LEVEL exactly on a mask, in 8 bits too."""
    below, above = np.array([127, 128], saliency_map.dtype)
    if saliency_map.dtype != np.uint8:
        below, above = below / 255, above / 255
    lowered: NDArray[Any] = np.minimum(saliency_map, below)
    np.maximum(saliency_map, above, out=lowered, where=mask)
    return lowered


def _trimmed(patch: Patch) -> Patch:
    x0, y0, x1, y1 = bounding_box(patch.mask)
    return Patch(patch.mask[y0:y1, x0:x1].copy(), patch.left + x0, patch.top + y0, patch.box_index)


def _component(patch: Patch, saliency_map: NDArray[Any]) -> Component:
    mask, left, top, _ = patch
    (height, width), area = mask.shape, int(np.count_nonzero(mask))
    values = saliency_map[patch.window]
    total = float(values.sum(dtype=np.float64, where=mask))
    mass = total / 255 if values.dtype == np.uint8 else total
    center, spread = [], []
    for axis, start in enumerate((left, top)):
        shares = mask.sum(axis, dtype=np.int32) / area
        places = start + 0.5 + np.arange(len(shares))
        center.append(float(shares @ places))
        spread.append(float(np.sqrt(shares @ (places - center[-1]) ** 2 + PIXEL_VARIANCE)))
    return Component(area, (left, top, left + width, top + height), mass, center, spread)
