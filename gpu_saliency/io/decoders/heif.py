"""AVIF and HEIC, which share the HEIF container."""

import io
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from gpu_saliency.core.extras import MissingExtraError, require
from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import TRUNCATED, ZEROED, DecodeRequest, StoredImage
from gpu_saliency.io.formats import TransientImageError

_AV1, _HEVC = b"av01", b"hvc1"
# HEVC escapes every run of zeros in its coded data, and AV1's arithmetic coder writes only short
# ones. Both end that data with a set bit. So longer runs, and trailing zeros, can only be padding.
_PADDING = {_AV1: re.compile(rb"\0(\0{127,}|\0*\Z)"), _HEVC: re.compile(rb"\0(\0{7,}|\0*\Z)")}
_METADATA_ITEMS = (b"Exif", b"mime")


def decode(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = bytearray(file.read())
    kinds, coded_spans = _read_items(content)
    is_avif = _AV1 in kinds or content[8:11] == b"avi"
    altered = content.copy()
    for start, end in coded_spans:
        if end > len(content):
            raise ValueError(TRUNCATED)
        padding = _PADDING[_AV1 if is_avif else _HEVC]
        altered[start:end] = padding.sub(lambda zeros: b"\xff" * len(zeros[0]), content[start:end])
    stored = _load(content, is_avif, request)
    # Padding has no effect on the image. If changing it has one, it was decoded as pixels.
    if altered != content and not np.array_equal(
        np.asarray(stored.picture), np.asarray(_load(altered, is_avif, request).picture)
    ):
        raise ValueError(ZEROED)
    return stored


def _load(content: bytearray, is_avif: bool, request: DecodeRequest) -> StoredImage:
    if is_avif:
        return pillow.load(pillow.open_as("Avif", bytes(content), request), request)
    try:
        pillow_heif = require("pillow_heif", "heic")
    except MissingExtraError as error:
        raise TransientImageError(f"a HEIC file. {error}") from error
    return pillow.load(pillow_heif.HeifImageFile(io.BytesIO(content)), request)


def _read_items(content: bytearray) -> tuple[set[bytes], list[tuple[int, int]]]:
    """Return the types of the file's items, and where each coded image starts and ends.

    EXIF and XMP items are renamed in place, so that a flaw in them cannot stop the decoder. The
    orientation is not lost, since HEIF stores it in a property of its own.
    """
    top = {name: (start, end) for name, start, end in _boxes(content, 0, len(content))}
    start, end = top.get(b"meta", (0, 0))
    meta = {name: (start, end) for name, start, end in _boxes(content, start + 4, end)}
    if not {b"iinf", b"iloc"} <= meta.keys():
        return set(), []
    kinds = {}
    start, end = meta[b"iinf"]
    for _, entry, _ in _boxes(content, start + (8 if content[start] else 6), end):
        at = entry + (10 if content[entry] > 2 else 8)
        kinds[int.from_bytes(content[entry + 4 : at - 2])] = kind = bytes(content[at : at + 4])
        if kind in _METADATA_ITEMS:
            content[at : at + 4] = b"skip"
    extents = _extents(io.BytesIO(content[slice(*meta[b"iloc"])]))
    spans = [(start, end) for item, start, end in extents if kinds.get(item) in (_AV1, _HEVC)]
    return set(kinds.values()), spans


def _boxes(content: bytearray, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name of each box, and where its body starts and ends."""
    while start + 8 <= min(end, len(content)):
        length, body = int.from_bytes(content[start : start + 4]) or end - start, start + 8
        if length == 1:
            length, body = int.from_bytes(content[body : body + 8]), body + 8
        if length < 8:
            return
        yield bytes(content[start + 4 : start + 8]), body, start + length
        start += length


def _extents(table: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """Yield each item's ID and byte ranges in the file (ISO/IEC 14496-12, ItemLocationBox)."""

    def take(count: int) -> int:
        if len(field := table.read(count)) < count:
            raise ValueError("its table of contents is cut short")
        return int.from_bytes(field)

    version = take(4) >> 24
    offset_bytes, length_bytes = divmod(take(1), 16)
    base_bytes, index_bytes = divmod(take(1), 16)
    number_bytes = 4 if version > 1 else 2
    for _ in range(take(number_bytes)):
        item = take(number_bytes)
        is_in_file = take(2 if version else 0) & 0xF == 0
        take(2)
        base = take(base_bytes)
        for _ in range(take(2)):
            take(index_bytes if version else 0)
            start, length = base + take(offset_bytes), take(length_bytes)
            if is_in_file:
                yield item, start, start + length
