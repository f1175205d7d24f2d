"""Coarse optical flow between small frames, by Lucas and Kanade's method on a pyramid.

scikit-image's version takes ten times as long, which is more than a frame's whole analysis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.video.motion import Floats

_SMALLEST_SIDE = 12  # of the pyramid's top
_WINDOW = 5  # The side of the square of cells that is taken to move as one.
_DAMPING = 0.2  # Against the mean squared gradient. It keeps the flow from above in flat areas.


def optical_flow(now: Floats, other: Floats) -> Floats:
    """Return how far down and across each cell of `now` lies in `other`, as (2, h, w).

    The frames are (channels, h, w).
    """
    from scipy import ndimage

    if min(now.shape[1:]) < _SMALLEST_SIDE:
        return np.zeros((2, *now.shape[1:]), np.float32)
    flow = enlarged(optical_flow(_halved(now), _halved(other)), now.shape[1:])
    moved = warped(other, flow)
    down, across = np.gradient((now + moved) / 2, axis=(1, 2))
    # What is left to explain, with the flow so far added back so that the windows average it.
    change = now - moved + down * flow[0] + across * flow[1]
    pairs = (down, down), (down, across), (across, across), (down, change), (across, change)
    products = np.stack([np.einsum("chw,chw->hw", *pair) for pair in pairs])
    yy, xy, xx, yt, xt = ndimage.uniform_filter(products, (0, _WINDOW, _WINDOW))
    damping = _DAMPING * (yy + xx).mean() + np.float32(1e-3)
    yy, xx, yt, xt = yy + damping, xx + damping, yt + damping * flow[0], xt + damping * flow[1]
    refined: Floats = np.stack([xx * yt - xy * xt, yy * xt - xy * yt]) / (yy * xx - xy * xy)
    return refined


def warped(planes: Floats, flow: Floats) -> Floats:
    """Read (channels, h, w) planes bilinearly where a flow points, or at the nearest edge."""
    height, width = planes.shape[1:]
    y = (np.arange(height, dtype=np.float32)[:, None] + flow[0]).clip(0, height - 1)
    x = (np.arange(width, dtype=np.float32) + flow[1]).clip(0, width - 1)
    top, left = np.floor(y), np.floor(x)
    down, across, flat = y - top, x - left, planes.reshape(len(planes), -1)
    corner = top.astype(np.intp) * width + left.astype(np.intp)
    a, b, c, d = (flat.take(corner + step, 1, mode="clip") for step in (0, 1, width, width + 1))
    upper, lower = a + across * (b - a), c + across * (d - c)
    values: Floats = upper + down * (lower - upper)
    return values


def enlarged(flow: Floats, shape: tuple[int, ...]) -> Floats:
    """Return a flow on a finer grid, in that grid's cells."""
    scales = (new / old for new, old in zip(shape, flow.shape[1:], strict=True))
    return np.stack([resized(p * s, shape) for p, s in zip(flow, scales, strict=True)])


def resized(plane: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    return np.asarray(
        Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    )


def _halved(planes: Floats) -> Floats:
    return np.stack([np.asarray(Image.fromarray(plane).reduce(2)) for plane in planes])
