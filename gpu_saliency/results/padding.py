"""Crop windows that hold the whole subject, and so may reach beyond the image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.core import arrays
from gpu_saliency.core.arrays import UserArray
from gpu_saliency.results.crops import Box

# A window that has to grow leaves this fraction of the subject's size free, where the image has it.
_HEADROOM = 0.03


def enclosing_window(window: Box, mask: UserArray, aspect: float, margin: float | None) -> Box:
    """Move or grow a window of `crop_box` until it holds all of a mask.

    With a margin, the subject is centred, and gets that margin even beyond the image. Without one,
    the window leaves the image only if it must, and then equally at both ends.

    Examples
    --------
    >>> mask = np.zeros((100, 300), bool)
    >>> mask[40:60, 100:200] = True
    >>> enclosing_window((125, 0, 175, 100), mask, 1 / 2, None)
    (97, -56, 203, 156)
    """
    filled = [np.flatnonzero(arrays.to_host(mask.any(axis))) for axis in (0, 1)]
    if not filled[0].size:
        return window
    first, last = np.array([(one[0], one[-1] + 1) for one in filled]).T
    image, start = np.array(mask.shape[::-1]), np.array(window[:2])
    size = window[2:] - start
    if margin is not None:
        size = _least_size((last - first) * (1 + 2 * margin), aspect)
        start = (first + last - size) // 2
    else:
        if (last - first > size).any():
            room = np.rint(_HEADROOM * (last - first)).astype(int)
            first, last = np.maximum(first - room, 0), np.minimum(last + room, image)
            size = _least_size(last - first, aspect)
        start = np.clip(np.clip(start, last - size, first), 0, image - size)
        start = np.where(size > image, (image - size) // 2, start)
    x0, y0, x1, y1 = map(int, (*start, *(start + size)))
    return x0, y0, x1, y1


def _least_size(content: NDArray[Any], aspect: float) -> NDArray[np.int64]:
    """Return the smallest width and height of an aspect ratio that hold those of `content`."""
    height = max(content[0] / aspect, content[1])
    if max(height, height * aspect) > 2**31:
        raise ValueError(f"aspect {aspect} is too extreme for a padded crop.")
    return np.array([round(height * aspect), round(height)])
