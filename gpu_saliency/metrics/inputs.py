"""A map and its mask, checked and ready for the measures."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.io.images import read_values
from gpu_saliency.metrics.arrays import (
    Floats,
    Mask,
    as_picture,
    brightness_and_chroma,
    sample_pixels,
)
from gpu_saliency.metrics.masks import as_mask, read_mask
from gpu_saliency.results.result import Result

_FILES = (str, os.PathLike, bytes)
# Lossy compression moves the channels of a grey map at most this far apart, on the scale of 255.
_MOST_GREY_CHROMA = 8


@dataclass(frozen=True, eq=False)
class Pair:
    """A map, its mask, and the pixels to leave out, all of one shape."""

    saliency: NDArray[Any]
    mask: Mask
    ignored: Mask | None

    def stretch(self, values: NDArray[Any]) -> Floats:
        """Min-max normalise values by the map's range. A constant map keeps its own scale."""
        white = _white(self.saliency)
        low, high = (end / white for end in self._range)
        return np.asarray((np.true_divide(values, white, dtype=np.float64) - low) / (high - low))

    def stretch_part(self, rows: slice, columns: slice) -> NDArray[np.float32]:
        """Apply `stretch` to a window of the map, in float32, which takes a third of the time."""
        low, high = self._range
        part = self.saliency[rows, columns]
        scaled = np.subtract(part, low, dtype=np.promote_types(part.dtype, np.float32))
        scaled /= high - low
        return np.asarray(scaled, np.float32)

    @cached_property
    def _range(self) -> tuple[float, float]:
        low, high = float(self.saliency.min()), float(self.saliency.max())
        return (low, high) if high > low else (0, _white(self.saliency))


def as_pair(saliency: Any, mask: Any, *, resize: bool = False) -> Pair:
    return make_pair(as_map(saliency), load_mask(mask), resize=resize)


def make_pair(saliency: NDArray[Any], mask: Mask, *, resize: bool) -> Pair:
    if saliency.shape != mask.shape:
        if not resize:
            raise ValueError(
                f"The map is {saliency.shape[1]}x{saliency.shape[0]} but its mask is "
                f"{mask.shape[1]}x{mask.shape[0]}. To resize maps, give --resize or resize=True."
            )
        saliency = _resized(saliency, mask.shape[1], mask.shape[0])
    ignored = np.ma.getmaskarray(mask) if np.ma.is_masked(mask) else None
    if ignored is not None and ignored.all():
        raise ValueError("Every pixel of the mask is marked as one to ignore.")
    return Pair(saliency, np.asarray(mask), ignored)


def load_mask(mask: Any, ignore: int | None = None) -> Mask:
    return (read_mask if isinstance(mask, _FILES) else as_mask)(mask, ignore=ignore)


def as_map(saliency: Any) -> NDArray[Any]:
    """Return a checked (H, W) map of uint8, uint16, or floats in [0, 1]."""
    if isinstance(saliency, Result):
        if saliency.error is not None:
            raise saliency.error
        saliency = saliency.map
    values = read_values(saliency) if isinstance(saliency, _FILES) else as_picture(saliency, "map")
    if values.dtype.kind == "b":
        values = values * np.uint8(255)
    if values.dtype.kind == "f":
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError(
                f"A float map must lie in [0, 1], but this spans {values.min()} to "
                f"{values.max()}: divide by 255 or clip it, and remove any NaN."
            )
    elif values.dtype.kind != "u" or values.itemsize > 2:
        raise TypeError(
            f"A map must be uint8, uint16, bool or float, not {values.dtype}: "
            "use map.astype(np.uint8) for levels from 0 to 255."
        )
    return _grey(values)


def _grey(values: NDArray[Any]) -> NDArray[Any]:
    """Reduce a map to one channel, composited on black. If only alpha varies, that is the map."""
    channels, white = values.shape[2], _white(values)
    grey, alpha = values[..., 1 if channels > 2 else 0], values[..., -1]
    has_alpha = channels % 2 == 0 and alpha.min() < alpha.max()
    if has_alpha and grey.min() == grey.max():
        return alpha
    chroma = brightness_and_chroma(sample_pixels(values)[None, :, : 3 if channels > 2 else 1])[1]
    if (chroma > _MOST_GREY_CHROMA * white / 255).mean() > 0.01:
        raise ValueError("This is in colour, so it is a photo or a heat map, not a grey map.")
    if not has_alpha:
        return grey
    shown = np.multiply(grey, alpha, dtype=np.float32) / white
    return np.asarray(shown if white == 1 else shown.round(), values.dtype)


def _white(values: NDArray[Any]) -> int:
    return int(np.iinfo(values.dtype).max) if values.dtype.kind == "u" else 1


def _resized(saliency: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    if saliency.dtype != np.uint8:
        saliency = np.true_divide(saliency, _white(saliency), dtype=np.float32)
    return np.asarray(Image.fromarray(saliency).resize((width, height), Image.Resampling.BILINEAR))
