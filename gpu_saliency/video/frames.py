"""``detect_video``: a Result for every frame."""

import os
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing

from gpu_saliency.api.readahead import ReadAhead
from gpu_saliency.backends import get_backend
from gpu_saliency.core.samples import Sample, Source, prefixed
from gpu_saliency.engine.loading import ReadOptions
from gpu_saliency.io.named import name_error
from gpu_saliency.io.video import Frame, VideoReader
from gpu_saliency.methods import DEFAULT_METHOD, Fasa, Method, MethodLike, get_method
from gpu_saliency.results.masks import objects_in
from gpu_saliency.results.result import Result
from gpu_saliency.video.smoothing import DEFAULT_SMOOTHING, Smoother, checked_smoothing


class FrameResult(Result):
    """The `Result` of one frame of a video.

    Attributes
    ----------
    index : int
        The frame's position, from 0.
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

    def __init__(self, source: Source, frame: Frame, unsmoothed: Result) -> None:
        vars(self).update(vars(unsmoothed))
        self.source, self.image = source, frame.pixels
        self.index, self.time, self.duration = frame.index, frame.time, frame.duration

    def _update_objects(self) -> None:
        self.objects = objects_in(self.map, self._backend, self._mask_rule)

    def __repr__(self) -> str:
        boxes = [found.box for found in self.objects]
        return f"FrameResult(index={self.index}, time={self.time:.3f}, boxes={boxes})"


def detect_video(
    path: str | os.PathLike[str],
    method: MethodLike = DEFAULT_METHOD,
    *,
    backend: str = "auto",
    smoothing: float = DEFAULT_SMOOTHING,
    max_size: int | None = None,
) -> Generator[FrameResult, None, None]:
    """Find the salient objects in every frame of a video, in order and in bounded memory.

    Frames are turned upright and given square pixels first. Needs the ``video`` extra.

    Parameters
    ----------
    path : str or path
        A video file in any format that FFmpeg reads.
    method, backend, max_size
        As for `detect`.
    smoothing : float
        Reduce flicker by averaging the maps over about this many seconds. The average restarts
        wherever the picture moves, and at a cut. Objects then come from the smoothed map. With 0,
        each frame is analysed alone.

    Returns
    -------
    iterator of FrameResult

    Raises
    ------
    VideoError
        If the file is no video. If it is truncated or damaged, after the frames that can be read.

    Examples
    --------
    >>> from importlib.resources import files
    >>> path = files(data) / "no_time_for_that_tiny.gif"
    >>> boxes = {
    ...     frame.time: [found.box for found in frame.objects]
    ...     for frame in gs.detect_video(path, "fasa")
    ... }
    >>> len(boxes)
    24
    """
    parameters, smoothing = get_method(method), checked_smoothing(smoothing)
    get_backend(backend)
    return _frame_results(VideoReader(path, max_size), parameters, backend, smoothing)


def _frame_results(
    reader: VideoReader, method: Method, backend: str, smoothing: float
) -> Generator[FrameResult, None, None]:
    with reader, closing(analyse(reader, method, backend, smoothing)) as analysed:
        yield from (result for _, result in analysed)


def analyse(
    reader: VideoReader, method: Method, backend: str, smoothing: float
) -> Generator[tuple[Frame, FrameResult], None, None]:
    """Yield each of a reader's frames with its result."""
    waiting: deque[Frame] = deque()
    smoother = Smoother(smoothing) if smoothing else None

    def samples() -> Iterator[Sample]:
        for frame in reader:
            waiting.append(frame)
            yield Sample(None, frame.pixels, frame.full_size)  # A bare array would be copied.

    work = ReadAhead(method, backend, ReadOptions())
    try:
        for unsmoothed in work.run(samples()):
            frame = waiting.popleft()
            if unsmoothed.error is not None:
                raise name_error(prefixed(unsmoothed.error, f"frame {frame.index}"), reader.path)
            result = FrameResult(reader.path, frame, unsmoothed)
            if smoother is not None:
                smoother.step(result.image, result.map, frame.time)
                # Keep the boxes of FASA's paper: they come from colours, and not from the map.
                if not isinstance(method, Fasa) or method.group_objects:
                    result._update_objects()
            yield frame, result
    finally:
        work.stop()
