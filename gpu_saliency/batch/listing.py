"""The files that folders, globs, brace ranges and lists of paths name."""

import fnmatch
import itertools
import math
import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from gpu_saliency.datasets.jobs import Input
from gpu_saliency.io import storage
from gpu_saliency.io.links import read_list
from gpu_saliency.io.named import split_member
from gpu_saliency.io.urls import redact

WILDCARD = re.compile(r"[*?[]")
# The name of a run's folder for unfinished files, which is never listed.
STAGING = re.compile(r"\.partial(-\d+-of-\d+)?\.[0-9a-f]{16}")

_BRACES = re.compile(r"\{([0-9]{1,12}\.\.[0-9]{1,12}|[^{}]*,[^{}]*)\}")
_MOST_EXPANDED = 1_000_000
_COLUMN_TITLE = re.compile(r"((file|image|img)[ _-]?)?(file|image|path|name|url|uri|link)s?", re.I)

# Globs, each split at its slashes, without the parts that the folders above have matched. A glob
# with no part left matches everything below.
Patterns = frozenset[tuple[str, ...]]
EVERYTHING: Patterns = frozenset([()])


class Listing:
    """The matching files of one folder. Iterating over them fills in `subfolders`."""

    def __init__(self, folder: str, patterns: Patterns) -> None:
        self.folder, self._patterns = folder, patterns
        self.subfolders: dict[str, Patterns] = {}

    def __iter__(self) -> Iterator[Input]:
        start, takes_all = storage.join(self.folder, ""), () in self._patterns
        try:
            for name, is_folder, stamp in storage.at(self.folder).entries():
                rest = EVERYTHING if takes_all else _after(self._patterns, name)
                # A broken link without an extension usually leads to a folder on an unmounted disk.
                # Taken for a folder, it is reported, and not skipped as a file that is no image.
                is_folder = is_folder or ("." not in name and _is_broken_link(start + name))
                if not is_folder and () in rest:
                    yield Input(start + name, stamp)
                elif is_folder and rest and not STAGING.fullmatch(name):
                    self.subfolders[name] = rest
        except OSError as error:
            yield Input(start, error=f"cannot list the folder: {storage.cause(error)}")


def walk(top: str, patterns: Patterns = EVERYTHING) -> Iterator[Listing]:
    """Yield the folders in an order that every machine agrees on. Exhaust each before the next.

    Links are followed, unless they lead in a circle.
    """
    waiting: list[tuple[str, Patterns, tuple[str, ...]]] = [(top, patterns, ())]
    while waiting:
        folder, patterns, ancestors = waiting.pop()
        real = storage.join(storage.at(folder).resolve(), "")
        if any(ancestor.startswith(real) for ancestor in ancestors):
            continue
        yield (listing := Listing(folder, patterns))
        ancestors += (real,)
        for name, rest in sorted(listing.subfolders.items(), reverse=True):
            waiting.append((storage.join(folder, name), rest, ancestors))


def _is_broken_link(path: str) -> bool:
    return (place := storage.at(path)).is_link() and place.stamp() is None


def _after(patterns: Patterns, path: str) -> Patterns:
    """Return what is left of the globs once they have matched a relative path."""
    for name in filter(None, path.split("/")):
        patterns = frozenset(rest for pattern in patterns for rest in _remainders(pattern, name))
    return patterns


def _remainders(pattern: tuple[str, ...], name: str) -> Iterator[tuple[str, ...]]:
    """Yield what may be left of one glob after a name, or nothing if it does not match."""
    visible = not name.startswith(".")  # As in a shell, no wildcard matches a leading dot.
    if not pattern:
        yield ()
    elif pattern[0] == "**":
        yield from [pattern] * visible
        yield from _remainders(pattern[1:], name)
    elif (visible or pattern[0].startswith(".")) and fnmatch.fnmatchcase(name, pattern[0]):
        yield pattern[1:]


def split_glob(path: str) -> tuple[str, Patterns]:
    """Split before the first wildcard that is not part of a real folder's name."""
    folder = posixpath.dirname(path)
    while WILDCARD.search(folder) and not storage.at(folder).is_folder():
        folder = posixpath.dirname(folder)
    return folder, frozenset([tuple(path[len(folder) :].lstrip("/").split("/"))])


def expand_braces(text: str) -> Iterator[str]:
    """Expand ranges and choices as a shell would.

    Examples
    --------
    >>> list(expand_braces("{a,b}-{09..10}.tar"))
    ['a-09.tar', 'a-10.tar', 'b-09.tar', 'b-10.tar']
    """
    address, query = storage.at(text).split_query()
    parts = _BRACES.split(address)
    choices = [_choices(part) if number % 2 else ([part], 0) for number, part in enumerate(parts)]
    if math.prod(len(values) for values, _ in choices) > _MOST_EXPANDED:
        raise ValueError(f"{redact(text)} names more than {_MOST_EXPANDED:,} files.")
    spelled = ([str(value).zfill(width) for value in values] for values, width in choices)
    return ("".join(chosen) + query for chosen in itertools.product(*spelled))


def _choices(inside: str) -> tuple[Sequence[int | str], int]:
    """Return what braces stand for, and the width to pad it to."""
    if "," in inside:
        return inside.split(","), 0
    ends = inside.split("..")
    first, last = map(int, ends)
    step = 1 if first <= last else -1
    padded = any(len(end) > 1 and end.startswith("0") for end in ends)
    return range(first, last + step, step), max(map(len, ends)) * padded


def absolute_paths(text: str) -> Iterator[str]:
    """Yield absolute paths. Braces are expanded, unless a file really has them in its name."""
    path = storage.absolute(text)
    if not _BRACES.search(text) or _has_real_braces(path):
        return iter([path])
    return map(storage.absolute, expand_braces(text))


def _has_real_braces(path: str) -> bool:
    """Say whether the path exists as far as its last braces."""
    start, braces, rest = path.rpartition("}")
    return storage.at(start + braces + rest.partition("/")[0]).exists()


def listed_paths(file: str) -> Iterator[tuple[int, str, str | None]]:
    """Yield a list's paths, with the numbers of their lines and any member after "::".

    Relative paths start in the list's folder or in the working directory. The first path that is
    found in one of the two decides for all.
    """
    bases = posixpath.dirname(storage.at(file).split_query()[0]), os.getcwd()
    base, is_first = None, True
    for number, line in read_list(file):
        line, member = split_member(line)
        path = os.fsdecode(line.encode("utf-8", "surrogateescape"))  # in any locale
        if storage.at(line).is_remote:
            path = line
        elif not (os.path.isabs(path) or path.startswith("~/")):
            base = base or _base_that_holds(next(expand_braces(path)), bases)
            path = storage.join(base or bases[0], path)
        is_title = is_first and _COLUMN_TITLE.fullmatch(line)
        if not is_title or storage.at(path).exists():
            yield from ((number, spelled, member) for spelled in absolute_paths(path))
        is_first = False


def _base_that_holds(path: str, bases: Sequence[str]) -> str | None:
    return next((b for b in bases if not storage.at(storage.join(b, path)).is_missing()), None)
