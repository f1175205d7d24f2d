"""Decode through Pillow: the formats that are left to it, and images that a caller opened."""

import importlib
import io
from typing import Any

from PIL import ExifTags, Image, ImageFile

from gpu_saliency.io.decoders.base import TRUNCATED, DecodeRequest, StoredImage, checked_orientation
from gpu_saliency.io.formats import TransientImageError
from gpu_saliency.io.modes import from_pillow

_INVERSE_ORIENTATION = {6: 8, 8: 6}


def open_as(plugin: str, content: bytes, request: DecodeRequest) -> ImageFile.ImageFile:
    """Parse a header, and check the size.

    This does the job of ``Image.open``, which takes its pixel limit from a global that belongs to
    the host program, and which hands some formats to outside programs.
    """
    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    if not getattr(module, "SUPPORTED", True):
        raise TransientImageError(f"unsupported: this Pillow was built without {plugin}")
    file = io.BytesIO(content)
    image: Any = getattr(module, f"{plugin}ImageFile")(file)
    request.check(*image.size)

    def read_or_fail(count: int) -> bytes:
        if not (block := file.read(count)):
            raise EOFError(TRUNCATED)
        return block

    # Without this, Pillow would pad a truncated file if the program set LOAD_TRUNCATED_IMAGES.
    if plugin not in ("Avif", "WebP"):  # These two read from a decoded buffer, not the file.
        image.load_read = read_or_fail
    opened: ImageFile.ImageFile = image
    return opened


def load(image: Image.Image, request: DecodeRequest) -> StoredImage:
    request.check(*image.size)
    if image.format == "TIFF":  # Pillow turns a TIFF upright as it loads.
        applied = checked_orientation(image.getexif().get(ExifTags.Base.Orientation))
        image.load()
        orientation = 1 if request.exif else _INVERSE_ORIENTATION.get(applied, applied)
    else:
        image.load()
        orientation = request.orientation(image.info)
    return StoredImage(from_pillow(image), image.size, orientation, image.info)
