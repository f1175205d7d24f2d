"""Progress on stderr, the same for every subcommand: a bar on a terminal, else plain lines."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from gpu_saliency.cli.terminal import printable, say

Item = TypeVar("Item")

_LINE_SECONDS = 10
_MOST_UPDATES = 10_000


class Display:
    """Counts finished items, which ``noun`` names. ``total`` is their number, if it is known."""

    def __init__(self, noun: str, total: int | None = None) -> None:
        self._noun, self._total = noun, total
        self._started = self._last_line = time.monotonic()
        self._reason = ""
        self._bar = None
        console = Console(stderr=True)
        if sys.stderr.isatty() and console.is_interactive:
            text = TextColumn("{task.description}", markup=False)
            columns = BarColumn(bar_width=20), TaskProgressColumn(), text
            self._bar = Progress(
                *columns, console=console, transient=True, refresh_per_second=4,
                redirect_stdout=False,
            )  # fmt: skip
            self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def wait(self, reason: str, *, has_own_bar: bool = False) -> None:
        """Say what is being waited for. The rate counts from the last such call.

        With ``has_own_bar``, such as a download's, this bar is hidden until the next call.
        """
        self._started = self._last_line = time.monotonic()
        if reason == self._reason:
            return
        self._reason = reason
        if self._bar and has_own_bar:
            self._bar.stop()
        elif self._bar:
            self._bar.update(self._task, description=reason)
            self._bar.start()
        else:
            say(reason)

    def update(self, done: int, fraction: float | None = None) -> None:
        """Show the count. Give ``fraction`` if the finished share is not ``done / total``."""
        if fraction is None and self._total:
            fraction = min(1.0, done / self._total)
        now = time.monotonic()
        if self._bar:
            total = None if fraction is None else 1
            text = self._count_and_rate(done, fraction, now)
            self._bar.update(self._task, description=text, total=total, completed=fraction)
        elif now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            share = "" if fraction is None else f"{int(100 * fraction)}%: "
            say(share + self._count_and_rate(done, fraction, now))

    def count_up(self, done: int, total: int) -> None:
        """Show a count whose total was not known at first. The rate counts from when it is 0."""
        if not done:
            self._started = self._last_line = time.monotonic()
        if done % (total // _MOST_UPDATES + 1) == 0:
            self.update(done, done / total)

    def track(self, items: Iterable[Item]) -> Iterator[Item]:
        """Count each item as done when the next one is asked for."""
        for done, item in enumerate(items, 1):
            yield item
            self.update(done)

    def say(self, message: object) -> None:
        """Write a line that stays, above the bar."""
        if self._bar:
            self._bar.console.print(Text(printable(message)), soft_wrap=True)
        else:
            say(message)

    def _count_and_rate(self, done: int, fraction: float | None, now: float) -> str:
        parts, seconds = [count(done, self._noun)], now - self._started
        if done and seconds:
            parts.append(f"{done / seconds:,.1f}/s")
        if done and fraction:
            parts.append(f"{duration(seconds * (1 - fraction) / fraction)} left")
        return ", ".join(parts)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
