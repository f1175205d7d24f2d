"""From a painted map to its mask, and to the mask's connected components."""

import numpy as np

from gpu_saliency.backends.numpy.runs import Runs
from gpu_saliency.backends.objects import (
    GRADED_SHARE,
    LEAST_LEVEL,
    LEAST_MEAN_LEVEL,
    LEVEL_SAMPLES,
    MOST_COMPONENTS,
    RECORD,
    SPECK_RATIO,
    TINY_AREA,
    Components,
    Maps,
    MaskRule,
)
from gpu_saliency.core.arrays import Array


def levels(saliency: Array) -> Array:
    """Return a map as uint8. What an edit left outside [0, 1] is clipped, and NaN is 0."""
    if saliency.dtype == np.uint8:
        return saliency
    scaled = saliency * np.float32(255)
    with np.errstate(invalid="ignore"):
        return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def sample_places(length: int, count: int) -> Array:
    """Return the middle pixels of `count` equal parts of a side."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def find_components(maps: Maps, rule: MaskRule) -> Components:
    found = Components.allocate(np.zeros, len(maps.host_layout))
    for index, grey in enumerate(map(levels, maps.planes(maps.values))):
        found.levels[index] = level = _mask_level(grey, rule)
        runs = _cleaned(grey >= level)
        ranks, masses = _ranked(runs, grey)
        for rank, mass in enumerate(masses[:MOST_COMPONENTS]):
            measures = _measured(runs.only(ranks == rank), mass)
            RECORD.pack_into(found.records[index, rank], 0, *measures)
    return found


def draw_masks(maps: Maps, rule: MaskRule, ranks: int | None) -> Array:
    masks = np.empty(maps.values.shape, bool)
    for grey, mask in zip(map(levels, maps.planes(maps.values)), maps.planes(masks), strict=True):
        runs = _cleaned(grey >= _mask_level(grey, rule))
        if ranks is not None:
            chosen = [rank for rank in range(MOST_COMPONENTS) if ranks >> rank & 1]
            runs = runs.only(np.isin(_ranked(runs, grey)[0], chosen))
        mask[:] = runs.drawn()
    return masks


def _mask_level(grey: Array, rule: MaskRule) -> int:
    """Choose the lowest level to mark by Otsu's method, in integers so that all backends agree."""
    places = (sample_places(side, min(side, LEVEL_SAMPLES)) for side in grey.shape)
    counts, peak = np.bincount(grey[np.ix_(*places)].ravel(), minlength=256), int(grey.max())
    counts[peak] += 1  # The samples can miss a small subject.

    below, moment = np.cumsum(counts), np.cumsum(counts * np.arange(256))
    total, mass = int(below[-1]), int(moment[-1])
    mean_gap = mass * below - moment * total
    between_class_variance = mean_gap * ((mean_gap << 16) // np.maximum(below * (total - below), 1))
    best = np.flatnonzero(between_class_variance == between_class_variance.max())
    split = int(best[0] + best[-1]) // 2 if between_class_variance.any() else 0
    split = max(split, peak * LEAST_LEVEL // 100)
    if rule.scattered:
        mean = min(max(mass // total, peak * LEAST_MEAN_LEVEL // 100), split)
        enough = total * GRADED_SHARE // 100 + 1
        split -= (split - mean) * min(int(below[split] - below[mean]), enough) // enough
    return min(max(split + 1, rule.lowest_level), rule.highest_level)


def _cleaned(marked: Array) -> Runs:
    """Make diagonal neighbours 4-connected, drop the specks, and then fill the pinholes."""
    above_a_gap, below = marked[:-1] & ~marked[1:], marked[1:].copy()
    marked[:-1, 1:] |= above_a_gap[:, :-1] & below[:, 1:]
    marked[:-1, :-1] |= above_a_gap[:, 1:] & below[:, :-1]
    runs = Runs.of(marked)
    largest = None
    for _ in ("specks", "pinholes"):
        labels = runs.labels()
        areas = np.bincount(labels, runs.lengths).astype(np.int64)
        largest = int(areas.max(initial=0)) if largest is None else largest
        runs = runs.only(areas[labels] > _speck_area(areas, largest)).gaps()
    return runs


def _speck_area(areas: Array, largest: int) -> int:
    """Return the area up to which components of these areas are noise. See TINY_AREA."""
    _, octaves = np.frexp((areas - 1) // TINY_AREA)
    counts = np.bincount(octaves, minlength=32)
    tiny_surplus, first_empty_octave = 2 * int(counts[0]) - len(areas), int(np.argmin(counts))
    gap = (TINY_AREA << first_empty_octave) // 2
    return min(tiny_surplus + 1, gap, largest // SPECK_RATIO)


def _ranked(runs: Runs, grey: Array) -> tuple[Array, Array]:
    """Return the rank of each run's component, and the components' sums of levels by rank."""
    labels = runs.labels()
    sums = np.add.reduceat(grey[runs.drawn()], np.cumsum(runs.lengths) - runs.lengths, dtype=int)
    masses = np.bincount(labels, sums)
    order = np.argsort(-masses, kind="stable")
    return np.argsort(order)[labels], masses[order]


def _measured(component: Runs, levels_sum: float) -> tuple[object, ...]:
    (y, x), lengths = np.divmod(component.starts, component.stride), component.lengths
    box = x.min(), y[0], (x + lengths).max(), y[-1] + 1
    # Each run is a rectangle one pixel high.
    middles = np.stack([x + lengths / 2, y + 0.5])
    center = np.average(middles, 1, lengths)
    squares = (middles - center[:, None]) ** 2 + np.stack([lengths**2, np.ones_like(y)]) / 12
    spread = np.sqrt(np.average(squares, 1, lengths))
    return lengths.sum(), *box, levels_sum / 255, *center, *spread
