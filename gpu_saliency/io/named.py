"""Fetches an image by any name that a manifest has: a path, a URL, SHARD::MEMBER or TABLE::ROW."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from pathlib import Path

from gpu_saliency.core.samples import Source, prefixed
from gpu_saliency.io import parquet, shards, storage
from gpu_saliency.io.formats import ImageError, MissingImageError
from gpu_saliency.io.storage.base import Stamp
from gpu_saliency.io.urls import redact

_OPEN_SHARDS = 4


def split_member(name: str) -> tuple[str, str | None]:
    """Split SHARD::MEMBER. Any other name, or a real file's, comes back with no member.

    Examples
    --------
    >>> split_member("a::b/0.tar::x::1.jpg"), split_member("1::2.jpg")
    (('a::b/0.tar', 'x::1.jpg'), ('1::2.jpg', None))
    """
    start = 0
    while (end := name.find("::", start)) >= 0:
        path = storage.at(name[:end]).naming_path()
        is_shard = shards.EXTENSION.search(path) or parquet.EXTENSION.search(path)
        if is_shard and not os.path.lexists(name):
            return name[:end], name[end + 2 :]
        start = end + 1
    return name, None


def name_error(error: Exception, source: Source) -> Exception:
    """Return an error of the same type whose message starts with the input's name or position."""
    if source is None:
        return error
    return prefixed(error, f"image {source}" if isinstance(source, int) else repr(redact(source)))


def fetch(name: str) -> bytes | str | Path:
    """Return an image's bytes, or its path if it is a file on a disk, or raise an `ImageError`."""
    location, member = split_member(name)
    if member is None and not storage.at(location).is_remote:
        return name
    file = storage.at(storage.absolute(location))
    try:
        if member is None:
            return file.read_bytes()
        return _shard_reader(file.path, file.stamp(), os.getpid()).read(member)
    except ImageError:
        raise
    except shards.ShardError as error:
        raise ImageError(str(error)) from error
    except OSError as error:
        kind = MissingImageError if isinstance(error, FileNotFoundError) else ImageError
        raise kind(f"cannot open the file: {storage.cause(error)}") from error


class _ShardReader:
    """Opens its shard on first use, and keeps it open. Threads take turns."""

    def __init__(self, location: str) -> None:
        self._location, self._lock = location, threading.Lock()
        self._read: Callable[[str], bytes | Path] | None = None

    def read(self, member: str) -> bytes | Path:
        with self._lock:
            self._read = self._read or self._open()
            return self._read(member)

    def _open(self) -> Callable[[str], bytes | Path]:
        shard = storage.at(self._location)
        with ExitStack() as cleanup:
            file = cleanup.enter_context(shard.open_local())
            if parquet.EXTENSION.search(shard.naming_path()):
                reader = parquet.ParquetReader(file)
                read = partial(_row, self._location, reader.cell_cursor(reader.image_column()))
            else:
                read = partial(_member, cleanup.enter_context(closing(shards.Shard(file))))
            weakref.finalize(self, cleanup.pop_all().close)
        return read


@lru_cache(_OPEN_SHARDS)
def _shard_reader(location: str, stamp: Stamp | None, process: int) -> _ShardReader:
    """A shard that has changed is opened anew, and a forked process must not share its position."""
    return _ShardReader(location)


def _member(shard: shards.Shard, name: str) -> bytes | Path:
    if (member := shard.find(name)) is None:
        raise MissingImageError(shards.NO_SUCH_MEMBER)
    return shard.read(member)


def _row(table: str, cursor: parquet.Cursor[parquet.Cell], row: str) -> bytes | Path:
    if not row.isdecimal() or (cell := cursor.row(int(row))) is None:
        raise MissingImageError(shards.NO_SUCH_MEMBER)
    if isinstance(content := parquet.content_of(cell, table), ImageError):
        raise content
    return content
