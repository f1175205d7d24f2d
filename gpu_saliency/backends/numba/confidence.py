"""How clearly a mask sets a subject apart, judged from two small grids of samples."""

import numpy as np

from gpu_saliency.backends.confidence import (
    BORDER_SAMPLES,
    BORDER_SHARE,
    COLOR_SHIFT,
    COLORS,
    MEASURES,
    OUTLINE_SAMPLES,
    SCENE_SAMPLES,
    STABILITY_DIVISOR,
)
from gpu_saliency.backends.numba.compiler import brief_kernel, rows_of
from gpu_saliency.backends.numba.lanes import greater, lesser
from gpu_saliency.backends.numba.objects import level_at
from gpu_saliency.backends.numpy.confidence import around, combine
from gpu_saliency.backends.objects import Components, Maps, read_components
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array

_MARKED, _FAINTLY_MARKED = 3, 4  # the planes of samples after red, green and blue
_EVERYWHERE, _IN_MASK, _ON_BORDER = range(3)


def measure_masks(batch: Batch, windows: Array, maps: Maps, components: Components) -> Array:
    measures = np.zeros((len(batch), len(MEASURES)), np.float32)
    scene, near = (np.empty((5, side, side), np.uint8) for side in (SCENE_SAMPLES, OUTLINE_SAMPLES))
    for index, plane in enumerate(maps.planes(maps.values)):
        level, window = int(components.levels[index]), windows[index].tolist()
        source = rows_of(batch, index), plane, level
        for best in read_components(components.records[index, :1]):
            _sample(*source, tuple(window), scene)
            _sample(*source, around(best, plane), near)
            measures[index] = combine(
                best,
                window,
                _mean_step(near, True),
                _mean_step(scene, False),
                *_sum_marked(scene, np.zeros((3, COLORS), np.int32)),
            )
    return measures


@brief_kernel
def _sample(rgb: Array, plane: Array, level: int, window: tuple[int, ...], found: Array) -> None:
    (left, top, width, height), side = window, found.shape[1]
    inverse = (1 << 40) // (2 * side) + 1  # Multiplying by this divides exactly, and is faster.
    for row in range(side):
        y = top + (2 * row + 1) * height // (2 * side)
        for column in range(side):
            x = left + ((2 * column + 1) * width * inverse >> 40)
            for channel in range(3):
                found[channel, row, column] = rgb[y, 3 * x + channel]
            grey = level_at(plane[y], x)
            found[_MARKED, row, column] = grey >= level
            found[_FAINTLY_MARKED, row, column] = STABILITY_DIVISOR * grey >= level


@brief_kernel
def _mean_step(samples: Array, on_outline: bool) -> float:
    side, total, count = samples.shape[1], 0, 0
    for down in range(2):
        for row in range(side - down):
            for column in range(side - 1 + down):
                one, other = samples[:, row, column], samples[:, row + down, column + 1 - down]
                counts = not on_outline or one[_MARKED] != other[_MARKED]
                count += counts
                for channel in range(3):
                    total += counts * abs(int(np.int32(one[channel]) - np.int32(other[channel])))
    return float(total / greater(count, 1))


@brief_kernel
def _sum_marked(samples: Array, counts: Array) -> tuple[int, int, float, float]:
    faintly_marked = marked = squares = 0
    last = SCENE_SAMPLES - 1
    for row in range(SCENE_SAMPLES):
        for column in range(SCENE_SAMPLES):
            color, is_marked = 0, samples[_MARKED, row, column]
            for channel in range(3):
                color = color << (8 - COLOR_SHIFT) | samples[channel, row, column] >> COLOR_SHIFT
            depth = lesser(lesser(row, last - row), lesser(column, last - column))
            counts[_EVERYWHERE, color] += 1
            counts[_IN_MASK, color] += is_marked
            counts[_ON_BORDER, color] += depth < BORDER_SAMPLES
            marked += is_marked
            faintly_marked += samples[_FAINTLY_MARKED, row, column]
            squares += is_marked * ((2 * row - last) ** 2 + (2 * column - last) ** 2)
    if marked == 0:
        return faintly_marked, 0, 0.0, 0.0
    purity = on_border = 0.0
    for color in range(COLORS):
        everywhere, in_mask = counts[_EVERYWHERE, color], counts[_IN_MASK, color]
        purity += in_mask * (in_mask - 1) / greater(everywhere - 1, 1)
        on_border += in_mask * counts[_ON_BORDER, color] / greater(everywhere, 1)
    novelty = greater(1 - on_border / marked / BORDER_SHARE, 0)
    return faintly_marked, marked, purity * novelty, squares / (2 * SCENE_SAMPLES) ** 2
