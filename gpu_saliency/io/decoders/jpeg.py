"""JPEG, through libjpeg-turbo with its warnings as errors. Pillow would ignore them."""

import re
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import (
    TRUNCATED,
    ZEROED,
    DecodeRequest,
    Picture,
    Size,
    StoredImage,
    dots_per_inch,
    fit_size,
)
from gpu_saliency.io.formats import ImageError
from gpu_saliency.io.modes import from_pillow

_START, _END = b"\xff\xd8", b"\xff\xd9"
_HUFFMAN_TABLES, _END_OF_IMAGE, _SCAN, _JFIF, _ADOBE = 0xC4, 0xD9, 0xDA, 0xE0, 0xEE
_AC = 0x10  # This bit of a Huffman table's ID marks a table of AC coefficients.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _LOSSLESS, _FIRST_ARITHMETIC = (0xC0, 0xC1), 0xC3, 0xC9
# Within coded data, FF is followed by 00 or by the number of a restart marker.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_EXIF, _XMP, _PROFILE = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
# A run of zeros this long covers more than one coded block.
_ZEROS = bytes(128)
# Some cameras leave a few unused bytes before a marker. More mean that decoding lost its place.
_MOST_STRAY_BYTES = 32


class Segment(NamedTuple):
    marker: int
    body: bytes
    end: int

    def __bytes__(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.body) + 2) + self.body


def decode(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    header = _header(content)
    frame = next((segment for segment in header if segment.marker in _FRAMES), None)
    if frame is None:
        raise ValueError("no frame header")
    bits, height, width, channels = struct.unpack_from(">BHHB", frame.body)
    if bits != 8:
        raise ImageError(f"unsupported JPEG: {bits} bits per sample. Save it with 8 bits")
    request.check(width, height)
    info, size = _metadata(header), (width, height)
    orientation = request.orientation(info)
    reduction = 1 if frame.marker == _LOSSLESS else _reduction(size, orientation, request)

    coded = memoryview(content)[header[-1].end :]
    stream = b"".join([_START, *_header_without_metadata(header, frame), coded])
    if frame.marker in _SEQUENTIAL and _ZEROS in stream:
        _refuse_zero_runs(stream)
    # Pillow needs no copy to rotate or resize pixels that are padded to four bytes each.
    padded = orientation > 1 or (reduction == 1 and fit_size(size, request.max_size) != size)
    mode = {1: "GRAY", 4: "CMYK"}.get(channels, "RGBX" if padded else "RGB")
    reduced = -(-width // reduction), -(-height // reduction)
    try:
        pixels = _decompress(stream, mode, reduced, strict=True)
    except ValueError as warning:
        if "subsampling" in str(warning):
            return StoredImage(_decode_with_pillow(stream, info, request), size, orientation, info)
        pixels = _decompress_flawed(stream, frame, mode, reduced)
    if mode in ("GRAY", "RGB"):
        return StoredImage(pixels, size, orientation, info, reduction)
    raw_mode = "CMYK;I" if mode == "CMYK" else mode  # Adobe stores inks inverted.
    image = Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", raw_mode, 0, 1)
    image.info = info
    return StoredImage(from_pillow(image), size, orientation, info, reduction)


def check_tiff_segment(tables: bytes | None, part: bytes) -> None:
    """Refuse a zeroed strip or tile of a TIFF, whose tables may be stored apart."""
    if not part.rstrip(b"\0").endswith(_END):
        raise ValueError(TRUNCATED)
    if _ZEROS in part:
        _refuse_zero_runs((tables or _START + _END)[:-2] + part[2:])


def _segments(content: bytes) -> Iterator[Segment]:
    """Yield the first picture's whole segments, and its end marker if it has one."""
    end = len(_START)
    while found := _MARKER.search(content, end):
        start = found.end()
        if content[start - 1] == _END_OF_IMAGE:
            yield Segment(_END_OF_IMAGE, b"", start)
            return
        end = start + max(2, int.from_bytes(content[start : start + 2]))
        if end > len(content):
            return
        yield Segment(content[start - 1], content[start + 2 : end], end)


def _header(content: bytes) -> list[Segment]:
    header = []
    for segment in _segments(content):
        header.append(segment)
        if segment.marker == _SCAN:
            return header
    raise ValueError(TRUNCATED)


def _header_without_metadata(header: list[Segment], frame: Segment) -> Iterator[bytes]:
    """Yield the header without metadata, so that no flaw there can stop the decoder."""
    for segment in header:
        marker, body, _ = segment
        if marker == _SCAN and frame.marker in _SEQUENTIAL:
            # A sequential scan holds coefficients 0 to 63, but some phones leave that range empty.
            yield bytes(segment._replace(body=body[:-3] + bytes([0, 63, 0])))
        elif marker < _JFIF:
            yield bytes(segment)
        # The JFIF and Adobe segments stay, because they say which colour space the channels are in.
        elif marker == _JFIF and body.startswith(b"JFIF\0"):
            yield bytes(segment._replace(body=_PLAIN_JFIF))
        elif marker == _ADOBE and body[11:12] in (b"\0", b"\2" if frame.body[5] == 4 else b"\1"):
            yield bytes(segment)


def _metadata(header: list[Segment]) -> dict[Any, Any]:
    info: dict[Any, Any] = {}
    parts = []
    for marker, body, _ in header:
        if marker < _JFIF:
            continue
        if body.startswith(_EXIF):
            info.setdefault("exif", body)
        elif body.startswith(_XMP):
            info["xmp"] = body
        elif body.startswith(_PROFILE):
            parts.append(body[len(_PROFILE) :])  # Two bytes give its number and the total.
        elif body.startswith(b"JFIF\0") and len(body) >= 12:
            info["dpi"] = dots_per_inch(body[7] + 1, *struct.unpack_from(">HH", body, 8))
    if parts:
        info["icc_profile"] = b"".join(part[2:] for part in sorted(parts))
    return info


def _reduction(size: Size, orientation: int, request: DecodeRequest) -> int:
    """Return the most that the decoder may shrink the picture by: 1, 2, 4 or 8."""
    needs = [fit_size(size, request.max_size)]
    if request.min_size is not None:
        across, down = request.min_size
        needs.append((down, across) if orientation >= 5 else (across, down))
    most = max(min(size[0] // width, size[1] // height) for width, height in needs)
    return next((factor for factor in (8, 4, 2) if factor <= most), 1)


def _decompress(stream: bytes, mode: str, size: Size, *, strict: bool) -> NDArray[np.uint8]:
    pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(
        stream, mode, min_width=size[0], min_height=size[1], strict=strict
    )
    return pixels


def _decompress_flawed(stream: bytes, frame: Segment, mode: str, size: Size) -> NDArray[np.uint8]:
    """Decode a stream with padding or with no end marker, if all of its pixels are there."""
    segments = list(_segments(stream))
    has_end = segments[-1].marker == _END_OF_IMAGE
    if has_end:
        stream = stream[: segments[-1].end - len(_END)]
    elif frame.marker >= _FIRST_ARITHMETIC:  # That decoder gives no warning of missing data.
        raise ValueError(TRUNCATED)
    if frame.marker != _LOSSLESS and not _has_every_scan(frame, segments):
        raise ValueError(TRUNCATED)
    bare = stream.rstrip(b"\0")
    # Keep one zero if it may be the last byte of coded data, or is the escape after an FF.
    stream = stream[: len(bare) + (has_end or bare.endswith(b"\xff"))] + _END
    try:
        return _decompress(stream, mode, size, strict=True)
    except ValueError as warning:
        stray = re.search(r"(\d+) extraneous bytes", str(warning))
        if not (has_end and stray and int(stray[1]) <= _MOST_STRAY_BYTES):
            raise
    return _decompress(stream, mode, size, strict=False)


def _decode_with_pillow(stream: bytes, info: dict[Any, Any], request: DecodeRequest) -> Picture:
    """Decode the rarer kinds of subsampling, which TurboJPEG's interface has no name for."""
    image = pillow.open_as("Jpeg", stream.rstrip(b"\0"), request)
    image.info |= info
    return pillow.load(image, request).picture


def _refuse_zero_runs(stream: bytes) -> None:
    """Refuse a long run of zero bytes within a scan, which the decoder would accept.

    Zero bits decode as a Huffman table's first code, over and over. That is valid only if the code
    is "end of block" in each of the scan's AC tables, where it describes a flat area.
    """
    ends_block = {}
    for marker, body, end in _segments(stream):
        while marker == _HUFFMAN_TABLES and len(body) > 17:
            ends_block[body[0]] = body[17] == 0
            body = body[17 + sum(body[1:17]) :]
        if marker == _SCAN and not all(ends_block.get(_AC | one & 0xF) for one in body[2:-3:2]):
            following = _MARKER.search(stream, end)
            if _ZEROS in stream[end : following.start() if following else None].rstrip(b"\0"):
                raise ValueError(ZEROED)


def _has_every_scan(frame: Segment, segments: list[Segment]) -> bool:
    """Say whether every coefficient of every channel has been sent down to its last bit."""
    sent = set()
    for marker, body, _ in segments:
        if marker == _SCAN and body[-1] & 0xF == 0:
            sent |= {(name, at) for name in body[1:-3:2] for at in range(body[-3], body[-2] + 1)}
    return len(sent) == 64 * frame.body[5]
