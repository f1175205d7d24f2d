"""Convert a decoder's pixels to grey or RGB, with alpha if the image has transparency."""

import functools
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def from_pillow(image: Image.Image) -> Image.Image | NDArray[Any]:
    """Return an image in mode L, LA, RGB, RGBX or RGBA, or else (H, W, C) values."""
    key = image.info.get("transparency")
    if image.mode == "1":  # Pillow gives a transparent white as 1 or 255, by its version.
        image, key = image.convert("L"), None if key is None else 255 * bool(key)
    is_deep = image.mode == "F" or image.mode.startswith("I")
    if is_deep or (image.mode in ("L", "RGB") and key is not None):
        values = np.atleast_3d(np.asarray(image))
        return values if key is None else hide(values, (values == key).all(axis=2))
    if image.mode in ("L", "LA", "RGB", "RGBX", "RGBA"):
        return image
    if image.mode == "La":
        return image.convert("LA")
    if image.mode == "CMYK" and (transform := _cmyk_to_srgb(image.info.get("icc_profile"))):
        converted: Image.Image = transform.apply(image)
        return converted
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def hide_non_finite(values: NDArray[Any]) -> NDArray[Any]:
    """Make the (H, W, C) pixels that hold NaN or infinity transparent."""
    if values.dtype.kind == "f" and not (known := np.isfinite(values)).all():
        return hide(values, ~np.asarray(known.all(axis=2)))
    return values


def widen(values: NDArray[Any], bits: int | tuple[int, ...]) -> NDArray[Any]:
    """Scale unsigned samples whose file states a depth such as 4 or 14 bits to 8 or 16 bits."""
    if not isinstance(bits, int) or bits == 8 or bits >= 16 or values.dtype.kind not in "bu":
        return values
    dtype = np.uint8 if bits < 8 else np.uint16
    return np.asarray(values.astype(np.uint32) * np.iinfo(dtype).max // (2**bits - 1), dtype)


def hide(values: NDArray[Any], hidden: NDArray[Any]) -> NDArray[Any]:
    """Return (H, W, C) values with an alpha channel, in which the hidden pixels are zero."""
    if values.shape[2] % 2:
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        values = np.dstack([values, np.full(hidden.shape, opaque, values.dtype)])
    return np.where(hidden[..., None], values.dtype.type(0), values)


@functools.lru_cache(maxsize=8)
def _cmyk_to_srgb(profile: bytes | None) -> Any:
    """Return the transform for a CMYK profile, or None if there is no usable one."""
    if not profile:
        return None
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            "CMYK",
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # The one-pixel cache is not safe across threads.
        )
    except ImageCms.PyCMSError:
        return None
