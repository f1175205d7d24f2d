"""From a clip's frames to their results: shots, maps, smoothing, tracks and the frames between."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from gpu_saliency.api.readahead import ReadAhead
from gpu_saliency.backends import NumpyBackend, get_backend, host_backend
from gpu_saliency.core.checks import checked_number
from gpu_saliency.core.hints import Hints
from gpu_saliency.core.samples import Sample
from gpu_saliency.engine.loading import ReadOptions
from gpu_saliency.io.digests import settings_digest
from gpu_saliency.io.video import Frame, VideoReader
from gpu_saliency.methods import Fasa, Method, MethodLike, Precise, get_method
from gpu_saliency.results.masks import objects_in
from gpu_saliency.video import between, lock
from gpu_saliency.video.frames import Analysed, FrameResult, findings_in
from gpu_saliency.video.shots import ShotFrame, in_shots, thinned
from gpu_saliency.video.smoothing import Smoother
from gpu_saliency.video.tracking import Entry, Tracker

T = TypeVar("T")

# Small copies of the frames between two analysed ones wait in memory.
_LEAST_ANALYSIS_FPS = 0.1


@dataclass(frozen=True)
class Analysis:
    """All that decides a clip's results, but for the size at which it is read."""

    method: Method
    backend: str
    smoothing: float
    fps: float | None
    hints: Hints
    # A caller that needs only the maps' levels saves time and memory with uint8 maps. It may still
    # get float32 ones. The results are the same.
    levels_suffice: bool = False

    @classmethod
    def checked(
        cls,
        method: MethodLike,
        backend: str,
        smoothing: float,
        fps: float | None,
        box: object,
        *,
        levels_suffice: bool = False,
    ) -> "Analysis":
        get_backend(backend)
        smoothing = checked_number("smoothing, in seconds,", smoothing, float, 0)
        if fps is not None:
            fps = checked_number("analysis_fps", fps, float, _LEAST_ANALYSIS_FPS)
        return cls(get_method(method), backend, smoothing, fps, Hints.checked(box), levels_suffice)

    @property
    def host(self) -> NumpyBackend:
        return host_backend(get_backend(self.backend).name)

    @property
    def objects_come_from_map(self) -> bool:
        """The rectangles of FASA's paper come from colours instead, and overlap each other."""
        return not isinstance(self.method, Fasa) or self.method.group_objects

    def digest(self, max_size: int | None) -> str:
        settings = {"method": self.method.spec(), "smoothing": self.smoothing, "size": max_size}
        # Leaving out what is not set keeps the digests in the folders of version 0.3.0 valid.
        later = {"analysis_fps": self.fps, "boxes": self.hints.boxes}
        return settings_digest(settings | {name: value for name, value in later.items() if value})


class _ErrorLast(Generic[T]):
    """Ends an iteration at its error, so that the stages that look ahead can finish first."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = items
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[T]:
        try:
            yield from self._items
        except Exception as error:
            self._error = error

    def raise_error(self) -> None:
        if self._error is not None:
            raise self._error


def analyse(
    reader: VideoReader, analysis: Analysis
) -> Generator[tuple[Frame, FrameResult], None, None]:
    """Yield each of a reader's frames with its result."""
    with ExitStack() as stack:
        frames = _ErrorLast(reader)
        chosen = thinned(in_shots(frames, analysis.host), analysis.fps)
        shot_by_shot = _followed if isinstance(analysis.method, Precise) else _judged_alone
        analysed = stack.enter_context(closing(shot_by_shot(chosen, reader, analysis)))
        if analysis.fps is None:
            yield from ((read.frame, result) for read, result in analysed)
        else:
            again = stack.enter_context(reader.again("analysis_fps"))
            yield from between.filled(analysed, again, analysis.host)
        frames.raise_error()


def _followed(
    frames: Iterator[ShotFrame], reader: VideoReader, analysis: Analysis
) -> Generator[Analysed, None, None]:
    """Analyse each shot with `precise`, whose model follows subjects by itself."""
    from gpu_saliency.video.subjects import Subjects

    method, backend = cast(Precise, analysis.method), get_backend(analysis.backend)
    with reader.again("precise") as again:
        # The first reading reports any damage, once it gets that far.
        scout = thinned(in_shots(_ErrorLast(again), analysis.host), analysis.fps)
        subjects = Subjects(reader.path, method, backend, scout, itertools.count())
        for shot, shot_frames in itertools.groupby(frames, lambda read: read.shot):
            if analysis.hints.boxes and shot == 0:
                yield from subjects.in_box(shot_frames, analysis.hints)
            else:
                yield from subjects.in_shot(shot_frames)


def _judged_alone(
    frames: Iterator[ShotFrame], reader: VideoReader, analysis: Analysis
) -> Generator[Analysed, None, None]:
    """Analyse each shot with a method that knows nothing of the other frames."""
    numbers = itertools.count()
    for shot, shot_frames in itertools.groupby(frames, lambda read: read.shot):
        if analysis.hints.boxes and shot == 0:
            settings = analysis.method, get_backend(analysis.backend), analysis.smoothing
            [box] = analysis.hints.boxes
            yield from lock.locked(shot_frames, reader.path, box, next(numbers), *settings)
        else:
            steadies, joins = analysis.smoothing > 0, analysis.objects_come_from_map
            tracker = Tracker(numbers, steadies=steadies, joins=joins)
            with closing(_smoothed(shot_frames, reader, analysis)) as smoothed:
                results = _ErrorLast(smoothed)
                yield from _tracked(results, tracker)
                results.raise_error()


def _smoothed(
    frames: Iterator[ShotFrame], reader: VideoReader, analysis: Analysis
) -> Generator[Analysed, None, None]:
    """Run the method on the frames of one shot, and smooth their maps."""
    waiting: deque[ShotFrame] = deque()
    method, smoother = analysis.method, Smoother(analysis.smoothing, analysis.host)
    backend = get_backend(analysis.backend).name
    first = next(frames)

    def samples() -> Iterator[Sample]:
        for read in itertools.chain([first], frames):
            waiting.append(read)
            yield Sample(None, read.frame.pixels, read.frame.full_size)  # An array would be copied.

    # Scaling a map by a frame's opacity, or moving it to the frames between, would round it twice.
    is_rounded_once = first.frame.pixels.shape[2] == 3 and analysis.fps is None
    maps = "uint8" if analysis.levels_suffice and is_rounded_once else "float32"
    work = ReadAhead(method, analysis.backend, ReadOptions(), maps)
    try:
        for alone in work.run(samples()):
            read = waiting.popleft()
            findings = findings_in(alone, read.frame, reader.path)
            if analysis.smoothing:
                smoother.step(read, findings.map)
                if analysis.objects_come_from_map:
                    objects = objects_in(findings.map, backend, findings.mask_rule)
                    findings = findings._replace(objects=objects)
            yield read, FrameResult(reader.path, read.frame, read.shot, findings, backend)
    finally:
        work.stop()


def _tracked(results: Iterable[Analysed], tracker: Tracker) -> Iterator[Analysed]:
    """Give the objects of one shot their tracks."""
    waiting: deque[Analysed] = deque()

    def settled() -> Iterator[list[Entry]]:
        for read, result in results:
            waiting.append((read, result))
            yield from tracker.add(result.time, result.objects, max(result.sample.size))
        yield from tracker.finish()

    before: Analysed | None = None
    for entries in settled():
        _, result = analysed = waiting.popleft()
        if tracker.steadies:
            result._show(entries, before[1] if before else None)
        else:
            result._number(entries)
        # A frame may take a mask from the one before, so a caller must not edit that one yet.
        yield from [before] if before else ()
        before = analysed
    yield from [before] if before else ()
