"""Check input arrays, and convert among NumPy, CuPy and PyTorch without importing the last two."""

import sys
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core.depth import to_eight_bits

# A backend's array. CuPy has no type annotations, so its arrays are annotated as NumPy's.
Array = NDArray[Any]
# A user's NumPy array, CuPy array or PyTorch tensor, whose interfaces differ.
UserArray = Any

MAX_SIDE = 65_535
# Resizing in floating point can overshoot [0, 1] by a rounding error.
FLOAT_SLACK = 1e-4
BAD_VALUES = (
    "float pixels must lie in [0, 1] and not be NaN. Divide 0-255 values by 255, undo any "
    "mean and std normalisation, clip overshoot, and replace NaN with numpy.nan_to_num"
)
_PIXEL_TYPES = {np.dtype(name) for name in ("bool", "uint8", "uint16", "f2", "f4", "f8")}


def is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def device_index(array: UserArray) -> int | None:
    """Return the index of the GPU that holds the array, or None for anything else."""
    if isinstance(array, np.ndarray):
        return None
    if is_tensor(array):
        return int(array.device.index) if array.is_cuda else None
    if hasattr(type(array), "__cuda_array_interface__") and hasattr(array, "get"):
        return int(array.device.id)
    return None


def is_on_device(array: UserArray) -> bool:
    return device_index(array) is not None


def to_host(array: UserArray) -> NDArray[Any]:
    """Return the array as NumPy, without a copy if it is on the host already."""
    if is_tensor(array):
        return np.asarray(array.numpy(force=True))
    return np.asarray(array.get() if is_on_device(array) else array)


def like(array: UserArray, template: UserArray) -> UserArray:
    """Return the array as the template's kind of array, on the template's device."""
    if is_tensor(template):
        torch = sys.modules["torch"]
        if is_tensor(array):
            return array.to(template.device)
        if is_on_device(array):
            return torch.from_dlpack(array).to(template.device)
        return torch.from_numpy(np.require(to_host(array), None, ["C", "W"])).to(template.device)
    if not is_on_device(template):
        return to_host(array)
    if device_index(array) == device_index(template):
        return array
    with template.device:
        # NumPy dispatches this to CuPy, which allocates on the template's device.
        moved = np.zeros_like(template, array.dtype, "C", shape=array.shape)
        moved.set(np.ascontiguousarray(to_host(array)))
    return moved


def copy(array: UserArray, order: Literal["C", "K"]) -> UserArray:
    """Copy a NumPy, CuPy or torch array on its own device, in that device's current stream."""
    if is_tensor(array):
        packed = array.contiguous() if order == "C" else array
        return array.clone() if packed is array else packed
    if is_on_device(array):
        with array.device:  # CuPy copies to the current device.
            return array.copy(order=order)
    return array.copy(order=order)


def as_image(array: UserArray, channel_axis: int = -1) -> UserArray:
    """Check one image and return an (H, W, C) view of it."""
    image = _checked_type(array)
    if image.ndim not in (2, 3):
        raise ValueError(f"An image has shape (H, W) or (H, W, C), not {tuple(image.shape)}.")
    if image.ndim == 2:
        channels_come_first(channel_axis, 3)  # This refuses a bad channel_axis.
        return _channels_last(image[:, :, None], -1)
    return _channels_last(image, channel_axis)


def as_images(images: UserArray, channel_axis: int = -1) -> UserArray:
    """Check a 4-D batch and return an (N, H, W, C) view, or do `as_image` on each of a list."""
    if isinstance(images, list | tuple):
        return [_list_item(image, index, channel_axis) for index, image in enumerate(images)]
    batch = _checked_type(images)
    if batch.ndim != 4:
        raise ValueError(
            "Images have shape (H, W), (H, W, C) or (N, H, W, C), or come in a list; "
            f"this array has shape {tuple(batch.shape)}."
        )
    return _channels_last(batch, channel_axis)


def to_uint8(image: NDArray[Any], *, keep_brightness: bool = False) -> NDArray[np.uint8]:
    """Convert a checked host image to 8 bits, at which every method works. See core/depth.py."""
    if image.dtype == np.uint8:
        return image
    if image.dtype == bool:
        return image.astype(np.uint8) * np.uint8(255)
    if image.dtype == np.uint16:
        pixels = to_eight_bits(np.atleast_3d(image), keep_brightness=keep_brightness)
        return pixels.reshape(image.shape)
    # The test is negated so that NaN, which fails every comparison, is refused too.
    if not (float(image.min()) >= -FLOAT_SLACK and float(image.max()) <= 1 + FLOAT_SLACK):
        raise ValueError(BAD_VALUES)
    scaled = np.multiply(image, 255, dtype=np.float32)
    return np.asarray(np.rint(scaled, out=scaled).astype(np.uint8))


def _list_item(image: UserArray, index: int, channel_axis: int) -> UserArray:
    try:
        return as_image(image, channel_axis)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Image {index}: {error}") from None


def _checked_type(array: UserArray) -> UserArray:
    if is_tensor(array):
        array = array.detach()
        if str(array.dtype) == "torch.bfloat16":  # NumPy has no such type
            array = array.float()
        if array.is_cuda:
            _check_pixel_type(to_host(array.new_empty(0, device="cpu")).dtype)
            return array
        array = to_host(array)
    if isinstance(array, np.ndarray):
        array = np.asarray(array, array.dtype.newbyteorder("="))
    elif not is_on_device(array):
        raise TypeError(
            f"Expected a NumPy array, a CuPy array or a PyTorch tensor, not {type(array).__name__}."
            " Give paths, encoded bytes and Pillow images to detect or detect_all."
        )
    _check_pixel_type(array.dtype)
    return array


def _check_pixel_type(dtype: np.dtype[Any]) -> None:
    if dtype not in _PIXEL_TYPES:
        raise TypeError(
            f"Pixels must be uint8, uint16, bool or floats in [0, 1], not {dtype}. "
            "Convert 0-255 values with .astype('uint8'), or .byte() for a tensor, "
            "and 0-65535 with .astype('uint16')."
        )


def channels_come_first(channel_axis: int, ndim: int) -> bool:
    if channel_axis not in (-1, -3, ndim - 1, ndim - 3):
        raise ValueError(
            f"channel_axis must be -1 (channels last) or -3 (channels first), not {channel_axis!r}."
        )
    return channel_axis in (-3, ndim - 3)


def _channels_last(array: UserArray, channel_axis: int) -> UserArray:
    given = tuple(array.shape)
    if channels_come_first(channel_axis, array.ndim):
        array = array.swapaxes(-3, -2).swapaxes(-2, -1)
    height, width, channels = array.shape[-3:]
    if not 1 <= channels <= 4:
        raise ValueError(
            f"An image has 1 to 4 channels, but shape {given} with channel_axis={channel_axis} "
            f"has {channels}. Use channel_axis=-3 for channels first and -1 for channels last; "
            "a batch of grey images has shape (N, H, W, 1)."
        )
    if not (1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE):
        raise ValueError(f"Each side must be 1 to {MAX_SIDE:,} pixels, not {width}x{height}.")
    return array
