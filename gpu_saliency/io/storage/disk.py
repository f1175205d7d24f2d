"""Files on a mounted file system."""

import io
import itertools
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gpu_saliency.io.storage.base import BLOCK_BYTES, Draft, FolderEntry, Stamp, StoragePath
from gpu_saliency.io.urls import redact

# These make a draft's name unique among all the processes and machines that share its folder.
_TOKEN, _draft_numbers = secrets.token_hex(8), itertools.count()


class DiskPath(StoragePath):
    is_remote = False

    def absolute(self) -> str:
        # A malformed URL, such as "<https://...", is taken for a path. Normalising would spoil
        # the "://" by which its secrets are found.
        path = os.path.expanduser(redact(self.path) if "://" in self.path else self.path)
        # Only the file system knows where ".." leads after a link.
        spell = os.path.realpath if "/../" in f"/{path}/" else os.path.abspath
        return spell(path).replace(os.sep, "/")

    def resolve(self) -> str:
        return os.path.realpath(self.path).replace(os.sep, "/")

    def exists(self) -> bool:
        return os.path.lexists(self.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def is_link(self) -> bool:
        return os.path.islink(self.path)

    def stamp(self) -> Stamp | None:
        try:
            status = os.stat(self.path)
        except (OSError, ValueError):  # The ValueError is for a path with a null byte.
            return None
        return Stamp(status.st_size, str(status.st_mtime_ns))

    def entries(self) -> Iterator[FolderEntry]:
        with os.scandir(self.path) as entries:
            for entry in entries:
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                yield FolderEntry(entry.name, is_folder)

    def entries_if_any(self) -> Iterator[FolderEntry]:
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from self.entries()

    def size_lookup(self) -> Callable[[str], int | None]:
        return _size

    def blocks(self) -> Iterator[bytes]:
        with self._open_regular_file() as file:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    def read_bytes(self, limit: int | None = None) -> bytes:
        with self._open_regular_file() as file:
            return file.read(-1 if limit is None else limit)

    @contextmanager
    def open_local(self, temporary_folder: str = "") -> Iterator[IO[bytes]]:
        with io.BufferedReader(self._open_regular_file()) as file:
            yield file

    @contextmanager
    def draft(self, staging: str = "") -> Iterator[Draft]:
        # No folder is created until the file is published, so that a refusal leaves nothing.
        partial = _draft_name(staging or next(filter(Path.is_dir, Path(self.path).parents)))
        file = open(partial, "xb")  # noqa: SIM115

        def publish() -> None:
            file.close()
            self._rename_from(partial)

        try:
            yield Draft(file, publish)
        finally:
            with suppress(OSError):  # An unpublished draft need not be flushed.
                file.close()
            with suppress(OSError):
                os.unlink(partial)

    def remove(self) -> None:
        os.unlink(self.path)

    def write_bytes(self, content: bytes, staging: str) -> None:
        # Unbuffered, because a run on a GPU does this 10,000 times a second.
        partial, rest = _draft_name(staging), memoryview(content)
        try:
            with io.FileIO(partial, "x") as file:
                while rest:
                    rest = rest[file.write(rest) :]
            self._rename_from(partial)
        except OSError:
            with suppress(OSError):
                os.unlink(partial)
            raise

    def _open_regular_file(self) -> io.FileIO:
        file = io.FileIO(self.path, opener=_open_without_blocking)
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.close()
            raise OSError("not a regular file")
        return file

    def _rename_from(self, partial: str) -> None:
        try:
            os.replace(partial, self.path)
        except FileNotFoundError:
            # os.makedirs recurses, and so fails on a very deep path.
            missing = itertools.takewhile(lambda one: not one.exists(), Path(self.path).parents)
            for folder in reversed(list(missing)):
                folder.mkdir(exist_ok=True)
            os.replace(partial, self.path)


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):
        return None


def _open_without_blocking(path: str, flags: int) -> int:
    """Without O_NONBLOCK, opening a named pipe would wait for ever."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _draft_name(folder: str | Path) -> str:
    return f"{folder}/{_TOKEN}-{os.getpid()}-{next(_draft_numbers)}"
