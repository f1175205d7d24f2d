"""A fast PNG writer for 8-bit pictures."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.samples import Metadata

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By channels: grey, grey and alpha, RGB, RGBA.
_FILTER_UP = 2
_SOFTWARE = b"Software\0"
_TEXT_OFFSET = 33  # The signature and the IHDR chunk come before it.
_INCHES_PER_METRE = 1 / 0.0254


def encode_png(pixels: NDArray[np.uint8], software: str, metadata: Metadata | None = None) -> bytes:
    """Encode (H, W) or (H, W, C) pixels, with a ``Software`` text chunk right after the header.

    Each row is stored as its difference from the row above, and zlib only run-length codes it. For
    maps that is as small as Pillow's default in a fraction of the time, and releases the GIL.

    Examples
    --------
    >>> read_software(encode_png(data.camera(), "an example"))
    'an example'
    """
    height, width = pixels.shape[:2]
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = _FILTER_UP
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    compressor = zlib.compressobj(level=1, strategy=zlib.Z_RLE)
    header = struct.pack(">IIBB3x", width, height, 8, _COLOR_TYPES[rows.shape[1] // width])
    return b"".join(
        [
            _SIGNATURE,
            *_chunk(b"IHDR", header),
            *_chunk(b"tEXt", _SOFTWARE + software.encode("latin-1")),
            *_metadata_chunks(metadata or Metadata()),
            *_chunk(b"IDAT", compressor.compress(filtered.data) + compressor.flush()),
            *_chunk(b"IEND", b""),
        ]
    )


def read_software(head: bytes) -> str:
    """Return the text that `encode_png` stored, from a file's first bytes, or else ""."""
    length, kind = head[_TEXT_OFFSET:][:4], head[_TEXT_OFFSET + 4 :][:4]
    text = head[_TEXT_OFFSET + 8 :][: int.from_bytes(length)]
    if head.startswith(_SIGNATURE) and kind == b"tEXt" and text.startswith(_SOFTWARE):
        return text.removeprefix(_SOFTWARE).decode("latin-1")
    return ""


def _metadata_chunks(metadata: Metadata) -> Iterator[bytes]:
    if metadata.profile:
        yield from _chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.profile))
    if metadata.dpi:
        across, down = (round(dots * _INCHES_PER_METRE) for dots in metadata.dpi)
        yield from _chunk(b"pHYs", struct.pack(">IIB", across, down, 1))


def _chunk(kind: bytes, body: bytes) -> tuple[bytes, ...]:
    return len(body).to_bytes(4), kind, body, zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)
