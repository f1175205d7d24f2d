"""Maps that another program made."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch, Planes
from gpu_saliency.core import arrays
from gpu_saliency.core.arrays import FLOAT_SLACK, MAX_SIDE, UserArray
from gpu_saliency.methods.base import Estimate, Method
from gpu_saliency.methods.regions import PixelRegions

_WHITE = {"uint8": 255, "uint16": 65_535}


@dataclass(frozen=True, kw_only=True)
class GivenMap(Method):
    """Returns each image's plane called "map" as its saliency map, resized to the image."""

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        return estimate_of(backend, batch, batch.planes["map"])


def estimate_of(backend: Backend, batch: Batch, maps: Planes) -> Estimate:
    values = backend.resize(maps, batch)
    return Estimate(PixelRegions(backend, batch), backend.xp.clip(values, 0, 1, out=values))


def as_map(given: object, *, stretch: bool = False) -> UserArray:
    """Return a map as (h, w, 1) float32 on its own device, in [0, 1] up to rounding.

    uint8 and uint16 are divided by 255 and 65,535. Other values, such as logits, are min-max
    stretched if they leave [0, 1]. With `stretch`, every map that is not constant is stretched.
    """
    plane: Any = given
    if isinstance(given, Image.Image) and given.mode in ("P", "LA", "RGB", "RGBA"):
        plane = given.convert("L")
    if not (arrays.is_tensor(plane) or arrays.is_on_device(plane)):
        plane = np.asarray(plane)
    shape = sides = tuple(plane.shape)
    while len(sides) > 2 and 1 in (sides[0], sides[-1]):
        sides = sides[:-1] if sides[-1] == 1 else sides[1:]
    if len(sides) != 2:
        raise ValueError(f"a map has shape (H, W), not {shape}.")
    if not 1 <= min(sides) <= max(sides) <= MAX_SIDE:
        raise ValueError(f"a map's sides must be 1 to {MAX_SIDE:,}, not {shape}.")
    white = _WHITE.get(str(plane.dtype).removeprefix("torch."), 1)
    plane = as_floats(plane).reshape(*sides, 1)
    low, high = finite_range(plane, "a map")
    if stretch and low < high:
        return (plane - low) / (high - low)
    if white > 1:
        return plane / white
    if low >= -FLOAT_SLACK and high <= 1 + FLOAT_SLACK:
        return plane
    return (plane - low) / (high - low or 1)


def as_floats(array: UserArray) -> UserArray:
    """Return numbers as float32 on their own device, and as NumPy if that is the host."""
    if arrays.is_tensor(array):
        array = array.detach().float()
        return array if array.is_cuda else arrays.to_host(array)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected real numbers, not {array.dtype}.")
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def finite_range(array: NDArray[np.float32], name: str) -> tuple[float, float]:
    low, high = float(array.min()), float(array.max())
    if not np.isfinite(high - low):
        raise ValueError(f"{name} must not hold NaN or infinity.")
    return low, high
