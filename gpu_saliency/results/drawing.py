"""Heat-map overlays and bounding boxes, drawn on the CPU with Pillow.

Images are (H, W, C) uint8 with 1 to 4 channels. Maps are (H, W), uint8 or float32 in [0, 1].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from gpu_saliency.core.objects import SalientObject
from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.results.masks import levels

Pixels = NDArray[np.uint8]

BEST_COLOR = (0, 255, 140)
OTHER_COLOR = (90, 200, 255)

# The colour map's lightness rises steadily, so it can be read in grey and by colour-blind people.
_HEAT_STOPS = np.array([(0, 0, 20), (70, 15, 110), (190, 50, 85), (250, 140, 15), (255, 250, 170)])
_HEAT = np.stack(
    [np.interp(np.arange(256), np.linspace(0, 255, 5), stops) for stops in _HEAT_STOPS.T], axis=1
).astype(np.uint8)


def overlay(image: Pixels, saliency_map: NDArray[Any], objects: Sequence[SalientObject]) -> Pixels:
    """Return the image as RGB, tinted by the map's heat colours, with the objects' boxes.

    Examples
    --------
    >>> result = gs.detect(data.chelsea(), "fasa")
    >>> overlay(data.chelsea(), result.map, result.objects).shape
    (300, 451, 3)
    """
    heat = Image.fromarray(levels(saliency_map))
    heat.putpalette(_HEAT.tobytes())
    picture = Image.blend(flatten(image), heat.convert("RGB"), 0.55)
    draw_boxes(picture, [found.box for found in objects])
    return np.array(picture)


def outline(image: Pixels, objects: Sequence[SalientObject]) -> Pixels:
    """Return the image as RGB with the objects' boxes: the best in green, the others in blue.

    Examples
    --------
    >>> outline(data.chelsea(), gs.detect(data.chelsea(), "fasa").objects).shape
    (300, 451, 3)
    """
    picture = flatten(image)
    draw_boxes(picture, [found.box for found in objects])
    return np.array(picture)


def flatten(image: Pixels) -> Image.Image:
    """Return a new RGB picture of the image, on light grey where it is transparent."""
    picture = to_pillow(image)
    if picture.mode == "RGB":
        return picture  # Pillow pads RGB to 4 bytes, so this is already a copy.
    if picture.mode == "L":
        return picture.convert("RGB")
    canvas = Image.new("RGB", picture.size, (224, 224, 224))
    canvas.paste(picture.convert("RGB"), mask=picture.getchannel("A"))
    return canvas


def draw_boxes(picture: Image.Image, boxes: Sequence[tuple[int, int, int, int]]) -> None:
    """Draw just inside each half-open box, with a dark inner line that shows on any background."""
    draw = ImageDraw.Draw(picture)
    stroke = max(2 if min(picture.size) >= 100 else 1, round(max(picture.size) / 200))
    for rank, (x0, y0, x1, y1) in reversed(list(enumerate(boxes))):
        corners = (x0, y0, max(x0, x1 - 1), max(y0, y1 - 1))
        color = OTHER_COLOR if rank else BEST_COLOR
        if min(x1 - x0, y1 - y0) <= 2 * (stroke + 1):
            draw.rectangle(corners, fill=color)  # Pillow would draw a thick line outside the box.
        else:
            draw.rectangle(corners, outline=(0, 0, 0), width=stroke + 1)
            draw.rectangle(corners, outline=color, width=stroke)
