"""Tell whether a video file is shorter than it says. FFmpeg takes that for an ordinary end."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"
_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_TRANSPORT_SYNC = b"\x47" * 4


def is_cut_short(path: Path) -> bool:
    """Say whether an MP4, QuickTime, Matroska, WebM, AVI or MPEG-TS file ends too early."""
    with path.open("rb") as file:
        start = file.read(1024)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if start.startswith(_MATROSKA):
            return _matroska_end(file) > size
        if start.startswith(b"RIFF"):
            return _avi_end(file) > size
        if start[4:8] in _FIRST_MP4_BOXES:
            return _mp4_end(file, size) > size
    for packet, offset in ((188, 0), (192, 4)):  # Camcorders put a time code before each packet.
        if start[offset::packet].startswith(_TRANSPORT_SYNC):
            return size % packet != 0
    return False


def _matroska_end(file: BinaryIO) -> int:
    end = 0
    for _ in ("header", "segment"):
        file.seek(end + 4)
        # A size is as many bytes long as it has leading zero bits, plus one.
        first = file.read(1)
        length = 9 - int.from_bytes(first).bit_length()
        all_ones = (1 << 7 * length) - 1
        size = int.from_bytes(first + file.read(length - 1)) & all_ones
        if size == all_ones:  # A live recording does not know its size.
            return 0
        end = file.tell() + size
    return end


def _avi_end(file: BinaryIO) -> int:
    end = 0
    while (header := file.read(8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        if size == 0xFFFFFFFF:  # Written to a pipe.
            return 0
        end = file.seek(size, os.SEEK_CUR)
    return end


def _mp4_end(file: BinaryIO, file_size: int) -> int:
    position = end = 0
    while position + 8 <= file_size:
        file.seek(position)
        size, kind = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8))
        if size < 8:
            break
        position += size
        # Phones append data of their own, which only looks like a box.
        if kind in (b"mdat", b"moov", b"moof"):
            end = position
    return end
