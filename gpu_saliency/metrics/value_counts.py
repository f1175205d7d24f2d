"""Count a map's values on the object and on the background. Most measures need nothing more."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.metrics.arrays import Floats, strips
from gpu_saliency.metrics.inputs import Pair


class QuadrantCounts(NamedTuple):
    """Stretched values, and how many object and background pixels have each."""

    quadrant: int
    values: Floats
    inside: NDArray[Any]
    outside: NDArray[Any]


class ValueCounts:
    """A pair's histograms, in the S-measure's four quadrants around the object's centroid.

    An integer map is counted once. A float map has too many distinct values for that, so each
    iteration yields its pixels again, with counts of 0 and 1.
    """

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self._quadrants = [
            (rows, columns)
            for rows in _split_at_centroid(_counts(pair.mask, axis=1))
            for columns in _split_at_centroid(_counts(pair.mask, axis=0))
        ]
        self._counted = None if pair.saliency.dtype.kind == "f" else list(self._count())

    def __iter__(self) -> Iterator[QuadrantCounts]:
        return self._each_pixel() if self._counted is None else iter(self._counted)

    def _strips(self, quadrant: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        pair, (rows, columns) = self.pair, self._quadrants[quadrant]
        for strip in strips(rows, columns.stop - columns.start):
            values, mask = pair.saliency[strip, columns], pair.mask[strip, columns]
            if pair.ignored is not None:
                kept = ~pair.ignored[strip, columns]
                values, mask = values[kept], mask[kept]
            yield values, mask

    def _each_pixel(self) -> Iterator[QuadrantCounts]:
        for quadrant in range(len(self._quadrants)):
            for values, mask in self._strips(quadrant):
                inside = mask.astype(np.float64).ravel()
                yield QuadrantCounts(
                    quadrant, self.pair.stretch(values).ravel(), inside, 1 - inside
                )

    def _count(self) -> Iterator[QuadrantCounts]:
        levels = 256**self.pair.saliency.itemsize
        for quadrant in range(len(self._quadrants)):
            counts = np.zeros(2 * levels)
            for values, mask in self._strips(quadrant):
                codes = np.multiply(mask, levels, dtype=np.uint16 if levels == 256 else np.uint32)
                codes += values
                counts += np.bincount(codes.ravel(), minlength=2 * levels)
            outside, inside = counts.reshape(2, levels)
            used = np.flatnonzero(inside + outside)
            yield QuadrantCounts(quadrant, self.pair.stretch(used), inside[used], outside[used])


def _counts(mask: NDArray[np.bool_], axis: int) -> NDArray[Any]:
    return np.asarray(mask.sum(axis, np.uint16 if mask.shape[axis] < 1 << 16 else np.intp))


def _split_at_centroid(counts: NDArray[Any]) -> list[slice]:
    total = int(counts.sum())
    cut = round(int(np.arange(counts.size) @ counts) / total) + 1 if total else counts.size
    return [slice(0, cut), slice(cut, counts.size)] if cut < counts.size else [slice(0, cut)]
