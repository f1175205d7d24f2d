"""Titled pictures side by side, drawn with Pillow alone, for notebooks and the demo."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gpu_saliency.core.objects import SalientObject
from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.results import drawing, masks

# Sizes in pixels
_CHECKER_SIDE = 8
_GAP = 8
_TITLE_HEIGHT = 22
_FONT_SIZE = 15


@dataclass(frozen=True, eq=False)
class Panel:
    """One picture of a sheet or a figure: a 2-D map or an (H, W, C) uint8 image."""

    title: str
    pixels: NDArray[Any]
    objects: Sequence[SalientObject] = ()

    def render(self, size: tuple[int, int]) -> Image.Image:
        """Draw at the given size. Boxes are drawn after scaling, so their lines stay sharp."""
        height, width = self.pixels.shape[:2]
        scale_x, scale_y = size[0] / width, size[1] / height
        resampling = Image.Resampling.NEAREST if scale_x >= 2 else Image.Resampling.LANCZOS
        picture = to_pillow(masks.levels(self.pixels)).resize(size, resampling)
        picture = Image.alpha_composite(_checkerboard(size), picture.convert("RGBA")).convert("RGB")
        scales = np.array([scale_x, scale_y, scale_x, scale_y])
        boxes = [np.rint(scales * found.box).astype(int).tolist() for found in self.objects]
        drawing.draw_boxes(picture, boxes)
        return picture

    def size_within(self, max_size: tuple[int, int]) -> tuple[int, int]:
        height, width = self.pixels.shape[:2]
        scale = min(max_size[0] / width, max_size[1] / height)
        return max(1, round(width * scale)), max(1, round(height * scale))


def _checkerboard(size: tuple[int, int]) -> Image.Image:
    """Draw the checkerboard that shows through transparent pixels."""
    dark = (np.indices(size[::-1]) // _CHECKER_SIDE).sum(axis=0) % 2
    return Image.fromarray((245 - 25 * dark).astype(np.uint8)).convert("RGBA")


def wrap(panels: Sequence[Panel], most_columns: int) -> list[Sequence[Panel]]:
    """Split panels into the fewest rows, of about equal length."""
    rows = -(-len(panels) // most_columns)
    columns = -(-len(panels) // rows)
    return [panels[start : start + columns] for start in range(0, len(panels), columns)]


def draw_sheet(rows: Sequence[Sequence[Panel]], max_size: tuple[int, int]) -> Image.Image:
    """Lay out a grid, with each picture scaled to fit a width and height of `max_size`."""
    font = ImageFont.load_default(_FONT_SIZE)
    widths = [
        max(max(p.size_within(max_size)[0], round(font.getlength(p.title))) for p in column if p)
        for column in zip_longest(*rows)
    ]
    heights = [_TITLE_HEIGHT + max(panel.size_within(max_size)[1] for panel in row) for row in rows]
    lefts = list(accumulate((width + _GAP for width in widths), initial=_GAP))
    tops = list(accumulate((height + _GAP for height in heights), initial=_GAP))
    sheet = Image.new("RGB", (lefts[-1], tops[-1]), "white")
    draw = ImageDraw.Draw(sheet)
    for row, top in zip(rows, tops, strict=False):
        for panel, left in zip(row, lefts, strict=False):
            draw.text((left, top), panel.title, "#333", font)
            sheet.paste(panel.render(panel.size_within(max_size)), (left, top + _TITLE_HEIGHT))
    return sheet


def to_png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
