"""Decode a video to upright RGB frames with square pixels, each with its time."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.extras import require
from gpu_saliency.io.images import check_max_size, fit_size
from gpu_saliency.io.video_containers import Fault
from gpu_saliency.io.video_decoders import StoredFrame, open_decoder
from gpu_saliency.io.video_decoders import VideoError as VideoError
from gpu_saliency.io.video_hdr import compress_highlights

if TYPE_CHECKING:
    from av import VideoFormat, VideoFrame

T = TypeVar("T")

# FFmpeg numbers colour tags as ITU-T H.273 does.
_BT709, _PQ, _FULL_RANGE = 1, 16, 2
# The colour matrices that outputs can use, with their names in FFmpeg's scaler. 2 is "unspecified".
MATRICES = {_BT709: "ITU709", 2: "ITU601", 5: "ITU601", 6: "ITU601", 9: "BT2020"}


class ColorTags(NamedTuple):
    """The colour tags to give an output video, so that it looks like its source."""

    colorspace: int = _BT709
    color_primaries: int = _BT709
    color_trc: int = _BT709


@dataclass(frozen=True)
class Frame:
    pixels: NDArray[np.uint8]
    full_size: tuple[int, int]
    index: int
    time: float
    duration: float
    colors: ColorTags
    yuv: "VideoFrame | None"  # The decoder's own frame, if a preview can encode it unconverted.
    full_pixels: Callable[[], NDArray[np.uint8]]  # the same picture, before any shrinking


class VideoReader:
    """The frames of a video file. Damage raises `VideoError` after the last good frame."""

    def __init__(self, path: str | os.PathLike[str], max_size: int | None = None) -> None:
        check_max_size(max_size)
        self._av = require("av", "video")
        self.path, self.max_size = path, max_size
        self._decoder = open_decoder(Path(path))
        self.rate, self.expected_frames = self._decoder.rate, self._decoder.expected_frames
        self.has_sound = self._decoder.has_sound
        # Each keeps the tables for one conversion. The second serves `Frame.full_pixels`.
        self._reformatters = [self._av.video.reformatter.VideoReformatter() for _ in range(2)]
        self._last: Frame | None = None
        self._clock_shift = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoder.close()

    def check_rereadable(self, purpose: str) -> None:
        if not Path(self.path).is_file():
            raise ValueError(f"{purpose} reads the clip twice, so it needs a file, not a pipe.")

    def again(self, purpose: str, *, full_size: bool = False) -> "VideoReader":
        """Open the same clip once more, from its start. `purpose` names what needs that."""
        self.check_rereadable(purpose)
        return VideoReader(self.path, None if full_size else self.max_size)

    def __iter__(self) -> Generator[Frame, None, None]:
        damage = None
        for stored in _deinterlaced(self._decoder):
            if isinstance(stored, str):
                damage = damage or f"{self._position()} ({stored})"
            else:
                self._last = self._frame(stored)
                yield self._last
        name = os.fspath(self.path)
        if self._decoder.fault == Fault.TRUNCATED:
            raise VideoError(f"{name} is truncated: it breaks off {self._position()}.")
        if damage:
            raise VideoError(f"{name} is damaged {damage}.")
        if self._decoder.fault:
            raise VideoError(
                f"{name} is damaged, so frames may be missing or wrong. "
                f"What can be read ends {self._position()}."
            )
        if self._last is None:
            raise VideoError(f"{name} has no frames that can be decoded.")

    def _position(self) -> str:
        if self._last is None:
            return "before its first frame"
        return f"after frame {self._last.index}, at {self._last.time:.3f} s"

    def _time(self, time: float | None) -> float:
        """Return a frame's timestamp. If it is missing or goes back, continue from the last one."""
        following = self._last.time + self._last.duration if self._last else 0.0
        if time is None:
            return following
        if self._last and time + self._clock_shift < self._last.time:
            self._clock_shift = following - time
        return time + self._clock_shift

    def _frame(self, stored: StoredFrame) -> Frame:
        frame = stored.frame
        full = max(1, round(frame.width * self._decoder.pixel_aspect)), frame.height
        size = fit_size(full, self.max_size)
        pixels = self._upright_rgb(frame, size, self._reformatters[0])
        transposed, across, down = _orientation(frame)
        keeps_colors = frame.colorspace in MATRICES and frame.color_trc != _PQ
        keeps_colors &= not (frame.format.is_rgb or frame.format.has_palette)
        is_reusable = (
            keeps_colors
            and (transposed, across, down) == (False, 1, 1)
            and (frame.format.name, (frame.width, frame.height)) == ("yuv420p", size)
            and frame.color_range != _FULL_RANGE
        )
        tags = ColorTags(frame.colorspace, frame.color_primaries, frame.color_trc)
        convert = functools.partial(self._upright_rgb, frame, full, self._reformatters[1])
        return Frame(
            pixels,
            full[::-1] if transposed else full,
            self._last.index + 1 if self._last else 0,
            self._time(stored.time),
            stored.duration,
            tags if keeps_colors else ColorTags(),
            frame if is_reusable and size == full else None,
            (lambda: pixels) if size == full else convert,
        )

    def _upright_rgb(
        self, frame: "VideoFrame", size: tuple[int, int], reformatter: Any
    ) -> NDArray[np.uint8]:
        (width, height), (transposed, across, down) = size, _orientation(frame)
        options: dict[str, Any] = {}
        if size != (frame.width, frame.height):
            options["interpolation"] = "AREA" if width < frame.width else "BICUBIC"
        has_alpha = _may_be_transparent(frame.format)
        try:
            # Unconverted PQ (HDR10) looks washed out. HLG is SDR-compatible as it is.
            if frame.color_trc == _PQ:
                frame = frame.reformat(
                    width,
                    height,
                    "yuva420p10le" if has_alpha else "yuv420p10le",
                    dst_colorspace="BT2020" if frame.format.is_rgb else None,
                    dst_color_range="MPEG",
                    threads=1,
                    **options,
                )
                compress_highlights(frame)
                options = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
            layout = "rgba" if has_alpha else "rgb24"
            rgb = reformatter.reformat(frame, width, height, layout, threads=1, **options)
        except self._av.FFmpegError as error:
            raise VideoError(
                f"{os.fspath(self.path)} has colours that FFmpeg cannot convert to RGB, "
                f"{self._position()}."
            ) from error
        # Copy a frame that needed no conversion: the decoder may still use it as a reference.
        pixels = np.array(rgb.to_ndarray(), copy=rgb is frame or None)
        pixels = pixels.swapaxes(0, 1) if transposed else pixels
        return np.ascontiguousarray(pixels[::down, ::across])


def next_frame(frames: Iterator[T]) -> T:
    """Return the next frame of a clip that is being read again, which must have as many."""
    if (frame := next(frames, None)) is None:
        raise VideoError("The clip changed while it was read.")
    return frame


def _deinterlaced(frames: Iterable[StoredFrame | str]) -> Iterator[StoredFrame | str]:
    """Deinterlace each interlaced frame to one picture, and pass everything else on unchanged."""
    deinterlacer: _Deinterlacer | None = None
    for stored in frames:
        if isinstance(stored, StoredFrame) and _needs_deinterlacing(stored.frame):
            if deinterlacer is None or not deinterlacer.accepts(stored.frame):
                yield from deinterlacer.push(None) if deinterlacer else ()
                deinterlacer = _Deinterlacer(stored.frame)
            yield from deinterlacer.push(stored)
        else:
            yield from deinterlacer.push(None) if deinterlacer else ()
            deinterlacer = None
            yield stored
    if deinterlacer:
        yield from deinterlacer.push(None)


def _needs_deinterlacing(frame: "VideoFrame") -> bool:
    # The filter fails on a plane under 3x3, so tiny frames are left as they are.
    return frame.interlaced_frame and min(frame.width, frame.height) >= 16


class _Deinterlacer:
    """FFmpeg's bwdif filter, for frames of one size and format. Its output lags by one frame."""

    def __init__(self, first: "VideoFrame") -> None:
        self._layout = width, height, pixel_format = _layout(first)
        self._waiting: deque[StoredFrame] = deque()
        self._graph = graph = require("av", "video").filter.Graph()
        source = graph.add_buffer(
            width=width, height=height, format=pixel_format, time_base=Fraction(1)
        )
        graph.link_nodes(source, graph.add("bwdif", "send_frame"), graph.add("buffersink"))

    def accepts(self, frame: "VideoFrame") -> bool:
        return _layout(frame) == self._layout

    def push(self, stored: StoredFrame | None) -> Iterator[StoredFrame]:
        self._graph.push(stored and stored.frame)
        if self._waiting:
            yield self._waiting.popleft()._replace(frame=self._graph.pull())
        if stored:
            self._waiting.append(stored)


def _layout(frame: "VideoFrame") -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


def _may_be_transparent(pixel_format: "VideoFormat") -> bool:
    return bool(pixel_format.has_palette or any(c.is_alpha for c in pixel_format.components))


def _orientation(frame: "VideoFrame") -> tuple[bool, int, int]:
    """Return whether to transpose a frame, then the steps across and down: -1 mirrors."""
    matrix = frame.side_data.get("DISPLAYMATRIX")  # `frame.rotation` misreads mirrored clips.
    if matrix is None:
        return False, 1, 1
    # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
    transposed = abs(b) > abs(a)
    across, down = (c, b) if transposed else (a, d)
    return transposed, -1 if across < 0 else 1, -1 if down < 0 else 1
