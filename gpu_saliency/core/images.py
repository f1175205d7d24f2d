"""A batch of checked images, which hides whether they came as one 4-D array or as a list."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.arrays import (
    UserArray,
    as_image,
    as_images,
    channels_come_first,
    device_index,
    is_tensor,
    like,
    to_host,
)
from gpu_saliency.core.hints import Hints

# One array for each image: a list of them, or one array with a leading axis.
Arrays = Any
_FEW = 8  # A list of up to this many images is quickest to check one by one.


class Images:
    """A list of (H, W, C) arrays or one (N, H, W, C) array, with named planes that go with them.

    A plane, such as seeds or another program's map, is an `Images` of the same length and any size.
    `hints` is empty, or has an entry for each image, in that image's pixels.
    """

    def __init__(
        self,
        arrays: Arrays,
        planes: Mapping[str, "Images"] | None = None,
        hints: Sequence[Hints] = (),
    ) -> None:
        self.arrays, self.hints = arrays, hints
        self.is_stack = not isinstance(arrays, list)
        self.planes = planes or {}
        self.is_alike = self.is_stack or _share_library_and_device(arrays)
        distinct = self.blocks[:1] if self.is_alike else self.blocks
        self._on_gpus = [block for block in distinct if device_index(block) is not None]
        self._shapes: NDArray[np.int64] | None = None
        # A preallocated (N, H, W) host array, into which a backend may write the maps directly.
        self.room: NDArray[Any] | None = None

    @classmethod
    def checked(cls, given: Any, channel_axis: int = -1) -> Self:
        """Check and wrap what a user passed: one image, a 4-D batch, a list or a tuple."""
        if getattr(given, "ndim", 0) in (2, 3):
            return cls(as_image(given, channel_axis)[None])
        if (
            not isinstance(given, list | tuple)
            or (shapes := _shapes_if_all_valid(given, channel_axis)) is None
        ):
            return cls(as_images(given, channel_axis))
        if given[0].ndim == 2:
            images = cls([image[:, :, None] for image in given])
        elif channels_come_first(channel_axis, 3):
            to_channels_last = methodcaller(
                "permute" if is_tensor(given[0]) else "transpose", 1, 2, 0
            )
            images = cls(list(map(to_channels_last, given)))
            images._shapes = shapes[:, [1, 2, 0]]
        else:
            images = cls(list(given))
            images._shapes = shapes
        return images

    def with_planes(self, **planes: "Images") -> "Images":
        return Images(self.arrays, {**self.planes, **planes}, self.hints)

    def with_room(self, room: Arrays) -> "Images":
        """Attach an output buffer from `room_for_maps`, which saves copying a stack's maps."""
        if room is None or not self.is_stack:
            return self
        images = self.with_planes()
        images.room = room
        return images

    def __len__(self) -> int:
        return len(self.arrays)

    def __iter__(self) -> Iterator[UserArray]:
        yield from self.arrays

    def __getitem__(self, span: slice) -> "Images":
        if span.start == 0 and span.stop == len(self):
            return self
        planes = {name: plane[span] for name, plane in self.planes.items()}
        part = Images(self.arrays[span], planes, self.hints[span])
        part._shapes = self.shapes[span]
        part.room = None if self.room is None else self.room[span]
        return part

    @property
    def blocks(self) -> list[UserArray]:
        """The arrays themselves: the one stack, or each image."""
        return [self.arrays] if self.is_stack else self.arrays

    @property
    def shapes(self) -> NDArray[np.int64]:
        """The (N, 3) heights, widths and numbers of channels."""
        if self._shapes is None:
            self._shapes = np.empty((len(self), 3), np.int64)
            if self.blocks:
                self._shapes[:] = self.arrays.shape[1:] if self.is_stack else _shapes(self.arrays)
        return self._shapes

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The (N, 2) widths and heights."""
        return self.shapes[:, 1::-1]

    @property
    def on_host(self) -> bool:
        """Whether no image is on a GPU. A plane may be."""
        return not self._on_gpus

    def on_devices(self) -> Iterator[UserArray]:
        """Yield at least one array for each library and GPU that holds an image or a plane."""
        for images in (self, *self.planes.values()):
            yield from images._on_gpus

    def within_reach(self, device: int | None) -> "Images":
        """Copy to the host every array that is on a GPU other than `device`."""
        if all(device_index(block) == device for block in self.on_devices()):
            return self
        blocks = [b if device_index(b) == device else to_host(b) for b in self.blocks]
        planes = {name: plane.within_reach(device) for name, plane in self.planes.items()}
        return Images(blocks[0] if self.is_stack else blocks, planes, self.hints)

    def split(self, flat: UserArray) -> Arrays:
        """View an array with a value for each pixel as (H, W) maps, stacked if the images are."""
        if self.is_stack:
            return flat.reshape(tuple(self.arrays.shape[:3]))
        maps, start = [], 0
        for width, height in self.sizes.tolist():
            maps.append(flat[start : (start := start + width * height)].reshape(height, width))
        return maps

    def room_for_maps(self, dtype: str) -> Arrays:
        """Allocate a host array or a list for all maps, to be filled one chunk at a time."""
        return np.empty(self.arrays.shape[:3], dtype) if self.is_stack else [None] * len(self)

    def join(self, chunks: Sequence[Arrays], xp: Any) -> Arrays:
        """Concatenate the maps of consecutive chunks. `xp` is the backend's array module."""
        if not self.is_stack:
            return [plane for chunk in chunks for plane in chunk]
        return sys.modules["torch"].cat(chunks) if is_tensor(chunks[0]) else xp.concatenate(chunks)


def _shapes_if_all_valid(given: Sequence[Any], channel_axis: int) -> NDArray[np.int64] | None:
    """Return a long list's shapes if every image is valid as it is, and otherwise None.

    To be fast, it fully checks only one image of each dtype and those of extreme shapes.
    """

    def is_valid(example: Any) -> bool:
        try:
            image = as_image(example, channel_axis)
        except (TypeError, ValueError):
            return False
        return type(image) is type(example) and image.dtype == example.dtype

    if len(given) <= _FEW or not (is_valid(given[0]) and _share_library_and_device(given)):
        return None
    if len(set(map(attrgetter("ndim"), given))) > 1:
        return None
    shapes = _shapes(given)
    of_each_type = dict(zip(map(attrgetter("dtype"), given), given, strict=True)).values()
    extremes = (given[index] for index in {*shapes.argmin(axis=0), *shapes.argmax(axis=0)})
    return shapes if all(map(is_valid, chain(of_each_type, extremes))) else None


def _shapes(arrays: Sequence[UserArray]) -> NDArray[np.int64]:
    sides = np.fromiter(chain.from_iterable(map(attrgetter("shape"), arrays)), np.int64)
    return sides.reshape(len(arrays), -1)


def _share_library_and_device(arrays: Sequence[UserArray]) -> bool:
    """This uses `map` because a Python loop over thousands of images would starve a GPU."""
    if len(arrays) < 2:
        return True
    if len(set(map(type, arrays))) > 1:
        return False
    if isinstance(arrays[0], np.ndarray):
        return True
    place = attrgetter("device" if is_tensor(arrays[0]) else "data.device_id")
    return len(set(map(place, arrays))) == 1


def in_form_of(maps: Arrays, given: Any) -> Any:
    """Return maps in the images' form (one, a batch or a list), library and device."""
    if not isinstance(given, list | tuple):
        maps = maps if given.ndim == 4 else maps[0]
        return maps if _share_library_and_device([maps, given]) else like(maps, given)
    if _share_library_and_device([*maps, *given]):
        return maps
    return [like(plane, image) for plane, image in zip(maps, given, strict=True)]
