"""The videos that a run can save. Each writer takes a clip's frames and results, in order."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_saliency.core.objects import SalientObject
from gpu_saliency.io.video import Frame, VideoReader, next_frame
from gpu_saliency.results import crops, drawing
from gpu_saliency.results.crops import Box, Size
from gpu_saliency.results.drawing import Pixels
from gpu_saliency.results.products import Crop
from gpu_saliency.video import encoders
from gpu_saliency.video.encoders import Encoder, Encoding, fitted
from gpu_saliency.video.frames import FrameResult
from gpu_saliency.video.sound import Soundtrack

if TYPE_CHECKING:
    from av import VideoFrame

Draw = Callable[[Frame, FrameResult], Pixels]


class Destination(NamedTuple):
    """What all videos of one run share."""

    folder: Path
    source: Path
    rate: Fraction
    tags: Mapping[str, str]


class Writer:
    """A writer opens its files at the first frame, which sets their size."""

    def __init__(self, destination: Destination) -> None:
        self._destination, self._files = destination, ExitStack()
        self.names: list[str] = []

    def write(self, frame: Frame, result: FrameResult) -> None:
        raise NotImplementedError

    def finish(self, *, whole: bool) -> None:
        """Write what is still waiting. `whole` says that the clip was read to its end."""

    def close(self) -> None:
        self._files.close()

    def _open(self, name: str, encoding: Encoding, size: Size, **options: Any) -> Encoder:
        folder, _, rate, tags = self._destination
        encoder = Encoder(folder / name, encoding, size, rate, tags, **options)
        self.names.append(name)
        return self._files.enter_context(closing(encoder))


class LosslessWriter(Writer):
    """Writes grey pictures exactly, at the source's own timestamps."""

    def __init__(self, destination: Destination, kind: str, draw: Draw) -> None:
        super().__init__(destination)
        self._kind, self._draw = kind, draw
        self._by_size: dict[Size, Encoder] = {}

    def write(self, frame: Frame, result: FrameResult) -> None:
        grey = self._draw(frame, result)
        size = _size_of(grey)
        if size not in self._by_size:  # A video has one size, so each later size needs its own.
            name = f"{self._kind}.{size[0]}x{size[1]}" if self._by_size else self._kind
            self._by_size[size] = self._open(f"{name}.mkv", encoders.LOSSLESS_GREY, size)
        for file in dict.fromkeys([next(iter(self._by_size.values())), self._by_size[size]]):
            file.write(file.frame_of(fitted(grey, file.size)), frame.time, frame.duration)


class _PlayableWriter(Writer):
    """Writes one video for ordinary players: of one size, from time 0, and with sound if asked."""

    def __init__(
        self, destination: Destination, name: str, encoding: Encoding, *, sound: bool
    ) -> None:
        super().__init__(destination)
        self._name, self._encoding, self._wants_sound = name, encoding, sound
        self._sound: Soundtrack | None = None

    def finish(self, *, whole: bool) -> None:
        if whole and self._sound is not None:
            self._sound.write_until(np.inf)

    def write_pixels(self, pixels: Pixels, frame: Frame) -> None:
        self._start_at(frame, _size_of(pixels))
        pixels = fitted(pixels, self._size)
        if self._file.size != self._size:
            columns, rows = np.subtract(self._file.size, self._size)
            pixels = np.pad(pixels, [(0, rows), (0, columns), (0, 0)], "edge")
        self._write_picture(self._file.frame_of(pixels), frame)

    def _start_at(self, frame: Frame, size: Size) -> None:
        if self.names:
            return
        self._size, self._start = size, frame.time
        prepare = self._add_sound if self._wants_sound else None
        size = self._encoding.rounded(size)
        self._file = self._open(
            self._name, self._encoding, size, colors=frame.colors, prepare=prepare
        )
        if self._sound is not None:
            self._files.callback(self._sound.close)

    def _add_sound(self, container: Any) -> None:
        self._sound = Soundtrack(self._destination.source, container, self._start)

    def _write_picture(self, picture: "VideoFrame", frame: Frame) -> None:
        time = frame.time - self._start
        self._file.write(picture, time, frame.duration)
        if self._sound is not None:
            self._sound.write_until(time + frame.duration)


class PictureWriter(_PlayableWriter):
    def __init__(
        self, destination: Destination, name: str, encoding: Encoding, draw: Draw, *, sound: bool
    ) -> None:
        super().__init__(destination, name, encoding, sound=sound)
        self._draw = draw

    def write(self, frame: Frame, result: FrameResult) -> None:
        self.write_pixels(self._draw(frame, result), frame)


class PreviewWriter(_PlayableWriter):
    def __init__(self, destination: Destination) -> None:
        super().__init__(destination, "preview.mp4", encoders.PREVIEW, sound=False)
        self._yuv_colors: list[list[Any]] = []

    def write(self, frame: Frame, result: FrameResult) -> None:
        size = _size_of(frame.pixels)
        self._start_at(frame, size)
        if frame.yuv is None or (size, frame.colors) != (self._file.size, self._file.colors):
            self.write_pixels(drawing.outline(frame.pixels, result.objects), frame)
        else:  # Converting from RGB would add 50% to the encoding time.
            frame.yuv.make_writable()
            self._outline(frame.yuv, result.objects)
            self._write_picture(frame.yuv, frame)

    def _outline(self, picture: "VideoFrame", objects: Sequence[SalientObject]) -> None:
        """Draw the boxes of `drawing.outline` on YUV planes, aligned to the chroma samples."""
        if not self._yuv_colors:
            colors = (0, 0, 0), drawing.BEST_COLOR, drawing.OTHER_COLOR
            swatches = (self._file.frame_of(np.full((2, 2, 3), rgb, np.uint8)) for rgb in colors)
            self._yuv_colors = [[plane[0, 0] for plane in _planes(swatch)] for swatch in swatches]
        border, best, other = self._yuv_colors
        stroke, planes = max(1, round(max(self._size) / 400)), _planes(picture)
        for rank, found in reversed(list(enumerate(objects))):
            for yuv, width in ((border, stroke + 1), (other if rank else best, stroke)):
                for plane, level, scale in zip(planes, yuv, (2, 1, 1), strict=True):
                    x0, y0, x1, y1 = (edge // 2 * scale for edge in found.box)
                    inside, side = plane[y0:y1, x0:x1], width * scale
                    inside[:side] = inside[-side:] = inside[:, :side] = inside[:, -side:] = level


class CropWriter(Writer):
    """Reframes a clip to each of some shapes, which are given by their files' names.

    A window is known only seconds after its frame, so `frames` reads the clip a second time, at
    full size. `windows` gains each frame's windows once that frame is written.
    """

    def __init__(
        self,
        destination: Destination,
        shapes: Mapping[str, Crop],
        frames: VideoReader,
        backend: str,
    ) -> None:
        from gpu_saliency.video.reframing import Reframer  # SciPy's solver is slow to import.

        super().__init__(destination)
        self._reframers = [Reframer(crop.aspect) for crop in shapes.values()]
        self._sizes = [
            crops.output_size(crop.aspect, crop.size) if crop.size else None
            for crop in shapes.values()
        ]
        self._videos = [
            _PlayableWriter(destination, name, encoders.HIGH_QUALITY, sound=frames.has_sound)
            for name in shapes
        ]
        for video in self._videos:
            self._files.callback(video.close)
        self._frames: Iterator[Frame] = self._files.enter_context(closing(iter(frames)))
        self._backend = backend
        self._planned: deque[tuple[Box, ...]] = deque()
        self.windows: deque[tuple[Box, ...]] = deque()

    def write(self, frame: Frame, result: FrameResult) -> None:
        self._planned += zip(*(reframer.add(result) for reframer in self._reframers), strict=True)
        # Windows arrive in bursts. Writing just one for each frame keeps all encoders busy.
        if self._planned:
            self._write_next()

    def finish(self, *, whole: bool) -> None:
        self._planned += zip(*(reframer.finish() for reframer in self._reframers), strict=True)
        while self._planned:
            self._write_next()
        for video in self._videos:
            video.finish(whole=whole)
            self.names += video.names

    def _write_next(self) -> None:
        frame, windows = next_frame(self._frames), self._planned.popleft()
        for index, (video, (x0, y0, x1, y1)) in enumerate(zip(self._videos, windows, strict=True)):
            pixels = frame.pixels[y0:y1, x0:x1]
            size = self._sizes[index] = encoders.even(self._sizes[index] or _size_of(pixels))
            if pixels.shape[2] == 4:
                pixels = np.asarray(drawing.flatten(pixels))
            video.write_pixels(
                pixels if _size_of(pixels) == size else crops.resized(pixels, size, self._backend),
                frame,
            )
        self.windows.append(windows)


def _size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _planes(frame: "VideoFrame") -> list[Pixels]:
    return [
        np.asarray(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
