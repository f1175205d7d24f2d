"""What goes behind a cutout: a colour, an image, or the photo's own background out of focus."""

import math
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageOps

from gpu_saliency.core.checks import checked_number
from gpu_saliency.core.samples import prefixed
from gpu_saliency.core.types import AnyImage
from gpu_saliency.engine.loading import ReadOptions, is_one_file, load_one
from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.io.formats import MissingImageError
from gpu_saliency.results import crops
from gpu_saliency.results.drawing import Pixels

BLUR = "blur"
_BLUR_SIGMA = 0.015  # as a fraction of the image's longer side
_REDUCED_SIGMA = 3  # The blur is computed on a copy so small that its sigma is this many pixels.


class Background:
    """A checked `background` of `Result.cutout`. An image is decoded once, and fitted once a size.

    Examples
    --------
    >>> cutout = np.array([[[0, 0, 0, 0], [9, 9, 9, 255]]], np.uint8)
    >>> Background("#ff8000").composite(cutout, cutout, (0, 0, 2, 1)).tolist()
    [[[255, 128, 0], [9, 9, 9]]]
    """

    def __init__(self, given: object, channel_axis: int = -1) -> None:
        self._is_blur = isinstance(given, str) and given == BLUR
        self._color = None if self._is_blur else _as_color(given)
        self.is_image = not (self._is_blur or self._color)
        if self.is_image:
            self._picture = self._fitted = _as_picture(given, channel_axis)

    def composite(self, cutout: Pixels, image: Pixels, window: crops.Box) -> Pixels:
        """Return a window of the RGBA cutout of `image`, over this background, as RGB."""
        x0, y0, x1, y1 = window
        subject = to_pillow(cutout[y0:y1, x0:x1])
        if self._is_blur:
            canvas = _blurred(image, cutout).crop(window)
        elif self.is_image:
            canvas = self._covering(subject.size).copy()
        else:
            canvas = Image.new("RGB", subject.size, self._color)
        canvas.paste(subject, mask=subject)
        return np.array(canvas)

    def _covering(self, size: crops.Size) -> Image.Image:
        fitted = self._fitted  # Another thread may replace the attribute meanwhile.
        if fitted.size != size:
            fitted = self._fitted = ImageOps.fit(self._picture, size)
        return fitted


BackgroundLike: TypeAlias = str | tuple[int, int, int] | AnyImage | Background


def _blurred(image: Pixels, cutout: Pixels) -> Image.Image:
    """Blur what a cutout leaves of its image, so that the subject's colours make no halo.

    This is normalised convolution: the blur of the weighted colours over the blur of the weights.
    """
    from scipy import ndimage

    picture, weights = to_pillow(image), 255 - cutout[..., 3]
    if picture.has_transparency_data:
        weights = image[..., -1] - cutout[..., 3]
    picture = picture.convert("RGB")
    picture.putalpha(to_pillow(weights))
    sigma = _BLUR_SIGMA * max(picture.size)
    factor = math.ceil(sigma / _REDUCED_SIGMA)
    weighted = np.asarray(picture.convert("RGBa").reduce(factor), np.float32)
    # Adding a trace of white settles the colour where no background is in reach.
    sums: NDArray[Any] = ndimage.gaussian_filter(weighted, sigma / factor, axes=(0, 1)) + 1e-3
    small = to_pillow(np.rint(255 * sums[..., :3] / sums[..., 3:]).astype(np.uint8))
    box = 0, 0, picture.width / factor, picture.height / factor
    return small.resize(picture.size, Image.Resampling.BILINEAR, box)


def _as_color(given: object) -> tuple[int, ...] | None:
    levels: tuple[int, ...] | None = None
    if isinstance(given, str):
        with suppress(ValueError):
            levels = ImageColor.getrgb(given)
    elif isinstance(given, tuple | list) or (isinstance(given, np.ndarray) and given.ndim == 1):
        levels = tuple(checked_number("Each channel of background", v, int, 0, 255) for v in given)
    if levels is not None and (len(levels) != 3 or max(levels) > 255):
        raise ValueError(
            f"background is an opaque colour, with three channels from 0 to 255, not {given!r}."
        )
    return levels


def _as_picture(given: object, channel_axis: int) -> Image.Image:
    """Load an image as RGB, with white behind its transparent parts."""
    choices = f'background is a colour such as "white" or "#f4f1ea", "{BLUR}", or an image'
    if not (is_one_file(given) or hasattr(given, "shape")):
        raise TypeError(f"{choices}, not {given!r}.")
    try:
        picture = to_pillow(crops.host_output(load_one(given, ReadOptions(channel_axis))))
    except MissingImageError as error:
        raise prefixed(error, choices) from None
    except (TypeError, ValueError) as error:
        raise prefixed(error, "background") from None
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
