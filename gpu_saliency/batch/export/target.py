"""The files that an export writes. They get their names only when all of them are whole."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from gpu_saliency.datasets import format_by_name
from gpu_saliency.io import storage
from gpu_saliency.io.digests import digest
from gpu_saliency.io.urls import redact

Write = Callable[[IO[bytes]], object]


class Target:
    """One file, or the numbered shards NAME-000000.tar and so on for NAME.tar."""

    def __init__(self, path: str, *, overwrite: bool, is_numbered: bool = False) -> None:
        self.path = storage.absolute(path)
        self._overwrite, self._is_numbered = overwrite, is_numbered

    def check(self, is_input: Callable[[str], bool] = lambda _: False) -> None:
        """Raise if a file is in the way that must stay."""
        for path in self._existing():
            file, shown = storage.at(path), redact(path)
            if file.is_folder():
                raise IsADirectoryError(f"{shown} is a folder. -o takes the name of a file.")
            if is_input(shown) or is_input(file.resolve()):
                raise FileExistsError(f"{shown} is an input of the run. Choose another name.")
            if (dataset_format := format_by_name(path)) and dataset_format.read_mark(path):
                raise FileExistsError(f"{shown} is an output of a run. Choose another name.")
            if not self._overwrite:
                raise FileExistsError(
                    f"{shown} exists. Replace it with --overwrite, or rename the new one."
                )

    def write(self, writes: Iterable[Write]) -> list[str]:
        """Write a file with each function, and return their paths."""
        is_remote = storage.at(self.path).is_remote
        paths = self._upload(writes) if is_remote else self._stage_and_rename(writes)
        # Shards of a longer, earlier export would be read as part of this one.
        for path in set(self._existing()).difference(paths):
            storage.at(path).remove()
        return paths

    def _stage_and_rename(self, writes: Iterable[Write]) -> list[str]:
        # No folder is created before the end, so that a refusal leaves nothing.
        folders = [folder for folder in Path(self.path).parents if folder.is_dir()]
        prefix = f".partial-export.{digest(self.path)}."
        for killed in folders[0].glob(f"{prefix}*"):
            shutil.rmtree(killed, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=folders[0], ignore_cleanup_errors=True
        ) as staging:
            paths = []
            for number, write in enumerate(writes):
                with Path(staging, str(number)).open("wb") as file:
                    write(file)
                paths.append(self._name(number))
            self.check()  # Hours may have passed since the first check.
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            for number, path in enumerate(paths):
                Path(staging, str(number)).replace(path)
        return paths

    def _upload(self, writes: Iterable[Write]) -> list[str]:
        """An object store cannot rename. Each file appears at once, and goes if another fails."""
        paths = []
        with ExitStack() as undo:
            for number, write in enumerate(writes):
                with storage.at(path := self._name(number)).draft() as draft:
                    write(draft.file)
                    if not number:
                        self.check()
                    draft.publish()
                paths.append(path)
                undo.callback(_remove_if_possible, path)
            undo.pop_all()
        return paths

    def _name(self, number: int) -> str:
        stem, extension = posixpath.splitext(self.path)
        return f"{stem}-{number:06}{extension}" if self._is_numbered else self.path

    def _existing(self) -> list[str]:
        if not self._is_numbered:
            return [self.path] if storage.at(self.path).exists() else []
        folder, _, name = self.path.rpartition("/")
        pattern = re.compile(r"-\d{6}".join(map(re.escape, posixpath.splitext(name))))
        names = (entry.name for entry in storage.at(folder or "/").entries_if_any())
        return sorted(storage.join(folder, name) for name in names if pattern.fullmatch(name))


def _remove_if_possible(path: str) -> None:
    with suppress(OSError):
        storage.at(path).remove()
