"""Convert pixels of more than 8 bits to 8.

For analysis, the range of values in use is stretched, so that a 12-bit or thermal image has
contrast. For uint16 that takes only integer arithmetic, so that backends/cuda/transfer.cu, where
the public constants below are macros, gives the same levels. Crops and cutouts are not stretched.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Estimate the range of values from at most this many evenly spaced rows and columns.
LATTICE = 256
# Leave out one sample in this many at each end of the range, since it may be a hot or dead pixel.
OUTLIER_RARITY = 512
# Sensors store these numbers of bits in a 16-bit integer.
SENSOR_DEPTHS = (8, 10, 12, 14, 16)
# Stretch an image whose values span less than 1 / NARROW of its bit depth, as a thermal one's do.
NARROW = 8
# Do not stretch integers that span fewer steps than this: they are noise in a flat image.
FLAT_STEPS = 32

# Do not stretch floats that span less than this share of their magnitude: they are noise too.
_FLAT_SHARE = 1 / 2048
# No-data values, such as -9999 and 9.97e36, lie outside this range.
_LOWEST_MEASUREMENT, _HIGHEST_MEASUREMENT = -999, 1e20
# An image with no pixel above this share of white, such as 12-bit data, is no ordinary photo.
_DARKEST_PHOTO = 1 / 16


class Levels(NamedTuple):
    """The stored values that become 0 and 255, and the stored alpha that means opaque."""

    black: float
    white: float
    opaque: float


def to_eight_bits(pixels: NDArray[Any], *, keep_brightness: bool = False) -> NDArray[np.uint8]:
    """Scale finite (H, W, C) pixels of any number type. If C is even, the last channel is alpha.

    With `keep_brightness`, an ordinary photo comes out as an image viewer shows it.
    """
    levels = choose_levels(pixels)
    return _apply(pixels, (keep_brightness and _viewer_levels(pixels, levels)) or levels)


def stretched_and_unstretched(
    pixels: NDArray[Any],
) -> tuple[NDArray[np.uint8], NDArray[np.uint8] | None]:
    """Return `to_eight_bits` without `keep_brightness`, and with it if that gives other pixels."""
    levels = choose_levels(pixels)
    viewer_levels = _viewer_levels(pixels, levels)
    return _apply(pixels, levels), _apply(pixels, viewer_levels) if viewer_levels else None


def choose_levels(pixels: NDArray[Any]) -> Levels:
    height, width, channels = pixels.shape
    colors = pixels[:: -(-height // LATTICE), :: -(-width // LATTICE)]
    max_alpha = colors[..., -1].max().item() if channels % 2 == 0 else 0
    samples = _visible_colors(colors).ravel()
    if _is_uint16(samples):
        return _sixteen_bit_levels(samples, max_alpha)
    return _measurement_levels(_without_no_data(samples), max_alpha)


def _viewer_levels(pixels: NDArray[Any], chosen: Levels) -> Levels | None:
    """Return a photo's full range, or None if that was chosen anyway or these are measurements."""
    white = 65_535 if _is_uint16(pixels) else 1
    if chosen[:2] == (0, white) or not (_is_uint16(pixels) or pixels.dtype.kind == "f"):
        return None
    colors = _visible_colors(pixels)
    is_photo = white * _DARKEST_PHOTO < colors.max(initial=0) <= white and colors.min() >= 0
    return Levels(0, white, chosen.opaque) if is_photo else None


def _apply(pixels: NDArray[Any], levels: Levels) -> NDArray[np.uint8]:
    scaled = _scale(pixels, levels.black, levels.white)
    if pixels.shape[2] % 2 == 0:
        scaled[..., -1] = _scale(pixels[..., -1], 0, levels.opaque)
    return scaled


def _visible_colors(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.shape[2] % 2 else pixels[pixels[..., -1] > 0][:, :-1]


def _is_uint16(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "u" and values.itemsize == 2  # Either byte order counts.


def _sixteen_bit_levels(samples: NDArray[np.uint16], max_alpha: int) -> Levels:
    if not (samples % 257).any():  # This is an 8-bit image that was saved as 16-bit.
        return Levels(0, 65_535, 65_535)
    low, high = _range_without_outliers(samples)
    full = _full_scale(high)
    return Levels(*_stretched_if_narrow(low, high, 0, full), full if max_alpha <= full else 65_535)


def _measurement_levels(samples: NDArray[Any], max_alpha: float) -> Levels:
    """Choose levels for signed, 32-bit and floating-point samples, whose type implies no white."""
    low, high = _range_without_outliers(samples) if samples.size else (0, 0)
    black, opaque = min(low, 0), max(max_alpha, 1)
    if samples.dtype.kind != "f":
        white = black + _full_scale(high - black)
        return Levels(*_stretched_if_narrow(low, high, black, white), opaque)
    white = max(high, black + 1)
    if _FLAT_SHARE * abs(high) < high - low < (white - black) / NARROW:
        return Levels(low, high, opaque)
    return Levels(black, white, opaque)


def _range_without_outliers(samples: NDArray[Any]) -> tuple[float, float]:
    ordered = np.sort(samples)
    outliers = len(ordered) // OUTLIER_RARITY
    return ordered[outliers].item(), ordered[-1 - outliers].item()


def _full_scale(highest: float) -> float:
    return next((2**bits - 1 for bits in SENSOR_DEPTHS if highest < 2**bits), highest)


def _stretched_if_narrow(
    low: float, high: float, black: float, white: float
) -> tuple[float, float]:
    span = high - low
    if span < FLAT_STEPS or span * NARROW > white - black:
        return black, white
    # Keep the range at least 255 steps wide, so that stretching leaves no gaps between levels.
    start = max(black, low - max(255 - span, 0) // 2)
    return start, start + max(span, 255)


def _without_no_data(samples: NDArray[Any]) -> NDArray[Any]:
    """Drop a value such as -9999 that marks missing data, however much of the image it covers."""
    if not samples.size:
        return samples
    for extreme in (samples.min().item(), samples.max().item()):
        rest = samples[samples != extreme]
        if rest.size and not _LOWEST_MEASUREMENT < extreme < _HIGHEST_MEASUREMENT:
            low, high = _range_without_outliers(rest)
            if max(low - extreme, extreme - high) > high - low > 0:
                samples = rest
    return samples


def _scale(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    if _is_uint16(values):
        start, span = int(black), int(white - black)
        levels = np.clip(values, start, min(start + span, 65_535)).astype(np.uint32)
        levels -= start
        levels *= 255
        levels += span // 2
        levels //= span
        return np.asarray(levels, np.uint8)
    scaled = values.astype(np.float64)
    np.clip(scaled, black, white, out=scaled)
    scaled -= black
    scaled *= 255 / ((white - black) or 1)
    return np.asarray(np.rint(scaled, out=scaled).astype(np.uint8))
