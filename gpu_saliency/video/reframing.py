"""A crop window for each frame of a clip: find the cuts and the subject, and plan a camera path."""

from collections import deque
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpu_saliency.results import crops
from gpu_saliency.results.crops import Box, Size
from gpu_saliency.video.camera import Camera, Target
from gpu_saliency.video.motion import Floats, SmallFrame

# To find a cut, compare a frame with this many on each side, if they are within this time.
_NEIGHBOURS, _NEIGHBOUR_SECONDS = 3, 0.5
# At a cut, motion or the change of colours is this many times that of the neighbours. In a fast
# pan or a flash, the neighbours change as much.
_CUT_MOTION, _CUT_COLORS = 2, 3
_LEAST_CHANGE_OF_COLORS = 8  # A smaller change, on the scale of 255, does not count.
# Below this confidence a frame has no subject. Even a bare texture's map has a peak.
_LEAST_CONFIDENCE = 0.02
# Switch subjects when the current one has under this share of another one's saliency.
_SWITCH_SHARE = 0.6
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


class _FrameChange(NamedTuple):
    """A frame, and how it differs from the one before."""

    small: SmallFrame
    time: float
    has_subject: bool
    differs_entirely: bool = False
    motion: float = 0.0
    change_of_colors: float = 0.0  # This compares histograms, which a pan barely changes.


class Reframer:
    """Takes frames in order, and returns their windows in order, some seconds later."""

    def __init__(self, aspect: Fraction) -> None:
        self._aspect = aspect
        self._behind: deque[_FrameChange] = deque(maxlen=_NEIGHBOURS)
        self._ahead: deque[_FrameChange] = deque()
        self._shot: _Shot | None = None

    def add(self, small: SmallFrame, time: float, confidence: float = 1.0) -> list[Box]:
        before = self._ahead[-1].small if self._ahead else None
        frame = _FrameChange(small, time, has_subject=confidence >= _LEAST_CONFIDENCE)
        self._ahead.append(_compared(frame, before))
        return self._advance() if len(self._ahead) > _NEIGHBOURS else []

    def finish(self) -> list[Box]:
        boxes = [box for _ in range(len(self._ahead)) for box in self._advance()]
        return boxes + (self._shot.finish() if self._shot else [])

    def _advance(self) -> list[Box]:
        frame, boxes = self._ahead.popleft(), []
        if self._shot is None or self._is_cut(frame):
            boxes = self._shot.finish() if self._shot else []
            self._shot = _Shot(frame.small.shape, self._aspect)
        self._behind.append(frame)
        return boxes + self._shot.add(frame)

    def _is_cut(self, frame: _FrameChange) -> bool:
        if frame.small.shape != self._behind[-1].small.shape:
            return True
        around = [*self._behind, *self._ahead]
        around = [other for other in around if abs(other.time - frame.time) <= _NEIGHBOUR_SECONDS]
        motion = max((other.motion for other in around), default=0)
        colors = max((other.change_of_colors for other in around), default=0)
        return frame.differs_entirely and (
            frame.motion > _CUT_MOTION * motion
            or frame.change_of_colors > max(_CUT_COLORS * colors, _LEAST_CHANGE_OF_COLORS)
        )


def _compared(frame: _FrameChange, before: SmallFrame | None) -> _FrameChange:
    if before is None or before.shape != frame.small.shape:
        return frame
    change = frame.small.motion_since(before.colors)
    now, then = (np.sort(one.colors.reshape(3, -1)) for one in (frame.small, before))
    return frame._replace(
        differs_entirely=frame.small.differs_entirely(before),
        motion=float(np.mean(change * (change > 1))),
        change_of_colors=float(np.abs(now - then).mean()),
    )


class _Shot:
    """The frames between two cuts. The window slides along the one axis where it has space."""

    def __init__(self, shape: tuple[int, ...], aspect: Fraction) -> None:
        height, width = shape
        self._size = across, down = window_size(width, height, aspect)
        self._axis = int(height - down > width - across)  # 0 is x
        self._length = self._size[self._axis]
        self._travel = ((width, height)[self._axis] - self._length) / self._length
        self._camera = Camera(self._travel)
        self._followed: float | None = None

    def add(self, frame: _FrameChange) -> list[Box]:
        target = self._target(frame.small) if frame.has_subject else None
        return self._boxes(self._camera.add(frame.time, target))

    def finish(self) -> list[Box]:
        return self._boxes(self._camera.finish())

    def _boxes(self, positions: list[float]) -> list[Box]:
        # Rounding twice keeps the solver's last digits from moving a window that stands still.
        starts = (round(round(position * self._length, 3)) for position in positions)
        corners = ((0, start) if self._axis else (start, 0) for start in starts)
        return [(x, y, x + self._size[0], y + self._size[1]) for x, y in corners]

    def _target(self, small: SmallFrame) -> Target | None:
        """Place the window as for a still picture, and see how far the subject lets it move."""
        salient = small.saliency * (small.saliency > small.saliency.max() / 2)
        profile = np.square(salient).sum(axis=self._axis)
        if not profile.any():
            return None
        cells = self._length / small.cell  # The window's length, in cells.
        kept = self._near_subject(profile, max(1, round(cells)))
        salient *= np.expand_dims(kept, self._axis)
        box = crops.crop_box(salient, self._size[0] / self._size[1])
        start, stop = box[self._axis], box[self._axis + 2]
        self._followed = (start + stop) / 2
        best = self._followed / cells - 0.5
        mass = np.cumsum((profile * kept)[start:stop])
        shares = np.array([_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
        first, last = np.searchsorted(mass, mass[-1] * shares)
        low = min((start + last + 1) / cells + _MARGIN - 1, best - _LEAST_TOLERANCE)
        high = max((start + first) / cells - _MARGIN, best + _LEAST_TOLERANCE)
        return Target(*np.clip([low, best, high], 0, self._travel))

    def _near_subject(self, profile: Floats, length: int) -> Floats:
        """Mark the rows or columns near the last target, or all if another subject is stronger."""
        everywhere = np.ones_like(profile)
        if self._followed is None:
            return everywhere
        near = np.abs(np.arange(len(profile)) + 0.5 - self._followed) <= length
        here, anywhere = (np.convolve(p, np.ones(length)).max() for p in (profile * near, profile))
        return near.astype(np.float32) if here >= _SWITCH_SHARE * anywhere else everywhere
