"""`precise` on video: choose a shot's subjects by what stays salient, and follow them with SAM 2.1.

A second reading of the clip runs ahead, and samples a few key frames of the shot. Each object that
the method finds in one of them is followed through the others. Those that stay salient are then
followed through every frame.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_saliency.backends import Backend
from gpu_saliency.core.hints import Hints
from gpu_saliency.core.instances import Mask, marked
from gpu_saliency.core.samples import Sample, Source
from gpu_saliency.io.video import Frame, next_frame
from gpu_saliency.methods.precise import Precise, following, painting
from gpu_saliency.methods.precise.following import Memory
from gpu_saliency.methods.precise.grids import area, iou, without_weak_islands
from gpu_saliency.methods.precise.network import GRID_STRIDE, Embedding, Grid
from gpu_saliency.methods.precise.prompting import LEAST_PEAK
from gpu_saliency.results.drawing import Pixels, flatten
from gpu_saliency.results.result import results_of
from gpu_saliency.video import flow
from gpu_saliency.video.frames import Analysed, FrameResult, findings_in, tracked_findings
from gpu_saliency.video.shots import ShotFrame
from gpu_saliency.video.tracking import LEAD_SHARE

# A longer shot is taken in stretches of this length, which bounds the memory.
_STRETCH_SECONDS = 8.0
_MOST_KEYS = 10  # A stretch has between half this many key frames and this many, if it is long.
_MOST_CANDIDATES, _MOST_SUBJECTS = 8, 5  # Each costs a pass of the model's memory in each frame.
_SAME_SHARE = 0.5  # A mask with this share of it inside others is no new object.
# A subject is on average this salient, in the key frames that show it. Half of that keeps it.
_LEAST_SALIENCY = 0.75
_LEAST_WEIGHT = 0.15  # It also holds at least this share of the leader's saliency.


class _Key(NamedTuple):
    """A frame that was analysed alone."""

    frame: int  # its index
    embedding: Embedding
    salient: Mask  # on the model's grid
    objects: list[Grid]  # positive on each object
    confidence: float


class _Path:
    """Where an object is in each key frame, and how salient it is. Confident keys count more."""

    def __init__(
        self, keys: Sequence[_Key], logits: Sequence[Grid] | Grid, origin: int | None
    ) -> None:
        """`origin` is the key that it was followed from, or None for an earlier subject."""
        self.logits, self.origin = np.array(logits), origin or 0
        masks, salient = self.logits > 0, np.array([key.salient for key in keys])
        areas, shared, totals = (one.sum(axis=(1, 2)) for one in (masks, masks & salient, salient))
        self.first = first = int(np.argmax(areas > 0))  # the first key that shows it
        # The share of it that is salient where it is seen, and its share of all that is salient.
        self.saliency = self.weight = 0.0
        # A new object must be seen twice. An earlier subject may be about to leave.
        if np.count_nonzero(areas) >= (1 if origin is None else min(2, len(keys))):
            trust = np.array([key.confidence + 0.01 for key in keys])
            self.saliency = np.average(shared / areas.clip(1), weights=trust * (areas > 0))
            self.weight = np.average((shared / totals.clip(1))[first:], weights=trust[first:])
        self.importance = self.saliency * self.weight * (len(keys) - first)


@dataclass(eq=False)
class _Subject:
    track: int
    memory: Memory
    after: int = -1  # It is looked for in the frames after this one.


class Subjects:
    """Follows the subjects of a clip's shots, which it must be given in order.

    `scout` is the second reading, and `numbers` gives the tracks their numbers.
    """

    def __init__(
        self,
        source: Source,
        method: Precise,
        backend: Backend,
        scout: Iterator[ShotFrame],
        numbers: Iterator[int],
    ) -> None:
        self._source, self._method, self._backend = source, method, backend
        self._scout, self._numbers = scout, numbers
        self._model = following.load_follower(method.model, method.size, backend.device)

    def in_box(self, frames: Iterator[ShotFrame], hints: Hints) -> Iterator[Analysed]:
        """Follow only the subject that a box in the shot's first frame holds."""
        first = next(frames)
        key = self._key(first.frame, hints)
        memories = (self._memorize((key, grid)) for grid in key.objects)
        subjects = [_Subject(next(self._numbers), memory) for memory in memories]
        for read in itertools.chain([first], frames):
            yield self._followed(read, subjects, [key])

    def in_shot(self, frames: Iterator[ShotFrame]) -> Iterator[Analysed]:
        keys: list[_Key] = []
        subjects: list[_Subject] = []
        planned = -1  # the last frame whose subjects are chosen
        for read in frames:
            while read.frame.index > planned:
                sampled, ends_shot = self._sample(read.shot)
                # Stretches share two keys, so a subject that enters late in one is not missed.
                keys = keys[-2:] + [self._key(frame, Hints()) for frame in sampled]
                planned = keys[-1 if ends_shot else -2].frame
                subjects = self._choose(keys, subjects)
            yield self._followed(read, subjects, keys)

    def _sample(self, shot: int) -> tuple[list[Frame], bool]:
        """Read a stretch. Return evenly spaced frames of it, and whether the shot has ended."""
        sampled: list[Frame] = []
        stride = 1
        frames = (one for one in self._scout if one.shot == shot)
        for count in itertools.count():
            frame, _, _, ends_shot, _ = next_frame(frames)
            if ends_shot or (sampled and frame.time - sampled[0].time >= _STRETCH_SECONDS):
                break
            if count % stride == 0:
                sampled.append(frame)
            if len(sampled) >= _MOST_KEYS:
                sampled, stride = sampled[::2], 2 * stride
        return [*sampled, frame], ends_shot

    def _key(self, frame: Frame, hints: Hints) -> _Key:
        sample = Sample(None, frame.pixels, frame.full_size, hints=hints)
        [result] = results_of([sample], self._method, self._backend)
        confidence = findings_in(result, frame, self._source).confidence
        masks = result.mask(), *map(result.object_mask, range(len(result.objects)))
        side = self._method.size // GRID_STRIDE
        salient, *objects = (
            flow.resized(mask.astype(np.float32), (side, side)) - 0.5 for mask in masks
        )
        objects = [grid for grid in objects if grid.max() > 0]
        embedding = self._model.encode(self._backend, self._square(frame))
        return _Key(frame.index, embedding, salient > 0, objects, confidence)

    def _choose(self, keys: list[_Key], earlier: list[_Subject]) -> list[_Subject]:
        """Return a stretch's subjects, the leader first. The earlier stretch's have precedence."""
        paths = {one: _Path(keys, self._through(one.memory, keys), None) for one in earlier}
        paths = {one: path for one, path in paths.items() if path.saliency >= _LEAST_SALIENCY / 2}
        known = list(paths.values())
        for path in _newcomers(keys, self._candidates(keys, known), known):
            # It may look quite different where it enters, so the model is shown that key too.
            shown = dict.fromkeys([path.origin, path.first])
            memory = self._memorize(*((keys[at], path.logits[at]) for at in shown))
            after = keys[path.first - 1].frame if path.first else -1
            paths[_Subject(next(self._numbers), memory, after)] = path

        def strength(subject: _Subject) -> float:
            return paths[subject].importance / (LEAD_SHARE if subject in earlier[:1] else 1)

        return sorted(paths, key=strength, reverse=True)

    def _candidates(self, keys: list[_Key], known: list[_Path]) -> list[_Path]:
        """Follow the keys' objects both ways, the most promising first, and each only once."""

        def promise(sighting: tuple[int, Grid]) -> float:
            key = keys[sighting[0]]
            return key.confidence * area(sighting[1] > 0) / max(area(key.salient), 1)

        paths = list(known)
        sightings = [(at, grid) for at, key in enumerate(keys) for grid in key.objects]
        for at, grid in sorted(sightings, key=promise, reverse=True):
            # A part of a good candidate is not worth a try, but a part of a poor one may be better.
            is_tried = any(
                iou(grid > 0, path.logits[at] > 0) >= _SAME_SHARE
                or (path.saliency >= _LEAST_SALIENCY and _lies_in(grid, path.logits[at]))
                for path in paths
            )
            if not is_tried and len(paths) < len(known) + _MOST_CANDIDATES:
                memory = self._memorize((keys[at], grid))
                before, after = (
                    self._through(memory, run) for run in (keys[:at][::-1], keys[at + 1 :])
                )
                paths.append(_Path(keys, [*before[::-1], grid, *after], at))
        return paths[len(known) :]

    def _followed(self, read: ShotFrame, subjects: list[_Subject], keys: list[_Key]) -> Analysed:
        frame = read.frame
        saliency_map, patches = np.zeros(frame.pixels.shape[:2], np.float32), {}
        if present := [subject for subject in subjects if frame.index > subject.after]:
            known = [key.embedding for key in keys if key.frame == frame.index]
            square = self._square(frame)
            embedding = known[0] if known else self._model.encode(self._backend, square)
            logits = [self._model.follow(self._backend, one.memory, embedding) for one in present]
            joined = without_weak_islands(np.maximum.reduce(logits), LEAST_PEAK)
            painting.paint(painting.EdgeFitter(square).saliency(joined), saliency_map)
            if frame.pixels.shape[2] == 4:
                saliency_map *= frame.pixels[..., 3] / np.float32(255)
            divided = painting.divide(marked(saliency_map), logits)
            patches = {one.track: patch for one, patch in zip(present, divided, strict=False)}
        confidence = np.interp(frame.index, *np.transpose([(k.frame, k.confidence) for k in keys]))
        findings = tracked_findings(saliency_map, patches, float(confidence))
        return read, FrameResult(self._source, frame, read.shot, findings, self._backend.name)

    def _square(self, frame: Frame) -> Pixels:
        square = flatten(frame.pixels).resize((self._method.size,) * 2, Image.Resampling.BILINEAR)
        return np.asarray(square)

    def _memorize(self, *examples: tuple[_Key, Grid]) -> Memory:
        shape = (self._method.size,) * 2
        masks = [(key.embedding, flow.resized(grid, shape) > 0) for key, grid in examples]
        return self._model.memorize(self._backend, masks)

    def _through(self, memory: Memory, keys: Sequence[_Key]) -> list[Grid]:
        """Follow an object through some keys, and leave its memory as it is."""
        fork = self._model.fork(self._backend, memory)
        return [self._model.follow(self._backend, fork, key.embedding) for key in keys]


def _newcomers(keys: list[_Key], candidates: list[_Path], known: list[_Path]) -> list[_Path]:
    """Return the candidates that are further subjects. The best is one however doubtful it is."""
    chosen = list(known)
    for path in sorted(candidates, key=lambda path: -path.importance):
        if not path.weight or (chosen and path.saliency < _LEAST_SALIENCY):
            continue
        holders = [at for at, other in enumerate(chosen) if _lies_in(path.logits, other.logits)]
        if holders:  # It is another view of a subject, which may have missed a part of it.
            holder = chosen[holders[0]]
            chosen[holders[0]] = _Path(keys, np.maximum(holder.logits, path.logits), holder.origin)
        elif all(path.weight >= _LEAST_WEIGHT * other.weight for other in chosen):
            chosen.append(path)
    return chosen[len(known) : _MOST_SUBJECTS]


def _lies_in(logits: Grid, others: Grid) -> bool:
    return area((logits > 0) & (others > 0)) >= _SAME_SHARE * area(logits > 0)
