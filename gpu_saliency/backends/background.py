"""The table and the constants of the plain-background step.

The step fits the background from the border, and then judges each remaining connected component
by itself. It works on square cells, in whole sRGB levels. The distance between two colours is the
largest difference of any channel. numpy/background_fit.py and numpy/background.py define it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array

MOST_CELLS = 200  # along the longer side of an image
LEAST_CELLS = 8  # along the shorter side; a smaller window is left to the method

# The alpha channel is the map if an eighth of a grid of samples is transparent. Fewer are likely
# to be rounded corners.
ALPHA_GRID = 16
TRANSPARENT_ALPHA = 16  # A pixel is transparent below this.
TRANSPARENT_SAMPLES = ALPHA_GRID**2 // 8

# The fit: a quadratic surface for each channel, by trimmed least squares.
SIDE_SAMPLES = 64  # cells along each side
# The samples lie this fraction of the shorter side in from the border, to miss any outline there.
INSET_DIVISOR = 48
FIT_ROUNDS = 5
FIT_RIDGE = 4096  # keeps the surface level where the samples do not determine it
MOST_MISFIT = 3  # The background is not plain if the median sample is farther from the surface.
BASE_NOISE = 3  # what rounding and compression leave on the cleanest background
CURVE_SLACK = 6  # A cell may miss the surface by one more level for this many that it rises.

# The background's cells: smooth regions that mostly lie on the surface.
MOST_RELIGHTING = 60  # per cent of the background's brightness that shade or glow may change
GENTLE_SLOPE = 16  # over four cells; a background that changes this slowly may take any colour
BORDER_VOTE = 256  # the votes of a cell at the border, so that such cells decide for their region
# A hole in the subject has a sharp rim and a highlight fades out, so rims vote too.
SHARP_BEND = 24
FADING_VOTE = -2
# A pale subject can merge with its shadow. Rays along the rows and columns tell the two apart.
STEP_BEND = 4  # A ray stops at a cell whose bend exceeds a smooth cell's by this.
NEAR_BEYOND, FAR_BEYOND = 3, 5  # the cells past that stop at which it looks for the background

# A pixel near the outline is subject if it differs from the nearest background cell by a share of
# the local contrast.
EDGE_REACH = 3  # in cells
OUTER_SHARE = 35  # per cent, beside the background
INNER_SHARE = 10  # per cent, farther in, where only JPEG's ringing must be kept out

# A component's openness is how far it is from being closed by a clear edge. It is the greater of
# two terms. One is the boundary connectivity of Zhu et al. (CVPR 2014): the length along the border
# over the root of the area. Land under a straight horizon has at least 2.83 at any tilt, and a
# portrait about 2. The other grows with the share of the outline that is faint, as a cloud's is.
LEAST_CONTRAST = 10  # of a clear edge on a background without noise
FAINT_OPENNESS = 700  # per cent, for an outline that is all faint; a third makes scenery
SUBJECT_OPENNESS = 215  # per cent; up to this, a component is subject
SCENERY_OPENNESS = 245  # per cent; from this, it is scenery, for which the method's map stands

ALL_SUBJECT, ALL_BACKGROUND = 0, 255

Lengths = TypeVar("Lengths", int, Array)


@dataclass(frozen=True)
class Background:
    """Square cells over each window, in scan order, that tell the background from the subject."""

    windows: Array  # (N, 4) int32
    # (N,) int32, up to 255: how surely any component is a subject. At 0 the cells mean nothing.
    trust: Array
    # (N, C) uint32. From the lowest, its bytes are the nearest background's colour, and the
    # distance from that at which a pixel is half subject, or else ALL_SUBJECT or ALL_BACKGROUND.
    cells: Array
    scenery: Array  # (N, C) uint8: 0 if the cell's component is a subject, and 255 if it is scenery

    @classmethod
    def allocate(cls, zeros: Callable[..., Array], batch: Batch, windows: Array) -> Self:
        widths, heights = batch.host_layout[:, 1:].T
        sides = cell_side(np.maximum(widths, heights))
        shape = len(batch), int((cell_count(widths, sides) * cell_count(heights, sides)).max())
        trust = zeros(len(batch), np.int32)
        return cls(windows, trust, zeros(shape, np.uint32), zeros(shape, np.uint8))


def cell_side(longer_side: Lengths) -> Lengths:
    """Return the pixels along a cell.

    It follows from the image and not from its window, so that the host knows the room needed.
    """
    return cell_count(longer_side, MOST_CELLS)


def cell_count(length: Lengths, side: Lengths | int) -> Lengths:
    return -(-length // side)
