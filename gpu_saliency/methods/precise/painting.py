"""From logits on the model's grid to an image's map, and to its objects' masks. All on the host."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from gpu_saliency.core.instances import Mask, Patch
from gpu_saliency.methods.precise import grids
from gpu_saliency.methods.precise.network import Grid

Window = tuple[int, int, int, int]  # x0, y0, x1, y1 in the image's pixels

# The map rises evenly from 0 to 1 between these logits. A sigmoid would leave a haze far outside.
RAMP = 2.0
_REACH = 2  # the radius of the bicubic filter, in cells


def paint(logits: Grid, saliency_map: Grid, limits: Window | None = None) -> Patch:
    """Raise a map to the values of some logits, within limits, and return their own mask."""
    height, width = saliency_map.shape
    x0, y0, x1, y1 = _window(logits > -RAMP, (width, height), limits or (0, 0, width, height))
    if x0 >= x1 or y0 >= y1:
        return Patch(np.zeros((0, 0), bool))
    values = np.clip(_enlarged(0.5 + logits / (2 * RAMP), (width, height), (x0, y0, x1, y1)), 0, 1)
    target = saliency_map[y0:y1, x0:x1]
    np.maximum(target, values, out=target)
    return Patch(values >= 0.5, x0, y0)


def divide(mask: Mask, owners: Sequence[Grid]) -> list[Patch]:
    """Give each pixel of a mask to the object whose grid is highest there."""
    if len(owners) < 2 or not mask.any():
        return [Patch(mask)]
    size, limits = (mask.shape[1], mask.shape[0]), grids.bounding_box(mask)
    highest, winners = np.full(mask.shape, -np.inf, np.float32), np.zeros(mask.shape, np.uint8)
    windows = [_window(owner > 0, size, limits) for owner in owners]
    for index, (owner, window) in enumerate(zip(owners, windows, strict=True)):
        x0, y0, x1, y1 = window
        if x0 < x1 and y0 < y1:
            values, best = _enlarged(owner, size, window), highest[y0:y1, x0:x1]
            winners[y0:y1, x0:x1][values > best] = index
            np.maximum(best, values, out=best)
    return [
        Patch(mask[y0:y1, x0:x1] & (winners[y0:y1, x0:x1] == index), x0, y0)
        for index, (x0, y0, x1, y1) in enumerate(windows)
    ]


def _window(cells: Mask, size: tuple[int, int], limits: Window) -> Window:
    """Return the pixels within limits that some cells can affect. There may be none."""
    if not cells.any():
        return 0, 0, 0, 0
    box = np.add(grids.bounding_box(cells), [-_REACH, -_REACH, _REACH, _REACH])
    pixels = box * np.tile(size, 2) / len(cells)
    x0, y0 = np.maximum(np.floor(pixels[:2]), limits[:2]).astype(int).tolist()
    x1, y1 = np.minimum(np.ceil(pixels[2:]), limits[2:]).astype(int).tolist()
    return x0, y0, x1, y1


def _enlarged(grid: Grid, size: tuple[int, int], window: Window) -> Grid:
    """Resize a grid to an image's size, but compute only one window."""
    x0, y0, x1, y1 = window
    side, (width, height) = len(grid), size
    box = x0 * side / width, y0 * side / height, x1 * side / width, y1 * side / height
    picture = Image.fromarray(grid).resize((x1 - x0, y1 - y0), Image.Resampling.BICUBIC, box)
    return np.asarray(picture)
