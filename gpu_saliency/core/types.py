"""The types in the public calls' signatures."""

import os
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar

from numpy.typing import NDArray
from PIL import Image


class AnyArray(Protocol):
    """A NumPy array, a CuPy array or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int: ...


class ImageStruct(TypedDict):
    """An image as Hugging Face `datasets` stores it: a file's bytes, or else its path."""

    bytes: bytes | None
    path: str | None


class ArrayOptions(TypedDict, total=False):
    backend: str
    channel_axis: int


class DetectOptions(ArrayOptions, total=False):
    max_size: int | None
    exif: bool


Box = Sequence[float] | AnyArray
Points = Sequence[Sequence[float]] | AnyArray


class HintedOptions(DetectOptions, total=False):
    box: Box | None
    points: Points | None
    background_points: Points | None


ImageFile = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ImageStruct | Image.Image
)
HostImage = NDArray[Any] | ImageFile
AnyImage = AnyArray | ImageFile

ArrayT = TypeVar("ArrayT", bound=AnyArray)

# The type of a result's arrays. Python 3.11's own TypeVar cannot have a default.
if TYPE_CHECKING:
    import typing_extensions

    Kind = typing_extensions.TypeVar("Kind", default=NDArray[Any], covariant=True)
else:
    Kind = TypeVar("Kind", covariant=True)
