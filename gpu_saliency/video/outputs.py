"""Write a clip's results: its videos, and a line of JSON for each frame."""

import dataclasses
import json
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple, Self

from gpu_saliency.io.video import Frame, VideoReader
from gpu_saliency.results import products
from gpu_saliency.results.crops import Box
from gpu_saliency.results.drawing import Pixels
from gpu_saliency.results.products import PLAIN_CUTOUT, PRODUCTS, Crop, Cutout
from gpu_saliency.video import encoders
from gpu_saliency.video.folder import FRAMES, VIDEO_FORMAT, OutputFolder, tags_of
from gpu_saliency.video.frames import FrameResult, at_full_size
from gpu_saliency.video.writers import (
    CropWriter,
    Destination,
    LosslessWriter,
    PictureWriter,
    PreviewWriter,
    Writer,
)

KINDS = ("preview", *products.KINDS)
_LOSSLESS_KINDS = ("map", "mask")
_UNDER_WAY = 4  # With this many frames waiting to be encoded, no core goes idle.


class Saving(NamedTuple):
    """Which videos to save, and how."""

    kinds: Collection[str]
    crops: Sequence[Crop] = ()
    cutout: Cutout = PLAIN_CUTOUT
    prores: bool = False

    def writer(self, kind: str, destination: Destination, *, has_sound: bool) -> Writer:
        """Return the writer of the preview, or of one of the stills' products."""
        if kind == "preview":
            return PreviewWriter(destination)

        def draw(frame: Frame, result: FrameResult) -> Pixels:
            drawn = at_full_size(frame, result) if kind == "cutout" else result
            return PRODUCTS[kind].draw(drawn, self.cutout)

        if kind in _LOSSLESS_KINDS:
            return LosslessWriter(destination, kind, draw)
        if kind != "cutout":
            return PictureWriter(destination, f"{kind}.mp4", encoders.PREVIEW, draw, sound=False)
        if self.prores:
            name, encoding = "cutout.mov", encoders.PRORES_4444
        elif self.cutout.background is None:
            name, encoding = "cutout.webm", encoders.VP9_WITH_ALPHA
        else:
            name, encoding = "cutout.mp4", encoders.HIGH_QUALITY
        return PictureWriter(destination, name, encoding, draw, sound=has_sound)

    def crops_by_name(self) -> dict[str, Crop]:
        if len(self.crops) == 1:
            return {"crop.mp4": self.crops[0]}
        return {
            f"crop_{crop.aspect.numerator}x{crop.aspect.denominator}.mp4": crop
            for crop in self.crops
        }


class VideoOutputs:
    """The files of one run. Nothing on disk changes until there is a frame to write.

    Set `whole` before leaving the context if no frame is missing. Afterwards, `names` lists the
    files that were finished and are in the folder, and `superseded` says that they were dropped in
    favour of more complete earlier ones.
    """

    def __init__(self, folder: OutputFolder, reader: VideoReader, saving: Saving) -> None:
        self._folder, self._reader, self._saving = folder, reader, saving
        self._files = ExitStack()
        if "cutout" in saving.kinds and reader.has_sound:
            reader.check_rereadable("A cutout with sound")
        if saving.crops:
            again = reader.again("--save crop", full_size=True)
            self._full_size_reader = self._files.enter_context(again)
        self._writers: list[Writer] = []
        self._crops: CropWriter | None = None
        self._threads: list[_WriterThread] = []
        self._pending: deque[list[Future[None]]] = deque()  # for each frame that is under way
        # A frame's line waits until every video has that frame. It goes with the frame's full size.
        self._lines: deque[tuple[dict[str, Any], tuple[int, int]]] = deque()
        self._failed = False
        self.count, self.whole, self.superseded = 0, False, False
        self.names: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        finished = 0
        try:
            with self._files:
                if not self._failed:
                    self._catch_up()
                    for writer in self._writers:
                        writer.finish(whole=self.whole)
                    self._catch_up()
            finished = 0 if self._failed else self.count
        finally:
            self.superseded = not self._folder.finish(finished, whole=self.whole and finished > 0)
        if finished and not self.superseded:
            self.names = [FRAMES, *sorted(name for one in self._writers for name in one.names)]

    def write(self, frame: Frame, result: FrameResult) -> None:
        """Start encoding a frame, which goes on while the caller fetches the next one."""
        self._failed = True  # It stays set if anything below raises.
        if not self.count:
            self._open(result._backend)
        self.count += 1
        self._catch_up(_UNDER_WAY - 1)
        self._pending.append([thread.start(frame, result) for thread in self._threads])
        line = {
            "format": VIDEO_FORMAT,
            "mark": str(self._folder.mark),
            "input_size": self._folder.input_size,
            "index": frame.index,
            "time": frame.time,
            "shot": result.shot,
            "width": frame.pixels.shape[1],
            "height": frame.pixels.shape[0],
            "confidence": result.confidence,
            "objects": [dataclasses.asdict(found) for found in result.objects],
        }
        self._lines.append((line, frame.full_size))
        self._failed = False

    def _open(self, backend: str) -> None:
        folder, reader, saving = self._folder.start(), self._reader, self._saving
        self._log = self._files.enter_context(closing(_LineFile(folder / FRAMES)))
        destination = Destination(
            folder, Path(reader.path), reader.rate, tags_of(self._folder.mark)
        )
        for kind in saving.kinds:
            if kind == "crop":
                self._crops = CropWriter(
                    destination, saving.crops_by_name(), self._full_size_reader, backend
                )
                writer: Writer = self._crops
            else:
                writer = saving.writer(kind, destination, has_sound=reader.has_sound)
            self._writers.append(self._files.enter_context(closing(writer)))
            self._threads.append(self._files.enter_context(closing(_WriterThread(writer))))

    def _catch_up(self, leaving: int = 0) -> None:
        """Wait for all but the last frames, and write the lines of those that are finished."""
        while len(self._pending) > leaving:
            for written in self._pending.popleft():
                written.result()
        while len(self._lines) > len(self._pending) and (
            self._crops is None or self._crops.windows
        ):
            line, full_size = self._lines.popleft()
            if self._crops is not None:
                size = line["width"], line["height"]
                windows = [_scaled(box, full_size, size) for box in self._crops.windows.popleft()]
                line["crop"] = windows[0]
                if len(windows) > 1:
                    line["crops"] = dict(zip(self._saving.crops_by_name(), windows, strict=True))
            self._log.write(line)


def _scaled(box: Box, full_size: tuple[int, int], size: tuple[int, int]) -> list[int]:
    return [round(edge * size[at % 2] / full_size[at % 2]) for at, edge in enumerate(box)]


class _WriterThread:
    """Gives a writer its frames in order. After a failure it gets none, so its file has no hole."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._thread = writer, ThreadPoolExecutor(1)
        self._last: Future[None] | None = None

    def start(self, frame: Frame, result: FrameResult) -> Future[None]:
        self._last = self._thread.submit(self._write, frame, result, self._last)
        return self._last

    def _write(self, frame: Frame, result: FrameResult, before: Future[None] | None) -> None:
        if before is not None:
            before.result()
        self._writer.write(frame, result)

    def close(self) -> None:
        self._thread.shutdown()


class _LineFile:
    """A file of JSON lines, which never holds part of a line, and is removed if it holds none."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("xb", buffering=0)

    def write(self, line: object) -> None:
        text, end = json.dumps(line).encode() + b"\n", self._file.tell()
        if self._file.write(text) != len(text):
            self._file.truncate(end)
            raise OSError(f"no disk space for {self._path.name}")

    def close(self) -> None:
        self._file.close()
        if not self._path.stat().st_size:
            self._path.unlink()
