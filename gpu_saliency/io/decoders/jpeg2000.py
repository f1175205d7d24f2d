"""JPEG 2000, whose tiles each state their length."""

import struct
from collections import Counter
from typing import IO

import imagecodecs
import numpy as np

from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import TRUNCATED, DecodeRequest, StoredImage
from gpu_saliency.io.modes import widen

_START, _TILE, _END = b"\xff\x4f\xff\x51", b"\xff\x90", b"\xff\xd9"
_DEPTH_OFFSET = 42


def decode(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    start = content.find(_START, max(content.find(b"jp2c" + _START), 0))
    if start < 0:
        raise ValueError(TRUNCATED)
    content = content[: _end_of_tiles(content, start)] + _END
    image = pillow.open_as("Jpeg2K", content, request)
    bits = (content[start + _DEPTH_OFFSET] & 0x7F) + 1
    if bits > 8:  # Pillow would drop the low bits of colour, which may be the only ones in use.
        pixels = widen(np.atleast_3d(imagecodecs.jpeg2k_decode(content)), bits)
        return StoredImage(pixels, image.size, 1, image.info)
    return pillow.load(image, request)


def _end_of_tiles(content: bytes, start: int) -> int:
    """Return the offset at which the end marker belongs, or raise if a tile is incomplete."""
    width, height, _, _, across, down, left, top = struct.unpack_from(">8I", content, start + 8)
    at = start + 2
    while content[at : at + 2] != _TILE:
        at += 2 + max(2, struct.unpack_from(">H", content, at + 2)[0])
    parts_due = Counter[int]()
    while content[at : at + 2] == _TILE:
        tile, length, part, parts = struct.unpack_from(">HIBB", content, at + 4)
        parts_due[tile] = parts - part - 1
        at = at + length if length else max(content.rfind(_END), at + 1)
    tiles = -((left - width) // across) * -((top - height) // down)
    has_every_part = len(parts_due) == tiles and not any(parts_due.values())
    if not content.startswith(_END, at) and not (has_every_part and any(content[at - 1 : at])):
        raise ValueError(TRUNCATED)
    return at
