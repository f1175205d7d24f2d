"""Files in S3 and other object stores, and on any other file system that fsspec knows."""

import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any

from gpu_saliency.core.extras import MissingExtraError, require
from gpu_saliency.io.storage.base import Draft, FolderEntry, Stamp, StoragePath
from gpu_saliency.io.urls import redact

# The keys under which fsspec's file systems give a file's ETag or modification time.
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "updated")
_BYTES_PER_REQUEST = 16 << 20


class ObjectStorePath(StoragePath):
    def absolute(self) -> str:
        return self.path.rstrip("/")

    def exists(self) -> bool:
        with self._filesystem() as filesystem:
            return bool(filesystem.exists(self.path))

    def is_folder(self) -> bool:
        with self._filesystem() as filesystem:
            return bool(filesystem.isdir(self.path))

    def stamp(self) -> Stamp | None:
        with suppress(OSError, ValueError), self._filesystem() as filesystem:
            return _stamp(filesystem.info(self.path))
        return None

    def entries(self) -> Iterator[FolderEntry]:
        with self._filesystem() as filesystem:
            start = len(filesystem._strip_protocol(self.path).rstrip("/")) + 1
            found = filesystem.ls(self.path, detail=True)
            if any(info["type"] == "directory" and not info["name"][start:] for info in found):
                # A key with "//" makes a folder with an empty name, which only `find` can list.
                below = filesystem.find(self.path, detail=True).values()
                found += [info for info in below if info["name"][start:].startswith("/")]
        for info in found:
            name = info["name"][start:]
            if info["type"] == "directory" and name:
                yield FolderEntry(name.rstrip("/"), True)
            elif name and not name.endswith("/"):  # Such a key is an empty folder's placeholder.
                yield FolderEntry(name, False, _stamp(info))

    def entries_if_any(self) -> Iterator[FolderEntry]:
        try:
            yield from self.entries()
        except NotADirectoryError:
            return
        except FileNotFoundError as error:
            # s3fs raises this with no cause for an empty prefix, and with the server's error as
            # its cause for a missing bucket, which the user must hear of.
            if error.__cause__ and error.__cause__.__cause__:
                raise

    def size_lookup(self) -> Callable[[str], int | None]:
        @functools.lru_cache(maxsize=8)  # One listing of a folder replaces a request for each file.
        def sizes_in(folder: str) -> dict[str, int]:
            entries = ObjectStorePath(folder).entries_if_any()
            return {entry.name: entry.stamp.size for entry in entries if entry.stamp}

        return lambda path: sizes_in(path.rpartition("/")[0]).get(path.rpartition("/")[2])

    def blocks(self) -> Iterator[bytes]:
        with self.open_in_place() as file, self._filesystem():
            yield from iter(lambda: file.read(_BYTES_PER_REQUEST), b"")

    def read_bytes(self, limit: int | None = None) -> bytes:
        with self._filesystem() as filesystem:
            return bytes(filesystem.cat_file(self.path, end=limit))

    def open_in_place(self) -> AbstractContextManager[IO[bytes]]:
        with self._filesystem() as filesystem:
            file: IO[bytes] = filesystem.open(self.path, "rb", cache_type="none")
            return file

    @contextmanager
    def draft(self, staging: str = "") -> Iterator[Draft]:
        def upload() -> None:
            file.seek(0)
            with self._filesystem() as filesystem:
                # With autocommit, closing after a failure would publish what had been sent so far.
                target = filesystem.open(self.path, "wb", autocommit=False)
                try:
                    with target:
                        shutil.copyfileobj(file, target)
                    target.commit()
                except BaseException:
                    with suppress(Exception):  # The store may be out of reach by now.
                        target.discard()
                    raise
            self._abort_killed_uploads()

        file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            yield Draft(file, upload)
        finally:
            with suppress(OSError):  # An unpublished draft need not be flushed.
                file.close()

    def remove(self) -> None:
        with self._filesystem() as filesystem:
            filesystem.rm_file(self.path)

    def write_bytes(self, content: bytes, staging: str) -> None:
        with self._filesystem() as filesystem:
            filesystem.pipe_file(self.path, content)

    def _abort_killed_uploads(self) -> None:
        """S3 keeps, hides and bills the parts that a killed process had sent for this key."""
        with suppress(OSError), self._filesystem() as s3:  # Listing them needs its own permission.
            if not hasattr(s3, "call_s3"):
                return
            bucket, key, _ = s3.split_path(self.path)
            listing = s3.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
            for number in (up["UploadId"] for up in listing.get("Uploads", []) if up["Key"] == key):
                s3.call_s3("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=number)

    @contextmanager
    def _filesystem(self) -> Iterator[Any]:
        """Give fsspec's file system, and turn the errors of its client into OSErrors."""
        fsspec, shown = require("fsspec", "remote"), redact(self.path)
        # fsspec gets only the scheme and bucket, or it would read a key's "::" as a chain of URLs.
        bucket = "/".join(self.path.split("/", 3)[:3])
        try:
            yield fsspec.url_to_fs(bucket, use_listings_cache=False)[0]
        except ImportError as error:
            require("s3fs", "remote")
            raise MissingExtraError(f"{shown} needs another package: {error}") from error
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), shown) from error
        except Exception as error:  # Each client has its own exceptions, and few name the URL.
            number, cause = getattr(error, "errno", None), getattr(error, "strerror", None) or error
            raise OSError(number, str(cause).replace(self.path, shown), shown) from error


def _stamp(info: dict[str, Any]) -> Stamp:
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    return Stamp(info["size"] or 0, str(version).strip('"'))
