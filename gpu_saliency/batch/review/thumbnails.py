"""Small pictures of stored results, with their objects' outlines."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.threads import map_ahead
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.datasets.stored import Mask, StoredResult, fetched
from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io.images import ImageError, fit_size, read_image
from gpu_saliency.io.manifest.fields import Line, has_outlines
from gpu_saliency.results import drawing

_SIZE = 256
# A busy picture gets a lower quality, so that no page passes 15 MB.
_QUALITIES, _MOST_BYTES = (80, 50, 20, 5), 24_000
_OUTLINE_PIXELS = 2
_BACKGROUND_BRIGHTNESS = 0.6


class Thumbnail(NamedTuple):
    line: Line
    jpeg: bytes
    caption: str
    problem: str  # Why the photo or its outlines are missing.


def thumbnails(reader: RunReader, lines: Iterable[Line]) -> Iterator[Thumbnail]:
    def fetch(result: StoredResult) -> None:
        result.fetch([_outline_kind(result)], source=True)

    return map_ahead(_thumbnail, fetched(reader, lines, fetch), cpu_threads())


def _thumbnail(result: StoredResult) -> Thumbnail:
    line, caption, problem = result.line, "", ""
    size = fit_size(result.full_size or (1, 1), _SIZE)
    try:
        source = result.read_source()
        caption, exif = source.caption(), line["settings"]["exif"]
        picture = drawing.flatten(read_image(source.image, exif=exif, max_size=_SIZE).pixels)
    except (ImageError, StoredError) as error:
        picture, problem = Image.new("RGB", size, "grey"), f"No photo: {error}"
    try:
        picture = _outlined(picture, result)
    except (ImageError, StoredError) as error:
        scale = np.tile(np.divide(picture.size, (line["width"] or 1, line["height"] or 1)), 2)
        boxes = [tuple(np.rint(found.box * scale).astype(int)) for found in result.objects]
        drawing.draw_boxes(picture, boxes)
        if _outline_kind(result):
            problem = problem or f"No outlines: {error}"
    for quality in _QUALITIES:
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        if file.tell() <= _MOST_BYTES:
            break
    return Thumbnail(line, file.getvalue(), caption, problem)


def _outline_kind(result: StoredResult) -> str | None:
    """Return the saved picture that shows the outlines, unless the manifest itself has them."""
    if has_outlines(result.line):
        return None
    style = result.line["cutout"]
    is_plain = style is None or not (style["background"] or style["trim"])
    return result.first_saved("mask", "map", *["cutout"] * is_plain)


def _masks(result: StoredResult) -> Iterable[Mask]:
    if _outline_kind(result) == "cutout":
        return [read_image(result.picture("cutout"), max_size=_SIZE).pixels[..., -1] > 127]
    return map(result.object_mask, range(len(result.objects)))


def _outlined(picture: Image.Image, result: StoredResult) -> Image.Image:
    """Dim the background, and draw a line around each object: green for the best, else blue."""
    masks = [
        # Any pixel counts, so that a small or thin object does not vanish.
        np.asarray(Image.fromarray(mask).convert("L").resize(picture.size, Image.Resampling.BOX))
        > 0
        for mask in _masks(result)
    ]
    pixels = np.array(picture)
    background = ~np.any([np.zeros(pixels.shape[:2], bool), *masks], axis=0)
    pixels[background] = pixels[background] * _BACKGROUND_BRIGHTNESS
    for rank, mask in reversed(list(enumerate(masks))):
        edge = mask & ~ndimage.binary_erosion(mask, iterations=_OUTLINE_PIXELS)
        pixels[edge] = drawing.OTHER_COLOR if rank else drawing.BEST_COLOR
    return Image.fromarray(pixels)
