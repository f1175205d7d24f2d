"""Files on web servers. Only plain GETs are sent, since a presigned URL allows nothing else."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from gpu_saliency.core.extras import require
from gpu_saliency.io.storage.base import BLOCK_BYTES, CONCURRENT_REQUESTS, Stamp, StoragePath
from gpu_saliency.io.urls import as_file_path, has_lost_parameters, redact

_RETRIES = 4
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT_SECONDS = 60
_TIMEOUT_SECONDS = 30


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
        with suppress(OSError, ValueError), self._get():
            return self.download_stamp
        return None

    def refresh_stamp(self, recorded: Stamp | None) -> Stamp | None:
        """An unfinished input gets its stamp with its download. An expired link is unchanged."""
        return recorded and (self.stamp() or recorded)

    def blocks(self) -> Iterator[bytes]:
        with self._get() as response:
            yield from response.iter_content(BLOCK_BYTES)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        shown = redact(self.path)
        raise OSError(f"{shown} is on a web server, which has no folders to list or write to.")

    entries = size_lookup = draft = remove = write_bytes = _refuse

    @contextmanager
    def _get(self) -> Iterator[Any]:
        if has_lost_parameters(self.path):  # The address alone could give another image.
            raise OSError(0, "this name has a digest in place of its query. Give the original URL")
        session = _session()
        try:
            with session.get(self.path, stream=True, timeout=_TIMEOUT_SECONDS) as response:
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
        except require("requests", "remote").RequestException as error:
            # The exception's own text quotes the whole URL, with its secrets.
            raise OSError(0, _root_cause(error)) from None


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return getattr(error, "strerror", None) or f"the request failed ({type(error).__name__})"


@functools.cache
def _session() -> Any:
    requests = require("requests", "remote")

    class BoundedRetry(requests.adapters.Retry):  # type: ignore[name-defined, misc]
        def parse_retry_after(self, retry_after: str) -> float:
            try:
                return min(float(super().parse_retry_after(retry_after)), _LONGEST_WAIT_SECONDS)
            except require("urllib3", "remote").exceptions.InvalidHeader:  # such as "0.5"
                return 1

    retries = BoundedRetry(
        _RETRIES, connect=2, status_forcelist=_RETRIED_STATUSES, backoff_factor=0.25,
        raise_on_status=False,
    )  # fmt: skip
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    adapter = requests.adapters.HTTPAdapter(pool_maxsize=CONCURRENT_REQUESTS, max_retries=retries)
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter)
    return session
