"""Decode a video file's frames as they are stored, with their times, and note any damage."""

import errno
import os
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from gpu_saliency.core.extras import require
from gpu_saliency.io.urls import redact
from gpu_saliency.io.video_containers import Fault, find_fault

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer

# FFmpeg's own guess for a stream that states no rate.
_DEFAULT_RATE = Fraction(25)
# A recording of a broadcast may begin anywhere, so its first frames need not be decodable.
_BROADCAST_FORMATS = ("mpegts", "mpeg")
# FFmpeg's own decoders for these leave out the alpha.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class VideoError(ValueError):
    """A video cannot be read, or not all of it. The message says why, and where it broke.

    Examples
    --------
    >>> try:
    ...     list(gs.detect_video(gs.__file__))
    ... except gs.VideoError:
    ...     print("not a video")
    not a video
    """


class StoredFrame(NamedTuple):
    """A decoded frame and its time in seconds, if it has one."""

    frame: "VideoFrame"
    time: float | None
    duration: float


class Decoder:
    """Yields a `StoredFrame` for each frame, or an error message if the frame does not decode."""

    rate: Fraction
    pixel_aspect = Fraction(1)
    expected_frames: int | None = None
    has_sound = False
    fault: Fault | None = None  # This is set only after the last frame.

    def __iter__(self) -> Iterator[StoredFrame | str]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def open_decoder(path: Path) -> Decoder:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a video file.")
    av = require("av", "video")
    start = None  # A pipe can be read only once.
    if not path.exists():  # The name may be a URL, with secrets.
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), redact(path))
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(12)
    if start == b"":
        raise VideoError(f"{path} is empty.")
    is_webp = start is not None and start[8:] == b"WEBP"
    try:
        return _WebpDecoder(path) if is_webp else _FFmpegDecoder(path)
    except (av.FFmpegError, OSError) as error:
        if start and find_fault(path) == Fault.TRUNCATED:
            cause = "is truncated, and the index that locates its frames is lost"
        else:
            cause = f"cannot be read as a video ({error.strerror or error})"
        raise VideoError(f"{path} {cause}.") from error


def open_container(path: Path) -> "InputContainer":
    av = require("av", "video")
    # PyAV 18 would refuse a file for a title that is not UTF-8.
    options = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    # FFmpeg would take the start of a relative name such as 12:30.mp4 for a protocol.
    container: InputContainer = av.open(path.absolute(), **options)
    return container


class _FFmpegDecoder(Decoder):
    def __init__(self, path: Path) -> None:
        self._av = av = require("av", "video")
        self._path, self._container = path, open_container(path)
        self._format = self._container.format.name
        self._stream = stream = self._choose_stream()
        self._codec = stream.codec_context
        has_alpha = "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE"))
        if has_alpha and self._codec.name in _ALPHA_DECODERS:
            self._codec = av.CodecContext.create(_ALPHA_DECODERS[self._codec.name], "r")
            for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
                setattr(self._codec, tag, getattr(stream.codec_context, tag))
        self._codec.thread_type = "AUTO"
        self._codec.options = {"err_detect": "crccheck"}
        self.rate = _fraction(stream.guessed_rate or stream.average_rate or _DEFAULT_RATE)
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio or self.pixel_aspect)
        self.has_sound = bool(self._container.streams.audio)
        seconds = (self._container.duration or 0) / av.time_base
        self.expected_frames = stream.frames or round(seconds * self.rate) or None

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[StoredFrame | str]:
        # AVI has no presentation timestamps, so frames take the decoding timestamps in order.
        slots: deque[int | None] = deque()
        tick = _fraction(self._stream.time_base)
        started = self._format not in _BROADCAST_FORMATS
        latest_sent = latest_shown = 0
        for packet in self._packets():
            if isinstance(packet, str):
                yield packet
                continue
            if packet is not None and self._format == "avi":
                slots.append(packet.dts)
            elif packet is not None and self._format not in _BROADCAST_FORMATS:
                latest_sent = max(latest_sent, 0 if packet.is_discard else packet.pts or 0)
            try:
                frames = self._codec.decode(packet)
            except self._av.FFmpegError as error:
                yield from [error.strerror] * started
                continue
            for frame in frames:
                ticks = slots.popleft() if slots else frame.pts
                latest_shown = max(latest_shown, ticks or 0)
                if frame.is_corrupt:
                    yield from ["a frame is incomplete"] * started
                    continue
                started = True
                duration = frame.duration * tick if frame.duration else 1 / self.rate
                yield StoredFrame(
                    frame, None if ticks is None else float(ticks * tick), float(duration)
                )
        # PyAV hides an error that occurs while the decoder is flushed, so look for missing frames.
        # A gap of half a frame is no loss: the last packet may have been a frame's second field.
        if (latest_sent - latest_shown) * tick * self.rate > 0.75:
            yield "its last frames do not decode"

    def _choose_stream(self) -> Any:
        cover = self._av.stream.Disposition.attached_pic
        streams = [one for one in self._container.streams.video if not one.disposition & cover]
        best = self._container.streams.best("video")
        stream = best if best in streams else next(iter(streams), None)
        # FFmpeg's "tty" format would render a text file as a video.
        if stream is None or self._format == "tty":
            cause = "has no video stream"
        elif stream.codec_context is None:
            cause = "has a video codec that PyAV cannot decode"
        else:
            return stream
        self.close()
        raise VideoError(f"{self._path} {cause}.")

    def _packets(self) -> Iterator["Packet[Any] | str | None"]:
        """Yield the stream's packets except a partial last one, then None to flush the decoder."""
        last, failure, count = None, None, 0
        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    if last is not None:
                        yield last
                    last, count = packet, count + 1
        except self._av.FFmpegError as error:
            failure = error.strerror
        self.fault = find_fault(self._path) if self._path.is_file() else None
        if last is not None and last.is_corrupt:
            self.fault = self.fault or Fault.TRUNCATED
        # MPEG-TS and GIF state no frame's length, so the last one before a fault may be partial.
        elif last is not None and not (self.fault and self._format in (*_BROADCAST_FORMATS, "gif")):
            yield last
        yield None
        if failure:
            yield failure


class _WebpDecoder(Decoder):
    """The FFmpeg in PyAV 18 cannot read an animated WebP."""

    def __init__(self, path: Path) -> None:
        self._image = Image.open(path)
        self.rate, self.expected_frames = _DEFAULT_RATE, getattr(self._image, "n_frames", 1)

    def close(self) -> None:
        self._image.close()

    def __iter__(self) -> Iterator[StoredFrame | str]:
        av = require("av", "video")
        try:
            for picture in ImageSequence.Iterator(self._image):
                pixels = np.asarray(picture)
                frame = av.VideoFrame.from_ndarray(
                    pixels, "rgba" if "A" in picture.mode else "rgb24"
                )
                yield StoredFrame(frame, None, picture.info.get("duration", 0) / 1000 or 1 / 25)
        except OSError as error:
            yield str(error)


def _fraction(rational: Fraction) -> Fraction:
    """Convert a rational number, for which PyAV 19 has a type of its own."""
    return Fraction(rational.numerator, rational.denominator)
