"""A crop window for each frame of a clip, from a camera path that follows the leading track."""

import math
from fractions import Fraction

import numpy as np

from gpu_saliency.results import crops
from gpu_saliency.results.crops import Box, Size
from gpu_saliency.results.masks import rounded_to_levels
from gpu_saliency.video.camera import Camera, Target
from gpu_saliency.video.frames import FrameResult
from gpu_saliency.video.motion import Floats

_LONGER_SIDE = 160  # Maps are subsampled to about this size, in square cells.
# A frame has no subject if its confidence is under this share of the best in its shot so far. Even
# a bare texture's map has a peak. A fixed level would leave out every frame of a dim shot.
_LEAST_CONFIDENCE = 0.05
# These two are in window lengths: the space to leave beside a subject, and how far from its best
# position the window may always be.
_MARGIN, _LEAST_TOLERANCE = 0.04, 0.08
# Leave out this share of the saliency at each end when measuring the subject's extent.
_OUTLIER_SHARE = 0.01


def window_size(width: int, height: int, aspect: Fraction) -> Size:
    """Return the largest window of a shape, with even sides where the frame has two pixels."""

    def even(wanted: Fraction, side: int) -> int:
        return min(max(2, 2 * round(wanted / 2)), max(1, side - side % 2))

    across, down = even(height * aspect, width), even(width / aspect, height)
    return across, down


class Reframer:
    """Takes frames in order, and returns their windows at full size, some seconds later."""

    def __init__(self, aspect: Fraction) -> None:
        self._aspect = aspect
        self._shot: _Shot | None = None

    def add(self, result: FrameResult) -> list[Box]:
        boxes = []
        if self._shot is None or self._shot.number != result.shot:
            boxes = self.finish()
            self._shot = _Shot(result.shot, result.sample.full_size, self._aspect)
        return boxes + self._shot.add(result)

    def finish(self) -> list[Box]:
        return self._shot.finish() if self._shot else []


class _Shot:
    """The frames between two cuts. The window slides along the one axis where it has space."""

    def __init__(self, number: int, frame_size: Size, aspect: Fraction) -> None:
        self.number, (width, height) = number, frame_size
        self._size = across, down = window_size(width, height, aspect)
        self._axis = int(height - down > width - across)  # 0 is x
        self._length = self._size[self._axis]
        self._travel = (frame_size[self._axis] - self._length) / self._length
        self._camera = Camera(self._travel)
        self._best_confidence = 0.0

    def add(self, result: FrameResult) -> list[Box]:
        self._best_confidence = max(self._best_confidence, result.confidence)
        is_credible = result.confidence >= _LEAST_CONFIDENCE * self._best_confidence
        target = self._target(result) if result.objects and is_credible else None
        return self._boxes(self._camera.add(result.time, target))

    def finish(self) -> list[Box]:
        return self._boxes(self._camera.finish())

    def _boxes(self, positions: list[float]) -> list[Box]:
        # Rounding twice keeps the solver's last digits from moving a window that stands still.
        starts = (round(round(position * self._length, 3)) for position in positions)
        corners = ((0, start) if self._axis else (start, 0) for start in starts)
        return [(x, y, x + self._size[0], y + self._size[1]) for x, y in corners]

    def _target(self, result: FrameResult) -> Target | None:
        """Place the window as for a still picture, and see how far the subject lets it move."""
        length = result.sample.size[self._axis] / (self._travel + 1)  # in the analysed pixels
        cell = math.ceil(max(result.sample.size) / _LONGER_SIDE)
        salient = self._subject(result, length, cell)
        profile = np.square(salient).sum(axis=self._axis)
        if not profile.any():
            return None
        cells = length / cell  # The window's length, in cells.
        box = crops.crop_box(salient, self._size[0] / self._size[1])
        start, stop = box[self._axis], box[self._axis + 2]
        best = (start + stop) / 2 / cells - 0.5
        mass = np.cumsum(profile[start:stop])
        shares = np.array([_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
        first, last = np.searchsorted(mass, mass[-1] * shares)
        low = min((start + last + 1) / cells + _MARGIN - 1, best - _LEAST_TOLERANCE)
        high = max((start + first) / cells - _MARGIN, best + _LEAST_TOLERANCE)
        return Target(*np.clip([low, best, high], 0, self._travel))

    def _subject(self, result: FrameResult, length: float, cell: int) -> Floats:
        """Return the saliency of the leading object, and of any that fit in a window with it."""
        cells = rounded_to_levels(result.map[::cell, ::cell])
        salient, edges = np.zeros_like(cells), list[int]()
        for found in result.objects:
            wider = [*edges, *found.box[self._axis :: 2]]
            if not edges or max(wider) - min(wider) <= (1 - 2 * _MARGIN) * length:
                edges, (x0, y0, x1, y1) = wider, found.box
                inside = np.s_[y0 // cell : (y1 - 1) // cell + 1, x0 // cell : (x1 - 1) // cell + 1]
                salient[inside] = cells[inside] * (cells[inside] > cells[inside].max() / 2)
                # Even an object that is thinner than a cell, or faint in this frame, is followed.
                x, y = (int(place // cell) for place in found.center)
                salient[y, x] = max(salient[y, x], 0.1 * found.score)
        return salient
