"""The tables and constants of `find_components` and `draw_masks`.

A component is a 4-connected region of a mask. A level is a map's value on the scale of 0 to 255.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.arrays import Array
from gpu_saliency.core.objects import Component, merge_overlapping, without_fragments

MOST_COMPONENTS = 24  # measured in one mask

LEVEL_SAMPLES = 64  # along each side of the grid whose histogram gives the threshold
# The threshold has a floor, or Otsu's method splits a faint background and misses a small object.
LEAST_LEVEL = 15  # per cent of the map's peak
# For `MaskRule.scattered`, the threshold falls from Otsu's towards the map's mean, in proportion to
# the pixels that lie between the two. A plain background has almost none there.
GRADED_SHARE = 10  # With this per cent of the pixels between the two, the threshold is the mean.
LEAST_MEAN_LEVEL = 7  # per cent of the peak; a small object's mean would mark the background too

# Noise leaves components of every size, mostly tiny, whereas lettering leaves few tiny ones. So a
# component is a speck if its area is at most 1 + (number of tiny components) - (number of others),
# and is below the first empty octave of areas (1-4, 5-8, 9-16, ...). Pinholes are the background's
# components that meet the same rule.
TINY_AREA = 4  # A component is tiny up to this many pixels, where the first octave ends too.
SPECK_RATIO = 250  # A speck or pinhole is always this many times smaller than the main component.

RECORD = struct.Struct("=I4H5f")  # a `Component`, as a device writes it


class MaskRule(NamedTuple):
    """How a method's maps become masks and objects."""

    # Set for maps that rate only scattered parts of an object highly. The threshold then falls
    # towards the map's mean, and components whose boxes overlap are one object.
    scattered: bool = False
    highest_level: int = 255
    lowest_level: int = 1
    is_matte: bool = False  # The map is the subject's opacity, which a cutout keeps.

    def group(self, components: list[Component]) -> list[Component]:
        """Return one component for each object."""
        components = without_fragments(components)
        return merge_overlapping(components) if self.scattered else components


class Maps(NamedTuple):
    """Painted maps, end to end. The layout is a `Batch`'s."""

    values: Array  # flat, uint8 or float32
    layout: Array
    host_layout: NDArray[np.int64]

    def planes(self, flat: Array) -> list[Array]:
        """View an array that is laid out as the maps are, as one (H, W) array for each."""
        return [
            flat[first : first + width * height].reshape(height, width)
            for first, width, height in self.host_layout.tolist()
        ]


@dataclass(frozen=True)
class Components:
    """Each mask's components, ranked by their sums of saliency. Ties keep their scan order."""

    levels: Array  # (N,) int32: the lowest level that the mask marks
    records: Array  # (N, MOST_COMPONENTS, 8) uint32 that hold a RECORD each; zeros after the last

    @classmethod
    def allocate(cls, new: Callable[..., Array], images: int) -> Self:
        words = RECORD.size // 4
        return cls(new(images, np.int32), new((images, MOST_COMPONENTS, words), np.uint32))


def read_components(records: NDArray[np.uint32]) -> list[Component]:
    """Return one image's components from its records, on the host."""
    components = []
    for rank, row in enumerate(RECORD.iter_unpack(records.data)):
        if row[0] == 0:
            break
        components.append(Component(row[0], row[1:5], row[5], row[6:8], row[8:], 1 << rank))
    return components
