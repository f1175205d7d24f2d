"""Read an image file. Every command and call uses this reader, which docs/images.md describes."""

import io
import math
import os
import pkgutil
import posixpath
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from gpu_saliency.core.checks import checked_number
from gpu_saliency.core.depth import stretched_and_unstretched
from gpu_saliency.core.samples import Metadata
from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import DecodeRequest, Picture, Size, StoredImage, fit_size
from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.io.formats import (
    EXTENSIONS,
    PREFIX_BYTES,
    ImageError,
    MissingImageError,
    TransientImageError,
    recognize,
)
from gpu_saliency.io.modes import hide_non_finite

__all__ = ["ImageError", "fit_size"]  # Other modules import these two from here.

MAX_PIXELS = 256_000_000
_LARGE_FILE_BYTES, _HEAD_BYTES = 64 << 20, 1 << 20
_PNG_COLOR_TYPE_OFFSET, _PNG_PALETTE = 25, 3

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image

# The transform that undoes each EXIF orientation. Those from 5 on swap width and height.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow may lose bits or ignore damage in these formats. So an image that a caller has opened but
# not loaded is read from its file by our own decoder.
_READ_FROM_FILE = ("JPEG", "MPO", "PNG", "TIFF", "PPM", "JPEG2000", "BMP", "GIF", "QOI", "AVIF")


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """An image's pixels, and its size before any shrinking.

    Attributes
    ----------
    pixels : (H, W, C) uint8 array
        Grey, grey and alpha, RGB or RGBA. It is contiguous, and may be read-only.
    full_size : (int, int)
        Width and height before ``max_size``, in the orientation of ``pixels``.
    metadata : Metadata
        The colour profile and resolution, where they describe ``pixels``.
    unstretched : array like ``pixels``, or None
        The image at its own brightness, if its deep pixels were stretched to give ``pixels``.
    """

    pixels: NDArray[np.uint8]
    full_size: Size
    metadata: Metadata = Metadata()  # noqa: RUF009
    unstretched: NDArray[np.uint8] | None = None


def is_image_name(name: str | os.PathLike[str]) -> bool:
    """Say whether a file counts as an image, by its extension in any letter case.

    Examples
    --------
    >>> [is_image_name(name) for name in ("a/1.JPG", "a/._1.jpg", ".DS_Store", "notes.txt")]
    [True, False, False, False]
    """
    stem, _, extension = os.path.basename(name).rpartition(".")  # noqa: PTH119 (Path is slower)
    # In an archive or on another system's disk, macOS puts a file's metadata in "._NAME".
    return bool(stem) and not stem.startswith("._") and extension.lower() in EXTENSIONS


def image_stem(name: str) -> str:
    """Remove an image's extension. Any other name stays as it is."""
    return posixpath.splitext(name)[0] if is_image_name(name) else name


def read_image(
    source: ImageSource,
    *,
    exif: bool = True,
    max_size: int | None = None,
    max_pixels: int = MAX_PIXELS,
    min_size: Size | None = None,
) -> DecodedImage:
    """Decode an image to 8-bit pixels.

    Parameters
    ----------
    source : path, bytes or Pillow image
        The content decides the format, whatever the extension.
    exif : bool
        Turn the image upright by its orientation tag. False keeps the pixels as stored.
    max_size : int, optional
        Shrink the image so that its longer side is at most this. It is never enlarged.
    max_pixels : int
        Refuse a larger image, from its header.
    min_size : (int, int), optional
        The least width and height that the caller needs. A JPEG is then decoded at a half, a
        quarter or an eighth of its size, if that is enough.

    Returns
    -------
    DecodedImage

    Raises
    ------
    ImageError
        If the image cannot be read. The message gives the cause, and leaves the name to the caller.

    Examples
    --------
    >>> from PIL import Image
    >>> decoded = read_image(Image.fromarray(data.chelsea()), max_size=100)
    >>> decoded.pixels.shape, decoded.full_size
    ((67, 100, 3), (451, 300))
    """
    check_max_size(max_size)
    stored = _decode(source, DecodeRequest(max_pixels, exif, max_size, min_size))
    with _as_image_error("image"):
        picture, unstretched = stored.picture, None
        if not isinstance(picture, Image.Image) and picture.dtype != np.uint8:
            picture, unstretched = stretched_and_unstretched(hide_non_finite(picture))
        if unstretched is not None:
            unstretched = _oriented(unstretched, stored, max_size)
        pixels = _oriented(picture, stored, max_size)
    width, height = stored.size
    full_size = (height, width) if stored.orientation >= 5 else stored.size
    return DecodedImage(pixels, full_size, _metadata(stored, pixels), unstretched)


def _oriented(picture: Picture, stored: StoredImage, max_size: int | None) -> NDArray[np.uint8]:
    """Shrink a file's 8-bit picture to `max_size`, and turn it upright."""
    size = fit_size(stored.size, max_size)
    # A JPEG decoder rounds its reduced size up. This extent leaves the partial last pixel out.
    across, down = (side / stored.reduction for side in stored.size)
    if size != stored.size and max(size) <= math.ceil(max(across, down)):
        picture = _resize(picture, size, (across, down))
    if stored.orientation in _UPRIGHT:
        picture = _to_pillow(picture).transpose(_UPRIGHT[stored.orientation])
    return _to_array(picture)


def read_values(source: ImageSource) -> NDArray[Any]:
    """Read (H, W, C) values upright and at their stored depth: label 1 of 16 bits stays 1."""
    stored = _decode(source, DecodeRequest(MAX_PIXELS))
    values, orientation = _to_array(stored.picture), stored.orientation
    if orientation >= 5:
        values = values.swapaxes(0, 1)
    down, across = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[::down, ::across]


def read_palette_indices(source: bytes | Image.Image) -> NDArray[Any] | None:
    """Return the upright (H, W) indices of a PNG or Pillow image, or None if it has no palette."""
    if isinstance(source, bytes):
        if recognize(source).name != "PNG" or source[_PNG_COLOR_TYPE_OFFSET] != _PNG_PALETTE:
            return None
        with _as_image_error("PNG"):
            source = pillow.open_as("Png", source, DecodeRequest(MAX_PIXELS))
            source.load()
    if source.mode != "P":
        return None
    indices = Image.fromarray(np.asarray(source))
    indices.info = {name: value for name, value in source.info.items() if name != "transparency"}
    return read_values(indices)[..., 0]


def check_max_size(max_size: object) -> None:
    if max_size is not None:
        checked_number("max_size", max_size, int, 1)


def shrink(pixels: NDArray[np.uint8], max_size: int | None) -> NDArray[np.uint8]:
    """Apply ``max_size`` to (H, W, C) pixels, with the filter that files get."""
    full_size = pixels.shape[1], pixels.shape[0]
    size = fit_size(full_size, max_size)
    return pixels if size == full_size else _to_array(_resize(pixels, size, full_size))


def _decode(source: ImageSource, request: DecodeRequest) -> StoredImage:
    if not isinstance(source, Image.Image):
        with open_source(source) as file:
            return _decode_file(file, request)
    if isinstance(source, ImageFile.ImageFile) and source.tile:
        if source.fp is None or source.fp.closed:
            raise ImageError("the Pillow image's file was closed before it was loaded")
        is_first = source.format == "TIFF" or source.tell() == 0
        if source.format in _READ_FROM_FILE and is_first and not source.decoderconfig:
            return _decode_file(source.fp, request._replace(page=source.tell()))
    with _as_image_error(source.format or "image"):
        return pillow.load(source, request)


def open_source(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    try:
        file = Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        kind = MissingImageError if isinstance(error, FileNotFoundError) else TransientImageError
        raise kind(f"cannot open the file: {error.strerror}") from None  # It may quote a secret.
    if file.seekable():
        return file
    with file:  # A pipe, such as /dev/stdin.
        return io.BytesIO(file.read())


def _decode_file(file: IO[bytes], request: DecodeRequest) -> StoredImage:
    file.seek(0)
    kind = recognize(file.read(PREFIX_BYTES))
    decode = _decoder(kind.decoder)
    if file.seek(0, os.SEEK_END) > _LARGE_FILE_BYTES:
        # Try the header alone, so that an oversized image is refused without reading all of it.
        file.seek(0)
        try:
            with _as_image_error(kind.name):
                decode(io.BytesIO(file.read(_HEAD_BYTES)), request)
        except ImageError as error:
            if str(error).startswith("too large"):
                raise
    file.seek(0)
    with _as_image_error(kind.name):
        return decode(file, request)


@cache
def _decoder(name: str) -> Callable[[IO[bytes], DecodeRequest], StoredImage]:
    decode: Callable[..., StoredImage] = pkgutil.resolve_name(f"{__package__}.decoders.{name}")
    return decode


@contextmanager
def _as_image_error(kind: str) -> Iterator[None]:
    """Turn a library's error into an `ImageError`. On bad data, decoders raise almost any type."""
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise TransientImageError(
            "too large for Pillow's decoder of this format, unless PIL.Image.MAX_IMAGE_PIXELS is "
            f"raised ({error})"
        ) from error
    except MemoryError as error:
        raise TransientImageError("not enough memory for its pixels") from error
    except Exception as error:
        if isinstance(error, ImportError) or getattr(error, "errno", None):
            raise TransientImageError(f"cannot read the file: {error}") from error
        is_cut = isinstance(error, struct.error | IndexError)
        reason = "it ends too soon" if is_cut else str(error).strip()
        raise ImageError(f"truncated or damaged {kind} data ({reason})") from error


def _resize(picture: Picture, size: Size, extent: tuple[float, float]) -> Image.Image:
    image = _to_pillow(picture)
    if size == image.size:
        return image
    box = 0, 0, min(extent[0], image.width), min(extent[1], image.height)
    # Pillow weights colours by alpha here, so hidden ones do not bleed into visible pixels.
    return image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2)


def _to_pillow(picture: Picture) -> Image.Image:
    return picture if isinstance(picture, Image.Image) else to_pillow(picture)


def _to_array(picture: Picture) -> NDArray[Any]:
    if not isinstance(picture, Image.Image):
        return np.ascontiguousarray(picture)
    packed = picture.tobytes("raw", picture.mode.removesuffix("X"))
    return np.frombuffer(packed, np.uint8).reshape(picture.height, picture.width, -1)


def _metadata(stored: StoredImage, pixels: NDArray[np.uint8]) -> Metadata:
    profile = stored.info.get("icc_profile")
    # A profile's header gives its length and its colour space. A CMYK one was already applied.
    if not (
        isinstance(profile, bytes)
        and int.from_bytes(profile[:4]) <= len(profile)
        and profile[16:20] == (b"RGB " if pixels.shape[2] > 2 else b"GRAY")
    ):
        profile = None
    across, down = map(float, stored.dpi() or (0, 0))
    if not (1 < across < math.inf and 1 < down < math.inf):  # 1 stands for "unknown".
        return Metadata(profile)
    if stored.orientation >= 5:
        across, down = down, across
    scale = max(pixels.shape[:2]) / max(stored.size)
    return Metadata(profile, (across * scale, down * scale))
