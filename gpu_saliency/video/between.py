"""Results for the frames that were not analysed, from those on each side and the optical flow."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpu_saliency.backends import NumpyBackend
from gpu_saliency.engine.execution import Findings
from gpu_saliency.io.video import Frame, VideoReader, next_frame
from gpu_saliency.video import flow
from gpu_saliency.video.frames import Analysed, FrameResult, enlarged_patch, tracked_findings
from gpu_saliency.video.motion import Floats, SmallFrame

_DETAIL = 3  # Maps and masks are moved at this many times the resolution of the flow.


class _Key(NamedTuple):
    """What the frames beside an analysed frame need of it."""

    small: SmallFrame
    time: float
    confidence: float
    tracks: list[int | None]
    planes: Floats  # reduced copies of the map, and of each track's mask

    @classmethod
    def of(cls, small: SmallFrame, result: FrameResult) -> "_Key":
        shape = np.minimum(np.multiply(small.colors.shape[1:], _DETAIL), small.shape).tolist()
        masks = (result.object_mask(index) * np.uint8(255) for index in range(len(result.objects)))
        planes = [
            flow.resized(result.map, shape),
            *(flow.resized(one, shape) / 255 for one in masks),
        ]
        tracks = [found.track for found in result.objects]
        return cls(small, result.time, result.confidence, tracks, np.array(planes, np.float32))

    def moved(self, motion: Floats, host: NumpyBackend) -> Floats:
        return flow.warped(self.planes, flow.enlarged(motion, self.planes.shape[1:], host), host)


def filled(
    analysed: Iterable[Analysed], reader: VideoReader, host: NumpyBackend
) -> Iterator[tuple[Frame, FrameResult]]:
    """Yield every frame with a result. `reader` reads them anew, since they did not wait."""
    frames, before = iter(reader), None
    for read, result in analysed:
        after = _Key.of(read.small, result)
        if before is not None and read.skipped:
            backward = _flows_to(before.small, read.skipped, host)
            forward = _flows_to(after.small, read.skipped[::-1], host)[::-1]
            for motions in zip(backward, forward, strict=True):
                frame = next_frame(frames)
                findings = _blended(frame, (before, after), motions, host)
                yield frame, FrameResult(reader.path, frame, read.shot, findings, result._backend)
        next_frame(frames)
        yield read.frame, result
        before = after


def _flows_to(key: SmallFrame, frames: Sequence[SmallFrame], host: NumpyBackend) -> list[Floats]:
    """Return the flow from each of a run of frames to the key beside the first, step by step."""
    steps = [
        flow.optical_flow(b.colors, a.colors, host) for a, b in itertools.pairwise([key, *frames])
    ]
    return list(
        itertools.accumulate(steps, lambda rest, step: step + flow.warped(rest, step, host))
    )


def _blended(
    frame: Frame, keys: tuple[_Key, _Key], motions: Sequence[Floats], host: NumpyBackend
) -> Findings:
    """Move both keys' planes to a frame, and mix them. The nearer key says which tracks it has."""
    share = (frame.time - keys[0].time) / max(keys[1].time - keys[0].time, 1e-6)
    near, far = keys if share <= 0.5 else keys[::-1]
    planes, others = (key.moved(motions[key is keys[1]], host) for key in (near, far))
    weight = np.float32(min(share, 1 - share))
    for plane, track in zip(planes, [-1, *near.tracks], strict=True):
        if track in (rows := [-1, *far.tracks]):
            plane += weight * (others[rows.index(track)] - plane)
    shape = frame.pixels.shape[:2]
    patches = {
        track: enlarged_patch(plane, shape)
        for track, plane in zip(near.tracks, planes[1:], strict=True)
    }
    saliency_map = flow.resized(planes[0], shape).clip(0, 1)
    return tracked_findings(saliency_map, patches, near.confidence)
