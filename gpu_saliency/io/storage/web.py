"""Files on web servers. Only plain GETs are sent, since a presigned URL allows nothing else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from gpu_saliency.core.extras import require
from gpu_saliency.io.digests import Checksum, checksum
from gpu_saliency.io.formats import EXTENSIONS, PREFIX_BYTES, ImageError, recognize
from gpu_saliency.io.storage.base import BLOCK_BYTES, Stamp, StoragePath
from gpu_saliency.io.urls import as_file_path, has_lost_parameters, redact

# An image is held in memory. This fits the most pixels that are read, as uncompressed 16-bit RGBA.
_MOST_IMAGE_BYTES = 2_100_000_000
_MOST_FILE_BYTES = 500_000_000_000  # A shard, table or list goes to a temporary file.


class WebPath(StoragePath):
    def split_query(self) -> tuple[str, str]:
        address, mark, query = self.path.partition("?")
        return address, mark + query

    def naming_path(self) -> str:
        return as_file_path(redact(self.path))

    def exists(self) -> bool:
        return False  # Only a download can tell whether the file exists or is missing.

    is_missing = exists

    def stamp(self) -> Stamp | None:
        with suppress(OSError), self._get():
            return self.download_stamp
        return None

    def refresh_stamp(self, recorded: Stamp | None, image: Checksum | None) -> Stamp | None:
        """Return None for an input that is to be done. It gets its stamp with its download.

        A link that has expired is unchanged, whether it gives an error or a login page.
        """
        if recorded is None:
            return None
        with suppress(OSError), self._get() as response:
            if image is None or (self.download_stamp == recorded and recorded.version):
                return self.download_stamp
            content = b"".join(self._limited(response, is_image=True))
            _check_is_image(content)
            return recorded if checksum([content]) == image else None
        return recorded

    def blocks(self) -> Iterator[bytes]:
        is_image = self.naming_path().rpartition(".")[2].lower() in EXTENSIONS
        with self._get() as response:
            yield from self._limited(response, is_image=is_image)

    def read_bytes(self, limit: int | None = None) -> bytes:
        """Only images are read into memory, whatever their names."""
        with self._get() as response:
            return b"".join(self._limited(response, is_image=True))[:limit]

    def _limited(self, response: Any, *, is_image: bool) -> Iterator[bytes]:
        most = _MOST_IMAGE_BYTES if is_image else _MOST_FILE_BYTES
        too_large = f"it is over the limit of {most / 1e9:g} GB for a download"
        if self.download_stamp and self.download_stamp.size > most:
            raise OSError(0, too_large)
        head, size = b"", 0
        for block in response.iter_content(BLOCK_BYTES):
            head += block[: PREFIX_BYTES - len(head)]
            size += len(block)
            if size > most:
                raise OSError(0, too_large)
            if is_image and size > BLOCK_BYTES:  # It may be a stream that has no end.
                _check_is_image(head)
            yield block

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        shown = redact(self.path)
        raise OSError(f"{shown} is on a web server, which has no folders to list or write to.")

    entries = size_lookup = draft = remove = write_bytes = _refuse

    @contextmanager
    def _get(self) -> Iterator[Any]:
        if has_lost_parameters(self.path):  # The address alone could give another image.
            raise OSError(0, "this name has a digest in place of its query. Give the original URL")
        require("requests", "remote")
        from gpu_saliency.io.storage.web_client import ERRORS, SILENT_SECONDS, session

        client = session(os.getpid())
        try:
            with client.get(self.path, stream=True, timeout=SILENT_SECONDS) as response:
                status, headers = response.status_code, response.headers
                if status != 200:
                    kind = FileNotFoundError if status in (404, 410) else OSError
                    raise kind(0, f"the server answered {status} {response.reason}")
                version = headers.get("ETag") or headers.get("Last-Modified") or ""
                size = headers.get("Content-Length", "")
                self.download_stamp = Stamp(
                    int(size) if size.isdecimal() else 0, version.strip('"')
                )
                yield response
        except ERRORS as error:
            # The exception's own text quotes the whole URL, with its secrets.
            raise OSError(0, _root_cause(error)) from None


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return getattr(error, "strerror", None) or f"the request failed ({type(error).__name__})"


def _check_is_image(head: bytes) -> None:
    try:
        recognize(head)
    except ImageError as error:
        raise OSError(0, str(error)) from None
