"""How clearly a mask sets a subject apart, judged from two small grids of samples."""

import math

import numpy as np

from gpu_saliency.backends.confidence import (
    ALONE_CONFIDENCE,
    BORDER_SAMPLES,
    BORDER_SHARE,
    COLOR_SHIFT,
    COLORS,
    DISTINCTNESS_GAIN,
    DISTINCTNESS_WEIGHT,
    HALF_SHARP_STEP,
    INTERCEPT,
    LEAST_REMOTENESS,
    LEAST_SHADING,
    OUTLINE_MARGIN,
    OUTLINE_SAMPLES,
    REMOTENESS_WEIGHT,
    SCENE_SAMPLES,
    SHADING_WEIGHT,
    SHARPNESS_WEIGHT,
    STANDS_ALONE,
    STANDS_OUT,
)
from gpu_saliency.backends.numpy.objects import levels, sample_places
from gpu_saliency.backends.objects import Components, Maps, read_components
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array


def rate_confidence(batch: Batch, windows: Array, maps: Maps, components: Components) -> Array:
    confidences = np.zeros((len(batch), 1, 1), np.float32)
    for index, plane in enumerate(maps.planes(maps.values)):
        source = batch.image(index), plane, components.levels[index]
        colors, marked = _sampled(*source, windows[index].tolist(), SCENE_SAMPLES)
        near_colors, near_marked = _sampled(
            *source, around(components.records[index], plane), OUTLINE_SAMPLES
        )
        on_outline = _steps(near_colors)[_steps(near_marked[..., None]) > 0]
        confidences[index] = combine(
            on_outline.sum() / max(len(on_outline), 1),
            _steps(colors).mean() * repetition(windows[index].tolist()),
            *_rate_marked(colors, marked),
        )
    return confidences


def around(records: Array, plane: Array) -> tuple[int, int, int, int]:
    """Return the window of the best component, with its margin."""
    best, (height, width) = read_components(records[:1]), plane.shape
    x0, y0, x1, y1 = best[0].box if best else (0, 0, 0, 0)
    across, down = (x1 - x0) // OUTLINE_MARGIN + 1, (y1 - y0) // OUTLINE_MARGIN + 1
    left, top = max(x0 - across, 0), max(y0 - down, 0)
    return left, top, min(x1 + across, width) - left, min(y1 + down, height) - top


def repetition(window: list[int]) -> float:
    """Return the factor that corrects the mean step of a window so small that samples repeat."""
    moves = sum(min(side, SCENE_SAMPLES) - 1 for side in window[2:])
    return 2 * (SCENE_SAMPLES - 1) / max(moves, 1)


def combine(
    outline_step: float, mean_step: float, distinctness: float, shading: float, remoteness: float
) -> float:
    odds = math.exp(
        SHARPNESS_WEIGHT * outline_step / (outline_step + HALF_SHARP_STEP)
        + DISTINCTNESS_WEIGHT * math.sqrt(distinctness)
        + SHADING_WEIGHT * math.log(shading + LEAST_SHADING)
        + REMOTENESS_WEIGHT * max(remoteness, LEAST_REMOTENESS)
        + INTERCEPT
    )
    prominence = outline_step / (mean_step + 1)
    # In noise every outline is sharp, so discount one that is no sharper than the whole picture.
    by_regression = odds / (1 + odds) * min(max(prominence - 1, 0) + distinctness, 1)
    outline_strength = prominence * (1 + DISTINCTNESS_GAIN * distinctness)
    by_outline = min(max(outline_strength - STANDS_OUT, 0) / (STANDS_ALONE - STANDS_OUT), 1)
    return 1 - (1 - by_regression) * (1 - ALONE_CONFIDENCE * by_outline)


def _sampled(
    image: Array, plane: Array, level: int, window: Array | tuple[int, ...], side: int
) -> list[Array]:
    """Return the colours on a grid over a window, and whether the map reaches the level there."""
    left, top, width, height = window
    grid = np.ix_(top + sample_places(height, side), left + sample_places(width, side))
    return [image[grid], levels(plane[grid]) >= level]


def _steps(samples: Array) -> Array:
    differences = (np.diff(samples.astype(int), axis=axis) for axis in range(2))
    return np.concatenate([np.abs(difference).sum(axis=2).ravel() for difference in differences])


def _rate_marked(colors: Array, marked: Array) -> tuple[float, float, float]:
    """Return the distinctness, shading and remoteness of the marked samples."""
    if not marked.any():
        return 0, 0, 1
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
    purity = np.mean((in_mask - 1) / np.maximum(everywhere - 1, 1))
    novelty = max(1 - np.mean(1 - inside / everywhere) / BORDER_SHARE, 0)
    offsets = (np.argwhere(marked) + 0.5) / SCENE_SAMPLES - 0.5
    shading = colors[marked].mean(axis=1).var()
    return purity * novelty, shading, math.sqrt((offsets**2).sum(axis=1).mean())
