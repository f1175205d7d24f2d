"""Copies of photos that look the same in every loader, whether it obeys EXIF or ignores it."""

import io

from PIL import ImageOps

from gpu_saliency.io.decoders import pillow
from gpu_saliency.io.decoders.base import DecodeRequest
from gpu_saliency.io.formats import PREFIX_BYTES, recognize
from gpu_saliency.io.images import MAX_PIXELS

# The formats whose orientation Pillow leaves to its caller, with the names of their plugins.
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "AVIF": "Avif"}
_QUALITY = 95


def without_orientation(content: bytes, exif: bool = True, max_pixels: int = MAX_PIXELS) -> bytes:
    """Return an image file whose stored pixels lie as `read_image` gives them, with no tag to turn.

    Only a file that has such a tag is encoded again. Any other, even a damaged one, stays as it is.
    """
    request = DecodeRequest(max_pixels)
    try:
        kind = recognize(content[:PREFIX_BYTES]).name
        if kind not in _PLUGINS:
            return content
        stored = pillow.open_as(_PLUGINS[kind], content, request)
        if kind == "PNG" and b"eXIf" in content:
            stored.load()  # That chunk may follow the pixels.
        if request.orientation(stored.info) == 1:
            return content
        turned, file = ImageOps.exif_transpose(stored), io.BytesIO()
        kept = {name: turned.info.get(name) or b"" for name in ("exif", "icc_profile", "xmp")}
        (turned if exif else stored).save(file, kind, quality=_QUALITY, **kept)
    except Exception:  # On bad data, Pillow raises almost any type. The run's decoder reports it.
        return content
    return file.getvalue()
