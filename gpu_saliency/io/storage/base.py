"""What can be done with a path, wherever it leads."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, NamedTuple

from gpu_saliency.io.digests import Checksum
from gpu_saliency.io.urls import redact

BLOCK_BYTES = 1 << 20
CONCURRENT_REQUESTS = 32


class Stamp(NamedTuple):
    """Metadata that changes whenever a file does."""

    size: int
    version: str  # The modification time, or a server's ETag.


class FolderEntry(NamedTuple):
    name: str  # It has slashes only in an object store, where a key has two in a row.
    is_folder: bool
    stamp: Stamp | None = None  # Only an object store's listing includes it.


class Draft(NamedTuple):
    """A file being written. It appears under its name only if `publish` is called."""

    file: IO[bytes]
    publish: Callable[[], None]


class StoragePath(ABC):
    """The defaults are those of remote storage, which has no links."""

    is_remote = True  # Every question costs a request.
    download_stamp: Stamp | None = None  # What a web server sent with the latest download.

    def __init__(self, path: str) -> None:
        self.path = path

    def absolute(self) -> str:
        return self.path

    def resolve(self) -> str:
        """Follow the links in an absolute path, so that a folder has one name."""
        return self.path

    def split_query(self) -> tuple[str, str]:
        """Split off the "?..." of a web URL. Elsewhere, a "?" is part of the name."""
        return self.path, ""

    def naming_path(self) -> str:
        """Return the path from which a file's format and its outputs' names are taken."""
        return redact(self.path)

    @abstractmethod
    def exists(self) -> bool: ...

    def is_missing(self) -> bool:
        """Say whether the path is known not to exist. A web URL neither exists nor is missing."""
        return not self.exists()

    def is_folder(self) -> bool:
        return False

    def is_link(self) -> bool:
        return False

    @abstractmethod
    def stamp(self) -> Stamp | None:
        """Return a file's stamp, or None if it cannot be reached."""

    def refresh_stamp(self, recorded: Stamp | None, image: Checksum | None) -> Stamp | None:
        """Return the stamp that a run compares with the one recorded for a finished input.

        ``image`` is the recorded checksum, if the input is an image.
        """
        return self.stamp()

    @abstractmethod
    def entries(self) -> Iterator[FolderEntry]:
        """Yield what a folder holds, in any order. A link to a folder counts as a folder."""

    def entries_if_any(self) -> Iterator[FolderEntry]:
        """Like `entries`, for a folder that may not have been created yet."""
        return self.entries()

    @abstractmethod
    def size_lookup(self) -> Callable[[str], int | None]:
        """Return a function that gives the size of a file in this storage, or None if missing."""

    @abstractmethod
    def blocks(self) -> Iterator[bytes]:
        """Yield a file's content, a block at a time."""

    def read_bytes(self, limit: int | None = None) -> bytes:
        return b"".join(self.blocks())[:limit]

    @contextmanager
    def open_local(self, temporary_folder: str = "") -> Iterator[IO[bytes]]:
        """Open a seekable file. A remote one is downloaded, to TMPDIR unless a folder is given."""
        with tempfile.TemporaryFile(dir=temporary_folder or None) as file:
            file.writelines(self.blocks())
            file.seek(0)
            yield file

    def open_in_place(self) -> AbstractContextManager[IO[bytes]]:
        """Like `open_local`, but download only the parts that are read, where that is possible."""
        return self.open_local()

    @abstractmethod
    def draft(self, staging: str = "") -> AbstractContextManager[Draft]:
        """Start writing a file that appears whole or not at all.

        On a disk it is written in the folder ``staging``, or else near its place, and renamed.
        """

    @abstractmethod
    def remove(self) -> None:
        """Delete a file."""

    @abstractmethod
    def write_bytes(self, content: bytes, staging: str) -> None:
        """Like `draft`, but faster for a small file."""
