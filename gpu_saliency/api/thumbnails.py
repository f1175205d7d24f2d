"""``thumbnail``: the best window of an image, at a given width and height."""

import dataclasses
import math
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import get_backend
from gpu_saliency.core import arrays
from gpu_saliency.core.checks import checked_number
from gpu_saliency.core.samples import Sample, source_of
from gpu_saliency.core.types import AnyImage, ArrayOptions, ArrayT, HostImage
from gpu_saliency.engine.loading import ReadOptions, load, snapshot_encoded
from gpu_saliency.io.images import shrink
from gpu_saliency.methods import DEFAULT_METHOD, MethodLike, get_method
from gpu_saliency.results import crops
from gpu_saliency.results.crops import Box, Size
from gpu_saliency.results.result import results_of

_MAX_ANALYSED_SIDE = 1024  # A larger image is shrunk for analysis: its window would be no better.


class ThumbnailOptions(ArrayOptions, total=False):
    margin: float | None
    pad: bool
    exif: bool


# fmt: off
@overload
def thumbnail(image: HostImage, size: Size, method: MethodLike = ...,
              **options: Unpack[ThumbnailOptions]) -> NDArray[Any]: ...
@overload
def thumbnail(image: ArrayT, size: Size, method: MethodLike = ...,
              **options: Unpack[ThumbnailOptions]) -> ArrayT: ...
# fmt: on
def thumbnail(
    image: AnyImage,
    size: Size,
    method: MethodLike = DEFAULT_METHOD,
    *,
    margin: float | None = None,
    pad: bool = False,
    backend: str = "auto",
    channel_axis: int = -1,
    exif: bool = True,
) -> Any:
    """Crop an image to its subject, and resize it. A JPEG is decoded no larger than it must be.

    Parameters
    ----------
    image, method, backend, channel_axis, exif
        As for `detect`.
    size : (int, int)
        The thumbnail's width and height. A smaller image is enlarged.
    margin : float, optional
        Zoom to the subject, as `Result.crop_box` does.
    pad : bool
        Extend the canvas instead of cutting the subject, as `Result.crop` does.

    Returns
    -------
    (height, width, C) uint8 array
        With the input's channels, layout, array library and device. NumPy for a file.

    Examples
    --------
    >>> gs.thumbnail(data.coffee(), (160, 90)).shape
    (90, 160, 3)
    """
    size, parameters = _checked_size(size), get_method(method)
    options, chosen = ReadOptions(channel_axis, None, exif), get_backend(backend, like=image)
    source, content = source_of(image), snapshot_encoded(image)

    def read(min_size: Size) -> Sample:
        sample = load(content, source, dataclasses.replace(options, min_size=min_size))
        if sample.error is not None:
            raise sample.error
        return sample

    sample = read(crops.size_to_read([size]))
    [result] = results_of([_shrunk_for_analysis(sample)], parameters, chosen, "uint8")
    box = result.crop_box(size[0] / size[1], margin=margin, pad=pad)
    analysed = result.sample.pixels.shape[:2]
    if margin is not None and sample.pixel_count < math.prod(sample.full_size):
        # The window is zoomed in, so decode the file again, large enough for it to fill `size`.
        x0, y0, x1, y1 = box
        sample = read((size[0] * analysed[1] // (x1 - x0), size[1] * analysed[0] // (y1 - y0)))
    return crops.extract_window(
        sample, _rescale_box(box, analysed, sample.pixels.shape[:2], size), size, chosen.name
    )


def _shrunk_for_analysis(sample: Sample) -> Sample:
    pixels = sample.pixels
    if arrays.is_on_device(pixels) or max(pixels.shape) <= _MAX_ANALYSED_SIDE:
        return sample
    return dataclasses.replace(sample, pixels=shrink(arrays.to_uint8(pixels), _MAX_ANALYSED_SIDE))


def _rescale_box(box: Box, old: tuple[int, ...], new: tuple[int, ...], size: Size) -> Box:
    """Map a window from an image of (H, W) `old` to the same image at `new`.

    Its aspect is taken anew from `size`, so that the rounding of its sides is not magnified.
    """
    if old == new:
        return box
    x0, y0, x1, y1 = np.multiply(box, np.tile(np.divide(new, old)[::-1], 2))
    if crops.visible_part(box, old) != box:  # It is padded, so the image does not confine it.
        return round(x0), round(y0), round(x1), round(y1)
    scale = min(max((x1 - x0) / size[0], (y1 - y0) / size[1]), new[1] / size[0], new[0] / size[1])
    width, height = (max(1, round(side * scale)) for side in size)
    left = min(max(0, round((x0 + x1 - width) / 2)), new[1] - width)
    top = min(max(0, round((y0 + y1 - height) / 2)), new[0] - height)
    return left, top, left + width, top + height


def _checked_size(size: object) -> Size:
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise TypeError(f"size is a width and a height, such as (512, 512), not {size!r}.")
    width, height = (
        checked_number("Each side of size", side, int, 1, crops.MAX_OUTPUT_SIDE) for side in size
    )
    return width, height
