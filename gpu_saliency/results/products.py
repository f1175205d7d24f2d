"""The pictures, called products, that `run` can save for an image, and `video` for each frame.

Each kind is one entry of `PRODUCTS`, and `Cutout` holds the cutout's options. An image can have
several crops, so a `Crop` puts its options in its key, such as "crop_16x9_320px_jpg". A key names
a product in a manifest.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.numpy.color import strips
from gpu_saliency.core.samples import Metadata
from gpu_saliency.io import storage
from gpu_saliency.io.digests import checksum
from gpu_saliency.io.encoders import encode_picture
from gpu_saliency.results import crops, drawing
from gpu_saliency.results.backgrounds import Background
from gpu_saliency.results.drawing import Pixels
from gpu_saliency.results.masks import levels
from gpu_saliency.results.result import Result


class Cutout(NamedTuple):
    """How to save cutouts. It is small, so that it can go to workers and into a manifest."""

    background: str | None = None  # a colour, "blur", or an image's absolute path
    trim: bool = False
    checksum: int | None = None  # the CRC-32 of that image, by which a rerun sees that it changed

    @classmethod
    def checked(cls, background: str | None, trim: bool = False) -> "Cutout":
        if background is None or not _opened(background).is_image:
            return cls(background, trim)
        path = storage.absolute(background)
        return cls(path, trim, checksum(storage.at(path).blocks()).crc32)

    def draw(self, result: Result) -> Pixels:
        """Return RGBA, or RGB if there is a background."""
        return result.cutout(trim=self.trim, background=_background_of(self))


@functools.lru_cache(2)
def _background_of(cutout: Cutout) -> Background | None:
    """Decode a background image once in each process, and not for each photo or frame."""
    return None if cutout.background is None else _opened(cutout.background)


def _opened(background: str) -> Background:
    # A URL would have to be recorded with its secrets, for a rerun to read it again.
    if storage.at(storage.absolute(background)).is_remote:
        raise ValueError("--background takes an image on a disk. Download it first.")
    return Background(background)


def _levels_in_strips(saliency_map: NDArray[Any]) -> Pixels:
    """Strips of rows fit the processor's cache, which halves the time for a large map."""
    if saliency_map.dtype == np.uint8:
        return saliency_map
    grey = np.empty(saliency_map.shape, np.uint8)
    for rows in strips(*saliency_map.shape):
        grey[rows] = levels(saliency_map[rows])
    return grey


class Product(NamedTuple):
    draw: Callable[[Result, Cutout], Pixels]
    keeps_metadata: bool = False  # whether its file gets the input's colour profile and dpi


PRODUCTS = {
    "map": Product(lambda result, _: _levels_in_strips(result.map)),
    "mask": Product(lambda result, _: result.mask() * np.uint8(255)),
    "cutout": Product(lambda result, cutout: cutout.draw(result), keeps_metadata=True),
    "overlay": Product(
        lambda result, _: drawing.overlay(result.sample.pixels, result.map, result.objects)
    ),
}
PLAIN_CUTOUT = Cutout()
KINDS = (*PRODUCTS, "crop")

_NUMBER = r"[1-9][0-9]{0,8}"
_CROP_KEY = re.compile(
    rf"crop_({_NUMBER})x({_NUMBER})(?:_({_NUMBER})px)?(?:_m(0|{_NUMBER}))?(_pad)?_(jpg|webp|png)"
)


@dataclass(frozen=True)
class Crop:
    """One crop to save.

    Examples
    --------
    >>> crop = Crop(Fraction(16, 9), size=320, margin=0.1)
    >>> crop.key, suffix(crop.key), Crop.of(crop.key) == crop
    ('crop_16x9_320px_m10_jpg', '.crop_16x9_320px_m10.jpg', True)
    """

    aspect: Fraction = Fraction(1)
    size: int | None = None  # the longer side in pixels; None does not resize
    margin: float | None = None  # a multiple of 0.01; None takes the largest window
    extension: str = "jpg"
    pad: bool = False

    @property
    def key(self) -> str:
        size = "" if self.size is None else f"_{self.size}px"
        margin = "" if self.margin is None else f"_m{round(self.margin * 100)}"
        shape = f"{self.aspect.numerator}x{self.aspect.denominator}"
        return f"crop_{shape}{size}{margin}{'_pad' * self.pad}_{self.extension}"

    def window(self, result: Result) -> crops.Box:
        return result.crop_box(float(self.aspect), margin=self.margin, pad=self.pad)

    @classmethod
    def of(cls, key: str) -> "Crop":
        if not (found := _CROP_KEY.fullmatch(key)):
            raise ValueError(f"{key!r} names no output that this version can make.")
        width, height, size, margin, pad, extension = found.groups()
        return cls(
            Fraction(int(width), int(height)),
            int(size) if size else None,
            int(margin) / 100 if margin else None,
            extension,
            bool(pad),
        )


def sorted_keys(keys: Collection[str]) -> tuple[str, ...]:
    """Fix the order, so that a shard has the same bytes however --save was written."""
    return (*(key for key in PRODUCTS if key in keys), *sorted(set(keys) - PRODUCTS.keys()))


def is_key(text: str) -> bool:
    return text in PRODUCTS or _CROP_KEY.fullmatch(text) is not None


def suffix(key: str) -> str:
    """Return what follows an input's name in the name of a product's file."""
    if key in PRODUCTS:
        return ".png" if key == "map" else f".{key}.png"
    extension = Crop.of(key).extension
    return f".{key.removesuffix(f'_{extension}')}.{extension}"


def least_size(keys: Iterable[str]) -> tuple[int, int] | None:
    """Return the smallest size to decode an image at for these products, or None for full size.

    Examples
    --------
    >>> least_size(["crop_1x1_512px_jpg", "crop_2x1_800px_png"]), least_size(["map"])
    ((800, 512), None)
    """
    sizes = []
    for key in keys:
        if key in PRODUCTS or (crop := Crop.of(key)).size is None or crop.margin is not None:
            return None
        sizes.append(crops.output_size(crop.aspect, crop.size))
    return crops.size_to_read(sizes) if sizes else None


def window(key: str, result: Result) -> crops.Box | None:
    """Return a crop's window, or None for another product."""
    return None if key in PRODUCTS else Crop.of(key).window(result)


def encode(
    key: str, result: Result, mark: str, cutout: Cutout = PLAIN_CUTOUT, box: crops.Box | None = None
) -> bytes:
    """Return the bytes of a product's file.

    `mark` is text that identifies the file as ours. It is embedded in the first 1,024 bytes.
    `box` is a crop's `window`, if the caller already has it.
    """
    metadata = result.sample.metadata
    if product := PRODUCTS.get(key):
        inherited = metadata if product.keeps_metadata else None
        return encode_picture(product.draw(result, cutout), "png", mark, inherited)
    crop = Crop.of(key)
    x0, y0, x1, y1 = box = box or crop.window(result)
    size = None if crop.size is None else crops.output_size(crop.aspect, crop.size)
    pixels = crops.window_pixels(result.sample.output_pixels, box, size, result._backend)
    if size and (dpi := metadata.dpi):  # Scale the dpi, so that the printed size stays the same.
        dpi = dpi[0] * size[0] / (x1 - x0), dpi[1] * size[1] / (y1 - y0)
        metadata = Metadata(metadata.profile, dpi)
    return encode_picture(pixels, crop.extension, mark, metadata)
