"""How clearly a mask sets a subject apart, judged from two small grids of samples."""

import math

import numpy as np

from gpu_saliency.backends.confidence import (
    BORDER_SAMPLES,
    BORDER_SHARE,
    COLOR_SHIFT,
    COLORS,
    HALF_SHARP_STEP,
    MEASURES,
    OUTLINE_MARGIN,
    OUTLINE_SAMPLES,
    SCENE_SAMPLES,
    STABILITY_DIVISOR,
)
from gpu_saliency.backends.numpy.objects import levels, sample_places
from gpu_saliency.backends.objects import Components, Maps, read_components
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.objects import Component


def measure_masks(batch: Batch, windows: Array, maps: Maps, components: Components) -> Array:
    measures = np.zeros((len(batch), len(MEASURES)), np.float32)
    for index, plane in enumerate(maps.planes(maps.values)):
        image, window, level = batch.image(index), windows[index].tolist(), components.levels[index]
        for best in read_components(components.records[index, :1]):
            colors, grey = _sampled(image, plane, window, SCENE_SAMPLES)
            near_colors, near_grey = _sampled(image, plane, around(best, plane), OUTLINE_SAMPLES)
            on_outline = _steps(near_colors)[_steps(near_grey[..., None] >= level) > 0]
            measures[index] = combine(
                best,
                window,
                on_outline.sum() / max(len(on_outline), 1),
                _steps(colors).mean(),
                (grey >= level / STABILITY_DIVISOR).sum(),
                *_sum_marked(colors, grey >= level),
            )
    return measures


def around(best: Component, plane: Array) -> tuple[int, int, int, int]:
    """Return the window of a component, with its margin."""
    (x0, y0, x1, y1), (height, width) = best.box, plane.shape
    across, down = (x1 - x0) // OUTLINE_MARGIN + 1, (y1 - y0) // OUTLINE_MARGIN + 1
    left, top = max(x0 - across, 0), max(y0 - down, 0)
    return left, top, min(x1 + across, width) - left, min(y1 + down, height) - top


def combine(
    best: Component,
    window: list[int],
    outline_step: float,
    mean_step: float,
    faintly_marked: int,
    marked: int,
    distinctness_sum: float,
    remoteness_sum: float,
) -> tuple[float, ...]:
    """Return the MEASURES of one image. `faintly_marked` samples reach the lower threshold."""
    (x, y), (left, top, width, height) = best.center, window
    offset = min(math.hypot((x - left) / width - 0.5, (y - top) / height - 0.5), 1)
    # In a tiny picture, some steps of the grid stay on their pixel.
    moves = min(width, SCENE_SAMPLES) + min(height, SCENE_SAMPLES) - 2
    mean_step *= 2 * (SCENE_SAMPLES - 1) / max(moves, 1)
    sharpness = outline_step / (outline_step + mean_step + HALF_SHARP_STEP)
    # The grid can miss a small subject, so its centre is one more sample, of a colour of its own.
    distinctness = (distinctness_sum + 1) / (marked + 1)
    stability = (marked + 1) / (faintly_marked + 1)
    remoteness = (remoteness_sum + offset**2) / (marked + 1)
    return sharpness, distinctness, stability, remoteness, offset


def _sampled(image: Array, plane: Array, window: Array | tuple[int, ...], side: int) -> list[Array]:
    """Return the colours and the map's levels on a grid over a window."""
    left, top, width, height = window
    grid = np.ix_(top + sample_places(height, side), left + sample_places(width, side))
    return [image[grid], levels(plane[grid])]


def _steps(samples: Array) -> Array:
    differences = (np.diff(samples.astype(int), axis=axis) for axis in range(2))
    return np.concatenate([np.abs(difference).sum(axis=2).ravel() for difference in differences])


def _sum_marked(colors: Array, marked: Array) -> tuple[int, float, float]:
    """Return the number of marked samples, and that times their distinctness and remoteness."""
    if not marked.any():
        return 0, 0, 0
    bins = np.ravel_multi_index(
        (colors >> COLOR_SHIFT).transpose(2, 0, 1), [256 >> COLOR_SHIFT] * 3
    )
    inner = bins[BORDER_SAMPLES:-BORDER_SAMPLES, BORDER_SAMPLES:-BORDER_SAMPLES]
    everywhere, in_mask, inside = (
        np.bincount(part.ravel(), minlength=COLORS)[bins[marked]]
        for part in (bins, bins[marked], inner)
    )
    # Purity is high if the mask's colours are rare outside it. Novelty is high if they are rare on
    # the border, and 0 if BORDER_SHARE of them lie there, as in a uniform texture.
    purity = np.sum((in_mask - 1) / np.maximum(everywhere - 1, 1))
    novelty = max(1 - np.mean(1 - inside / everywhere) / BORDER_SHARE, 0)
    offsets = (np.argwhere(marked) + 0.5) / SCENE_SAMPLES - 0.5
    return marked.sum(), purity * novelty, (offsets**2).sum()
