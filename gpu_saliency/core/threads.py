"""A lazy map on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")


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
