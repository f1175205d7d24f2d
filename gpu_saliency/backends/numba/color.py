"""sRGB to CIE Lab (D65) in fixed point."""

from typing import Any

import numpy as np

from gpu_saliency.backends.constants import (
    CURVE_BITS,
    LAB_CURVE,
    LAB_GAINS,
    LAB_UNITS,
    LINEAR_LIGHT,
    XYZ_MATRIX,
    XYZ_SHIFT,
)
from gpu_saliency.backends.numba.compiler import inlined
from gpu_saliency.backends.numba.lanes import keep_scalar, load, spread
from gpu_saliency.backends.numpy.color import LAB_OFFSETS
from gpu_saliency.core.arrays import Array

COLOR_LANES = 16  # pixels converted at once. Rows of pixels are padded by this much.
FIXED_OFFSETS = LAB_OFFSETS * LAB_UNITS
_FIXED_GAINS = LAB_GAINS * LAB_UNITS

# These tables give each RGB level's part of X, Y and Z. X and Y share a word, to save look-ups.
_SHARES = XYZ_MATRIX[:, :, None].astype(np.uint64) * LINEAR_LIGHT
_SHARES[:, 0] += 1 << (XYZ_SHIFT - 1)
_RED_XY, _GREEN_XY, _BLUE_XY = _SHARES[0] | _SHARES[1] << 32
_RED_Z, _GREEN_Z, _BLUE_Z = _SHARES[2].astype(np.uint32)


@inlined
def apply_curves(rgb: Array, start: int, count: int, curves: Array, first: int) -> None:
    """Put f(X), f(Y) and f(Z) of the pixels from `start` in three rows, from column `first`."""
    for pixel in range(count):
        keep_scalar()
        red = rgb[np.uintp(3 * (start + pixel))]
        green = rgb[np.uintp(3 * (start + pixel) + 1)]
        blue = rgb[np.uintp(3 * (start + pixel) + 2)]
        xy = _RED_XY[red] + _GREEN_XY[green] + _BLUE_XY[blue]
        z = _RED_Z[red] + _GREEN_Z[green] + _BLUE_Z[blue]
        curves[0, np.uintp(first + pixel)] = LAB_CURVE[np.uint32(xy) >> XYZ_SHIFT]
        curves[1, np.uintp(first + pixel)] = LAB_CURVE[xy >> (32 + XYZ_SHIFT)]
        curves[2, np.uintp(first + pixel)] = LAB_CURVE[np.uint32(z) >> XYZ_SHIFT]


@inlined
def opponents(curves: Array, first: int) -> tuple[Any, Any, Any]:
    """Return lanes of f(Y), f(X) - f(Y) and f(Y) - f(Z)."""
    x = spread(load(curves, (0, first), COLOR_LANES), np.int32, COLOR_LANES)
    y = spread(load(curves, (1, first), COLOR_LANES), np.int32, COLOR_LANES)
    z = spread(load(curves, (2, first), COLOR_LANES), np.int32, COLOR_LANES)
    return y, x - y, y - z


@inlined
def fixed_lab(curves: Array, first: int) -> tuple[Any, Any, Any]:
    """Return lanes of L, a and b in fixed point, without `FIXED_OFFSETS` added."""
    (lightness, a, b), half = opponents(curves, first), 1 << (CURVE_BITS - 1)
    return (
        (lightness * _FIXED_GAINS[0] + half) >> CURVE_BITS,
        (a * _FIXED_GAINS[1] + half) >> CURVE_BITS,
        (b * _FIXED_GAINS[2] + half) >> CURVE_BITS,
    )
