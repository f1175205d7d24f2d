"""The session that sends web requests, with limits on every wait. This imports requests."""

import functools
import http.client
import io
import time
from typing import Any

import requests
from urllib3.exceptions import HTTPError, InvalidHeader

from gpu_saliency.io.storage.base import CONCURRENT_REQUESTS

# urllib3 and the standard library raise some errors about a malformed URL past requests.
ERRORS = (requests.RequestException, HTTPError, ValueError)

SILENT_SECONDS = 30
_SLOW_SECONDS, _SLOW_BYTES = 60, 60_000  # The least that a server must send in this time.
_DEADLINE_HOURS = 12

_RETRIES = 4
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)
_LONGEST_RETRY_SECONDS = 60


@functools.cache
def session(process: int) -> Any:
    """Each process has its own, since a forked one must not share its parent's connections."""
    retries = _BoundedRetry(
        _RETRIES, connect=2, read=2, status_forcelist=_RETRIED_STATUSES, backoff_factor=0.25,
        raise_on_status=False,
    )  # fmt: skip
    client = requests.Session()
    client.headers["Accept-Encoding"] = "identity"
    # Wikimedia and others refuse a client that gives only its HTTP library's name.
    client.headers["User-Agent"] = f"gpu-saliency {requests.utils.default_user_agent()}"
    adapter = _PacedAdapter(pool_maxsize=CONCURRENT_REQUESTS, max_retries=retries)
    for scheme in ("http://", "https://"):
        client.mount(scheme, adapter)
    return client


class _BoundedRetry(requests.adapters.Retry):  # type: ignore[misc, name-defined, unused-ignore]
    def parse_retry_after(self, retry_after: str) -> float:
        try:
            return min(float(super().parse_retry_after(retry_after)), _LONGEST_RETRY_SECONDS)
        except InvalidHeader:  # such as "0.5"
            return 1


class _PacedAdapter(requests.adapters.HTTPAdapter):  # type: ignore[misc, unused-ignore]
    """requests' own timeout starts again with every byte, so it lets a trickle go on for ever."""

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _paced(type(pool).ConnectionCls)
        return pool


@functools.cache
def _paced(connection: type) -> type:
    return type(connection.__name__, (connection,), {"response_class": _PacedResponse})


class _PacedResponse(http.client.HTTPResponse):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_PacedSocket(self.fp.detach()))


class _PacedSocket(io.RawIOBase):
    """Gives up an answer, headers included, that comes too slowly or takes too long."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + 3600 * _DEADLINE_HOURS
        self._waited, self._received = 0.0, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        start = time.monotonic()
        if start > self._deadline:
            raise TimeoutError(0, f"the download takes more than {_DEADLINE_HOURS} hours")
        if self._waited > _SLOW_SECONDS:
            raise TimeoutError(0, f"the server sends under {_SLOW_BYTES // 1000} kB a minute")
        count: int = self._stream.readinto(buffer)
        self._waited += time.monotonic() - start  # The reader's own pauses do not count.
        self._received += count
        if self._received >= _SLOW_BYTES:
            self._waited, self._received = 0.0, 0
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
