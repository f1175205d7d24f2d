"""Gives each input's outputs a name that no other input has. docs/outputs.md has examples."""

import itertools
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator

from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.jobs import Input
from gpu_saliency.io.temporary_index import pack
from gpu_saliency.results import products


def fold(name: str) -> bytes:
    """Return a key that is equal for names that macOS or Windows would take for one file."""
    return pack(unicodedata.normalize("NFD", name).casefold())


def possible_names(source: Input) -> Iterator[str]:
    """Yield the names that an input can get, the best first: "1", "1.jpg", "1.jpg~2" and so on."""
    yield FORMATS[source.format].stem(source.relative)
    yield source.relative
    yield from (f"{source.relative}~{number}" for number in itertools.count(2))


class Names:
    """A name claims the files of every kind of output, so that --save never changes a name.

    The table lists a name by its map's file, such as "1.png". A row that is not `owned` only
    blocks the name, because another of its files, such as "1.mask.png", belongs to someone else.
    """

    def __init__(self, index: sqlite3.Connection, recorded: Iterable[tuple[str, str]]) -> None:
        """``recorded`` has the manifest's names and their formats. It is read only when needed."""
        self._index, self._recorded = index, iter(recorded)
        index.execute("CREATE TABLE claims (file BLOB PRIMARY KEY, owned) WITHOUT ROWID")

    def reserve(self, file: str) -> None:
        """Keep a file or a folder from becoming anyone's output."""
        self._index.execute("INSERT OR REPLACE INTO claims VALUES (?, 1)", (fold(file),))
        self._block(_clashing_map(file))

    def assign(self, source: Input, *, has_namesake: bool) -> str:
        """Claim the first free name. If another input wants the same best name, neither gets it."""
        for name, format_name in self._recorded:
            self.reserve(FORMATS[format_name].output_file(name))
        for name in itertools.islice(possible_names(source), has_namesake, None):
            file = FORMATS[source.format].output_file(name)
            clashing = _clashing_map(file)
            query = "SELECT 1 FROM claims WHERE file = ? AND owned"
            if clashing and self._index.execute(query, (fold(clashing),)).fetchone():
                continue
            claim = "INSERT OR IGNORE INTO claims VALUES (?, 1)"
            if self._index.execute(claim, (fold(file),)).rowcount:
                break
        self._block(clashing)
        return name

    def _block(self, file: str | None) -> None:
        if file:
            self._index.execute("INSERT OR IGNORE INTO claims VALUES (?, 0)", (fold(file),))


def _clashing_map(file: str) -> str | None:
    """Return "1.png" for a file such as "1.mask.png", which could be another output of "1"."""
    stem, *rest = file.lower().rsplit(".", 2)
    if len(rest) < 2:
        return None
    keys = filter(products.is_key, (rest[0], "_".join(rest)))
    return f"{stem}.png" if any(products.suffix(k) == f".{'.'.join(rest)}" for k in keys) else None
