"""Launches thresholds.cu, labels.cu and objects.cu."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.cuda.launcher import Launcher, blocks_for
from gpu_saliency.backends.objects import MOST_COMPONENTS, Components, Maps, MaskRule
from gpu_saliency.core.arrays import Array

_THREADS = 256
_ROWS_PER_BLOCK = 32  # in `list_runs`
# Photos have about one run in 50 pixels, which leaves a thread a few runs.
_PIXELS_PER_BLOCK = 2**15
# The tables must hold the worst mask, at 20 bytes a pixel. So a batch goes in groups of images,
# whose tables take at most this many 64-bit words together.
_GROUP_WORDS = 2**25
_TOTALS_WORDS, _MOMENTS_WORDS = 8, 8


def find_components(gpu: Launcher, maps: Maps, rule: MaskRule) -> Components:
    found = Components.allocate(gpu.xp.empty, len(maps.host_layout))
    for span in _groups(maps):
        _Masks(gpu, maps, span, rule, found.levels[span]).measure(found.records[span])
    return found


def draw_masks(gpu: Launcher, maps: Maps, rule: MaskRule, ranks: int | None) -> Array:
    drawn = gpu.xp.zeros(maps.values.shape, np.uint8)
    levels = gpu.xp.empty(len(maps.host_layout), np.int32)
    for span in _groups(maps):
        _Masks(gpu, maps, span, rule, levels[span]).draw(ranks, drawn)
    return drawn.view(bool)


def _table_words(layout: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the 64-bit words that each image's `Mask` of runs.cuh takes."""
    _, width, height = layout.T
    most_components = (width + 1) // 2 * ((height + 1) // 2)
    return 2 * width * height + height + 2 * most_components + height * ((width + 63) // 64)


def _groups(maps: Maps) -> Iterator[slice]:
    """Cut a batch into groups whose tables fit. Every table has the size of its group's largest."""
    words, first = _table_words(maps.host_layout), 0
    while first < len(words):
        totals = np.maximum.accumulate(words[first:]) * np.arange(1, len(words) - first + 1)
        count = max(int(np.searchsorted(totals, _GROUP_WORDS, "right")), 1)
        yield slice(first, first := first + count)


class _Masks:
    """The cleaned masks of a group of maps, as runs on the GPU."""

    def __init__(
        self, gpu: Launcher, maps: Maps, span: slice, rule: MaskRule, levels: Array
    ) -> None:
        """Threshold the maps, write their `levels`, and remove the specks and pinholes."""
        sizes, layout, values = maps.host_layout[span], maps.layout[span], maps.values
        self._gpu, self._values, self._images = gpu, values, len(sizes)
        self._blocks = blocks_for(int((sizes[:, 1] * sizes[:, 2]).max()), _PIXELS_PER_BLOCK)
        words = int(_table_words(sizes).max())
        totals = gpu.xp.zeros((self._images, _TOTALS_WORDS), np.uint32)
        self._tables = layout, totals, gpu.xp.empty((self._images, words), np.uint64), words

        grid, dtype = (self._blocks, self._images), values.dtype
        gpu.launch(f"thresholds.find_peaks_{dtype}", grid, _THREADS, values, layout, totals)
        gpu.launch(
            f"thresholds.choose_levels_{dtype}", self._images, _THREADS,
            values, layout, totals, rule.scattered, rule.lowest_level, rule.highest_level, levels,
        )  # fmt: skip
        row_blocks = blocks_for(int(sizes[:, 2].max()), _ROWS_PER_BLOCK)
        self._launch(f"thresholds.mark_{dtype}", values, levels, blocks=2 * self._blocks)
        self._launch("labels.list_runs", blocks=row_blocks)
        for marked in (True, False):
            for step in ("unite_runs", "add_areas", "take_census", "flip_specks"):
                self._launch(f"labels.{step}", marked)

    def measure(self, records: Array) -> None:
        moments = self._rank()
        self._launch("objects.add_moments", moments)
        self._gpu.launch("objects.write_records", self._images, MOST_COMPONENTS, moments, records)

    def draw(self, ranks: int | None, drawn: Array) -> None:
        if ranks is not None:
            self._rank()
        self._launch("objects.draw_runs", -1 if ranks is None else ranks, drawn)

    def _rank(self) -> Array:
        """Rank the components, and return a table of their moments that has only the masses."""
        moments = self._gpu.xp.zeros((self._images, MOST_COMPONENTS, _MOMENTS_WORDS), np.uint64)
        self._launch("labels.unite_runs", True)
        self._launch("objects.number_components")
        self._launch(f"objects.add_masses_{self._values.dtype}", self._values)
        self._launch("objects.rank_components", moments, blocks=1)
        return moments

    def _launch(self, kernel: str, *arguments: Array | int, blocks: int = 0) -> None:
        grid = blocks or self._blocks, self._images
        self._gpu.launch(kernel, grid, _THREADS, *self._tables, *arguments)
