"""The table and the constants of the plain-background step.

The step fits the background from the border, and classes each remaining connected component as
subject or as scenery (land, a cloud), where the method's map is kept. It works on square cells, in
sRGB levels. A colour distance is the largest difference of any channel. A bend is a measure of edge
strength that ignores soft ramps. numpy/background_fit.py and numpy/background.py are the reference.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array

MOST_CELLS = 200  # along the longer side of an image
LEAST_CELLS = 8  # along the shorter side; a smaller window is left to the method

# Use the alpha channel as the map if an eighth of a grid of samples is transparent. Fewer
# transparent samples are probably just rounded corners.
ALPHA_GRID = 16
TRANSPARENT_ALPHA = 16  # A pixel is transparent below this.
TRANSPARENT_SAMPLES = ALPHA_GRID**2 // 8

# The fit: a quadratic surface for each channel, by trimmed least squares.
SIDE_SAMPLES = 64  # cells along each side
# The samples are inset by the shorter side divided by this, to miss a line drawn along the border.
INSET_DIVISOR = 48
FIT_ROUNDS = 5
FIT_RIDGE = 4096  # keeps the surface level where the samples do not determine it
MOST_MISFIT = 3  # The background is not plain if the median sample is farther from the surface.
BASE_NOISE = 3  # what rounding and compression leave on the cleanest background
CURVE_SLACK = 6  # The fit's tolerance grows by one level for this many by which the surface varies.

# Edges split the cells into regions. A region is background if its cells' votes sum above 0.
MOST_RELIGHTING = 60  # per cent of the background's brightness that shade or glow may change
GENTLE_SLOPE = 16  # levels over four cells; a region that changes this slowly may change its hue
BORDER_VOTE = 256  # A smooth cell votes +1 if it fits the surface, else -1; times this at a border.
# Edge cells vote +1 from this bend, as around a hole, and else FADING_VOTE, as around a highlight.
SHARP_BEND = 24
FADING_VOTE = -2
# A pale subject can merge with its shadow. Rays along the rows and columns tell the two apart.
STEP_BEND = 4  # A ray stops at a cell whose bend exceeds `Surface.smooth_bend` by more than this.
NEAR_BEYOND, FAR_BEYOND = 3, 5  # the cells past that stop at which it looks for the background

# Near the outline, a pixel's threshold on its distance from the background is a share of the
# contrast within EDGE_REACH.
EDGE_REACH = 3  # in cells
OUTER_SHARE = 35  # per cent, beside the background
INNER_SHARE = 10  # per cent, farther in, where only JPEG's ringing must be kept out

# A component's openness is high if no clear edge encloses it. It is 100 times the greater of two
# terms. One is the boundary connectivity of Zhu et al. (CVPR 2014): the length along the border
# over the root of the area, with the window stretched to a unit square. Land under a straight
# horizon has at least 2.83 at any tilt, and a portrait up to about 2.2. The other grows with the
# share of the outline that is faint, as a cloud's is.
SIDE_UNITS = 16_000  # A side's length in fixed point. The sum of all four fits 16 bits.
LEAST_CONTRAST = 10  # An outline is faint below this contrast, or a higher one on a noisy image.
FAINT_OPENNESS = 700  # An all-faint outline has this openness, so about a third makes scenery.
SUBJECT_OPENNESS = 220  # Up to this openness, a component is subject.
SCENERY_OPENNESS = 240  # From this openness, a component is scenery.

# A table with a product on it is one component, whose connectivity can be as low as a portrait's.
# So a component under a horizon is scenery, whatever its openness. A horizon is an outline that
# keeps to the chord between its two ends, on opposite sides, wherever nothing hides it. Sloping
# shoulders drift away from their chord instead. Each line of cells across the chord has a vote:
ON_CHORD = 3  # +1 if the outline is within this many quarters of a cell of the chord;
NEAR_CHORD, DRIFT_VOTE = 8, -2  # else this vote, within this many; else 0, as behind a product.
HORIZON_DIVISOR = 16  # The votes of a horizon reach the number of lines divided by this.

ALL_SUBJECT, ALL_BACKGROUND = 0, 255  # thresholds that give all of a cell's pixels one class

Lengths = TypeVar("Lengths", int, Array)


@dataclass(frozen=True)
class Background:
    """Square cells over each window, in scan order, that tell the background from the subject."""

    windows: Array  # (N, 4) int32
    # (N,) int32: 255 minus the image's lowest `scenery`. At 0, the step leaves the map alone.
    trust: Array
    # (N, C) uint32. The three low bytes are the nearest background cell's RGB. The high byte is a
    # threshold: a pixel at that distance from the RGB is half subject.
    cells: Array
    scenery: Array  # (N, C) uint8: from 0 if the cell's component is subject to 255 if scenery

    @classmethod
    def allocate(cls, zeros: Callable[..., Array], batch: Batch, windows: Array) -> Self:
        widths, heights = batch.host_layout[:, 1:].T
        sides = cell_side(np.maximum(widths, heights))
        shape = len(batch), int((cell_count(widths, sides) * cell_count(heights, sides)).max())
        trust = zeros(len(batch), np.int32)
        return cls(windows, trust, zeros(shape, np.uint32), zeros(shape, np.uint8))


def cell_side(longer_side: Lengths) -> Lengths:
    """Return a cell's side in pixels, from the image's size: the host does not know the window."""
    return cell_count(longer_side, MOST_CELLS)


def cell_count(length: Lengths, side: Lengths | int) -> Lengths:
    return -(-length // side)
