"""Chooses a crop window from a saliency map, and extracts its pixels."""

import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.backends import host_backend
from gpu_saliency.core import arrays
from gpu_saliency.core.arrays import MAX_SIDE, UserArray
from gpu_saliency.core.checks import checked_number
from gpu_saliency.core.samples import Sample
from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.io.images import MAX_PIXELS
from gpu_saliency.results import masks
from gpu_saliency.results.placement import Profile, Silhouette, extent, window_start

Box = tuple[int, int, int, int]
Size = tuple[int, int]

MAX_OUTPUT_SIDE = 16_383  # WebP's limit.
MAX_MARGIN = 10
_MIN_ANALYSED_SIDE = 256  # Even for a tiny crop, an image is decoded at this size or more.
# Without a margin, a large map is subsampled towards this many pixels before a window is placed.
_SUBSAMPLED_PIXELS = 2**17
_REDUCING_GAP = 2  # Boxes are averaged only down to this many times a crop's size.
_MAX_STRIDE = 3  # A longer stride could skip a small subject, such as a distant bird.


def crop_box(
    saliency_map: UserArray, aspect: float, margin: float | None = None, mask: UserArray = None
) -> Box:
    """Place a window of width / height ``aspect`` on a map's subject.

    Without `margin` the window is the largest that fits. With it, it is the smallest that leaves
    that fraction of the subject's size on each side. The subject is `mask`, or else the pixels
    above half of the map's maximum. The arrays are both NumPy's, or both CuPy's on the current
    device, in which case only their row and column sums are downloaded.

    Examples
    --------
    >>> saliency_map = np.zeros((100, 300), np.float32)
    >>> saliency_map[40:60, 200:220] = 1
    >>> crop_box(saliency_map, 1), crop_box(saliency_map, 1, margin=0.25)
    ((160, 0, 260, 100), (195, 35, 225, 65))
    """
    aspect = checked_aspect(aspect)
    if margin is not None:
        margin = checked_number("margin", margin, float, 0, MAX_MARGIN)
    columns, rows, silhouette = _project(saliency_map, mask)
    height = min(len(rows.subject), len(columns.subject) / aspect)
    if margin is not None and columns.subject.any():
        (left, right), (top, bottom) = (extent(axis.subject) for axis in (columns, rows))
        height = min(height, max((right - left) / aspect, bottom - top) * (1 + 2 * margin))
    width, height = max(1, round(height * aspect)), max(1, round(height))
    x0 = window_start(columns, width, margin)
    y0 = window_start(rows, height, margin, silhouette)
    return x0, y0, x0 + width, y0 + height


def _project(saliency_map: UserArray, mask: UserArray) -> tuple[Profile, Profile, Silhouette]:
    """Return the column profile, the row profile and the silhouette of a map.

    The sums are of integers, so that every device gives the same window.
    """
    height, width = saliency_map.shape
    stride = min(max(1, math.isqrt(height * width // _SUBSAMPLED_PIXELS)), _MAX_STRIDE)
    stride = stride if mask is None else 1
    grey = masks.levels(saliency_map[::stride, ::stride])
    half_max = grey.max() // 2
    squares = np.square(grey.astype(np.uint16))
    fourth_powers = np.square((squares >> 8) + 1) * (grey > half_max if mask is None else mask)
    # A pixel covers the silhouette fully from half of the maximum, and not at all under a quarter.
    coverage = np.minimum(grey, half_max) * (grey > half_max // 2)
    columns = [plane.sum(axis=0, dtype=np.uint32) for plane in (squares, fourth_powers)]
    column_weights = (columns[1] // (columns[1].max() // 255 + 1)).astype(np.uint16)
    planes = squares, fourth_powers, coverage, coverage * column_weights
    rows = [plane.sum(axis=1, dtype=np.uint32) for plane in planes]

    # One array means one download from a GPU.
    sums = arrays.to_host(np.concatenate([*columns, *rows, half_max.astype(np.uint32).reshape(1)]))
    by_column, by_row, [full_coverage] = np.split(sums.astype(float), [2 * grey.shape[1], -1])
    by_column = by_column.reshape(2, -1).repeat(stride, axis=1)[:, :width]
    saliency, subject, widths, body = by_row.reshape(4, -1).repeat(stride, axis=1)[:, :height]
    silhouette = Silhouette(widths * stride / max(full_coverage, 1), body)
    return Profile(*by_column), Profile(saliency, subject), silhouette


def extract_window(sample: Sample, box: Box, size: Size | None, backend: str) -> UserArray:
    """Copy a window, resized to `size` if given, in the input's layout, library and device."""
    # Convert to 8 bits before cropping, since the scale depends on the whole image.
    image = sample.output_pixels if size is None else host_output(sample)
    window = window_pixels(image, box, size, backend)
    window = in_input_layout(sample, window) if sample.has_channel_axis else window[..., 0]
    return arrays.like(arrays.copy(window, "C"), sample.template)


def window_pixels(image: UserArray, box: Box, size: Size | None, backend: str) -> UserArray:
    """Return a window of (H, W, C) pixels, padded where it leaves them. It may be a view."""
    left, top, right, bottom = box
    x0, y0, x1, y1 = inside = visible_part(box, image.shape)
    visible = image[y0:y1, x0:x1]
    if inside == box:
        return visible if size is None else resized(visible, size, backend)
    # Only the visible part is resized, since the whole window may be vast.
    image, visible = arrays.to_host(image), arrays.to_host(visible)
    width, height = size or (right - left, bottom - top)
    across, down = width / (right - left), height / (bottom - top)
    x, y = min(round((x0 - left) * across), width - 1), min(round((y0 - top) * down), height - 1)
    if size is not None:
        end_x, end_y = round((x1 - left) * across), round((y1 - top) * down)
        visible = resized(visible, (max(end_x - x, 1), max(end_y - y, 1)), backend)
    canvas = _blank_canvas(image, width, height)
    canvas[y : y + visible.shape[0], x : x + visible.shape[1]] = visible
    return canvas


def visible_part(box: Box, shape: tuple[int, ...]) -> Box:
    """Return the part of a window that lies in an image of this (H, W, ...) shape."""
    x0, y0, x1, y1 = box
    return max(x0, 0), max(y0, 0), min(x1, shape[1]), min(y1, shape[0])


def _blank_canvas(image: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """Return a picture in the median colour of an image's border."""
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise ValueError(
            f"The padded crop would be {width}x{height}, but the limits are {MAX_SIDE:,} a side "
            f"and {MAX_PIXELS:,} pixels. Give it a size."
        )
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    row = np.tile(np.sort(border, axis=0)[len(border) // 2], (1, width, 1))
    return row.repeat(height, axis=0)


def host_output(sample: Sample) -> NDArray[np.uint8]:
    """Return the 8-bit pixels that cutouts and crops are made of, at the input's own brightness."""
    return arrays.to_uint8(arrays.to_host(sample.output_pixels), keep_brightness=True)


def in_input_layout(sample: Sample, pixels: UserArray) -> UserArray:
    """Move the channels of (H, W, C) pixels to the front if the input had them there."""
    return pixels.swapaxes(0, 2).swapaxes(1, 2) if sample.channels_first else pixels


def checked_aspect(aspect: float) -> float:
    if isinstance(aspect, bool) or not isinstance(aspect, numbers.Real):
        raise TypeError(f"aspect is a number, width / height, such as 16 / 9, not {aspect!r}.")
    if not 0 < aspect < math.inf:
        raise ValueError(f"aspect is width / height, so it is positive and finite, not {aspect}.")
    return aspect


def output_size(aspect: float | Fraction, longer: int) -> Size:
    longer = checked_number("size", longer, int, 1, MAX_OUTPUT_SIDE)
    shorter = max(1, round(longer / aspect if aspect >= 1 else longer * aspect))
    return (longer, shorter) if aspect >= 1 else (shorter, longer)


def size_to_read(sizes: Sequence[Size]) -> Size:
    """Return the smallest size to decode an image at, so that no crop of `sizes` is enlarged."""
    width, height = (max(_MIN_ANALYSED_SIDE, *sides) for sides in zip(*sizes, strict=True))
    return width, height


def resized(pixels: NDArray[np.uint8], size: Size, backend: str) -> NDArray[np.uint8]:
    """Resize by the bicubic filter. `backend` names the one that analysed the image."""
    (height, width, channels), bicubic = pixels.shape, Image.Resampling.BICUBIC
    if channels == 3 and max(width / size[0], height / size[1]) < 2 * _REDUCING_GAP:
        resampled: NDArray[np.uint8] = host_backend(backend).resample(pixels, size, bicubic)
        return resampled
    # Pillow also weights colours by alpha, and first averages boxes of pixels where there are many.
    picture = to_pillow(pixels).resize(size, bicubic, reducing_gap=_REDUCING_GAP)
    return np.atleast_3d(np.asarray(picture))
