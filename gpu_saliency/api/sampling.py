"""Random points and crop windows, drawn by saliency on the maps' own device.

The random numbers come from the host, and all sums are of integers. So a seed gives the same
draws with NumPy, CuPy and torch.
"""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core import arrays
from gpu_saliency.core.arrays import UserArray
from gpu_saliency.core.checks import checked_number
from gpu_saliency.core.types import ArrayT

Seed: TypeAlias = "int | np.random.Generator | None"  # NumPy imports `random` when it is named.
Range = tuple[float, float]

# A map's maximum becomes this integer weight, which keeps the 24 bits of a float32.
_PEAK_WEIGHT = 1 << 24
_STRIP_PIXELS = 1 << 16  # On the host, rows are summed in strips that fit the processor's cache.


def sample_points(
    maps: ArrayT | Sequence[ArrayT], count: int = 1, *, power: float = 1.0, seed: Seed = None
) -> ArrayT:
    """Draw pixels from each map, with a probability in proportion to their saliency.

    Parameters
    ----------
    maps : array, or list of (H, W) arrays
        (H, W), (N, H, W) or (N, 1, H, W), in NumPy, CuPy or torch, with no negative value. A last
        axis of length 1 is a channel axis, so (H, W, 1) is one map. A map of zeros gives every
        pixel the same chance.
    count : int
        The number of independent draws from each map.
    power : float
        Raise the saliency to this first. 0 ignores it, and ``math.inf`` draws uniformly from the
        pixels at a map's peak, where ``argmax`` would always give the top left one.
    seed : int or numpy.random.Generator, optional
        In a training loop, pass one generator to every call.

    Returns
    -------
    (N, count, 2) int64 array
        (x, y), in the maps' array library and on their device. It is (count, 2) for one (H, W) map.

    Examples
    --------
    >>> maps = np.zeros((2, 30, 40), np.float32)
    >>> maps[0, 5, 7] = maps[1, 20, 30] = 1
    >>> gs.sample_points(maps, seed=0).tolist()
    [[[7, 5]], [[30, 20]]]
    """
    sampler = _Sampler(count, power, seed)
    return cast(ArrayT, _apply_to_maps(maps, lambda stack: sampler.points(stack)[0]))


def sample_crops(
    maps: ArrayT | Sequence[ArrayT],
    size: int | tuple[int, int] | None = None,
    count: int = 1,
    *,
    scale: Range = (0.08, 1.0),
    ratio: Range = (3 / 4, 4 / 3),
    jitter: float = 0.5,
    power: float = 1.0,
    seed: Seed = None,
) -> ArrayT:
    """Draw crop windows from each map, each around a pixel that is drawn as in `sample_points`.

    A window lies inside its map and contains its pixel. On a map of zeros, positions are uniform.

    Parameters
    ----------
    maps, count, power, seed
        As for `sample_points`.
    size : int or (width, height), optional
        The windows' size, in the maps' pixels. By default each gets a random one.
    scale : (float, float)
        The range of a random window's area, as a fraction of the map's.
    ratio : (float, float)
        The range of a random window's width / height. A window that would not fit is shrunk.
    jitter : float in [0, 1]
        How far the pixel may lie from the window's centre. 0 centres the window on it, as far as
        the map's edges allow, and with 1 it may be anywhere inside.

    Returns
    -------
    (N, count, 4) int64 array
        Half-open (x0, y0, x1, y1), in the maps' array library and on their device. It is
        (count, 4) for one (H, W) map.

    Examples
    --------
    >>> saliency_map = np.zeros((100, 200), np.float32)
    >>> saliency_map[50, 150] = 1
    >>> gs.sample_crops(saliency_map, (41, 21), jitter=0).tolist()
    [[130, 40, 171, 61]]
    """
    sampler, jitter = _Sampler(count, power, seed), checked_number("jitter", jitter, float, 0, 1)
    scale, ratio = _checked_range("scale", scale, 1), _checked_range("ratio", ratio, math.inf)
    fixed = None if size is None else _pair("size", size if np.ndim(size) else (size, size))

    def crops(stack: UserArray) -> UserArray:
        map_size, shape = np.array(stack.shape[:0:-1]), (len(stack), sampler.count)
        if fixed is None:
            sizes = _random_sizes(sampler.random, shape, map_size, scale, ratio)
        else:
            sides = [checked_number("size", side, int, 1) for side in fixed]
            if (sides > map_size).any():
                raise ValueError(
                    f"A window of {sides[0]}x{sides[1]} does not fit a map of "
                    f"{map_size[0]}x{map_size[1]}."
                )
            sizes = np.broadcast_to(sides, (*shape, 2))
        # The smallest and largest offset of the drawn pixel from the window's start, in x and y.
        offsets = [np.rint((sizes - 1) * (1 + sign * jitter) / 2) for sign in (-1, 1)]
        points, is_empty = sampler.points(stack)
        table = np.stack([sizes, map_size - sizes, *offsets]).astype(np.int64)
        sizes, last_start, min_offset, max_offset = arrays.like(table, stack)  # one upload
        xp = _namespace(stack)
        low = xp.minimum((points - max_offset).clip(0, None), last_start)
        high = xp.minimum((points - min_offset).clip(0, None), last_start)
        low, high = low * ~is_empty, xp.where(is_empty, last_start, high)
        starts = low + arrays.like(sampler.large_integers((*shape, 2)), stack) % (high - low + 1)
        return xp.concatenate([starts, starts + sizes], -1)

    return cast(ArrayT, _apply_to_maps(maps, crops))


class _Sampler:
    def __init__(self, count: int, power: float, seed: Seed) -> None:
        self.count = checked_number("count", count, int, 0)
        self.power = power if power == math.inf else checked_number("power", power, float, 0)
        self.random = np.random.default_rng(seed)

    def large_integers(self, shape: tuple[int, ...]) -> NDArray[np.int64]:
        """Return 63-bit random integers, whose remainders are uniform for practical purposes."""
        return self.random.integers(np.iinfo(np.int64).max, size=shape)

    def points(self, stack: UserArray) -> tuple[UserArray, UserArray]:
        """Return (N, count, 2) points, and (N, 1, 1) flags for the maps that are all zero."""
        xp, (number, height, width) = _namespace(stack), stack.shape
        values = _astype(stack, "float32").reshape(number, height * width)
        peaks = xp.amax(values, 1)[:, None]
        if not ((xp.amin(values, 1)[:, None] >= 0) & (peaks < math.inf)).all():
            raise ValueError("A map to draw from must not hold a negative value, NaN or infinity.")
        is_empty = peaks == 0
        rows = values.reshape(number * height, width)
        row_peaks = xp.broadcast_to(peaks, (number, height)).reshape(-1, 1)

        def weights_of(chosen: UserArray) -> UserArray:
            is_flat = row_peaks[chosen] == 0
            weights = rows[chosen] / (row_peaks[chosen] + is_flat)
            weights += is_flat
            if self.power != 1:
                weights **= self.power
            weights *= _PEAK_WEIGHT
            return _astype(weights, "int64")

        # Inverse transform sampling, of a row and then of a pixel in it. Each cumulative sum spans
        # the batch, so that one search serves all.
        step = max(1, len(rows) if arrays.is_on_device(stack) else _STRIP_PIXELS // width)
        strips = (slice(top, top + step) for top in range(0, max(len(rows), 1), step))
        row_ends = xp.concatenate([weights_of(strip).sum(1) for strip in strips]).cumsum(0)
        ends = row_ends.reshape(number, height)[:, -1:]
        starts = xp.concatenate([xp.zeros_like(ends[:1]), ends[:-1]])
        targets = arrays.like(self.large_integers((number, self.count)), stack) % (ends - starts)
        targets += starts
        drawn = xp.searchsorted(row_ends, targets, side="right")
        if self.count < height:  # Only the drawn rows need their pixels' sums.
            cumulative = weights_of(drawn.reshape(-1)).reshape(-1).cumsum(0)
            targets += cumulative[width - 1 :: width].reshape(drawn.shape) - row_ends[drawn]
        else:
            cumulative = weights_of(slice(None)).reshape(-1).cumsum(0)
        columns = xp.searchsorted(cumulative, targets, side="right") % width
        return xp.stack([columns, drawn % height], -1), is_empty[..., None]


def _apply_to_maps(maps: UserArray, sample: Callable[[UserArray], UserArray]) -> UserArray:
    """Apply `sample`, which takes (N, H, W), to one map, a batch, or each map of a list."""
    if isinstance(maps, list | tuple):
        if not maps or any(getattr(one, "ndim", None) != 2 for one in maps):
            raise ValueError("A list must hold one or more maps, each an array of shape (H, W).")
        drawn = [_apply_to_maps(one, sample) for one in maps]
        with _device_of(drawn[0]):
            return _namespace(drawn[0]).stack(drawn)
    if not (isinstance(maps, np.ndarray) or arrays.is_tensor(maps) or arrays.is_on_device(maps)):
        raise TypeError(
            f"Expected maps as a NumPy array, a CuPy array or a tensor, not {type(maps).__name__}."
        )
    shape = tuple(maps.shape)
    if shape[2:] == (1,) or (shape[3:] == (1,) and shape[1] != 1):  # Channels come last.
        shape = shape[:-1]
    if len(shape) < 2 or shape[1:-2] not in ((), (1,)) or 0 in shape[-2:]:
        raise ValueError(f"Maps have shape (H, W), (N, H, W) or (N, 1, H, W), not {shape}.")
    with _device_of(maps):
        drawn = sample(maps.reshape(math.prod(shape[:-2]), *shape[-2:]))
    return drawn[0] if len(shape) == 2 else drawn


def _random_sizes(
    random: "np.random.Generator",
    shape: tuple[int, int],
    map_size: NDArray[np.int64],
    scale: Range,
    ratio: Range,
) -> NDArray[np.int64]:
    area = random.uniform(*scale, shape) * map_size.prod()
    aspect = np.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1]), shape))
    sizes = np.sqrt(np.stack([area * aspect, area / aspect], -1))
    sizes /= np.maximum(1, (sizes / map_size).max(axis=-1, keepdims=True))
    return np.asarray(np.rint(sizes).clip(1, None), np.int64)


def _pair(name: str, value: object) -> tuple[object, object]:
    if not isinstance(value, Sequence) or len(value) != 2:
        raise ValueError(f"{name} takes two numbers, not {value!r}.")
    return value[0], value[1]


def _checked_range(name: str, value: object, maximum: float) -> Range:
    low, high = (checked_number(name, end, float, 0, maximum) for end in _pair(name, value))
    if not 0 < low <= high:
        raise ValueError(f"{name} goes from a number above 0 to one no smaller, not {value!r}.")
    return low, high


def _namespace(array: UserArray) -> ModuleType:
    """Return torch or NumPy. NumPy's functions dispatch to CuPy when given CuPy's arrays."""
    return sys.modules["torch"] if arrays.is_tensor(array) else np


def _device_of(array: UserArray) -> UserArray:
    """Return a context that makes a CuPy array's GPU current. CuPy does not do so by itself."""
    is_cupy = arrays.is_on_device(array) and not arrays.is_tensor(array)
    return array.device if is_cupy else nullcontext()


def _astype(array: UserArray, dtype: str) -> UserArray:
    if arrays.is_tensor(array):
        return array.detach().to(getattr(sys.modules["torch"], dtype))
    return array.astype(dtype, copy=False)
