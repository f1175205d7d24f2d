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
    return search(fit_surface, _classify, batch, windows)


def _classify(grid: Grid, surface: Surface, cells: Array, scenery: Array) -> int:
    from scipy import ndimage

    colors = cell_means(grid.pixels(), grid.side)
    is_background, is_smooth = _background_cells(colors, surface)
    # A solid cell is inside a smooth part of the subject, so its colour is not mixed with others.
    is_solid = ndimage.binary_erosion(is_smooth & ~is_background, border_value=1)
    is_interior = ndimage.minimum_filter(is_background, 3)
    near_outline = ndimage.maximum_filter(is_background, 2 * rules.EDGE_REACH + 1) & ~is_interior

    contrasts = np.zeros(grid.shape, int)
    cells[is_interior, 3] = rules.ALL_BACKGROUND
    cells[near_outline], contrasts[near_outline] = _outline_cells(
        np.nonzero(near_outline), colors, is_background, is_solid, surface.least_threshold
    )
    is_outline = is_background & ~is_interior
    is_faint = is_outline & (contrasts < surface.clear_contrast)
    labels, _ = ndimage.label(~is_interior)
    ratings = _rate_components(labels, is_outline, is_faint)
    ratings[labels.take(corners_under_horizons(is_interior))] = 255
    scenery[:] = ratings[labels]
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

    # A blurred edge also ends a region, unless a change of brightness alone explains it.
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
    """Return each cell's edge strength (its bend), and the change of colour over four cells.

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
    offsets, light = colors - expected, expected + 16  # Adding 16 gives black a defined hue.
    gain, total = offsets.sum(axis=2, keepdims=True), light.sum(axis=2, keepdims=True)
    keeps_hue = distance(offsets * total - light * gain) <= tolerance * total[..., 0]
    return keeps_hue & (100 * abs(gain) <= rules.MOST_RELIGHTING * total)[..., 0]


def _score_rays(is_step: Array, fits: Array, is_background: Array) -> Array:
    """Sum the scores of four rays from each cell. A positive sum makes the cell subject.

    A ray runs along a row or column to the first step edge. From a shadow, it ends on the fitted
    colour or at the border, and scores -1. From a pale subject, it ends on another colour with
    background beyond the edge, and scores 2, or only 1 if that background is in shade.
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
    """Return the `Background.cells` entries near the outline, and the top contrast near each."""
    y, x = places
    down, across = np.indices((2 * rules.EDGE_REACH + 1,) * 2).reshape(2, -1) - rules.EDGE_REACH
    rows, columns = is_solid.shape
    around = np.clip(y[:, None] + down, 0, rows - 1), np.clip(x[:, None] + across, 0, columns - 1)
    squared_gaps, near = np.where(is_background[around], down**2 + across**2, 255), colors[around]
    background = near[np.arange(len(y)), squared_gaps.argmin(axis=1)]
    contrasts = distance(near - background[:, None])
    # The faintest solid cell nearby sets the threshold, so a pale part beside a dark one is kept.
    strongest = contrasts.max(axis=1)
    faintest = np.where(is_solid[around], contrasts, 255).min(axis=1)
    share = np.where(squared_gaps.min(axis=1) <= 2, rules.OUTER_SHARE, rules.INNER_SHARE)
    threshold = np.minimum(strongest, faintest) * share // 100
    threshold = np.minimum(np.maximum(threshold, least), rules.ALL_BACKGROUND - 1)
    threshold = np.where(is_solid[y, x], rules.ALL_SUBJECT, threshold)
    return np.column_stack([background, threshold]), strongest


def corners_under_horizons(is_background: Array) -> list[int]:
    """Return the flat indices of the two corners under each horizon, whichever way is up."""
    rows, columns = is_background.shape
    corners: list[int] = []
    clockwise = 0, columns - 1, rows * columns - 1, (rows - 1) * columns
    for turns in range(4):
        ends = clockwise[turns], clockwise[(turns + 1) % 4]
        if not any(is_background.flat[end] for end in ends):
            heights = np.rot90(is_background, turns).argmax(axis=0)
            corners += ends if _is_horizon(heights) else ()
    return corners


def _is_horizon(heights: Array) -> bool:
    """Take each line's distance from one side to the background, or 0 if it has none."""
    first, last, span = heights[0], heights[-1], len(heights) - 1
    misses = 4 * abs((heights - first) * span - (last - first) * np.arange(span + 1))
    drifts = rules.DRIFT_VOTE * (misses <= rules.NEAR_CHORD * span)
    votes = np.where(misses <= rules.ON_CHORD * span, 1, drifts).sum()
    return bool(first and last and votes * rules.HORIZON_DIVISOR >= len(heights))


def _rate_components(labels: Array, is_outline: Array, is_faint: Array) -> Array:
    """Rate each component from 0 (subject) to 255 by the openness of backends/background.py."""
    areas = np.bincount(labels.ravel())

    def count(cells: Array) -> Array:
        return np.bincount(cells.ravel(), minlength=len(areas))

    cell_height, cell_width = (rules.SIDE_UNITS // side for side in labels.shape)
    along_border = count(labels[[0, -1]]) * cell_width + count(labels[:, [0, -1]]) * cell_height
    per_cent = 100 * along_border // rules.SIDE_UNITS
    connectivity = np.sqrt(per_cent**2 * labels.size // np.maximum(areas, 1)).astype(int)
    outline, faint = count(labels[is_outline]), count(labels[is_faint])
    faintness = rules.FAINT_OPENNESS * faint // np.maximum(outline, 1)
    openness = np.maximum(connectivity, faintness)
    low, high = rules.SUBJECT_OPENNESS, rules.SCENERY_OPENNESS
    scenery = np.clip(255 * (openness - low) // (high - low), 0, 255)
    scenery[0] = 255  # Label 0 is the background, which must not count as a subject.
    return scenery


def paint_background(batch: Batch, background: Background, maps: Array) -> None:
    for index in np.flatnonzero(background.trust).tolist():
        grid, doubt = grid_of(batch, background.windows, index), 255 - int(background.trust[index])
        image, painted, tables = grid.pixels(), grid.window_of(maps), grid.tables_in(background)
        cell_rows, cell_columns = (np.arange(length) // grid.side for length in painted.shape)
        for rows in strips(*painted.shape):
            cells, scenery = (table[cell_rows[rows]].take(cell_columns, axis=1) for table in tables)
            levels = _levels(image[rows], cells.astype(np.int32))
            # The map is raised to `levels` on a subject, and lowered to them as trust allows.
            low, high = np.minimum(levels, 255 - scenery), np.maximum(levels, doubt)
            if maps.dtype != np.uint8:
                low, high = low.astype(np.float32) / 255, high.astype(np.float32) / 255
            painted[rows] = np.clip(painted[rows], low, high)


def _levels(pixels: Array, cells: Array) -> Array:
    """Map a pixel's distance from the background: 0 at half its threshold, 255 at 1.5 times it."""
    threshold = cells[..., 3]
    rise = 255 * distance(pixels - cells[..., :3]) // np.maximum(threshold, 1) - 128
    levels = np.where(threshold == rules.ALL_SUBJECT, 255, np.clip(rise, 0, 255))
    return np.where(threshold == rules.ALL_BACKGROUND, 0, levels)
