"""Split a clip into shots, at its cuts and fades, and choose the frames to analyse."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpu_saliency.backends import NumpyBackend
from gpu_saliency.io.video import Frame
from gpu_saliency.video.motion import SmallFrame

# To find a cut, compare a frame with this many on each side, if they are within this time.
_NEIGHBOURS, _NEIGHBOUR_SECONDS = 3, 0.5
# A cut moves this share of the picture, or of the picture's variance. The latter finds a cut
# between two subjects on the same plain background.
_MOVED_SHARE, _MOVED_VARIANCE = 0.5, 0.8
# At a cut, motion or the change of colours is this many times that of the neighbours. In a fast
# pan or a flash, the neighbours change as much.
_CUT_MOTION, _CUT_COLORS = 2, 3
_LEAST_CHANGE_OF_COLORS = 0.04  # A change of under this share of the contrast does not count.
# Changes count from this many of 255 levels. That is low enough for a dim shot, and noise that
# passes it is no cut, because the neighbours have it too.
_LEAST_LEVELS = 3
# A fade ends with under the first share of the shot's contrast. Unlike a flash, it is gradual:
# the frame before already has under the second.
_FADED, _FADING = 0.15, 0.6


class ShotFrame(NamedTuple):
    frame: Frame
    small: SmallFrame
    shot: int  # counted from 0
    ends_shot: bool
    skipped: tuple[SmallFrame, ...] = ()  # the frames since the last one that was chosen


class _Change(NamedTuple):
    """A frame, and how it differs from the one before."""

    frame: Frame
    small: SmallFrame
    contrast: float  # the range of its colours
    differs_entirely: bool = False
    motion: float = 0.0
    change_of_colors: float = 0.0  # This compares histograms, which a pan barely changes.


def in_shots(frames: Iterable[Frame], host: NumpyBackend) -> Iterator[ShotFrame]:
    """Yield each frame with its shot, a few frames after reading it."""
    changes = _changes(frames, host)
    ahead = deque(itertools.islice(changes, _NEIGHBOURS + 1))
    behind: deque[_Change] = deque(maxlen=_NEIGHBOURS)
    shot, peak = 0, 0.0
    while ahead:
        behind.append(now := ahead.popleft())
        ahead.extend(itertools.islice(changes, 1))
        peak = max(peak, now.contrast)
        ends = not ahead or _is_cut(behind, ahead) or _ends_fade(behind, ahead[0], peak)
        yield ShotFrame(now.frame, now.small, shot, ends)
        if ends:
            shot, peak = shot + 1, 0.0


def thinned(frames: Iterable[ShotFrame], rate: float | None) -> Iterator[ShotFrame]:
    """Yield about `rate` frames a second, and each shot's first and last. None yields them all."""
    skipped: list[SmallFrame] = []
    shot, start, last_slot = -1, 0.0, 0
    for one in frames:
        if one.shot != shot:
            shot, start, last_slot = one.shot, one.frame.time, -1
        # Taking the frame's middle keeps rounded timestamps out of the wrong slot.
        slot = math.floor((one.frame.time + one.frame.duration / 2 - start) * (rate or 0))
        if rate is None or slot > last_slot or one.ends_shot:
            yield one._replace(skipped=tuple(skipped))
            skipped, last_slot = [], slot
        else:
            skipped.append(one.small)


def _changes(frames: Iterable[Frame], host: NumpyBackend) -> Iterator[_Change]:
    before: SmallFrame | None = None
    ranked_before = variance_before = np.empty(0, np.float32)
    for frame in frames:
        small = SmallFrame.of(frame.pixels, host)
        ranked = np.sort(small.colors.reshape(3, -1))
        offsets = small.colors - ranked[:, ranked.shape[1] // 2, None, None]
        variance = np.square(offsets).sum(axis=0)
        change = _Change(frame, small, float((ranked[:, -1] - ranked[:, 0]).max()))
        if before is not None and before.shape == small.shape:
            duller, livelier = sorted((before, small), key=lambda one: one.deviation)
            motion = livelier.motion_since(duller.colors, _LEAST_LEVELS)
            weights = variance + variance_before
            moved = motion > 1
            change = change._replace(
                differs_entirely=moved.mean() > _MOVED_SHARE
                or (weights * moved).sum() > _MOVED_VARIANCE * weights.sum(),
                motion=float(np.mean(motion * moved)),
                change_of_colors=float(np.abs(ranked - ranked_before).mean()),
            )
        yield change
        before, ranked_before, variance_before = small, ranked, variance


def _is_cut(behind: deque[_Change], ahead: deque[_Change]) -> bool:
    """Say whether there is a cut between two runs of frames."""
    first, *later = ahead
    if first.small.shape != behind[-1].small.shape:
        return True
    time = first.frame.time
    around = [one for one in (*behind, *later) if abs(one.frame.time - time) <= _NEIGHBOUR_SECONDS]
    motion = max((other.motion for other in around), default=0)
    colors = max((other.change_of_colors for other in around), default=0)
    return first.differs_entirely and (
        first.motion > _CUT_MOTION * motion
        or first.change_of_colors
        > max(_CUT_COLORS * colors, _LEAST_CHANGE_OF_COLORS * first.contrast)
    )


def _ends_fade(behind: deque[_Change], following: _Change, peak: float) -> bool:
    """Say whether the last frame behind is the blankest of a fade, to black or any colour."""
    contrast = behind[-1].contrast
    is_gradual = len(behind) > 1 and behind[-2].contrast < _FADING * peak
    return is_gradual and contrast < _FADED * peak and contrast <= following.contrast
