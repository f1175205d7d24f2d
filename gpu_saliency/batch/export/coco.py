"""COCO's format for instances, in the pixels of the full-size images."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.batch.export.masks import ExportedImage
from gpu_saliency.core.extras import require
from gpu_saliency.core.polygons import polygons
from gpu_saliency.io.manifest.fields import Line

_HEADER = {
    "info": {"description": "Salient objects, found by gpu-saliency"},
    "licenses": [],
    "categories": [{"id": 1, "name": "salient object", "supercategory": "object"}],
}


def as_polygons(mask: NDArray[np.bool_], line: Line) -> dict[str, object]:
    """Return an annotation's `segmentation` and `area`."""
    scale = np.divide(_full_size(line), mask.shape[::-1])
    outlines = polygons(mask)
    if (scale != 1).any():
        outlines = [np.round(corners * scale, 2) for corners in outlines]
    area = round(np.count_nonzero(mask) * scale.prod())
    return {"segmentation": [corners.ravel().tolist() for corners in outlines], "area": area}


def as_run_lengths(mask: NDArray[np.bool_], line: Line) -> dict[str, object]:
    """Return an annotation's `segmentation` and `area`."""
    mask_tools = require("pycocotools.mask", "coco")
    full = Image.fromarray(mask.view(np.uint8)).resize(_full_size(line), Image.Resampling.NEAREST)
    runs = mask_tools.encode(np.asfortranarray(full))
    segmentation = {"size": runs["size"], "counts": runs["counts"].decode()}
    return {"segmentation": segmentation, "area": int(mask_tools.area(runs))}


def write_coco(file: IO[bytes], images: Iterable[ExportedImage]) -> None:
    """Write item by item, so that memory does not grow. The annotations wait in another file."""
    file.write(json.dumps(_HEADER)[:-1].encode() + b', "images": [')
    count = 0
    with tempfile.TemporaryFile() as annotations:
        for number, image in enumerate(images, 1):
            width, height = _full_size(image.line)
            fields = {"file_name": image.name, "width": width, "height": height}
            fields |= {"key": image.line["key"], "confidence": image.line["confidence"]}
            _append(file, number, fields)
            for annotation in _annotations(image):
                count += 1
                _append(annotations, count, {"image_id": number} | annotation)
        file.write(b'\n], "annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
    file.write(b"\n]}\n")


def _annotations(image: ExportedImage) -> Iterator[dict[str, object]]:
    line, (width, height) = image.line, _full_size(image.line)
    scale_x, scale_y = width / (line["width"] or 1), height / (line["height"] or 1)
    for found, mask in zip(line["objects"], image.masks, strict=True):
        x0, y0, x1, y1 = found["box"]
        box = x0 * scale_x, y0 * scale_y, (x1 - x0) * scale_x, (y1 - y0) * scale_y
        yield {
            "category_id": 1,
            "iscrowd": 0,
            "bbox": [round(number, 2) for number in box],
            "area": round((found["area"] or (x1 - x0) * (y1 - y0)) * scale_x * scale_y),
            "score": found["score"],
            "segmentation": [],
            **(mask if isinstance(mask, dict) else {}),
        }


def _append(file: IO[bytes], number: int, item: dict[str, object]) -> None:
    text = json.dumps({"id": number} | item, separators=(",", ":"))
    file.write(b"," * (number > 1) + b"\n" + text.encode())


def _full_size(line: Line) -> tuple[int, int]:
    return line["full_width"] or 0, line["full_height"] or 0
