"""Write frames at their own times: pictures as H.264, VP9 or ProRes, and maps as FFV1."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from gpu_saliency.core.extras import require
from gpu_saliency.io.marks import HEAD_BYTES
from gpu_saliency.io.video import MATRICES, ColorTags
from gpu_saliency.results.crops import Size
from gpu_saliency.results.drawing import Pixels

if TYPE_CHECKING:
    from av import VideoFrame


class Encoding(NamedTuple):
    codec: str
    pixel_format: str
    time_base: Fraction
    codec_options: dict[str, str]
    container_options: dict[str, str]

    def rounded(self, size: Size) -> Size:
        """Return the nearest size that the codec can hold."""
        return size if self.codec in ("libvpx-vp9", "ffv1") else even(size)


# A hybrid MP4 can be played while it grows, and becomes an ordinary one when it is closed. Its
# edit list keeps the audio in sync.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "use_editlist": "1"}
# B-frames are off (bf=0), because reordering frames would disturb uneven timestamps.
PREVIEW = Encoding(
    "libx264", "yuv420p", Fraction(1, 90_000), {"preset": "superfast", "crf": "21", "bf": "0"}, _MP4
)
# This preset uses x264's macroblock tree, whose AVX-512 code gives a result that depends on what
# the heap held before. With cpu-independent, the same frames always give the same file.
HIGH_QUALITY = PREVIEW._replace(
    codec_options={"preset": "veryfast", "crf": "18", "bf": "0", "x264-params": "cpu-independent=1"}
)
LOSSLESS_GREY = Encoding("ffv1", "gray", Fraction(1, 1000), {"coder": "rice"}, {})
VP9_WITH_ALPHA = Encoding(
    "libvpx-vp9",
    "yuva420p",
    Fraction(1, 1000),
    {
        "crf": "20",
        "b": "0",
        "deadline": "realtime",
        "cpu-used": "7",
        "row-mt": "1",
        "lag-in-frames": "0",
    },
    {},
)
PRORES_4444 = Encoding(
    "prores_aw",
    "yuva444p10le",
    Fraction(1, 90_000),
    {"profile": "4", "vendor": "apl0"},
    # QuickTime's own tags have no "description", which holds the mark.
    _MP4 | {"movflags": "hybrid_fragmented+use_metadata_tags"},
)


class Encoder:
    """One video file. `prepare` may add streams to its container before that is started."""

    def __init__(
        self,
        path: Path,
        encoding: Encoding,
        size: Size,
        rate: Fraction,
        tags: Mapping[str, str],
        colors: ColorTags | None = None,
        prepare: Callable[[Any], object] | None = None,
    ) -> None:
        self._av = av = require("av", "video")
        self._path, self._encoding, self.size, self.colors = path, encoding, size, colors
        self._last_tick: int | None = None
        self._durations: dict[int | None, int] = {}  # By timestamp, for frames not yet muxed.
        self._reformatter = av.video.reformatter.VideoReformatter()
        path.touch(exist_ok=False)
        options = encoding.container_options | {"flush_packets": "1"}
        self._container = av.open(path.absolute(), "w", container_options=options)
        self._container.metadata.update(tags)
        self._stream = stream = self._container.add_stream(
            encoding.codec, rate, encoding.codec_options
        )
        codec = stream.codec_context
        codec.pix_fmt, (codec.width, codec.height) = encoding.pixel_format, size
        stream.time_base = codec.time_base = encoding.time_base
        codec.thread_type = "AUTO"
        ranges = av.video.reformatter.ColorRange
        codec.color_range = ranges.JPEG if colors is None else ranges.MPEG
        if colors is not None:
            codec.colorspace, codec.color_primaries, codec.color_trc = colors
        try:
            if prepare is not None:
                prepare(self._container)
            self._container.start_encoding()
        except av.FFmpegError as error:
            path.unlink()  # A file without our mark would block the next run as someone else's.
            raise OSError(
                f"{path.name} cannot be started at {size[0]}x{size[1]} ({error.strerror})"
            ) from error

    def frame_of(self, pixels: Pixels) -> "VideoFrame":
        """Return grey, RGB or RGBA pixels in the stream's own format."""
        layout = "gray" if self.colors is None else "rgba" if pixels.shape[2] == 4 else "rgb24"
        pixels = np.ascontiguousarray(pixels)
        frame: VideoFrame = self._av.VideoFrame.from_numpy_buffer(pixels, layout)
        if self.colors is not None:
            frame = self._reformatter.reformat(
                frame,
                format=self._encoding.pixel_format,
                dst_colorspace=MATRICES[self.colors.colorspace],
                dst_color_range="MPEG",
                threads=1,
            )
        return frame

    def write(self, frame: "VideoFrame", time: float, duration: float) -> None:
        unit = self._encoding.time_base
        tick = round(time / unit)
        if self._last_tick is not None:
            tick = max(tick, self._last_tick + 1)
        frame.pts = self._last_tick = tick
        frame.time_base, self._durations[tick] = unit, max(1, round(duration / unit))
        # Let the encoder choose its own keyframes, and not copy those of the source.
        frame.pict_type = self._av.video.frame.PictureType.NONE
        self._encode(frame)

    def _encode(self, frame: "VideoFrame | None") -> None:
        for packet in self._stream.encode(frame):
            # The codec drops durations, and nothing else says how long the last frame stays.
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    def close(self) -> None:
        try:
            with self._container:
                self._encode(None)
        except OSError:
            if self._path.stat().st_size < HEAD_BYTES:  # A full disk may have cut off its mark.
                self._path.unlink()
            raise


def even(size: Size) -> Size:
    """Round a size up to even sides, as the 4:2:0 chroma subsampling that players expect needs."""
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def fitted(pixels: Pixels, size: Size) -> Pixels:
    """Scale a picture to fit a size, centred on black."""
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    scale = min(size[0] / width, size[1] / height)
    picture = Image.fromarray(pixels).resize(
        (max(1, round(width * scale)), max(1, round(height * scale))), Image.Resampling.BILINEAR
    )
    canvas = Image.new(picture.mode, size)
    canvas.paste(picture, ((size[0] - picture.width) // 2, (size[1] - picture.height) // 2))
    return np.asarray(canvas)
