"""``detect_video`` and ``reframe``."""

import os
import tempfile
from collections.abc import Generator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.types import Box
from gpu_saliency.io.video import VideoReader
from gpu_saliency.methods import DEFAULT_METHOD, MethodLike
from gpu_saliency.results import crops
from gpu_saliency.results.products import Crop
from gpu_saliency.video import folder
from gpu_saliency.video.analysis import Analysis, analyse
from gpu_saliency.video.frames import FrameResult
from gpu_saliency.video.smoothing import DEFAULT_SMOOTHING
from gpu_saliency.video.writers import CropWriter, Destination


def detect_video(
    path: str | os.PathLike[str],
    method: MethodLike = DEFAULT_METHOD,
    *,
    box: Box | None = None,
    backend: str = "auto",
    smoothing: float = DEFAULT_SMOOTHING,
    max_size: int | None = None,
    analysis_fps: float | None = None,
) -> Generator[FrameResult, None, None]:
    """Find and track the salient objects in every frame of a video, in order and bounded memory.

    Frames are turned upright and given square pixels first. Needs the ``video`` extra.

    Parameters
    ----------
    path : str or path
        A video file in any format that FFmpeg reads.
    method, backend, max_size
        As for `detect`.
    box : (x0, y0, x1, y1), optional
        Follow only the subject in this box of the first frame, until the first cut. It is in the
        frame's full-size pixels, whatever ``max_size`` is.
    smoothing : float
        Reduce flicker by averaging the maps over about this many seconds, damping what was not
        salient over twice as many, and leaving out objects that do not last. With 0, each frame has
        just its own map and objects.
    analysis_fps : float, optional
        Run the method on only this many frames a second. The frames between them get results too,
        which follow the picture's motion.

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
    ...     frame.time: {found.track: found.box for found in frame.objects}
    ...     for frame in gs.detect_video(path, "fasa")
    ... }
    >>> len(boxes)
    24
    """
    analysis = Analysis.checked(method, backend, smoothing, analysis_fps, box)
    return _frame_results(VideoReader(path, max_size), analysis)


def _frame_results(reader: VideoReader, analysis: Analysis) -> Generator[FrameResult, None, None]:
    with reader, closing(analyse(reader, analysis)) as analysed:
        yield from (result for _, result in analysed)


def reframe(
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    aspect: float = 1.0,
    *,
    size: int | None = None,
    method: MethodLike = DEFAULT_METHOD,
    box: Box | None = None,
    backend: str = "auto",
    smoothing: float = DEFAULT_SMOOTHING,
    max_size: int | None = None,
    analysis_fps: float | None = None,
    overwrite: bool = False,
) -> NDArray[np.int64]:
    """Write a clip in another shape, with its sound, through a window that follows its subject.

    Parameters
    ----------
    path, method, box, backend, smoothing, max_size, analysis_fps
        As for `detect_video`. The output is made of the full-size frames, whatever ``max_size`` is.
    output : str or path
        The MP4 file to write. It appears only once it is whole.
    aspect : float
        Width / height, such as ``9 / 16``.
    size : int, optional
        Shrink or enlarge the window so that its longer side is this.
    overwrite : bool
        Replace `output` even if it is not a video that this package made of the same clip.

    Returns
    -------
    (frames, 4) int array
        Each frame's window, as half-open (x0, y0, x1, y1) in its full-size pixels.

    Raises
    ------
    VideoError
        If the file is no video, or is truncated or damaged. Nothing is written then.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as out:
    ...     gs.reframe(files(data) / "no_time_for_that_tiny.gif", f"{out}/square.mp4").shape
    (24, 4)
    """
    analysis = Analysis.checked(method, backend, smoothing, analysis_fps, box, levels_suffice=True)
    target = Path(output)
    shape = Crop(Fraction(float(crops.checked_aspect(aspect))), size)
    if size is not None:
        crops.output_size(aspect, size)
    if target.suffix.lower() not in (".mp4", ".m4v", ".mov"):
        raise ValueError(f"reframe writes an MP4, so name the output like tall.mp4, not {target}.")
    with VideoReader(path, max_size) as reader, reader.again("reframe", full_size=True) as again:
        mark = folder.mark_of(Path(path), analysis.digest(max_size))
        folder.check_replaceable(target, Path(path), mark, overwrite=overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=folder.STAGING_PREFIX, dir=target.parent
        ) as staging:
            destination = Destination(Path(staging), Path(path), reader.rate, folder.tags_of(mark))
            with (
                closing(
                    CropWriter(destination, {target.name: shape}, again, analysis.host.name)
                ) as writer,
                closing(analyse(reader, analysis)) as analysed,
            ):
                for frame, result in analysed:
                    writer.write(frame, result)
                writer.finish(whole=True)
            Path(staging, target.name).replace(target)
    return np.array([window for [window] in writer.windows])
