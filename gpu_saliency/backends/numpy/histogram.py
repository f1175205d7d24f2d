"""The Lab histogram with its spatial moments (section 4.1 of FASA)."""

import numpy as np

from gpu_saliency.backends.constants import BIN_SHIFT
from gpu_saliency.backends.numpy.color import opponents, strips
from gpu_saliency.backends.tables import Batch, Histogram
from gpu_saliency.core.arrays import Array


def histogram(batch: Batch, bins: int) -> Histogram:
    ranges = np.empty((len(batch), 2, 3), np.int32)
    sums = np.zeros((len(batch), 5, bins**3), np.int64)
    pixel_bins = np.empty(batch.pixel_count, np.uint16)
    for index in range(len(batch)):
        image = batch.image(index)
        height, width, _ = image.shape
        planes = np.empty((3, height, width), np.int32)
        parts = list(strips(height, width))
        for rows in parts:
            planes[0, rows], planes[1, rows], planes[2, rows] = opponents(image[rows])
        ranges[index] = planes.min(axis=(1, 2)), planes.max(axis=(1, 2))
        places = _complex_positions(parts[0].stop, width)
        for rows in parts:
            found = _bin_of(planes[:, rows], ranges[index], bins)
            batch.plane(pixel_bins, index)[rows] = found
            sums[index] += _moments(found, places, rows.start, bins**3)
    return Histogram(bins, ranges, sums, pixel_bins)


def _bin_of(planes: Array, ranges: Array, bins: int) -> Array:
    lightness, a, b = (
        ((plane - low) * ((bins << BIN_SHIFT) // (high - low + 1))) >> BIN_SHIFT
        for plane, (low, high) in zip(planes, ranges.T.tolist(), strict=True)
    )
    return (lightness * bins + a) * bins + b


def _complex_positions(height: int, width: int) -> tuple[Array, Array]:
    """Return x + iy and x^2 + iy^2 in a strip, so that one complex sum gives two moments."""
    x, y = np.arange(width), np.arange(height)[:, None]
    return (x + 1j * y).ravel(), (x * x + 1j * y * y).ravel()


def _moments(found: Array, places: tuple[Array, Array], top: int, count: int) -> Array:
    """Sum 1, x, y, x^2 and y^2 by bin. A strip's sums are small enough to be exact in float64."""
    flat, sums = found.ravel().astype(np.intp), np.zeros((2, count), complex)
    for total, weights in zip(sums, places, strict=True):
        np.add.at(total, flat, weights[: len(flat)])
    pixels = np.bincount(flat, None, count)
    (x, xx), (y, yy) = sums.real.astype(np.int64), sums.imag.astype(np.int64)
    return np.array([pixels, x, y + top * pixels, xx, yy + top * (2 * y + top * pixels)])
