"""The videos that a run can save: the preview, the lossless maps, and the reframed clip."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_saliency.core.objects import SalientObject
from gpu_saliency.io.video import Frame, VideoError, VideoReader
from gpu_saliency.results import crops, drawing
from gpu_saliency.results.crops import Box, Size
from gpu_saliency.results.drawing import Pixels
from gpu_saliency.results.result import Result
from gpu_saliency.video import encoders
from gpu_saliency.video.encoders import Encoder, even, fitted
from gpu_saliency.video.sound import Soundtrack

if TYPE_CHECKING:
    from av import VideoFrame

_STRIP_ROWS = 32  # A map is converted in strips of this many rows, which fit the cache.


class _Writer:
    """A writer opens its files at the first frame, which sets their size."""

    def __init__(self, folder: Path, rate: Fraction, tags: Mapping[str, str]) -> None:
        self._folder, self._rate, self._tags = folder, rate, tags
        self._files = ExitStack()
        self.encoders: dict[str, Encoder] = {}

    def close(self) -> None:
        self._files.close()

    def _open(self, name: str, kind: encoders.Encoding, size: Size, **options: Any) -> Encoder:
        if name not in self.encoders:
            encoder = Encoder(self._folder / name, kind, size, self._rate, self._tags, **options)
            self.encoders[name] = self._files.enter_context(closing(encoder))
        return self.encoders[name]


class MapWriter(_Writer):
    def write(self, frame: Frame, result: Result) -> None:
        grey, size = np.empty(result.map.shape, np.uint8), _size_of(frame.pixels)
        for top in range(0, len(grey), _STRIP_ROWS):
            rows = slice(top, top + _STRIP_ROWS)
            grey[rows] = np.rint(result.map[rows] * np.float32(255))
        files = [self._open("map.mkv", encoders.LOSSLESS_GREY, size)]
        if files[0].size != size:  # A video has one size, so the exact map needs its own.
            files.append(self._open(f"map.{size[0]}x{size[1]}.mkv", encoders.LOSSLESS_GREY, size))
        for file in files:
            file.write(file.frame_of(fitted(grey, file.size)), frame.time, frame.duration)


class PreviewWriter(_Writer):
    def write(self, frame: Frame, result: Result) -> None:
        size = _size_of(frame.pixels)
        if not self.encoders:
            self._size, self._start = size, frame.time
            self._file = self._open(
                "preview.mp4", encoders.PREVIEW, even(size), colors=frame.colors
            )
            colors = (0, 0, 0), drawing.BEST_COLOR, drawing.OTHER_COLOR
            swatches = (self._file.frame_of(np.full((2, 2, 3), rgb, np.uint8)) for rgb in colors)
            self._yuv_colors = [[plane[0, 0] for plane in _planes(swatch)] for swatch in swatches]
        file = self._file
        if frame.yuv is not None and (size, frame.colors) == (file.size, file.colors):
            picture = frame.yuv  # Converting from RGB would add 50% to the encoding time.
            picture.make_writable()
            self._outline(picture, result.objects)
        else:
            pixels = fitted(drawing.outline(frame.pixels, result.objects), self._size)
            columns, rows = (side % 2 for side in self._size)
            picture = file.frame_of(np.pad(pixels, [(0, rows), (0, columns), (0, 0)], "edge"))
        file.write(picture, frame.time - self._start, frame.duration)

    def _outline(self, picture: "VideoFrame", objects: Sequence[SalientObject]) -> None:
        """Draw the boxes of `drawing.outline` on YUV planes, aligned to the chroma samples."""
        border, best, other = self._yuv_colors
        stroke, planes = max(1, round(max(self._size) / 400)), _planes(picture)
        for rank, found in reversed(list(enumerate(objects))):
            for yuv, width in ((border, stroke + 1), (other if rank else best, stroke)):
                for plane, level, scale in zip(planes, yuv, (2, 1, 1), strict=True):
                    x0, y0, x1, y1 = (edge // 2 * scale for edge in found.box)
                    inside, side = plane[y0:y1, x0:x1], width * scale
                    inside[:side] = inside[-side:] = inside[:, :side] = inside[:, -side:] = level


class CropWriter(_Writer):
    """Reads the clip a second time, because a window is known only seconds after its frame."""

    def __init__(
        self, folder: Path, tags: Mapping[str, str], reader: VideoReader, size: Size | None
    ) -> None:
        super().__init__(folder, reader.rate, tags)
        self._source, self._has_sound, self._size = Path(reader.path), reader.has_sound, size
        again = self._files.enter_context(VideoReader(reader.path, reader.max_size))
        self._frames: Iterator[Frame] = self._files.enter_context(closing(iter(again)))
        self._sound: Soundtrack | None = None

    def write(self, box: Box) -> None:
        frame, (x0, y0, x1, y1) = next(self._frames, None), box
        if frame is None:
            raise VideoError(f"{self._source} changed while it was read.")
        pixels = frame.pixels[y0:y1, x0:x1]
        if not self.encoders:
            self._start = frame.time
            size = even(self._size or _size_of(pixels))
            prepare = self._add_sound if self._has_sound else None
            self._file = self._open(
                "crop.mp4", encoders.HIGH_QUALITY, size, colors=frame.colors, prepare=prepare
            )
            if self._sound is not None:
                self._files.callback(self._sound.close)
        if pixels.shape[2] == 4:
            pixels = np.asarray(drawing.flatten(pixels))
        if _size_of(pixels) != self._file.size:
            pixels = crops.resized(pixels, self._file.size)
        time = frame.time - self._start
        self._file.write(self._file.frame_of(pixels), time, frame.duration)
        if self._sound is not None:
            self._sound.write_until(time + frame.duration)

    def write_rest_of_sound(self) -> None:
        if self._sound is not None:
            self._sound.write_until(np.inf)

    def _add_sound(self, container: Any) -> None:
        self._sound = Soundtrack(self._source, container, self._start)


def _size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _planes(frame: "VideoFrame") -> list[Pixels]:
    return [
        np.asarray(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
