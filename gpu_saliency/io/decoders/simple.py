"""GIF, QOI, BMP and Netpbm, none of which has a checksum."""

import re
from typing import IO

import numpy as np

from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import TRUNCATED, DecodeRequest, StoredImage

_QOI_END = bytes(7) + b"\1"
_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_NETPBM_HEADER = re.compile(rb"P([56fF])%s(\d+)%s(\d+)%s([-+.\deE]+)\s" % (_GAP, _GAP, _GAP))


def decode_gif(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    image = pillow.open_as("Gif", content, request)
    # Each block of the first frame starts with its length, and an empty block ends the frame.
    end = image.tile[0].offset
    while end < len(content) and content[end]:
        end += 1 + content[end]
    if (rest := content[end + 1 :]) and not rest.strip(b"\0"):
        raise ValueError("zeros stand in place of its end marker")
    # Pillow would decode whatever follows the frame in place of missing pixels.
    image.fp.truncate(end)  # type: ignore[union-attr]
    return pillow.load(image, request)


def decode_qoi(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    # QOI forbids long runs of zeros among its pixels, to keep its end marker unique. Cutting the
    # file at such a run makes the decoder report any pixels that are missing.
    end = content.find(bytes(16), 14)
    if end >= 0:
        content = content[:end]
    elif not content.endswith(_QOI_END):
        content = content.rstrip(b"\0")
    return pillow.load(pillow.open_as("Qoi", content, request), request)


def decode_bmp(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    image = pillow.open_as("Bmp", content, request)
    if image.tile[0].codec_name == "bmp_rle":
        # Run-length data ends with the marker 00 01. Zeros in its place would decode as empty rows.
        image = pillow.open_as("Bmp", content.rstrip(b"\0"), request)
    return pillow.load(image, request)


def decode_netpbm(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    content = file.read()
    header = _NETPBM_HEADER.match(content)
    if content[1:2] in b"123":  # These variants are text, so trailing zero bytes are padding.
        content = content.rstrip(b"\0")
    if header is None or (header[1].isdigit() and int(header[4]) < 255):
        return pillow.load(pillow.open_as("Ppm", content, request), request)
    kind, width, height, white = header[1], int(header[2]), int(header[3]), float(header[4])
    request.check(width, height)
    is_float, channels = not kind.isdigit(), 3 if kind in b"6F" else 1
    floats, integers = "<f4" if white < 0 else ">f4", ">u2" if white > 255 else "u1"
    dtype = np.dtype(floats if is_float else integers)
    count = height * width * channels
    if len(content) < header.end() + count * dtype.itemsize:
        raise ValueError(TRUNCATED)
    pixels = np.frombuffer(content, dtype, count, header.end()).reshape(height, width, channels)
    if is_float:  # PFM stores the bottom row first.
        pixels = pixels[::-1]
    elif 255 < white < 65_535:
        pixels = np.rint(np.minimum(pixels / white, 1) * 65_535).astype(np.uint16)
    return StoredImage(pixels, (width, height), 1, {})
