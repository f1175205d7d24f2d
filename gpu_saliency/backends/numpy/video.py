"""The heavy steps of a video's motion and smoothing. A cell is a square of pixels."""

import numpy as np
from PIL import Image

from gpu_saliency.backends.numpy.objects import levels
from gpu_saliency.core.arrays import Array

FLOW_WINDOW = 5  # The side of the square of cells that is taken to move as one.
# The damping keeps the flow so far in flat areas. It is a share of the mean squared gradient.
FLOW_DAMPING, FLOW_LEAST_DAMPING = 0.2, 1e-3
FADED = 1e-6  # A running mean under this becomes 0, before it decays to slow subnormal floats.


def average_cells(image: Array, cell: tuple[int, int], step: int) -> Array:
    """Return cells' (3, h, w) float32 mean colours, in whole levels, from every `step`th row.

    `cell` is their width and height.
    """
    rows = Image.fromarray(np.ascontiguousarray(image[::step]))
    colors = np.asarray(rows.reduce((cell[0], cell[1] // step)))
    return np.moveaxis(colors, -1, 0).astype(np.float32, order="C")


def interpolate(planes: Array, points: Array) -> Array:
    """Read (C, h, w) planes bilinearly at (2, H, W) rows and columns, or at the nearest edge."""
    height, width = planes.shape[1:]
    y, x = points[0].clip(0, height - 1), points[1].clip(0, width - 1)
    top, left = np.floor(y), np.floor(x)
    down, across, flat = y - top, x - left, planes.reshape(len(planes), -1)
    corner = top.astype(np.intp) * width + left.astype(np.intp)
    a, b, c, d = (flat.take(corner + step, 1, mode="clip") for step in (0, 1, width, width + 1))
    upper, lower = a + across * (b - a), c + across * (d - c)
    return upper + down * (lower - upper)


def refine_flow(now: Array, moved: Array, flow: Array) -> Array:
    """Take one step of Lucas and Kanade's method. `moved` is the other frame, read along `flow`."""
    from scipy import ndimage

    down, across = np.gradient((now + moved) / 2, axis=(1, 2))
    # What is left to explain, with the flow so far added back so that the windows average it.
    change = now - moved + down * flow[0] + across * flow[1]
    pairs = (down, down), (down, across), (across, across), (down, change), (across, change)
    products = np.stack([np.einsum("chw,chw->hw", *pair) for pair in pairs])
    yy, xy, xx, yt, xt = ndimage.uniform_filter(products, (0, FLOW_WINDOW, FLOW_WINDOW))
    damping = FLOW_DAMPING * (yy + xx).mean() + np.float32(FLOW_LEAST_DAMPING)
    yy, xx, yt, xt = yy + damping, xx + damping, yt + damping * flow[0], xt + damping * flow[1]
    return np.stack([xx * yt - xy * xt, yy * xt - xy * yt]) / (yy * xx - xy * xy)


def blend_maps(new: Array, mean: Array, weights: Array, cell: int) -> None:
    """Overwrite a map and its float32 running mean with their weighted sum, up to 1.

    `weights` is (3, h, w): a factor for the map that is interpolated between the cells' middles,
    then each cell's weights of the map and of the mean. Only the map's levels count.
    """
    width, middles = new.shape[1], (np.arange(cell, dtype=np.float32)[:, None] + 0.5) / cell - 0.5
    wide = Image.fromarray(weights[0] / 255).resize(
        (weights.shape[2] * cell, weights.shape[1]), Image.Resampling.BILINEAR
    )
    factors = np.pad(np.asarray(wide)[:, :width], [(1, 1), (0, 0)], "edge")
    of_new, of_mean = np.repeat(weights[1:], cell, axis=2)[:, :, :width]
    for row, top in enumerate(range(0, len(new), cell)):  # A strip fits the cache.
        strip, old = new[top : top + cell], mean[top : top + cell]
        above, own, below = factors[row : row + 3] * of_new[row]
        upper, lower = middles[: cell // 2] * (own - above), middles[cell // 2 :] * (below - own)
        old *= of_mean[row]
        old += levels(strip) * (np.concatenate([upper, lower])[: len(strip)] + own)
        np.minimum(old, 1, out=old)
        old *= old >= FADED
        strip[...] = levels(old) if new.dtype == np.uint8 else old
