"""One loaded input, and where it came from."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from gpu_saliency.core.arrays import UserArray
from gpu_saliency.core.hints import Hints

# A path as it was given, a position in a stream, or nothing.
Source = str | os.PathLike[str] | int | None


class Metadata(NamedTuple):
    """The metadata that crops and cutouts inherit from their image file."""

    profile: bytes | None = None  # an ICC profile that describes the decoded pixels
    dpi: tuple[float, float] | None = None  # across and down, of the decoded pixels


@dataclass(frozen=True, eq=False)
class Sample:
    """A private copy of an input's pixels, or the error that prevented loading it."""

    source: Source
    pixels: UserArray = None  # (H, W, C), NumPy or on a device
    full_size: tuple[int, int] = (0, 0)  # The width and height before any shrinking.
    template: UserArray = None  # Results take this array's library and device. None means NumPy.
    channels_first: bool = False
    has_channel_axis: bool = True
    metadata: Metadata = Metadata()  # noqa: RUF009
    error: Exception | None = None
    unstretched: UserArray = None  # Set if `pixels` were deep, and got stretched for analysis.
    hints: Hints = Hints()  # in the coordinates of `full_size`  # noqa: RUF009

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `pixels`."""
        return int(self.pixels.shape[1]), int(self.pixels.shape[0])

    @property
    def output_pixels(self) -> UserArray:
        """The pixels that crops and cutouts are made from."""
        return self.pixels if self.unstretched is None else self.unstretched

    @property
    def pixel_count(self) -> int:
        return 0 if self.pixels is None else int(self.pixels.shape[0] * self.pixels.shape[1])


def source_of(image: object, position: int | None = None) -> Source:
    return image if isinstance(image, str | os.PathLike) else position


def prefixed(error: Exception, prefix: str) -> Exception:
    # NumPy's own MemoryError cannot be made from a message.
    renamed = (MemoryError if isinstance(error, MemoryError) else type(error))(f"{prefix}: {error}")
    renamed.__cause__ = error.__cause__
    return renamed
