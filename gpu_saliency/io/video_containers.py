"""Check whether an MP4, Matroska, AVI, MPEG-TS, GIF or Ogg file is whole, by its container.

FFmpeg treats a truncated file as one that simply ends, and skips what it cannot parse. So each
function here follows one container's lengths and checksums through the file, without decoding.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable
from enum import StrEnum
from io import BufferedReader
from pathlib import Path

_READ_BYTES = 1 << 20

# The IDs of Matroska's elements.
_SEGMENT, _CLUSTER, _CUES, _CRC = 0x18538067, 0x1F43B675, 0x1C53BB6B, 0xBF
_INFO_AND_TRACKS = (0x1549A966, 0x1654AE6B)  # These say how to time and decode the frames.
# Every ID that may occur at the top level of a file, in its segment or in a cluster.
_ELEMENTS = {0x1A45DFA3, 0x114D9B74, *_INFO_AND_TRACKS, 0x1941A469, 0x1043A770, 0x1254C367}
_ELEMENTS |= {0xEC, 0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF, _SEGMENT, _CLUSTER, _CUES, _CRC}


class Fault(StrEnum):
    TRUNCATED = "truncated"
    DAMAGED = "damaged"


def find_fault(path: Path) -> Fault | None:
    """Return what is wrong with a file, or None if it is sound or in another container."""
    with path.open("rb") as file:
        head, size = file.read(1024), file.seek(0, os.SEEK_END)
        file.seek(0)
        for signature, is_sound in _CHECKS.items():
            if re.match(signature, head, re.DOTALL):
                try:
                    return None if is_sound(file, size) else Fault.DAMAGED
                except EOFError:
                    return Fault.TRUNCATED
    return None


def _read_exactly(file: BufferedReader, count: int) -> bytes:
    if len(content := file.read(count)) < count:
        raise EOFError
    return content


def _within_file(offset: int, size: int) -> int:
    if offset > size:
        raise EOFError
    return offset


def _matroska(file: BufferedReader, size: int) -> bool:
    def read_vint() -> tuple[int, int]:
        """Read an EBML variable-length integer. Return it raw, and the mask of its value's bits."""
        first = _read_exactly(file, 1)
        length = 9 - first[0].bit_length()
        return int.from_bytes(first + _read_exactly(file, length - 1)), (1 << 7 * length) - 1

    segment_end = cluster_end = 0
    while file.tell() < (segment_end or size):
        element, _ = read_vint()
        if element not in _ELEMENTS:
            return False
        length, bits = read_vint()
        # A live recording sets every bit of a length that it does not know yet.
        end = 0 if length & bits == bits else file.tell() + (length & bits)
        if element == _SEGMENT:
            segment_end = end
        elif element == _CLUSTER:
            cluster_end = _within_file(end, size)
        elif element == _CRC and cluster_end > end:
            if not _checksum_matches(file, cluster_end):
                return False
        elif element in _INFO_AND_TRACKS and end > file.tell() + 6:
            if _read_exactly(file, 2) == bytes([_CRC, 0x84]) and not _checksum_matches(file, end):
                return False
            file.seek(_within_file(end, size))
        elif element == _CUES and cluster_end and end > size:
            return True  # Only the index for seeking is lost.
        elif not end or file.tell() < cluster_end < end:
            return False
        else:
            file.seek(_within_file(end, size))
    return True


def _checksum_matches(file: BufferedReader, end: int) -> bool:
    """Read a CRC-32, and compare it with that of the bytes from there to `end`."""
    stated, checksum = int.from_bytes(_read_exactly(file, 4), "little"), 0
    while (left := end - file.tell()) > 0:
        checksum = zlib.crc32(_read_exactly(file, min(left, _READ_BYTES)), checksum)
    return checksum == stated


def _avi(file: BufferedReader, size: int) -> bool:
    riff_end = frames_end = 0
    while file.tell() < (riff_end or size) or file.peek(4).startswith(b"RIFF"):
        name, length = struct.unpack("<4sI", _read_exactly(file, 8))
        if not re.fullmatch(rb"[ -~]{4}", name):
            return False
        # A writer that cannot seek back, as in a pipe, leaves every bit of a length set.
        end = 0 if length == 0xFFFFFFFF else file.tell() + length
        if name == b"RIFF":
            riff_end, _ = end, _read_exactly(file, 4)
        elif name == b"LIST":
            if _read_exactly(file, 4) == b"movi":
                frames_end = _within_file(end, size)
        elif name == b"idx1" and end > size:
            return True  # Only the index for seeking is lost.
        elif file.tell() < frames_end < end:
            return False
        else:
            file.seek(_within_file(end, size) + length % 2)
    return True


def _mp4(file: BufferedReader, size: int) -> bool:
    fragmented, box = False, b""
    while (position := file.tell()) < size:
        if not fragmented and size - position < 8:
            break
        length, box = struct.unpack(">I4s", _read_exactly(file, 8))
        if length == 1:  # A 64-bit length follows.
            length = int.from_bytes(_read_exactly(file, 8))
        if box == b"mfra":  # This index follows the last fragment.
            break
        if not re.fullmatch(rb"[ -~]{4}", box) or 0 < length < 8:
            return not fragmented  # Phones append data of their own to an unfragmented file.
        end = position + length if length else size
        fragmented |= box == b"moof"
        file.seek(_within_file(end, size) if fragmented or box in (b"mdat", b"moov") else end)
    if box == b"moof":  # A fragment's header is there, but not its frames.
        raise EOFError
    return True


def _transport_stream(file: BufferedReader, size: int) -> bool:
    # Every packet starts with the sync byte "G". Camcorders put a 4-byte time code before it.
    packet, offset = (188, 0) if file.read(4 * 188)[::188] == b"GGGG" else (192, 4)
    file.seek(0)
    while block := file.read(packet * 4096):
        if block[offset::packet].strip(b"G"):
            return False
    if size % packet:
        raise EOFError
    return True


def _gif(file: BufferedReader, size: int) -> bool:
    def skip_palette(flags: int) -> None:
        _read_exactly(file, 6 << (flags & 7) if flags & 0x80 else 0)

    skip_palette(_read_exactly(file, 13)[10])
    # Some writers leave out the closing ";".
    while (introducer := file.read(1)) in (b",", b"!"):
        if introducer == b",":
            skip_palette(_read_exactly(file, 9)[8])
        _read_exactly(file, 1)  # The image's code size, or the extension's label.
        while length := _read_exactly(file, 1)[0]:
            _read_exactly(file, length)
    return True


def _ogg(file: BufferedReader, size: int) -> bool:
    while file.read(4) == b"OggS":
        lengths = _read_exactly(file, _read_exactly(file, 23)[-1])
        file.seek(_within_file(file.tell() + sum(lengths), size))
    return True


# Each signature's check raises EOFError for a truncated file, and returns False for other damage.
_CHECKS: dict[bytes, Callable[[BufferedReader, int], bool]] = {
    rb"\x1a\x45\xdf\xa3": _matroska,
    rb"RIFF....AVI ": _avi,
    rb"....(ftyp|moov|mdat|wide|free)": _mp4,
    rb"(G.{187}){4}|(....G.{187}){4}": _transport_stream,
    rb"GIF8[79]a": _gif,
    rb"OggS": _ogg,
}
