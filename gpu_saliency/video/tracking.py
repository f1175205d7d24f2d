"""Link the objects of a shot's frames into tracks, and keep them from flickering in and out.

Objects are linked by their boxes, as in SORT (Bewley et al., 2016). A frame is settled only once
the frames after it are known, so an object is shown from its first frame to its last.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.objects import SalientObject

Edges = NDArray[np.float64]  # a box, as x0, y0, x1, y1

# An object must last this long to be shown, and a shorter absence is bridged.
_LASTING_SECONDS = 0.4
_LEAST_WAITING, _MOST_WAITING = 3, 12  # Limits that time, in frames, since each takes memory.
_LEAST_SIGHTINGS = 0.75  # It must be found in this share of the frames of that time.
_MEMORY_SECONDS = 1.0  # A lost track can be found again for this long.
# A box may be this far from where its track is expected: a share of the two boxes' mean size, plus
# a speed in frame sizes a second.
_REACH, _SPEED = 0.5, 0.5
_VELOCITY_GAIN = 0.3  # The weight of the latest step in a track's velocity.
# An object without a track is a part of another, as when a post splits it, if the first share of
# its box is near where that one is expected, and it is near a known part. Near is the second share
# of the whole's size.
_PART_SHARE, _PART_GAP = 0.5, 0.25
LEAD_SHARE = 0.6  # The leader yields when it has under this share of another track's saliency.


class Entry(NamedTuple):
    """One object to show in a frame."""

    track: int
    parts: list[int]  # Positions in the frame's own objects. Empty if the frame missed it.
    shift: tuple[int, int] = (0, 0)  # If it was missed: how far it moved since the frame before.


@dataclass(eq=False)
class _Track:
    box: Edges
    time: float
    velocity: Edges = field(default_factory=lambda: np.zeros(4))
    number: int | None = None  # It gets one when it is first shown.

    def expected_at(self, time: float) -> Edges:
        return self.box + self.velocity * (time - self.time)

    def move_to(self, box: Edges, time: float) -> None:
        # The slower of two opposite edges moves with the object. The other may be a change of size.
        step = (box - self.box).reshape(2, 2)
        shift = np.tile(np.median([*step, np.zeros(2)], axis=0), 2)
        self.velocity += _VELOCITY_GAIN * (shift / max(time - self.time, 1e-3) - self.velocity)
        self.box, self.time = box, time


class _Sightings(NamedTuple):
    time: float
    parts: dict[_Track, list[int]]  # positions in the frame's objects
    boxes: dict[_Track, Edges]
    scores: dict[_Track, float]


class Tracker:
    """Takes the objects of one shot's frames, and returns each frame's entries a little later.

    Tracks take their numbers from `numbers`. Unless it `steadies`, every object is shown as it is.
    Unless it `joins`, no object is taken for a part of another.
    """

    def __init__(
        self, numbers: Iterator[int], *, steadies: bool = True, joins: bool = True
    ) -> None:
        self._numbers, self.steadies, self._joins = numbers, steadies, steadies and joins
        self._tracks: list[_Track] = []
        self._waiting: deque[_Sightings] = deque()
        self._shown: dict[_Track, Edges] = {}  # The last settled frame's tracks.
        self._leader: _Track | None = None
        self._shown_time = 0.0
        self._count = 0  # of the frames so far

    def add(
        self, time: float, objects: Sequence[SalientObject], frame_side: int
    ) -> list[list[Entry]]:
        boxes = np.array([found.box for found in objects], float).reshape(-1, 4)
        parts = self._link(time, boxes, frame_side)
        scores = {track: sum(objects[at].score for at in own) for track, own in parts.items()}
        self._waiting.append(_Sightings(time, parts, {one: one.box for one in parts}, scores))
        self._count, settled = self._count + 1, []
        while len(self._waiting) > _MOST_WAITING or (
            len(self._waiting) >= _LEAST_WAITING
            and time - self._waiting[0].time >= _LASTING_SECONDS
        ):
            settled.append(self._settle())
        return settled

    def finish(self) -> list[list[Entry]]:
        return [self._settle() for _ in range(len(self._waiting))]

    def _link(self, time: float, boxes: Edges, frame_side: int) -> dict[_Track, list[int]]:
        """Give each box the nearest track within reach. Else it is a part of one, or starts one."""
        latest = self._waiting[-1].time if self._waiting else time
        self._tracks = [track for track in self._tracks if latest - track.time < _MEMORY_SECONDS]
        expected = np.array([track.expected_at(time) for track in self._tracks]).reshape(-1, 1, 4)
        reach = _REACH * (_size(boxes) + _size(expected)) / 2 + _SPEED * frame_side * (
            time - latest
        )
        costs = np.abs(boxes - expected).mean(axis=2) / reach
        parts: dict[_Track, list[int]] = {}
        free = list(range(len(boxes)))
        for flat in np.argsort(costs, axis=None, kind="stable")[: (costs < 1).sum()].tolist():
            row, position = divmod(flat, len(boxes))
            if self._tracks[row] not in parts and position in free:
                parts[self._tracks[row]] = [position]
                free.remove(position)
        linked = list(parts) if self._joins else []
        for position in free:
            wholes = (
                t for t in linked if _is_part(boxes[position], boxes[parts[t]], t.expected_at(time))
            )
            if (track := next(wholes, None)) is None:
                self._tracks.append(track := _Track(boxes[position], time))
            parts.setdefault(track, []).append(position)
        for track, positions in parts.items():
            track.move_to(np.append(boxes[positions, :2].min(0), boxes[positions, 2:].max(0)), time)
        return parts

    def _settle(self) -> list[Entry]:
        """Decide which tracks the oldest waiting frame shows."""
        now = self._waiting[0]
        needed = max(_LEAST_SIGHTINGS * len(self._waiting), min(self._count, _LEAST_WAITING))
        boxes, shifts = {}, {}
        for track in dict.fromkeys([*self._shown, *now.parts]):
            seen = [frame for frame in self._waiting if track in frame.parts]
            if track in now.parts:
                if track.number is not None or len(seen) >= needed or not self.steadies:
                    boxes[track] = now.boxes[track]
            elif seen and self.steadies:
                way = (seen[0].boxes[track] - self._shown[track]).reshape(2, 2).mean(axis=0)
                share = (now.time - self._shown_time) / max(seen[0].time - self._shown_time, 1e-3)
                shifts[track] = np.rint(way * share)
                boxes[track] = self._shown[track] + np.tile(shifts[track], 2)
        entries = []
        for track in self._ranked(list(boxes)):
            track.number = next(self._numbers) if track.number is None else track.number
            across, down = map(int, shifts.get(track, (0, 0)))
            entries.append(Entry(track.number, now.parts.get(track, []), (across, down)))
        self._shown, self._shown_time = boxes, now.time
        self._waiting.popleft()
        return entries

    def _ranked(self, tracks: list[_Track]) -> list[_Track]:
        """Sort tracks by their scores in the waiting frames, with an advantage for the leader."""

        def strength(track: _Track) -> float:
            total = sum(frame.scores.get(track, 0) for frame in self._waiting)
            return total / LEAD_SHARE if track is self._leader else total

        ranked = sorted(tracks, key=strength, reverse=True)
        # A leader that is hidden, as behind another subject, takes its place again if it returns.
        if ranked and (self._leader in tracks or self._leader not in self._tracks):
            self._leader = ranked[0]
        return ranked


def _is_part(box: Edges, parts: Edges, expected: Edges) -> bool:
    near = _PART_GAP * _size(expected)
    inside = _overlaps(box, expected + near * np.array([-1, -1, 1, 1])).clip(0).prod()
    gap = -_overlaps(box, parts).min(axis=1).max()
    return bool(inside >= _PART_SHARE * _size(box) ** 2 and gap <= near)


def _overlaps(box: Edges, others: Edges) -> Edges:
    """Return how far boxes overlap, across and down. A gap is negative."""
    return np.minimum(others[..., 2:], box[2:]) - np.maximum(others[..., :2], box[:2])


def _size(boxes: Edges) -> Edges:
    sizes: Edges = np.sqrt((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1))
    return sizes
