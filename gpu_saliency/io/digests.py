"""Short fingerprints of text, settings and file contents. Users' folders store them."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Checksum(NamedTuple):
    crc32: int
    length: int  # The number of bytes that the CRC covers.


def checksum(blocks: Iterable[bytes]) -> Checksum:
    crc32 = length = 0
    for block in blocks:
        crc32, length = zlib.crc32(block, crc32), length + len(block)
    return Checksum(crc32, length)


def digest(text: str) -> str:
    """Return the first 16 hex digits of a text's SHA-256."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def settings_digest(settings: Mapping[str, object]) -> str:
    """Return a digest that ignores the order of the keys, and takes 2 and 2.0 as equal."""
    return digest(json.dumps(json.loads(json.dumps(settings), parse_int=float), sort_keys=True))
