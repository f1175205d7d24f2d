"""``detect`` and ``detect_all``: any input in, a Result out."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Unpack, overload

from gpu_saliency.api.readahead import ReadAhead
from gpu_saliency.backends import get_backend
from gpu_saliency.core import arrays
from gpu_saliency.core.hints import Hints
from gpu_saliency.core.types import (
    AnyImage,
    ArrayT,
    Box,
    DetectOptions,
    HintedOptions,
    HostImage,
    Points,
)
from gpu_saliency.engine.loading import ReadOptions, is_one_file, load_one
from gpu_saliency.methods import DEFAULT_METHOD, MethodLike, get_method
from gpu_saliency.results.analysis import check_hints_suit
from gpu_saliency.results.result import Result, result_of

_Errors = Literal["raise", "yield"]


@overload
def detect(
    image: HostImage, method: MethodLike = ..., **options: Unpack[HintedOptions]
) -> Result: ...
@overload
def detect(
    image: ArrayT, method: MethodLike = ..., **options: Unpack[HintedOptions]
) -> Result[ArrayT]: ...
def detect(
    image: AnyImage,
    method: MethodLike = DEFAULT_METHOD,
    *,
    box: Box | None = None,
    points: Points | None = None,
    background_points: Points | None = None,
    backend: str = "auto",
    channel_axis: int = -1,
    max_size: int | None = None,
    exif: bool = True,
) -> Result[Any]:
    """Find the salient objects in one image.

    Parameters
    ----------
    image : array, path, bytes, binary file, {bytes, path} struct or Pillow image
        An array is (H, W) or (H, W, C) with 1 to 4 channels, in NumPy, CuPy or torch, and holds
        uint8, uint16, bool, or floats in [0, 1]. Bytes are the content of an image file.
    method : str, Method or function
        As for `saliency`.
    box : (x0, y0, x1, y1), optional
        Find the subject in this box, as one object. Hints are in the pixels of the upright input,
        whatever ``max_size`` is.
    points, background_points : list of (x, y), optional
        Points on the subject, and points off it. Only ``"precise"`` takes them.
    backend : str
        ``auto``, ``cuda``, ``cuda:N``, ``numba`` or ``numpy``.
    channel_axis : int
        -3 for an array whose channels come first.
    max_size : int, optional
        First shrink the image, on the CPU, so that its longer side is at most this. The map, the
        objects and the pictures are then those of the smaller image.
    exif : bool
        Turn a file upright by its orientation tag. False keeps the pixels as stored.

    Returns
    -------
    Result

    Raises
    ------
    ImageError
        If a file cannot be read.
    ValueError
        If a hint lies outside the image.

    Examples
    --------
    >>> result = gs.detect(data.coffee(), "fasa", max_size=300)
    >>> result.map.shape, result.full_size
    ((200, 300), (600, 400))
    """
    parameters = get_method(method)
    options = ReadOptions(channel_axis, max_size, exif)
    chosen = get_backend(backend, like=image)
    hints = Hints.checked(box, points, background_points)
    check_hints_suit(hints, parameters)
    return result_of(dataclasses.replace(load_one(image, options), hints=hints), parameters, chosen)


# fmt: off
@overload
def detect_all(images: Iterable[HostImage], method: MethodLike = ..., *, errors: _Errors = ...,
               **options: Unpack[DetectOptions]) -> Iterator[Result]: ...
@overload
def detect_all(images: Iterable[ArrayT], method: MethodLike = ..., *, errors: _Errors = ...,
               **options: Unpack[DetectOptions]) -> Iterator[Result[ArrayT]]: ...
@overload
def detect_all(images: Iterable[AnyImage], method: MethodLike = ..., *, errors: _Errors = ...,
               **options: Unpack[DetectOptions]) -> Iterator[Result[Any]]: ...
# fmt: on
def detect_all(
    images: Iterable[AnyImage],
    method: MethodLike = DEFAULT_METHOD,
    *,
    errors: _Errors = "raise",
    backend: str = "auto",
    channel_axis: int = -1,
    max_size: int | None = None,
    exif: bool = True,
) -> Iterator[Result[Any]]:
    """Find the salient objects in any number of images, in order and in bounded memory.

    Files are decoded on threads while earlier images are analysed. ``images`` is read a little
    ahead of the results, and only on the caller's thread. Each array is copied as it is read, so a
    source may reuse one buffer. Closing or dropping the iterator stops its threads.

    Parameters
    ----------
    images : iterable or (N, H, W, C) array
        Anything that `detect` takes, in any mix of kinds and sizes. It may be endless.
    errors : "raise" or "yield"
        A bad input raises an error that names it, after the results before it. With ``"yield"``
        it gives a result whose ``error`` is set, and the stream goes on.
    method, backend, channel_axis, max_size, exif
        As for `detect`.

    Returns
    -------
    iterator of Result

    Examples
    --------
    >>> for result in gs.detect_all([data.coffee(), b""], "fasa", errors="yield"):
    ...     print(result.error or result.map.shape)
    (400, 600)
    image 1: the file is empty
    """
    parameters = get_method(method)
    if getattr(images, "ndim", None) == 4:  # The axis is counted in the batch, as in `saliency`.
        channel_axis = -3 if arrays.channels_come_first(channel_axis, 4) else -1
    options = ReadOptions(channel_axis, max_size, exif)
    if errors not in ("raise", "yield"):
        raise ValueError(f'errors is "raise" or "yield", not {errors!r}.')
    _check_is_collection(images, channel_axis)
    first = images[0] if isinstance(images, list | tuple) and images else images
    get_backend(backend, like=first)
    return _results(iter(images), ReadAhead(parameters, backend, options), errors == "raise")


def _check_is_collection(images: Any, channel_axis: int) -> None:
    if is_one_file(images):
        raise TypeError(
            f"detect_all takes an iterable of images, not one {type(images).__name__}. Use detect "
            'for one image, and sorted(Path(folder).glob("*.jpg")) for a folder.'
        )
    # An array of paths or a pandas column is an ordinary iterable.
    dimensions = getattr(images, "ndim", 1)
    if dimensions in (2, 3):
        raise ValueError(
            f"An array of shape {tuple(images.shape)} is one image: use detect. A batch has 4 "
            "dimensions, so give a stack of grey images a channel axis, or pass list(images)."
        )
    if dimensions > 1:
        arrays.as_images(images[:1], channel_axis)


def _results(images: Iterator[Any], pipeline: ReadAhead, raise_errors: bool) -> Iterator[Result]:
    try:
        for result in pipeline.run(images):
            if raise_errors and result.error is not None:
                raise result.error
            yield result
    finally:
        pipeline.stop()
