"""Maps that another program made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.objects import Components, Maps, MaskRule
from gpu_saliency.backends.tables import Batch, Planes
from gpu_saliency.core import arrays
from gpu_saliency.core.arrays import FLOAT_SLACK, MAX_SIDE, Array, UserArray
from gpu_saliency.methods.base import Estimate, Method
from gpu_saliency.methods.regions import PixelRegions

_WHITE = {"uint8": 255, "uint16": 65_535}
# Bicubic or Lanczos resizing takes a map below 0 by less than this fraction of its white.
_OVERSHOOT = 0.25
_LEAST_WHITE_OF_BYTES = 100  # Floats that reach this are on the scale of 255.
_LOGITS_RULE = MaskRule(lowest_level=129, highest_level=129)  # A logit of 0 has the level 128.

# A matte is told from a heat map by a grid of this many samples a side.
_MATTE_SAMPLES = 128
_MATTE_TOLERANCE = 0.01  # A value this near to 0 is clear, and to 1 opaque.
_LEAST_PURE = 0.5  # At least this fraction of a matte is clear or opaque,
_LEAST_OPAQUE = 0.2  # and at least this fraction of what is not clear is opaque.
_MOST_MATTE_ZOOM = 2  # If a matte must be enlarged by more, the photo shows the edge better.


class MapKind(NamedTuple):
    is_logits: bool = False
    is_matte: bool = False


@dataclass(frozen=True, kw_only=True)
class GivenMap(Method):
    """Returns each image's plane called "map" as its saliency map, resized to the image."""

    kind: MapKind

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        return estimate_of(backend, batch, batch.planes["map"], [self.kind] * len(batch))


@dataclass(frozen=True)
class _GivenRegions(PixelRegions):
    """Each image has its own rule, since it must not matter which others share its batch."""

    rules: Sequence[MaskRule]

    def mask_rule_of(self, index: int) -> MaskRule:
        return self.rules[index]

    def find_components(self, maps: Maps) -> Components:
        found = self.backend.find_components(maps, self.rules[0])
        for rule in set(self.rules) - {self.rules[0]}:
            rows = self.backend.xp.asarray([one == rule for one in self.rules])
            other = self.backend.find_components(maps, rule)
            found = Components(
                self.backend.xp.where(rows, other.levels, found.levels),
                self.backend.xp.where(rows[:, None, None], other.records, found.records),
            )
        return found


def estimate_of(backend: Backend, batch: Batch, maps: Planes, kinds: Sequence[MapKind]) -> Estimate:
    """Resize the maps to their images, and logits before their sigmoid, for a smoother outline."""
    xp, values, rules = backend.xp, backend.resize(maps, batch), []
    zooms = (batch.host_layout[:, 1:] / maps.host_layout[:, 1:]).max(axis=1)
    for index, (kind, zoom) in enumerate(zip(kinds, zooms, strict=True)):
        if kind.is_logits:
            plane = batch.plane(values, index)
            plane[...] = _sigmoid(plane)
        rule = _LOGITS_RULE if kind.is_logits else MaskRule()
        rules.append(rule._replace(is_matte=bool(kind.is_matte and zoom <= _MOST_MATTE_ZOOM)))
    return Estimate(_GivenRegions(backend, batch, rules), xp.clip(values, 0, 1, out=values))


def as_map(given: object) -> tuple[UserArray, MapKind]:
    """Return a map as (h, w, 1) float32 on its own device: logits, or in [0, 1] up to rounding.

    uint8 and uint16 are divided by 255 and 65,535. Other values are logits if they reach well
    below 0, and else are min-max stretched if they leave [0, 1].
    """
    plane, white = _as_plane(given)
    low, high = finite_range(plane, "a map")
    is_logits = low < -_OVERSHOOT * (255 if high >= _LEAST_WHITE_OF_BYTES else 1)
    if white > 1:
        plane = plane / white
    elif not is_logits and (low < -FLOAT_SLACK or high > 1 + FLOAT_SLACK):
        plane = (plane - low) / (high - low or 1)
    down, across = (-(-side // _MATTE_SAMPLES) for side in plane.shape[:2])
    samples = arrays.to_host(plane[::down, ::across])
    return plane, MapKind(is_logits, _is_matte(_sigmoid(samples) if is_logits else samples))


def as_stretched_map(given: object) -> UserArray:
    """Return a map as (h, w, 1) float32, min-max stretched. A constant one keeps its level."""
    plane, white = _as_plane(given)
    low, high = finite_range(plane, "a map")
    return (plane - low) / (high - low) if low < high else (plane / white).clip(0, 1)


def _sigmoid(logits: Array) -> Array:
    """This form cannot overflow, as the exponential would."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _is_matte(samples: NDArray[np.float32]) -> bool:
    clear = np.count_nonzero(samples <= _MATTE_TOLERANCE)
    opaque = np.count_nonzero(samples >= 1 - _MATTE_TOLERANCE)
    is_mostly_pure = _LEAST_PURE * samples.size <= clear + opaque < samples.size
    return bool(is_mostly_pure and opaque >= _LEAST_OPAQUE * (samples.size - clear))


def _as_plane(given: object) -> tuple[UserArray, int]:
    """Return a checked map as (h, w, 1) float32, and the value of white in its own type."""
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
    return as_floats(plane).reshape(*sides, 1), white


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
