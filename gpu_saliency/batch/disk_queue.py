"""A queue that can grow with a dataset without filling memory."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

_MEMORY_BYTES = 1 << 20


class DiskQueue(Generic[Item]):
    """Spills to a temporary file. One thread may fill it while another empties it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._start = self._count = 0

    def append(self, item: Item) -> None:
        pickled = pickle.dumps(item)
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            self._file.write(pickled)
            self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        """Take the items out, oldest first, until there are none."""
        while self._count:
            with self._lock:
                self._file.seek(self._start)
                item = pickle.load(self._file)
                self._start, self._count = self._file.tell(), self._count - 1
            yield item
