"""Recognise an image file from its first bytes."""

import re
from typing import NamedTuple

PREFIX_BYTES = 16


class ImageFormat(NamedTuple):
    name: str
    signature: bytes  # A regular expression that matches the start of a file.
    extensions: str
    decoder: str  # A function in io/decoders, as module:name. It is imported on first use.


# The commonest come first.
_FORMATS = (
    ImageFormat("JPEG", rb"\xff\xd8\xff", "jpg jpeg jpe jfif mpo", "jpeg:decode"),
    ImageFormat("PNG", rb"\x89PNG\r\n\x1a\n", "png apng", "png:decode"),
    ImageFormat("WEBP", rb"RIFF....WEBP", "webp", "webp:decode"),
    ImageFormat("TIFF", rb"II[*+]\0|MM\0[*+]", "tif tiff", "tiff:decode"),
    ImageFormat("BMP", rb"BM", "bmp", "simple:decode_bmp"),
    ImageFormat("GIF", rb"GIF8[79]a", "gif", "simple:decode_gif"),
    ImageFormat("AVIF", rb"....ftypavi[fs]", "avif", "heif:decode"),
    ImageFormat("HEIC", rb"....ftyp(he[iv][cxms]|mif1|msf1)", "heic heif hif", "heif:decode"),
    ImageFormat("PPM", rb"P[1-6fF]\s", "pbm pgm ppm pnm pfm", "simple:decode_netpbm"),
    ImageFormat("JPEG2000", rb"\xffO\xffQ|\0\0\0\x0cjP  ", "jp2 j2k jpf jpx", "jpeg2000:decode"),
    ImageFormat("QOI", rb"qoif", "qoi", "simple:decode_qoi"),
)

EXTENSIONS = frozenset(name for kind in _FORMATS for name in kind.extensions.split())


class ImageError(ValueError):
    """An image cannot be read. The message names the cause.

    Examples
    --------
    >>> try:
    ...     gs.detect(b"")
    ... except gs.ImageError as error:
    ...     print(error)
    the file is empty
    """


class TransientImageError(ImageError):
    """The cause lies outside the file's content, such as a lack of memory, and so it can pass."""


# Dask cannot unpickle this error if its base classes are in the other order.
class MissingImageError(FileNotFoundError, ImageError):
    """The image file does not exist. Callers may catch this as either of its base classes."""


def recognize(prefix: bytes) -> ImageFormat:
    """Return the format of a file that starts with these bytes, or raise an `ImageError`."""
    for kind in _FORMATS:
        if re.match(kind.signature, prefix, re.DOTALL):
            return kind
    if not prefix:
        raise ImageError("the file is empty")
    raise ImageError(
        f"not an image in a supported format ({', '.join(kind.name for kind in _FORMATS)}): "
        f"it starts with {prefix[:PREFIX_BYTES]!r}"
    )
