"""TIFF, through tifffile. Pillow misreads several deep layouts, so it gets only rare ones."""

import itertools
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, FILLORDER, PHOTOMETRIC, TiffPage

from gpu_saliency.core.depth import to_eight_bits
from gpu_saliency.io.decoders import jpeg, pillow
from gpu_saliency.io.decoders.base import (
    TRUNCATED,
    ZEROED,
    DecodeRequest,
    Picture,
    StoredImage,
    checked_orientation,
)
from gpu_saliency.io.formats import ImageError
from gpu_saliency.io.modes import from_pillow, hide, hide_non_finite, widen

_COLOR_CHANNELS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_LEFT_TO_PILLOW = (
    COMPRESSION.OJPEG,
    COMPRESSION.CCITTRLE,
    COMPRESSION.CCITT_T4,
    COMPRESSION.CCITT_T6,
)
_ZERO_RUN = bytes(16)
_FAX_END_MARKER = "000000000001" * 2  # T.6 calls these bits the "end of facsimile block".
_MOST_PAGES = 3  # Search this many pages for the full image behind a preview.
# The tags that say how to read the pixels.
_LAYOUT_TAGS = {258, 259, 262, 266, 273, 277, 278, 279, 284, 317, 320, 324, 325, 338, 339, 347}


def decode(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        page = tiff.pages.get(request.page).aspage() if request.page else _main_page(tiff)
        _check_tags(page, file)
        size = page.imagewidth, page.imagelength
        request.check(*size)
        _check_segments(page, file)
        info = _metadata(page)
        orientation = checked_orientation(page.tags.valueof("Orientation"))
        orientation = request.orientation(info) if orientation == 1 else orientation
        if colors := _color_channels(page):
            picture = _picture(page, _samples(page, file, colors), colors, info)
            return StoredImage(picture, size, orientation if request.exif else 1, info)
        file.seek(0)
        try:
            image = pillow.open_as("Tiff", file.read(), request)
        except SyntaxError as error:
            raise _unsupported(page) from error
        image.seek(page.index)
        return pillow.load(image, request)


def _color_channels(page: TiffPage) -> int:
    """Return the number of colour channels, or 0 if the page must be left to Pillow."""
    if page.compression in _LEFT_TO_PILLOW or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        return 0
    if page.photometric == PHOTOMETRIC.YCBCR:
        return 3 if page.compression == COMPRESSION.JPEG or page.subsampling == (1, 1) else 0
    return _COLOR_CHANNELS.get(page.photometric, 0)


def _main_page(tiff: tifffile.TiffFile) -> TiffPage:
    """Return the first page, or the picture that it is a preview of."""
    if not tiff.pages:
        raise ValueError("its image file directory is missing")
    first = tiff.pages.first
    with suppress(tifffile.TiffFileError, struct.error, IndexError):  # Later pages may be lost.
        for page in itertools.islice(itertools.chain(first.pages or (), tiff.pages), _MOST_PAGES):
            if _is_preview(first, page.aspage()):
                return page.aspage()
    return first


def _is_preview(first: TiffPage, other: TiffPage) -> bool:
    """A preview is marked as one, or else is another page's shape at half its size or less."""
    scale = other.imagewidth / max(first.imagewidth, 1)
    has_same_shape = scale >= 2 and abs(other.imagelength / scale - first.imagelength) <= 1
    return not other.is_reduced and (first.is_reduced or has_same_shape)


def _check_tags(page: TiffPage, file: IO[bytes]) -> None:
    """Refuse a layout tag that is unreadable, for which tifffile would assume a default."""
    layout = page.parent.tiff
    file.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entry = f"{layout.byteorder}H{layout.tagsize - 2}x"
    codes = {code for (code,) in struct.iter_unpack(entry, file.read(count * layout.tagsize))}
    if min(codes, default=0) == 0 or any(code not in page.tags for code in codes & _LAYOUT_TAGS):
        raise ValueError("part of its image file directory is lost")


def _check_segments(page: TiffPage, file: IO[bytes]) -> None:
    """Refuse strips and tiles that are missing or zeroed, which tifffile would fill in."""
    places = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(places) < np.prod(page.chunked) or not all(map(all, places)):
        raise ValueError("some of its strips or tiles are missing")
    if max(map(sum, places)) > page.parent.filehandle.size:
        raise ValueError(TRUNCATED)
    # Deflate has a checksum, and uncompressed pixels have nothing to check.
    if check := _SEGMENT_CHECKS.get(page.compression):
        for index, (start, length) in enumerate(places):
            file.seek(start)
            check(page, file.read(length), index)


def _check_jpeg(page: TiffPage, segment: bytes, _: int) -> None:
    jpeg.check_tiff_segment(page.jpegtables, segment)


def _check_fax(page: TiffPage, segment: bytes, _: int) -> None:
    """T.6 has no code with over 11 zero bits, and its decoder invents the rows that it lacks."""
    coded = _in_bit_order(page, segment.rstrip(b"\0"))
    has_end = f"{int.from_bytes(coded[-4:]):032b}".rstrip("0").endswith(_FAX_END_MARKER)
    if _ZERO_RUN in coded or (segment.endswith(bytes(3)) and not has_end):
        raise ValueError(ZEROED)


def _check_length(page: TiffPage, segment: bytes, index: int) -> None:
    """Refuse a segment that decodes to the wrong length, which tifffile may pad or cut to fit."""
    if not (_ZERO_RUN in segment or segment.endswith(bytes(3))):
        return  # Decoding twice is slow, so only segments that may have been zeroed are measured.
    is_lzw = page.compression == COMPRESSION.LZW
    if is_lzw:  # It has an end code, after which zeros are padding.
        segment = segment[: len(segment.rstrip(b"\0")) + 2]
    _, _, (depth, rows, columns, channels) = page.decode(segment, index)
    row_bytes = math.ceil(columns * channels * np.mean(page.bitspersample) / 8)
    decoded = tifffile.TIFF.DECOMPRESSORS[page.compression](_in_bit_order(page, segment))
    is_too_long = is_lzw and len(decoded) > depth * page.rowsperstrip * row_bytes
    if not page.is_tiled and (len(decoded) < depth * rows * row_bytes or is_too_long):
        raise ValueError(ZEROED)


def _in_bit_order(page: TiffPage, segment: bytes) -> bytes:
    is_reversed = page.fillorder == FILLORDER.LSB2MSB
    return bytes(imagecodecs.bitorder_decode(segment)) if is_reversed else segment


_SEGMENT_CHECKS: dict[int, Callable[[TiffPage, bytes, int], None]] = {
    COMPRESSION.JPEG: _check_jpeg,
    COMPRESSION.CCITT_T6: _check_fax,
    COMPRESSION.LZW: _check_length,
    COMPRESSION.PACKBITS: _check_length,
}


def _metadata(page: TiffPage) -> dict[Any, Any]:
    info: dict[Any, Any] = {"icc_profile": page.iccprofile}
    if isinstance(xmp := page.tags.valueof("XMP"), bytes):
        info["xmp"] = xmp
    fractions = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    scale = {2: 1.0, 3: 2.54}.get(page.tags.valueof("ResolutionUnit", 2))
    if scale and all(isinstance(one, tuple) and len(one) == 2 and one[1] for one in fractions):
        info["dpi"] = tuple(scale * dots / length for dots, length in fractions)
    return info


def _samples(page: TiffPage, file: IO[bytes], colors: int) -> NDArray[Any]:
    """Return all channels as they are stored, in the shape (H, W, C)."""
    if page.dtype is None or page.dtype.kind == "c" or page.samplesperpixel < colors:
        raise _unsupported(page)
    is_plain_lzw = page.compression == COMPRESSION.LZW and page.bitspersample == 8
    if is_plain_lzw and page.photometric == PHOTOMETRIC.RGB and _is_only_page(page):
        file.seek(0)
        decoded = imagecodecs.tiff_decode(file.read())  # libtiff takes half of tifffile's time.
    else:
        decoded = page.asarray(squeeze=False, maxworkers=1)
    # The axes are planes, depth, rows, columns and interleaved channels.
    block: NDArray[Any] = decoded.reshape(page.shaped)[:, 0]
    return block[0] if len(block) == 1 else np.moveaxis(block[..., 0], 0, -1)


def _is_only_page(page: TiffPage) -> bool:
    return page is page.parent.pages.first and not page.parent.pages.is_multipage


def _picture(page: TiffPage, values: NDArray[Any], colors: int, info: dict[Any, Any]) -> Picture:
    color, alpha = values[..., :colors], _alpha(page, values[..., colors:])
    if page.photometric == PHOTOMETRIC.PALETTE:
        color = _palette(page)[color[..., 0].astype(np.intp)]
    else:
        color = widen(color, page.bitspersample)
    if alpha is not None:
        alpha = widen(alpha, page.bitspersample)
        if page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
            color = _unpremultiplied(color, alpha)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        # Only unsigned samples have a highest value to subtract from.
        color = ~(color if color.dtype.kind == "u" else to_eight_bits(hide_non_finite(color)))
        color = color[..., :1]
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        color = _to_rgb("CMYK", color, info)
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        color = _to_rgb("YCbCr", color, info)
    if alpha is not None:
        return np.dstack([color, alpha if alpha.dtype == color.dtype else _to_uint8(alpha)])
    if "GDAL_NODATA" in page.tags and color.dtype != np.uint8:
        return hide(color, (values[..., :colors] == page.nodata).all(axis=2))
    return color


def _alpha(page: TiffPage, extra: NDArray[Any]) -> NDArray[Any] | None:
    """Other extra channels, such as infrared or a saved selection, are no part of the picture."""
    is_alpha = page.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,)
    return extra[..., :1] if extra.size and is_alpha else None


def _palette(page: TiffPage) -> NDArray[np.uint8]:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    # Some programs write 8-bit entries where the format has 16.
    return np.asarray(page.colormap.T >> (8 if page.colormap.max() > 255 else 0), np.uint8)


def _to_unit_range(values: NDArray[Any]) -> NDArray[np.float32]:
    white = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return np.asarray(np.clip(values.astype(np.float32) / white, 0, 1))


def _to_uint8(values: NDArray[Any]) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    return np.rint(_to_unit_range(values) * 255).astype(np.uint8)


def _to_rgb(mode: str, color: NDArray[Any], info: dict[Any, Any]) -> NDArray[np.uint8]:
    image = Image.frombytes(mode, color.shape[1::-1], _to_uint8(color).tobytes())
    image.info = info
    return np.asarray(from_pillow(image))


def _unpremultiplied(color: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    """Undo the multiplication of colours by their alpha."""
    divided = color / np.maximum(_to_unit_range(alpha), 1e-6)
    if color.dtype.kind != "f":
        divided = np.minimum(np.rint(divided), np.iinfo(color.dtype).max)
    return np.asarray(divided, color.dtype)


def _unsupported(page: TiffPage) -> ImageError:
    space, coding = (
        getattr(value, "name", value) for value in (page.photometric, page.compression)
    )
    return ImageError(
        f"unsupported TIFF: {page.samplesperpixel} channels of {page.bitspersample} bits, "
        f"in colour space {space} with compression {coding}. "
        "Save it as grey or RGB, or pass its pixels as an array"
    )
