"""PNG, through libpng, which checks every checksum of the pixels and keeps all 16 bits."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
from imagecodecs import png_decode
from PIL import PngImagePlugin

from gpu_saliency.io.decoders.base import TRUNCATED, DecodeRequest, StoredImage

_SIGNATURE_BYTES = 8
_END = b"\0\0\0\0IEND\xaeB`\x82"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_METADATA_CHUNKS = (b"iCCP", b"pHYs", b"eXIf")
_METADATA_TEXTS = (b"XML:com.adobe.xmp\0", b"Raw profile type exif\0")


def decode(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    width, height = struct.unpack_from(">II", content, 16)
    needed: list[bytes | memoryview] = [content[:_SIGNATURE_BYTES]]
    info: dict[Any, Any] = {}
    for name, chunk in _chunks(content):
        if name in _PIXEL_CHUNKS:
            # libpng checks IDAT itself, but would drop a damaged tRNS and lose the transparency.
            if name != b"IDAT" and zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
                raise ValueError(f"the checksum of {name.decode()} is wrong")
            needed.append(chunk)
        elif name in _METADATA_CHUNKS or bytes(chunk[8:40]).startswith(_METADATA_TEXTS):
            info |= _metadata(name, chunk)
    if len(needed) == 1:
        raise ValueError(TRUNCATED)
    request.check(width, height)
    pixels = np.atleast_3d(png_decode(b"".join([*needed, _END])))
    return StoredImage(pixels, (width, height), request.orientation(info), info)


def _chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each whole chunk's name, and the chunk from its length to its checksum."""
    view, start = memoryview(content), _SIGNATURE_BYTES
    while start + 12 <= len(content):
        length, name = struct.unpack_from(">I4s", content, start)
        end = start + 12 + length
        if name == b"IEND" or not name.isalpha() or end > len(content):
            return
        yield name, view[start:end]
        start = end


def _metadata(name: bytes, chunk: memoryview) -> dict[Any, Any]:
    parser = PngImagePlugin.PngStream(io.BytesIO(chunk[8:-4]))
    with suppress(Exception):  # Pillow raises almost any type on broken or huge metadata.
        parser.call(name, 0, len(chunk) - 12)
    return parser.im_info
