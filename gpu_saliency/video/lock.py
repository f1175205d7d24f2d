"""Follow the subject in a user's box through a shot, with a method that judges frames alone.

The method finds the subject's mask in the box. The optical flow on that mask then moves and scales
the box, as in Kalal, Mikolajczyk and Matas's Median Flow (2010).
"""

from collections.abc import Iterable, Iterator

import numpy as np

from gpu_saliency.backends import Backend, NumpyBackend, host_backend
from gpu_saliency.core.hints import Hints, Rectangle
from gpu_saliency.core.instances import OUTLINE_LEVEL, Patch
from gpu_saliency.core.samples import Sample, Source
from gpu_saliency.engine.execution import Findings
from gpu_saliency.methods import Method
from gpu_saliency.results.result import results_of
from gpu_saliency.video import flow
from gpu_saliency.video.frames import Analysed, FrameResult, findings_in, tracked_findings
from gpu_saliency.video.motion import Floats, SmallFrame
from gpu_saliency.video.shots import ShotFrame
from gpu_saliency.video.smoothing import Smoother
from gpu_saliency.video.tracking import Edges

_MARGIN = 0.05  # The method may mark this share of the box's size beyond each side.
# The box moves this share of the way to the mask's middle, which keeps the flow from drifting. Its
# size ignores the mask, or it would shrink to the subject's most salient part.
_CENTRING = 0.5
_LEAST_SIDE = 4  # With fewer pixels of the box in the frame, the subject has left.


def locked(
    frames: Iterable[ShotFrame],
    source: Source,
    box: Rectangle,
    track: int,
    method: Method,
    backend: Backend,
    smoothing: float,
) -> Iterator[Analysed]:
    """Yield results whose one object is the subject. `box` is in the first frame, at full size."""
    host = host_backend(backend.name)
    smoother, follower = Smoother(smoothing, host), None
    window: Rectangle | None
    for read in frames:
        frame = read.frame
        if follower is None:
            follower, window = _Follower(box, read), box
        else:
            for small in (*read.skipped, read.small):
                follower.move_to(small, host)
            window = follower.window()
        findings = Findings(np.zeros(read.small.shape, np.float32), instances=())
        if window is not None:
            sample = Sample(None, frame.pixels, frame.full_size, hints=Hints((window,)))
            [alone] = results_of([sample], method, backend)
            findings, mask = findings_in(alone, frame, source), alone.mask().astype(np.float32)
            follower.centre_on(read.small.sample(mask), window, findings)
            if smoothing:
                smoother.step(read, mask)
            patches = {track: Patch(mask >= OUTLINE_LEVEL)}
            findings = tracked_findings(findings.map, patches, findings.confidence)
        yield read, FrameResult(source, frame, read.shot, findings, backend.name)


class _Follower:
    """A box in full-size pixels, and points on its subject in the cells of a small frame."""

    def __init__(self, box: Rectangle, read: ShotFrame) -> None:
        self._corners: Edges = np.reshape(box, (2, 2)).astype(float)
        self._small, self._full_size = read.small, read.frame.full_size
        self._shrink = np.divide(self._full_size, read.small.shape[::-1])
        self._points: Edges = self._corners.mean(axis=0, keepdims=True) / self._cell

    @property
    def _cell(self) -> Edges:
        return self._shrink * self._small.cell

    def window(self) -> Rectangle | None:
        """Return the box and its margin, as far as they are in the frame."""
        margin = _MARGIN * np.diff(self._corners, axis=0) * [[-1], [1]]
        corners = (self._corners + margin).clip(0, self._full_size)
        x0, y0, x1, y1 = corners.ravel().tolist()
        return (x0, y0, x1, y1) if min(x1 - x0, y1 - y0) >= _LEAST_SIDE else None

    def centre_on(self, cells: Floats, window: Rectangle, findings: Findings) -> None:
        for found in findings.objects:
            middle = np.reshape(found.box, (2, 2)).mean(axis=0) * self._shrink
            self._corners += _CENTRING * (middle - np.reshape(window, (2, 2)).mean(axis=0))
        if cells.any():
            self._points = np.argwhere(cells)[:, ::-1].astype(float) + 0.5

    def move_to(self, small: SmallFrame, host: NumpyBackend) -> None:
        motion = flow.optical_flow(self._small.colors, small.colors, host)
        columns, rows = self._points.astype(int).clip(0, np.subtract(motion.shape[:0:-1], 1)).T
        moved = self._points + motion[::-1, rows, columns].T
        middle, shift = np.median(self._points, axis=0), np.median(moved - self._points, axis=0)
        # Adding a cell to each distance keeps a subject of a few cells from changing its size.
        radii = [1 + np.hypot(*(points - middle).T) for points in (self._points, moved - shift)]
        scale = np.median(radii[1] / radii[0])
        self._corners = (middle + shift) * self._cell + scale * (
            self._corners - middle * self._cell
        )
        self._points, self._small = moved, small
