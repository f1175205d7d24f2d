"""Coarse optical flow between small frames, by Lucas and Kanade's method on a pyramid.

scikit-image's version takes ten times as long, which is more than a frame's whole analysis.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.backends import NumpyBackend
from gpu_saliency.video.motion import Floats

_SMALLEST_SIDE = 12  # of the pyramid's top


def optical_flow(now: Floats, other: Floats, host: NumpyBackend) -> Floats:
    """Return how far down and across each cell of `now` lies in `other`, as (2, h, w).

    The frames are (channels, h, w).
    """
    height, width = shape = now.shape[1:]
    if min(shape) < _SMALLEST_SIDE:
        return np.zeros((2, *shape), np.float32)
    corners = _middles(((height + 1) // 2, (width + 1) // 2), (2, 2))
    coarse = optical_flow(host.interpolate(now, corners), host.interpolate(other, corners), host)
    flow = enlarged(coarse, shape, host)
    refined: Floats = host.refine_flow(now, warped(other, flow, host), flow)
    return refined


def warped(planes: Floats, flow: Floats, host: NumpyBackend) -> Floats:
    """Read (channels, h, w) planes bilinearly where a flow points, or at the nearest edge."""
    values: Floats = host.interpolate(planes, _middles(planes.shape[1:], (1, 1)) + flow)
    return values


def enlarged(flow: Floats, shape: tuple[int, ...], host: NumpyBackend) -> Floats:
    """Return a flow on a finer grid, in that grid's cells."""
    steps = flow.shape[1] / shape[0], flow.shape[2] / shape[1]
    scaled = flow / np.array(steps, np.float32)[:, None, None]
    finer: Floats = host.interpolate(scaled, _middles(shape, steps))
    return finer


def resized(plane: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    return np.asarray(
        Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    )


@functools.lru_cache(32)
def _middles(shape: tuple[int, ...], steps: tuple[float, float]) -> Floats:
    """Return the (2, *shape) middles of a grid's cells, which are `steps` of another's in size."""
    axes = ((np.arange(side) + 0.5) * step - 0.5 for side, step in zip(shape, steps, strict=True))
    return np.array(np.meshgrid(*axes, indexing="ij"), np.float32)
