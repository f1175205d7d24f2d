"""`FrameResult`: the `Result` of one frame, whose objects belong to tracks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.core import instances
from gpu_saliency.core.instances import OUTLINE_LEVEL, Instance, Mask, Patch
from gpu_saliency.core.objects import SalientObject, joined
from gpu_saliency.core.samples import Sample, Source, prefixed
from gpu_saliency.engine.execution import Findings
from gpu_saliency.io.named import name_error
from gpu_saliency.io.video import Frame
from gpu_saliency.results import masks
from gpu_saliency.results.result import Result
from gpu_saliency.video import flow
from gpu_saliency.video.motion import Floats
from gpu_saliency.video.shots import ShotFrame
from gpu_saliency.video.tracking import Entry


class FrameResult(Result):
    """The `Result` of one frame of a video. Its objects have tracks, and the leading one is first.

    Attributes
    ----------
    index, shot : int
        The frame's position, and that of its shot, from 0. A cut or a fade starts a new shot.
    time, duration : float
        When the source shows the frame, and for how long, in seconds.
    image : (H, W, 3) uint8 array
        The frame as a player shows it, in RGB. It is RGBA if the video can be transparent.

    Examples
    --------
    >>> from importlib.resources import files
    >>> frame = list(gs.detect_video(files(data) / "no_time_for_that_tiny.gif", "fasa"))[5]
    >>> frame.index, frame.time, frame.map.shape
    (5, 0.35, (25, 14))
    """

    def __init__(
        self, source: Source, frame: Frame, shot: int, findings: Findings, backend: str
    ) -> None:
        super().__init__(Sample(source, frame.pixels, frame.full_size), findings, backend)
        self.image, self.index, self.shot = frame.pixels, frame.index, shot
        self.time, self.duration = frame.time, frame.duration

    def _adopt(self, findings: Findings) -> None:
        super()._adopt(findings)
        # For each object: the frame's own objects that it is made of, or the mask that it carried
        # over a frame that missed it. Masks are drawn only on demand, since most runs need none.
        self._parts: list[list[SalientObject] | Instance] = []
        self._dropped: list[SalientObject] = []

    def _number(self, entries: Sequence[Entry]) -> None:
        """Give the frame's own objects their tracks and their order, and change nothing else."""
        own = self.objects
        self.objects = tuple(
            dataclasses.replace(own[at], track=track) for track, [at], _ in entries
        )

    def _show(self, entries: Sequence[Entry], before: "FrameResult | None") -> None:
        """Replace the frame's own objects by those of its tracks."""
        own, shown = self.objects, []
        for track, positions, shift in entries:
            if positions:
                self._parts.append(parts := [own[position] for position in positions])
                shown.append(dataclasses.replace(joined(parts), track=track))
            elif before and (carried := before._moved(track, shift)):
                self._parts.append(carried)
                shown.append(carried.found)
        kept = {position for entry in entries for position in entry.parts}
        self._dropped = [found for position, found in enumerate(own) if position not in kept]
        self.objects = tuple(shown)

    def _moved(self, track: int, shift: tuple[int, int]) -> Instance | None:
        """Return a track's object after a shift, unless nothing of it is left in the frame."""
        tracks, (width, height) = [found.track for found in self.objects], self.sample.size
        if track not in tracks:
            return None
        found, mask, _ = self._instance(tracks.index(track))
        left, top = found.box[0] + shift[0], found.box[1] + shift[1]
        rows, columns = (
            slice(max(-start, 0), max(side - start, 0))
            for start, side in ((top, height), (left, width))
        )
        patch = Patch(mask[rows, columns], max(left, 0), max(top, 0))
        for moved in instances.measure([patch], self.map):
            found = dataclasses.replace(moved.found, score=found.score, track=track)
            return moved._replace(found=found)
        return None

    def mask(self, threshold: float | None = None) -> NDArray[Any]:
        """Return a binary mask of the tracked objects. With a threshold, it is `Result.mask`.

        Examples
        --------
        >>> from importlib.resources import files
        >>> frame = next(gs.detect_video(files(data) / "no_time_for_that_tiny.gif", "fasa"))
        >>> frame.mask().shape
        (25, 14)
        """
        if threshold is None and self.instances is not None:
            return instances.union(self.instances, self.map.shape)
        mask: Mask = super().mask(threshold)
        if threshold is not None or not (self._parts or self._dropped):
            return mask
        # Fragments that are too small to be objects stay, if they lie in a tracked object's box.
        boxes = np.zeros_like(mask)
        for found in (*self.objects, *self._dropped):
            x0, y0, x1, y1 = found.box
            boxes[y0:y1, x0:x1] = found.track is not None
        mask &= boxes
        for position, parts in enumerate(self._parts):
            if self._dropped or isinstance(parts, Instance):
                mask |= self.object_mask(position)
        return mask

    def object_mask(self, index: int) -> NDArray[Any]:
        """Return a binary mask of one tracked object, by its position in `objects`.

        Examples
        --------
        >>> from importlib.resources import files
        >>> frame = next(gs.detect_video(files(data) / "no_time_for_that_tiny.gif", "fasa"))
        >>> int(frame.object_mask(0).sum()) == frame.objects[0].area
        True
        """
        if not self._parts:
            return super().object_mask(index)
        parts = self._parts[self._position(index)]
        if isinstance(parts, Instance):
            return instances.union([parts], self.map.shape)
        drawn = [masks.object_mask(self.map, one, self._backend, self._mask_rule) for one in parts]
        mask: Mask = np.logical_or.reduce(drawn)
        return mask

    def __repr__(self) -> str:
        boxes = [found.box for found in self.objects]
        return f"FrameResult(index={self.index}, time={self.time:.3f}, boxes={boxes})"


Analysed = tuple[ShotFrame, FrameResult]


def at_full_size(frame: Frame, result: FrameResult) -> Result:
    """Return a result of a frame as it was before any shrinking, with the same mask."""
    if result.sample.size == frame.full_size:
        return result
    sample, shape = (
        Sample(result.source, frame.full_pixels(), frame.full_size),
        frame.full_size[::-1],
    )
    if result._mask_rule.is_matte:
        findings = Findings(
            flow.resized(masks.levels(result.map), shape), mask_rule=result._mask_rule
        )
    else:
        findings = Findings(flow.resized(result.mask() * np.uint8(255), shape), instances=())
    return Result(sample, findings, result._backend)


def findings_in(result: Result, frame: Frame, source: Source) -> Findings:
    """Return what a method found in a frame alone, or raise its error with the frame's index."""
    if result.error is not None:
        raise name_error(prefixed(result.error, f"frame {frame.index}"), source)
    rule, attention = result._mask_rule, result._attention
    return Findings(result.map, result.objects, result.confidence, rule, attention=attention)


def tracked_findings(
    saliency_map: Floats, patches: Mapping[Any, Patch], confidence: float
) -> Findings:
    """Make findings of each track's mask, in order. A track with an empty mask is left out."""
    tracks = list(patches)
    ordered = (patch._replace(box_index=at) for at, patch in enumerate(patches.values()))
    tracked = [
        Instance(dataclasses.replace(found, track=tracks[at or 0]), mask)
        for found, mask, at in instances.measure(ordered, saliency_map)
    ]
    return Findings.of_instances(saliency_map, tracked, confidence)


def enlarged_patch(plane: Floats, shape: Sequence[int]) -> Patch:
    """Scale a soft mask to a frame's shape, and cut it at its outline. Only its box is scaled."""
    spans = [np.flatnonzero(plane.max(axis) >= OUTLINE_LEVEL) for axis in (1, 0)]
    if not spans[0].size:
        return Patch(np.zeros((0, 0), bool))
    down, across = scales = np.divide(shape, plane.shape)
    (top, bottom), (left, right) = (
        (max(int((span[0] - 1) * scale), 0), min(int((span[-1] + 2) * scale) + 1, side))
        for span, scale, side in zip(spans, scales, shape, strict=True)
    )
    box = left / across, top / down, right / across, bottom / down
    size = right - left, bottom - top
    patch = Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box)
    return Patch(np.asarray(patch) >= OUTLINE_LEVEL, left, top)
