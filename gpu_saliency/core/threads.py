"""A lazy map on threads, and locks that a fork cannot leave locked."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")

_locks: dict[tuple[int, Hashable], threading.RLock] = {}


def process_lock(key: Hashable) -> threading.RLock:
    """Return this process's lock for a key.

    A forked child gets new locks, because the threads that held its parent's do not exist in it.
    """
    return _locks.setdefault((os.getpid(), key), threading.RLock())


def map_ahead(
    function: Callable[[Item], Mapped], items: Iterable[Item], threads: int
) -> Iterator[Mapped]:
    """Map on threads, in order. Unlike ``Executor.map``, it takes items only as they are needed."""
    with ThreadPoolExecutor(threads) as executor:
        running: deque[Future[Mapped]] = deque()
        for item in items:
            running.append(executor.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
