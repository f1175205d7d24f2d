"""The argument and the return value of every image decoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray
from PIL import ExifTags, Image

from gpu_saliency.core.arrays import MAX_SIDE
from gpu_saliency.io.formats import ImageError

Size: TypeAlias = tuple[int, int]
# (H, W, 1 to 4) at the file's own depth, or a Pillow image in mode L, LA, RGB, RGBX or RGBA.
Picture: TypeAlias = NDArray[Any] | Image.Image

TRUNCATED = "it ends before its last pixel"
ZEROED = "a run of zeros stands in place of pixels"


class DecodeRequest(NamedTuple):
    """The arguments of `read_image`, and which page of a TIFF to read."""

    max_pixels: int
    exif: bool = True
    max_size: int | None = None
    min_size: Size | None = None
    page: int = 0

    def check(self, width: int, height: int) -> None:
        """Refuse a size from the header, before any pixel is decoded."""
        if width * height > self.max_pixels:
            raise ImageError(
                f"too large: {width}x{height} is {width * height:,} pixels, "
                f"and the limit is {self.max_pixels:,}"
            )
        if max(width, height) > MAX_SIDE:
            raise ImageError(
                f"too large: {width}x{height}, and a side is at most {MAX_SIDE:,} pixels"
            )
        if min(width, height) == 0:
            raise ImageError(f"the image is empty: {width}x{height} pixels")

    def orientation(self, info: Mapping[Any, Any]) -> int:
        """Return the EXIF orientation, 1 to 8, from metadata in the form of Pillow's `info`."""
        if not (self.exif and info.keys() & {"exif", "xmp", "Raw profile type exif"}):
            return 1
        carrier = Image.Image()
        carrier.info = dict(info)
        try:
            return checked_orientation(carrier.getexif().get(ExifTags.Base.Orientation))
        except Exception:  # Like image viewers, treat broken metadata as no rotation.
            return 1


@dataclass(frozen=True, eq=False)
class StoredImage:
    """A file's picture, before it is rotated, resized or converted to 8 bits."""

    picture: Picture
    size: Size  # The width and height in the file, before any `reduction`.
    orientation: int
    info: Mapping[Any, Any]  # Metadata under Pillow's keys, such as "icc_profile" and "dpi"
    reduction: int = 1  # A JPEG may be decoded this many times smaller than `size`.

    def dpi(self) -> tuple[float, float] | None:
        """Return the resolution that the format's own field states, or else that of its EXIF."""
        if (stated := self.info.get("dpi")) or "exif" not in self.info:
            return stated
        try:
            tags, names = Image.Exif(), ExifTags.Base
            tags.load(self.info["exif"])
            unit = tags.get(names.ResolutionUnit, 2)
            return dots_per_inch(unit, tags[names.XResolution], tags[names.YResolution])
        except Exception:  # Pillow raises almost any type on broken EXIF data.
            return None


def dots_per_inch(exif_unit: int, across: float, down: float) -> tuple[float, float] | None:
    scale = {2: 1.0, 3: 2.54}.get(exif_unit)
    return None if scale is None else (across * scale, down * scale)


def checked_orientation(value: Any) -> int:
    return int(value) if value in range(1, 9) else 1


def fit_size(size: Size, max_size: int | None) -> Size:
    """Scale a size down, if need be, so that its longer side is ``max_size``."""
    longer = max(size)
    if max_size is None or longer <= max_size:
        return size
    width, height = (max(1, round(side * int(max_size) / longer)) for side in size)
    return width, height
