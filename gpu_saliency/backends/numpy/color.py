"""sRGB to CIE Lab (D65) in fixed point."""

from collections.abc import Iterator

import numpy as np

from gpu_saliency.backends.constants import (
    CHROMA_OFFSET,
    CURVE_BITS,
    LAB_CURVE,
    LAB_GAINS,
    LAB_UNITS,
    LINEAR_LIGHT,
    XYZ_MATRIX,
    XYZ_SHIFT,
)
from gpu_saliency.core.arrays import Array

# Temporaries of this many pixels stay in the CPU's cache, and bound the memory used.
_STRIP_PIXELS = 2**16
_LINEAR_LIGHT = LINEAR_LIGHT.astype(np.int32)
_LAB_CURVE = LAB_CURVE.astype(np.int32)
LAB_OFFSETS = np.array([-16, CHROMA_OFFSET, CHROMA_OFFSET], np.int32)


def strips(height: int, width: int, pixels: int = _STRIP_PIXELS) -> Iterator[slice]:
    """Cut an image into runs of rows that are small enough to work on at once."""
    rows = max(1, pixels // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def opponents(rgb: Array) -> tuple[Array, Array, Array]:
    """Return f(Y), f(X) - f(Y) and f(Y) - f(Z): L, a and b but for their gains and offsets."""
    red, green, blue = (_LINEAR_LIGHT.take(rgb[..., channel], mode="wrap") for channel in range(3))
    half = 1 << (XYZ_SHIFT - 1)
    x, y, z = (
        _LAB_CURVE.take((r * red + g * green + b * blue + half) >> XYZ_SHIFT, mode="wrap")
        for r, g, b in XYZ_MATRIX
    )
    return y, x - y, y - z


def fixed_lab(rgb: Array) -> list[Array]:
    """Return L, a + 128 and b + 128 as int32 planes, in steps of 1 / LAB_UNITS."""
    half = 1 << (CURVE_BITS - 1)
    return [
        ((plane * (gain * LAB_UNITS) + half) >> CURVE_BITS) + offset * LAB_UNITS
        for plane, gain, offset in zip(opponents(rgb), LAB_GAINS, LAB_OFFSETS, strict=True)
    ]
