"""Array helpers for reading maps and masks, and for scoring them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.core.arrays import is_tensor, to_host
from gpu_saliency.core.instances import bounding_box
from gpu_saliency.io.images import read_values

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

# Images are processed in strips of about this many pixels, which fit the cache and bound memory.
_STRIP_PIXELS = 1 << 17
_SAMPLE_SIDE = 64


def as_picture(array: Any, what: str) -> NDArray[Any]:
    """Return a checked (H, W, C) view, on the host."""
    if is_tensor(array) and str(array.dtype) == "torch.bfloat16":  # NumPy has no such type.
        array = array.float()
    if isinstance(array, Image.Image):
        return read_values(array)
    values = to_host(array)
    if values.dtype.kind not in "buif":
        raise TypeError(f"A {what} must be an array of numbers, not {type(array).__name__}.")
    if values.ndim == 3 and values.shape[0] in (1, 3) and values.shape[2] > 4:
        values = np.moveaxis(values, 0, -1)
    if values.size == 0 or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= 4)):
        raise ValueError(
            f"A {what} must have the shape (H, W), (H, W, 1 to 4) or (1, H, W), not {values.shape}."
        )
    return np.atleast_3d(values)


def sample_pixels(picture: NDArray[Any]) -> NDArray[Any]:
    """Return a few thousand evenly spaced pixels, as rows of channels."""
    height, width = picture.shape[:2]
    down = 1 + height // _SAMPLE_SIDE
    across = 1 + width * -(-height // down) // _SAMPLE_SIDE**2
    chosen = np.atleast_3d(picture)[::down, ::across]
    return chosen.reshape(-1, chosen.shape[2])


def brightness_and_chroma(color: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each grey or RGB pixel's highest channel, and how far its lowest lies below that."""
    if color.shape[2] == 1:
        return color[..., 0], np.zeros(1)
    red, green, blue = np.moveaxis(color.view(np.uint8) if color.dtype == bool else color, 2, 0)
    highest = np.maximum(np.maximum(red, green), blue)
    return highest, highest - np.minimum(np.minimum(red, green), blue)


def strips(span: slice, breadth: int, least: int = 1) -> Iterator[slice]:
    """Split rows or columns of `breadth` pixels each into strips that hold `least` or more."""
    step = max(least, _STRIP_PIXELS // max(breadth, 1))
    return (slice(at, min(at + step, span.stop)) for at in range(span.start, span.stop, step))


def widened(span: slice, reach: int, limit: int) -> slice:
    return slice(max(span.start - reach, 0), min(span.stop + reach, limit))


def bounds(mask: Mask) -> tuple[slice, slice]:
    """Return the rows and columns of a mask's bounding box. The mask must not be empty."""
    x0, y0, x1, y1 = bounding_box(mask)
    return slice(y0, y1), slice(x0, x1)


def dilated(mask: Mask, reach: int) -> Mask:
    """Mark the pixels that are at most `reach` rows and columns from a set one."""
    for _ in range(2):
        grown = mask.copy(order="K")
        for step in range(1, reach + 1):
            grown[step:] |= mask[:-step]
            grown[:-step] |= mask[step:]
        mask = grown.T
    return mask
