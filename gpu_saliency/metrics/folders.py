"""The images under a folder, by their relative path without the extension."""

import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpu_saliency.io import storage
from gpu_saliency.io.images import image_stem, is_image_name
from gpu_saliency.io.temporary_index import open_index, pack, unpack
from gpu_saliency.io.urls import redact

Item = TypeVar("Item")


class DiskIndex(Mapping[str, list[Item]]):
    """Lists of items by key, in the keys' order. It spills to disk, so memory does not grow."""

    def __init__(self) -> None:
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        self._sql = stack.enter_context(open_index()).execute
        self._sql("CREATE TABLE items (key, item)")
        self._sql("CREATE INDEX by_key ON items (key)")

    def add(self, key: str, item: Item) -> None:
        self._sql("INSERT INTO items VALUES (?, ?)", (pack(key), pickle.dumps(item)))

    def __getitem__(self, key: str) -> list[Item]:
        rows = self._sql("SELECT item FROM items WHERE key = ?", (pack(key),)).fetchall()
        if not rows:
            raise KeyError(key)
        return [pickle.loads(item) for (item,) in rows]

    def __iter__(self) -> Iterator[str]:
        return (unpack(key) for (key,) in self._sql("SELECT DISTINCT key FROM items ORDER BY key"))

    def __len__(self) -> int:
        return int(self._sql("SELECT count(DISTINCT key) FROM items").fetchone()[0])


@dataclass(frozen=True)
class Folder:
    """`files` lists image paths relative to `root`, by key: the path without its extension."""

    root: str
    files: DiskIndex[str]

    def name(self, key: str) -> str:
        """Return a key's file. Where photos lie beside their maps or masks, that is the PNG."""
        names = self.files.get(key)
        if not names:
            raise ValueError(f"{shown(self.root, key)}.* is missing")
        # Prefer 1.png.png to 1.png.
        names = [name for name in names if image_stem(name) != key] or names
        best = sorted(filter(is_png, names)) or sorted(names)
        if len(best) > 1:
            both = " and ".join(shown(self.root, name) for name in best)
            raise ValueError(f"{both} have the same stem: remove one")
        return best[0]

    def path(self, key: str) -> str:
        return storage.join(self.root, self.name(key))

    def read(self, key: str, reader: Callable[[bytes], Item]) -> Item:
        return read_file(self.path(key), reader)


def list_folder(root: str | os.PathLike[str]) -> Folder:
    folder = Folder(checked_root(root), DiskIndex())
    for name in filter(is_image_name, walk(folder.root)):
        folder.files.add(image_stem(name), name)
    if not folder.files:
        raise ValueError(f"{redact(folder.root)} holds no images.")
    return folder


def normalized_root(root: str | os.PathLike[str]) -> str:
    path = os.fspath(root).removeprefix("file://")
    return path.rstrip("/") if storage.at(path).is_remote else str(Path(path))


def checked_root(root: str | os.PathLike[str]) -> str:
    if not storage.at(path := normalized_root(root)).is_folder():
        raise ValueError(f"{redact(path)} is not a folder.")
    return path


def walk(root: str) -> Iterator[str]:
    """Yield each file's relative path. Links to folders come last, and no folder comes twice."""
    top = storage.at(root).resolve()
    waiting, seen = deque([""]), set()
    while waiting:
        prefix = waiting.popleft()
        folder = storage.at(storage.join(root, prefix)).resolve()
        if folder in seen or (top.startswith(storage.join(folder, "")) and prefix):
            continue
        seen.add(folder)
        for name, is_folder, _ in storage.at(folder).entries():
            if not is_folder:
                yield prefix + name
            elif not name.startswith("."):  # Jupyter keeps copies of images in a hidden folder.
                is_link = storage.at(storage.join(folder, name)).is_link()
                (waiting.append if is_link else waiting.appendleft)(f"{prefix}{name}/")


def read_file(path: str, reader: Callable[[bytes], Item]) -> Item:
    try:
        return reader(storage.at(path).read_bytes())
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"{redact(path)} cannot be read: {storage.cause(error)}") from error


def is_png(name: str) -> bool:
    return name.lower().endswith(".png")


def shown(root: str, name: str) -> str:
    return redact(storage.join(root, name))
