"""Write a clip's results: its videos, and a line of JSON for each frame."""

import dataclasses
import json
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gpu_saliency.io.video import Frame, VideoReader
from gpu_saliency.results import crops
from gpu_saliency.results.products import Crop
from gpu_saliency.results.result import Result
from gpu_saliency.video.folder import FRAMES, VIDEO_FORMAT, OutputFolder
from gpu_saliency.video.motion import SmallFrame
from gpu_saliency.video.writers import CropWriter, MapWriter, PreviewWriter

if TYPE_CHECKING:
    from gpu_saliency.video.reframing import Reframer

_WRITERS: dict[str, type[PreviewWriter | MapWriter]] = {"preview": PreviewWriter, "map": MapWriter}


class VideoOutputs:
    """The files of one run. Nothing on disk changes until there is a frame to write.

    Set `whole` before leaving the context if no frame is missing. Afterwards, `kept` says whether
    the new files are in the folder, or were dropped in favour of more complete earlier ones.
    """

    def __init__(
        self,
        folder: OutputFolder,
        reader: VideoReader,
        kinds: Collection[str],
        crop: Crop | None = None,
    ) -> None:
        self._folder, self._reader, self._kinds = folder, reader, kinds
        self._crop_size = crops.output_size(crop.aspect, crop.size) if crop and crop.size else None
        self._reframer: Reframer | None = None
        if crop is not None:
            from gpu_saliency.video import reframing  # SciPy's solver is slow to import.

            if not Path(reader.path).is_file():
                raise ValueError(
                    "--save crop reads the clip twice, so it needs a file, not a pipe."
                )
            self._reframer = reframing.Reframer(crop.aspect)
        self._files = ExitStack()
        self._writers: list[PreviewWriter | MapWriter] = []
        self._crops: CropWriter | None = None
        self._pool = ThreadPoolExecutor(len(_WRITERS) + 1)
        self._pending: list[Future[None]] = []
        # These lines of frames.jsonl wait until their crop windows are known.
        self._unwritten: deque[dict[str, object]] = deque()
        self._windows: deque[crops.Box] = deque()
        self._failed = False
        self.count, self.whole, self.kept = 0, False, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        finished = 0
        try:
            with self._files, self._pool:
                self._wait()
                if self._reframer and self._crops and not self._failed:
                    self._windows += self._reframer.finish()
                    while self._windows:
                        self._write_crop(self._crops)
                        self._wait()
                    if self.whole:
                        self._crops.write_rest_of_sound()
            finished = 0 if self._failed else self.count
        finally:
            self.kept = self._folder.finish(finished, whole=self.whole and finished > 0)

    @property
    def names(self) -> list[str]:
        writers = [*self._writers, *([self._crops] if self._crops else [])]
        return [FRAMES, *sorted(name for writer in writers for name in writer.encoders)]

    def write(self, frame: Frame, result: Result) -> None:
        """Start encoding a frame, which goes on while the caller fetches the next one."""
        self._failed = True  # It stays set if anything below raises.
        if not self.count:
            self._open()
        self._wait()
        self._pending = [self._pool.submit(one.write, frame, result) for one in self._writers]
        line: dict[str, object] = {
            "format": VIDEO_FORMAT,
            "mark": str(self._folder.mark),
            "input_size": self._folder.input_size,
            "index": frame.index,
            "time": frame.time,
            "width": frame.pixels.shape[1],
            "height": frame.pixels.shape[0],
            "confidence": result.confidence,
            "objects": [dataclasses.asdict(found) for found in result.objects],
        }
        if self._reframer and self._crops:
            self._unwritten.append(line)
            small = SmallFrame.of(frame.pixels, result.map)
            self._windows += self._reframer.add(small, frame.time, result.confidence)
            # Windows arrive in bursts. Writing just one for each frame keeps all encoders busy.
            if self._windows:
                self._write_crop(self._crops)
        else:
            self._write_line(line)
        self.count += 1
        self._failed = False

    def _open(self) -> None:
        folder = self._folder.start()
        self._lines = self._files.enter_context((folder / FRAMES).open("xb", buffering=0))
        tags = {"comment": VIDEO_FORMAT, "description": str(self._folder.mark)}
        for kind in self._kinds:
            if kind == "crop":
                self._crops = CropWriter(folder, tags, self._reader, self._crop_size)
                self._files.enter_context(closing(self._crops))
            else:
                self._writers.append(_WRITERS[kind](folder, self._reader.rate, tags))
                self._files.enter_context(closing(self._writers[-1]))

    def _write_crop(self, writer: CropWriter) -> None:
        window = self._windows.popleft()
        self._pending.append(self._pool.submit(writer.write, window))
        self._write_line(self._unwritten.popleft() | {"crop": window})

    def _write_line(self, line: dict[str, object]) -> None:
        text, end = json.dumps(line).encode() + b"\n", self._lines.tell()
        if self._lines.write(text) != len(text):
            self._lines.truncate(end)  # A partial line would break JSON readers.
            raise OSError(f"no disk space for {FRAMES}")

    def _wait(self) -> None:
        while self._pending:
            self._pending.pop().result()
