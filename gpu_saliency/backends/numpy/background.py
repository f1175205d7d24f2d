"""Cuts a plain background away, and judges each connected component that remains."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpu_saliency.backends import background as rules
from gpu_saliency.backends.background import Background
from gpu_saliency.backends.numpy.background_fit import (
    Grid,
    Surface,
    cell_means,
    colors_at,
    distance,
    fit_surface,
    grid_of,
    inset_of,
    search,
    terms_at,
)
from gpu_saliency.backends.numpy.color import strips
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array


def find_background(batch: Batch, windows: Array) -> Background:
    return search(fit_surface, _judge, batch, windows)


def _judge(grid: Grid, surface: Surface, cells: Array, scenery: Array) -> int:
    from scipy import ndimage

    colors = cell_means(grid.pixels(), grid.side)
    is_background, is_smooth = _background_cells(colors, surface)
    # A solid cell is inside a smooth part of the subject, so its colour is not mixed with others.
    is_solid = ndimage.binary_erosion(is_smooth & ~is_background, border_value=1)
    is_deep = ndimage.minimum_filter(is_background, 3)
    near_outline = ndimage.maximum_filter(is_background, 2 * rules.EDGE_REACH + 1) & ~is_deep

    contrasts = np.zeros(grid.shape, int)
    cells[is_deep, 3] = rules.ALL_BACKGROUND
    cells[near_outline], contrasts[near_outline] = _outline_cells(
        np.nonzero(near_outline), colors, is_background, is_solid, surface.least_threshold
    )
    is_outline = is_background & ~is_deep
    is_faint = is_outline & (contrasts < surface.clear_contrast)
    scenery[:] = _scenery(ndimage.label(~is_deep)[0], is_outline, is_faint)
    return 255 - int(scenery.min())


def _background_cells(colors: Array, surface: Surface) -> tuple[Array, Array]:
    """Return which cells are background, and which are smooth.

    Sharp edges cut the image into regions. A region is background if most of it lies on the
    surface, so a soft shadow goes with the background around it, and a pale product does not.
    """
    from scipy import ndimage

    shape = colors.shape[:2]
    y, x = np.mgrid[: shape[0], : shape[1]]
    expected = colors_at(terms_at(y, x, shape), surface.coefficients)
    errors, (bends, slopes) = distance(colors - expected), _bends_and_slopes(colors)
    is_smooth, fits = bends <= surface.smooth_bend, errors <= surface.tolerance

    # A region stops at a blurred edge too, unless light or shade could have made that change.
    is_lighting = _is_lighting(colors, expected, surface.tolerance + errors // 4)
    is_gradual = is_lighting | (slopes <= rules.GENTLE_SLOPE + 2 * surface.noise)
    is_exact = errors <= rules.BASE_NOISE + surface.misfit
    regions, _ = ndimage.label(is_smooth & is_gradual | is_exact)

    margin = inset_of(shape) + 1
    inner = np.ones(np.subtract(shape, 2 * margin))
    weights = np.pad(inner, margin, constant_values=rules.BORDER_VOTE)
    rim_votes = np.where(bends >= rules.SHARP_BEND, 1, rules.FADING_VOTE)
    votes = np.where(is_smooth, np.where(fits, weights, -weights), rim_votes)
    is_background = (regions > 0) & (np.bincount(regions.ravel(), votes.ravel()) > 0)[regions]

    is_step = bends > surface.smooth_bend + rules.STEP_BEND
    return is_background & (_score_rays(is_step, fits, is_background) <= 0), is_smooth


def _bends_and_slopes(colors: Array) -> tuple[Array, Array]:
    """Return how sharply the colour turns at each cell, and how much it changes over four cells.

    A bend is a second difference or a sudden first difference, less what a soft ramp would give.
    """
    padded = np.pad(colors, ((2, 2), (2, 2), (0, 0)), "edge")
    bends = slopes = np.zeros_like(colors)
    for axis, lines in enumerate([padded[:, 2:-2], padded[2:-2]]):
        a, b, c, d, e = np.moveaxis(sliding_window_view(lines, 5, axis), -1, 0)
        kink = abs(b + d - 2 * c) - 2 * abs(d - b) // 5
        step = abs(d - b) - 3 * (abs(b - a) + abs(e - d)) // 2
        bends = np.maximum(bends, np.maximum(kink, step))
        slopes = np.maximum(slopes, abs(e - a))
    return distance(bends), distance(slopes)


def _is_lighting(colors: Array, expected: Array, tolerance: Array) -> Array:
    """Say where a colour is the expected one, made brighter or darker with no change of hue."""
    offsets, light = colors - expected, expected + 16  # The 16 gives black a hue.
    gain, total = offsets.sum(axis=2, keepdims=True), light.sum(axis=2, keepdims=True)
    keeps_hue = distance(offsets * total - light * gain) <= tolerance * total[..., 0]
    return keeps_hue & (100 * abs(gain) <= rules.MOST_RELIGHTING * total)[..., 0]


def _score_rays(is_step: Array, fits: Array, is_background: Array) -> Array:
    """Sum the scores of four rays from each cell. A positive sum makes the cell subject.

    A ray out of a shadow fades into the background or reaches the border, and scores -1. A ray out
    of a pale subject stops at a step while it is still off the surface, with background beyond. It
    scores 2, or 1 if that background is in shade, as it is beyond a thin leg.
    """
    total, beyond = np.zeros(fits.shape, int), is_background * (1 + fits)
    for turns in range(4):
        step, fit, past, scores = (np.rot90(p, turns) for p in (is_step, fits, beyond, total))
        rows = np.arange(len(step))
        before, near, far = (
            np.maximum(rows - back, 0) for back in (1, rules.NEAR_BEYOND, rules.FAR_BEYOND)
        )
        scores_at_ends = np.where(fit, -1, np.maximum(past[near], past[far]))
        scores_at_ends[0] = -1
        ends = np.maximum.accumulate(step[before] * rows[:, None])
        scores += np.take_along_axis(scores_at_ends, ends, axis=0)
    return total * ~is_step


def _outline_cells(
    places: tuple[Array, ...], colors: Array, is_background: Array, is_solid: Array, least: int
) -> tuple[Array, Array]:
    """Return the bytes of cells near the outline, and the greatest contrast around each."""
    y, x = places
    down, across = np.indices((2 * rules.EDGE_REACH + 1,) * 2).reshape(2, -1) - rules.EDGE_REACH
    rows, columns = is_solid.shape
    around = np.clip(y[:, None] + down, 0, rows - 1), np.clip(x[:, None] + across, 0, columns - 1)
    squared_gaps, near = np.where(is_background[around], down**2 + across**2, 255), colors[around]
    background = near[np.arange(len(y)), squared_gaps.argmin(axis=1)]
    contrasts = distance(near - background[:, None])
    # A pale part beside a dark one must not be lost to the dark one's threshold.
    strongest = contrasts.max(axis=1)
    palest = np.where(is_solid[around], contrasts, 255).min(axis=1)
    share = np.where(squared_gaps.min(axis=1) <= 2, rules.OUTER_SHARE, rules.INNER_SHARE)
    threshold = np.minimum(strongest, palest) * share // 100
    threshold = np.minimum(np.maximum(threshold, least), rules.ALL_BACKGROUND - 1)
    threshold = np.where(is_solid[y, x], rules.ALL_SUBJECT, threshold)
    return np.column_stack([background, threshold]), strongest


def _scenery(labels: Array, is_outline: Array, is_faint: Array) -> Array:
    """Give each component 0 to 255 by its openness, which backends/background.py defines."""
    areas = np.bincount(labels.ravel())
    inner, outline, faint = (
        np.bincount(labels[where].ravel(), minlength=len(areas))
        for where in (np.s_[1:-1, 1:-1], is_outline, is_faint)
    )
    squared_connectivity = (100 * (areas - inner)) ** 2 // np.maximum(areas, 1)
    faintness = rules.FAINT_OPENNESS * faint // np.maximum(outline, 1)
    squared_openness = np.maximum(squared_connectivity, faintness**2)
    low, high = rules.SUBJECT_OPENNESS**2, rules.SCENERY_OPENNESS**2
    scenery = np.clip(255 * (squared_openness - low) // (high - low), 0, 255)
    scenery[0] = 255  # The background is no subject either.
    return scenery[labels]


def paint_background(batch: Batch, background: Background, maps: Array) -> None:
    for index in np.flatnonzero(background.trust).tolist():
        grid, doubt = grid_of(batch, background.windows, index), 255 - int(background.trust[index])
        image, painted, tables = grid.pixels(), grid.window_of(maps), grid.tables_in(background)
        cell_rows, cell_columns = (np.arange(length) // grid.side for length in painted.shape)
        for rows in strips(*painted.shape):
            cells, scenery = (table[cell_rows[rows]].take(cell_columns, axis=1) for table in tables)
            levels = _levels(image[rows], cells.astype(np.int32))
            # A subject raises the map to its pixels' levels, and the background lowers it to them.
            low, high = np.minimum(levels, 255 - scenery), np.maximum(levels, doubt)
            if maps.dtype != np.uint8:
                low, high = low.astype(np.float32) / 255, high.astype(np.float32) / 255
            painted[rows] = np.clip(painted[rows], low, high)


def _levels(pixels: Array, cells: Array) -> Array:
    """Rise from 0 at half of the threshold to 255 at one and a half."""
    threshold = cells[..., 3]
    rise = 255 * distance(pixels - cells[..., :3]) // np.maximum(threshold, 1) - 128
    levels = np.where(threshold == rules.ALL_SUBJECT, 255, np.clip(rise, 0, 255))
    return np.where(threshold == rules.ALL_BACKGROUND, 0, levels)
