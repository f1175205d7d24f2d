"""Reads what a run's manifest lines point to: their saved pictures, and their sources."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Generic, TypeVar

from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.base import DatasetFormat, Source
from gpu_saliency.datasets.listed import Lists
from gpu_saliency.datasets.verification import StoredError, check_input, check_output
from gpu_saliency.io import storage
from gpu_saliency.io.encoders import find_mark
from gpu_saliency.io.manifest.fields import Line, format_of, input_file, output_row
from gpu_saliency.io.marks import HEAD_BYTES

Opened = TypeVar("Opened")


class _LatestShard(Generic[Opened]):
    """Keeps a shard open until a line of another comes, so that lines in order open each once."""

    def __init__(
        self, opener: Callable[[DatasetFormat, Line], AbstractContextManager[Opened]]
    ) -> None:
        self._opener, self._cleanup, self._lock = opener, ExitStack(), threading.Lock()
        self._file: str | None = None
        self._opened: Opened | Exception
        weakref.finalize(self, self._cleanup.close)

    @contextmanager
    def opened(self, line: Line) -> Iterator[Opened]:
        dataset_format = FORMATS[format_of(line)]
        if not dataset_format.is_shard:
            check_input(line)
            with self._opener(dataset_format, line) as opened:
                yield opened
            return
        with self._lock:
            if input_file(line) != self._file:
                self._file = None
                self._cleanup.close()
                try:
                    check_input(line)
                    self._opened = self._cleanup.enter_context(self._opener(dataset_format, line))
                except (OSError, ValueError) as error:  # Each of the shard's lines reports it.
                    self._opened = error
                self._file = input_file(line)
            if isinstance(self._opened, Exception):
                raise self._opened.with_traceback(None)
            yield self._opened


class _OpenFiles:
    def __init__(self, root: str) -> None:
        self.pictures = _LatestShard(lambda kind, line: kind.open_pictures(root, line))
        self.sources = _LatestShard(lambda kind, line: kind.open_sources(root, line))
        self.lists = Lists()


class RunReader:
    """Takes any lines of one run, from any thread. What is missing or stale is a `StoredError`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.root = storage.absolute(os.fspath(folder))
        self._by_process = {os.getpid(): _OpenFiles(self.root)}

    @property
    def _files(self) -> _OpenFiles:
        """A forked process, such as a DataLoader's worker, must not share a file's position."""
        if (process := os.getpid()) not in self._by_process:
            self._by_process[process] = _OpenFiles(self.root)
        return self._by_process[process]

    def __reduce__(self) -> tuple[object, ...]:
        return RunReader, (self.root,)

    def picture(self, line: Line, kind: str) -> bytes | StoredError:
        if line["status"] != "ok":
            return StoredError(f"it failed in the run ({line['error']})")
        if not (name := line["outputs"].get(kind)):
            return StoredError(f"the run saved no {kind}")
        try:
            with self._files.pictures.opened(line) as fetch:
                content = fetch(name, output_row(line)) or b""
            mark = find_mark(content[:HEAD_BYTES])
            check_output(name, (len(content), mark), (line["output_sizes"][kind], line["mark"]))
        except (OSError, ValueError) as error:
            return _as_stored_error(error, line["shard"]["output"] if line["shard"] else name)
        return content

    def source(self, line: Line) -> Source | StoredError:
        try:
            location, fields = self._files.lists.find(line)
            with self._files.sources.opened(line) as fetch:
                source = fetch(line | {"input": location})
            return source if fields is None else source.with_row_as({".json": fields})
        except (OSError, ValueError) as error:
            return _as_stored_error(error, "its source")


def _as_stored_error(error: Exception, file: str | None) -> StoredError:
    is_explained = isinstance(error, StoredError)
    return StoredError(
        str(error) if is_explained else f"{file} cannot be read: {storage.cause(error)}"
    )


def read_stored(
    folder: str | os.PathLike[str], lines: Iterable[Line], kind: str
) -> Iterator[tuple[Line, bytes | StoredError]]:
    """Yield each line with its saved picture of one kind, encoded, or with why there is none."""
    reader = RunReader(folder)
    return storage.map_paths(
        lambda line: (line, reader.picture(line, kind)),
        lines,
        lambda line: "" if line["shard"] else reader.root,  # A shard is read in order.
    )
