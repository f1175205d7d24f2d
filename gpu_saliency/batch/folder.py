"""A run's output folder: its locked manifest, and a staging folder for unfinished files."""

import itertools
import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from gpu_saliency.batch.errors import OutputError
from gpu_saliency.batch.listing import STAGING
from gpu_saliency.datasets.jobs import RunConfig
from gpu_saliency.io import storage
from gpu_saliency.io.manifest import starts_like_manifest
from gpu_saliency.io.urls import redact

_MOST_UNSAVED_BYTES = 4 << 20
_LONGEST_UNSAVED_SECONDS = 60


class LocalFolder:
    """A folder on a disk. ``part`` tells apart the manifests of runs that share it."""

    def __init__(self, config: RunConfig, part: str, continued: Collection[str]) -> None:
        self._folder = Path(config.out)
        self._manifest_path = self._folder / f"manifest{part}.jsonl"
        self.staging = storage.join(config.out, f".partial{part}.{config.settings.digest}")
        with ExitStack() as self._cleanup:
            self._create()
            self._manifest = self._open_manifest()
            self._create_staging(config.overwrite, continued)
            self._cleanup = self._cleanup.pop_all()

    def append(self, lines: bytes) -> None:
        content = memoryview(lines)
        try:
            while content:
                content = content[self._manifest.write(content) :]
        except OSError as error:
            _drop_unfinished_line(self._manifest)
            raise OutputError(f"cannot write {self._manifest_path}: {error.strerror}") from error

    def close(self) -> None:
        self._cleanup.close()

    def _create(self) -> None:
        if self._folder.exists() and not self._folder.is_dir():
            raise NotADirectoryError(f"The output folder {self._folder} is a file.")
        self._folder.mkdir(parents=True, exist_ok=True)

    def _open_manifest(self) -> IO[bytes]:
        existed = self._manifest_path.exists()
        file = self._cleanup.enter_context(self._manifest_path.open("a+b", buffering=0))
        if not _lock(file):
            raise BlockingIOError(
                f"Another run is writing {self._manifest_path}. Wait for it to end, or give each "
                "run its own part of the work with --shard."
            )
        file.seek(0)
        if not starts_like_manifest(file.read(4096).partition(b"\n")[0]):
            raise FileExistsError(
                f"{self._manifest_path} was not written by gpu-saliency, so it is never changed. "
                "Use another output folder."
            )
        _drop_unfinished_line(file)
        if not existed:
            self._cleanup.callback(self._remove_empty_manifest)
        return file

    def _remove_empty_manifest(self) -> None:
        with suppress(OSError):
            if self._manifest_path.stat().st_size == 0:
                self._manifest_path.unlink()

    def _create_staging(self, overwrite: bool, continued: Collection[str]) -> None:
        """Its name ends in the settings' digest, so other runs see those before any line does."""
        ours = Path(self.staging)
        shutil.rmtree(ours, ignore_errors=True)
        ours.mkdir(exist_ok=True)
        self._cleanup.callback(shutil.rmtree, ours, ignore_errors=True)
        with os.scandir(self._folder) as entries:
            found = [Path(entry) for entry in entries if STAGING.fullmatch(entry.name)]
        for other in found:
            if other.suffix == ours.suffix:
                continue
            # A live run of the same part would hold the lock that this run has taken.
            abandoned = other.stem == ours.stem
            if not (abandoned or overwrite or other.suffix[1:] in continued):
                raise ValueError(
                    f"A run with other settings is writing to {self._folder}, or was killed there. "
                    "Use another output folder, or --overwrite."
                )
            shutil.rmtree(other, ignore_errors=True)


def _lock(file: IO[bytes]) -> bool:
    """Take a lock that ends with this process, however it ends. Return False if another has it."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # Some cluster file systems have no locks. Outputs are still written whole.
        return True
    return os.fstat(file.fileno()).st_nlink > 0  # The lock's last holder may have deleted the file.


def _drop_unfinished_line(file: IO[bytes]) -> None:
    """Cut off what follows the last newline, so that the next line starts on its own."""
    size = end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - 65536))
        newline = file.read(end - start).rfind(b"\n")
        end = start + newline + 1
        if newline >= 0:
            break
    if end < size:
        file.seek(end)
        try:
            json.loads(file.read())
            file.write(b"\n")  # Only the newline is missing, and the plan has counted the line.
        except (OSError, ValueError):
            file.truncate(end)


class RemoteFolder:
    """A folder in an object store, which cannot append: the manifest becomes many small files."""

    staging = ""

    def __init__(self, path: str, part: str) -> None:
        self._path = path
        self._part, self._numbers = part, itertools.count()
        self._run = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"
        self._unsaved = bytearray()
        self._started = self._next_save = time.monotonic()

    def append(self, lines: bytes) -> None:
        self._unsaved += lines
        now = time.monotonic()
        if now >= self._next_save or len(self._unsaved) >= _MOST_UNSAVED_BYTES:
            self._save()
            # The interval grows, so a killed short run loses little and a long one makes few files.
            self._next_save = now + min(1 + (now - self._started) / 10, _LONGEST_UNSAVED_SECONDS)

    def close(self) -> None:
        self._save()

    def _save(self) -> None:
        if not self._unsaved:
            return
        # A run's files sort in the order of their lines.
        name = f"manifest{self._part}-{self._run}-{next(self._numbers):06}.jsonl"
        path = storage.join(self._path, name)
        try:
            storage.at(path).write_bytes(bytes(self._unsaved), self.staging)
        except OSError as error:
            raise OutputError(f"cannot write {redact(path)}: {storage.cause(error)}") from error
        self._unsaved.clear()


RunFolder = LocalFolder | RemoteFolder


def open_folder(config: RunConfig, shard: tuple[int, int], continued: Collection[str]) -> RunFolder:
    """``continued`` has the digests of the settings whose results this run may keep."""
    part = "" if shard[1] == 1 else f"-{shard[0]}-of-{shard[1]}"
    if storage.at(config.out).is_remote:
        return RemoteFolder(config.out, part)
    return LocalFolder(config, part, continued)
