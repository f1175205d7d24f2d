"""WebP. It has no checksum, but its coded data ends where its last pixel does."""

import struct
from collections.abc import Callable, Iterator
from typing import IO

from imagecodecs import WebpError, webp_decode

from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import (
    TRUNCATED,
    ZEROED,
    DecodeRequest,
    Picture,
    Size,
    StoredImage,
)

Chunk = tuple[bytes, bytes]

_METADATA = {b"ICCP": "icc_profile", b"EXIF": "exif", b"XMP ": "xmp"}
_PICTURES = (b"VP8 ", b"VP8L", b"ANMF")
_FRAME_HEADER_BYTES = 16
_FLUSH_BYTES = 16  # An encoder writes fewer bytes than this after those that the decoder needs.


def decode(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    chunks = list(_chunks(file.read(), 12))
    info = {_METADATA[name]: body for name, body in chunks if name in _METADATA}
    first = next((at for at, (name, _) in enumerate(chunks) if name in _PICTURES), None)
    if first is None:
        raise ValueError(TRUNCATED)
    head, picture = [chunk for chunk in chunks[:first] if chunk[0] not in _METADATA], chunks[first]
    size = _size(chunks[0])
    request.check(*size)
    pixels = _load([*head, picture], request)
    if bytes(_FLUSH_BYTES) in picture[1] and _has_unused_data(head, picture, request):
        raise ValueError(ZEROED)
    return StoredImage(pixels, size, request.orientation(info), info)


def _chunks(content: bytes, start: int) -> Iterator[Chunk]:
    while start + 8 <= len(content):
        name, length = struct.unpack_from("<4sI", content, start)
        end = start + 8 + length
        if end > len(content) or not any(name):
            return
        yield name, content[start + 8 : end]
        start = end + length % 2


def _size(first: Chunk) -> Size:
    name, body = first
    if name == b"VP8 ":
        width, height = struct.unpack_from("<HH", body, 6)
        return width & 0x3FFF, height & 0x3FFF
    fields, bits = (body[1:5], 14) if name == b"VP8L" else (body[4:10], 24)
    height, width = divmod(int.from_bytes(fields, "little"), 1 << bits)
    return width + 1, height % (1 << bits) + 1


def _joined(chunks: list[Chunk]) -> bytes:
    return b"".join(
        part
        for name, body in chunks
        for part in (name, len(body).to_bytes(4, "little"), body, bytes(len(body) % 2))
    )


def _has_unused_data(head: list[Chunk], picture: Chunk, request: DecodeRequest) -> bool:
    """Say whether the decoder reaches the last pixel well before the coded data ends.

    Zeros decode to pixels faster than the bytes that they replaced, so a zeroed file has data left
    over. Trailing zeros of which the decoder needs none are only padding.
    """

    def decodes(shorten: Callable[[bytes], bytes]) -> bool:
        try:
            _load([*head, _shortened(picture, shorten)], request)
        except (OSError, EOFError, WebpError):
            return False
        return True

    def without_padding(coded: bytes) -> bytes:
        return coded[: len(coded.rstrip(b"\0")) + _FLUSH_BYTES // 2]

    is_padded = picture[1].endswith(bytes(_FLUSH_BYTES)) and decodes(without_padding)
    return not is_padded and decodes(lambda coded: coded[:-_FLUSH_BYTES])


def _shortened(picture: Chunk, shorten: Callable[[bytes], bytes]) -> Chunk:
    name, body = picture
    if name != b"ANMF":
        return name, shorten(body)
    *head, last = _chunks(body, _FRAME_HEADER_BYTES)
    return name, body[:_FRAME_HEADER_BYTES] + _joined([*head, _shortened(last, shorten)])


def _load(chunks: list[Chunk], request: DecodeRequest) -> Picture:
    content = _joined([(b"RIFF", b"WEBP" + _joined(chunks))])
    if chunks[-1][0] == b"ANMF":  # Only Pillow places an animation's frame on its canvas.
        return pillow.load(pillow.open_as("WebP", content, request), request).picture
    return webp_decode(content)
