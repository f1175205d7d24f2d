"""Files on a disk, on a web server or in an object store. `at` gives the class for a path.

Paths are strings, because a run handles millions of them and pathlib would take most of its time.
Every failure is an OSError, whose message holds no secret.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from gpu_saliency.core.threads import Item, Mapped, map_ahead
from gpu_saliency.io.storage.base import CONCURRENT_REQUESTS, StoragePath
from gpu_saliency.io.storage.disk import DiskPath
from gpu_saliency.io.storage.object_store import ObjectStorePath
from gpu_saliency.io.storage.web import WebPath

_SCHEME = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)


def at(path: str) -> StoragePath:
    if not (scheme := _SCHEME.match(path)):
        return DiskPath(path)
    return WebPath(path) if scheme[0].lower() in ("http://", "https://") else ObjectStorePath(path)


def absolute(path: str) -> str:
    """Spell a path so that it means the same from any working directory. Links stay as they are."""
    if scheme := _SCHEME.match(path):
        path = (scheme[0].lower() + path[scheme.end() :]).removeprefix("file://")
    return at(path).absolute()


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def cause(error: Exception) -> str:
    """Say what went wrong, without the path."""
    return getattr(error, "strerror", None) or str(error)


def map_paths(
    function: Callable[[Item], Mapped], items: Iterable[Item], path_of: Callable[[Item], str]
) -> Iterator[Mapped]:
    """Map in order. Items with remote paths are mapped on threads, so that requests overlap."""
    for is_remote, group in itertools.groupby(items, lambda item: at(path_of(item)).is_remote):
        mapper = functools.partial(map_ahead, threads=CONCURRENT_REQUESTS) if is_remote else map
        yield from mapper(function, group)
