"""What grows with the dataset lives in nameless temporary files, so that memory does not grow."""

import pickle
import sqlite3
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Generic, TypeVar

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")


@contextmanager
def open_index() -> Iterator[sqlite3.Connection]:
    """Open a private SQLite database, which spills to disk beyond its 2 MB cache."""
    try:
        with closing(sqlite3.connect("")) as index:
            index.execute("PRAGMA journal_mode = OFF")
            yield index
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot keep the list of inputs in TMPDIR: {error}.") from error


def pack(text: str) -> bytes:
    """SQLite refuses text that holds the stray bytes of a file name that is not UTF-8."""
    return text.encode("utf-8", "surrogatepass")


def unpack(packed: bytes) -> str:
    return packed.decode("utf-8", "surrogatepass")


class Spool(Generic[Item]):
    """A list that is filled first and then read in order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0

    def append(self, item: Item) -> None:
        pickle.dump(item, self._file)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def close(self) -> None:
        self._file.close()


def map_ahead(
    function: Callable[[Item], Mapped], items: Iterable[Item], threads: int
) -> Iterator[Mapped]:
    """Map on threads, in order. Unlike ``Executor.map``, it takes items only as they are needed."""
    with ThreadPoolExecutor(threads) as executor:
        underway: deque[Future[Mapped]] = deque()
        for item in items:
            underway.append(executor.submit(function, item))
            if len(underway) > threads:
                yield underway.popleft().result()
        while underway:
            yield underway.popleft().result()
