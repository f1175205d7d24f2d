"""Turns any kind of input into a `Sample`, and groups samples into batches."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gpu_saliency.backends import Backend
from gpu_saliency.core import arrays
from gpu_saliency.core.checks import checked_flag
from gpu_saliency.core.depth import stretched_and_unstretched
from gpu_saliency.core.samples import Sample, Source, source_of
from gpu_saliency.io import named
from gpu_saliency.io.images import MAX_PIXELS, check_max_size, fit_size, read_image, shrink
from gpu_saliency.io.named import name_error

_ENCODED = (str, os.PathLike, bytes, bytearray, memoryview)
_MAX_BATCH_IMAGES = 256


@dataclass(frozen=True)
class ReadOptions:
    channel_axis: int = -1
    max_size: int | None = None
    exif: bool = True
    max_pixels: int = MAX_PIXELS
    min_size: tuple[int, int] | None = None  # A JPEG may be decoded smaller, down to this size.

    def __post_init__(self) -> None:
        arrays.channels_come_first(self.channel_axis, 3)
        check_max_size(self.max_size)
        checked_flag("exif", self.exif)


def is_one_file(image: object) -> bool:
    """Say whether this is one path, bytes, open file, {bytes, path} struct or Pillow image."""
    return isinstance(image, (*_ENCODED, io.IOBase, Image.Image)) or _is_struct(image)


def load(image: object, source: Source, options: ReadOptions) -> Sample:
    """Decode a file or copy an array. A bad input gives a sample whose error names `source`."""
    if isinstance(image, Sample):
        return image
    try:
        return _load(image, source, options)
    except (ValueError, TypeError, MemoryError) as error:
        error.__context__ = error.__cause__ = None  # Their tracebacks keep pixels alive.
        return Sample(source, error=name_error(error.with_traceback(None), source))


def load_one(image: object, options: ReadOptions, position: int | None = None) -> Sample:
    """Load an input, and raise its error if it is bad. `position` names it in that error."""
    sample = load(image, source_of(image, position), options)
    if sample.error is not None:
        raise sample.error
    return sample


def snapshot_encoded(image: object) -> object:
    """Turn an open file, a buffer or a struct into a path or bytes, and return all else as is.

    The caller may then close the file or reuse the buffer before the image is decoded.
    """
    if isinstance(image, Mapping) and _is_struct(image):
        image = image["path"] if image["bytes"] is None else image["bytes"]
    if isinstance(image, io.BufferedIOBase | io.RawIOBase):
        return image.read()
    return bytes(image) if isinstance(image, bytearray | memoryview) else image


def _is_struct(image: object) -> bool:
    """Recognise the dict in which Hugging Face `datasets` stores an image."""
    return isinstance(image, Mapping) and image.keys() == {"bytes", "path"}


def _load(given: object, source: Source, options: ReadOptions) -> Sample:
    image: Any = snapshot_encoded(given)
    if isinstance(image, str | os.PathLike):
        image = named.fetch(os.fsdecode(image))
    if isinstance(image, (*_ENCODED, Image.Image)):
        decoded = read_image(
            image,
            exif=options.exif,
            max_size=options.max_size,
            max_pixels=options.max_pixels,
            min_size=options.min_size,
        )
        return Sample(
            source,
            decoded.pixels,
            decoded.full_size,
            has_channel_axis=decoded.pixels.shape[2] > 1,
            metadata=decoded.metadata,
            unstretched=decoded.unstretched,
        )
    if isinstance(image, list | tuple):
        raise TypeError("Expected one image, not a list. Give lists to detect_all.")
    if getattr(image, "ndim", 0) == 4:
        raise ValueError(f"An array of shape {tuple(image.shape)} is a batch: use detect_all.")
    if not hasattr(image, "shape"):
        raise TypeError(
            "Expected an array, a path, bytes, a binary file or a Pillow image, "
            f"not {type(image).__name__}."
        )
    view = arrays.as_image(image, options.channel_axis)
    size = (int(view.shape[1]), int(view.shape[0]))
    unstretched = None
    if fit_size(size, options.max_size) != size:
        host = arrays.to_host(view)
        if host.dtype == np.uint16:
            host, unstretched = stretched_and_unstretched(host)
        pixels = shrink(arrays.to_uint8(host), options.max_size)
        if unstretched is not None:
            unstretched = shrink(unstretched, options.max_size)
    else:
        pixels = arrays.copy(view, "K")
    template = pixels if arrays.is_on_device(pixels) else arrays.like(np.empty(1, np.uint8), image)
    channels_first = arrays.channels_come_first(options.channel_axis, 3)
    return Sample(
        source, pixels, size, template, channels_first, image.ndim == 3, unstretched=unstretched
    )


class BatchBuilder:
    """Collects samples until they are enough for an efficient call to a backend."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.pixels = 0

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        self.pixels += sample.pixel_count

    def is_full(self, backend: Backend) -> bool:
        return self.pixels >= backend.batch_pixels or len(self.samples) >= _MAX_BATCH_IMAGES


def batches(samples: Iterable[Sample], backend: Backend) -> Iterator[list[Sample]]:
    batch = BatchBuilder()
    for sample in samples:
        batch.add(sample)
        if batch.is_full(backend):
            yield batch.samples
            batch = BatchBuilder()
    if batch.samples:
        yield batch.samples
