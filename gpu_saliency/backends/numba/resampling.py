"""Resizing RGB pixels to the same levels as Pillow, several times faster."""

import functools
from typing import Any

import numpy as np
from PIL.Image import Resampling

from gpu_saliency.backends.numba.compiler import as_rows, inlined, kernel
from gpu_saliency.backends.numba.lanes import four_from, greater, lesser, load, spread, store
from gpu_saliency.core.arrays import Array

_WEIGHT_BITS = 22
_HALF = 1 << (_WEIGHT_BITS - 1)
_ROWS = 4  # These share each weight's load, and their sums do not wait for each other.


def resample(image: Array, size: tuple[int, int], resampling: Resampling) -> Array:
    height, width, _ = image.shape
    # A pixel is loaded and stored as four lanes, so these rows have a spare element.
    lines = np.zeros((_ROWS, 3 * width + 1), np.int32)
    narrow = np.empty((height, 3 * size[0] + 1), np.uint8)
    resized = np.empty((size[1], 3 * size[0]), np.uint8)
    _across(as_rows(image), *_taps(width, size[0], resampling), lines, narrow)
    _down(narrow, *_taps(height, size[1], resampling), np.empty(3 * size[0], np.int32), resized)
    return resized.reshape(size[1], size[0], 3)


@functools.lru_cache(16)
def _taps(pixels: int, outputs: int, resampling: Resampling) -> tuple[Array, Array]:
    """Return each output's first pixel and count of pixels, and their fixed-point weights."""
    radius, scale = {Resampling.BILINEAR: 1, Resampling.BICUBIC: 2}[resampling], pixels / outputs
    middles, stretch = (np.arange(outputs) + 0.5) * scale, max(scale, 1)
    firsts, ends = (
        (middles + reach * stretch + 0.5).astype(np.int64).clip(0, pixels)
        for reach in (-radius, radius)
    )
    places = firsts[:, None] + np.arange((ends - firsts).max())
    x = np.abs((places - middles[:, None] + 0.5) * (1 / stretch))
    # This is the cubic convolution kernel with a = -0.5.
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4))
    weights = (1 - x if radius == 1 else cubic) * (x < radius) * (places < ends[:, None])
    weights *= 2**_WEIGHT_BITS / weights.sum(axis=1, keepdims=True)
    rounded = (weights + np.copysign(0.5, weights)).astype(np.int32)
    return np.column_stack([firsts, ends - firsts]), rounded


@kernel
def _across(rgb: Array, spans: Array, weights: Array, lines: Array, narrow: Array) -> None:
    for top in range(0, len(rgb), _ROWS):
        rows = four_from(top, len(rgb))
        for row in range(_ROWS):
            pixels, line = rgb[rows[row]], lines[row]
            for at in range(len(pixels)):
                line[at] = pixels[at]
        for output in range(len(spans)):
            a = b = c = d = spread(_HALF, np.int32, 4)
            for tap in range(spans[output, 1]):
                at, weight = 3 * (spans[output, 0] + tap), weights[output, tap]
                a, b = a + load(lines, (0, at), 4) * weight, b + load(lines, (1, at), 4) * weight
                c, d = c + load(lines, (2, at), 4) * weight, d + load(lines, (3, at), 4) * weight
            for row, total in enumerate((a, b, c, d)):
                store(narrow, (rows[row], 3 * output), _level(total))


@kernel
def _down(narrow: Array, spans: Array, weights: Array, sums: Array, resized: Array) -> None:
    for output in range(len(spans)):
        for at in range(len(sums)):
            sums[at] = _HALF
        for tap in range(spans[output, 1]):
            line, weight = narrow[spans[output, 0] + tap], weights[output, tap]
            for at in range(len(sums)):
                sums[at] += weight * line[at]
        for at in range(len(sums)):
            resized[output, at] = _level(sums[at])


@inlined
def _level(total: Any) -> Any:
    return lesser(greater(total >> _WEIGHT_BITS, 0), 255)
