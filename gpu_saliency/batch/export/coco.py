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
from gpu_saliency.io.coco import HEADER_NAME, Header
from gpu_saliency.io.manifest.fields import BoxesFields, Line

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


def write_coco(
    file: IO[bytes], images: Iterable[ExportedImage], header: Header | None = None
) -> None:
    """Write item by item, so that memory does not grow. The annotations wait in another file.

    ``header`` is that of the COCO file whose boxes the run was given.
    """
    file.write(json.dumps(_HEADER | (header or {}))[:-1].encode() + b', "images": [')
    count, given_ids = 0, set[tuple[str, object]]()
    with tempfile.TemporaryFile() as annotations:
        for number, image in enumerate(images, 1):
            fields = {"id": number} | _image(image)
            boxes = image.line["boxes"]
            numbered = enumerate(_given(image, boxes) if boxes else _annotations(image), count + 1)
            found = [{"id": n} | one | {"image_id": fields["id"]} for n, one in numbered]
            if header or boxes:
                ids = {("image", fields["id"]), *(("annotation", one["id"]) for one in found)}
                _check_given_ids(image, header, ids & given_ids)
                given_ids |= ids
            _append(file, number, fields)
            for annotation in found:
                count += 1
                _append(annotations, count, annotation)
        file.write(b'\n], "annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
    file.write(b"\n]}\n")


def _image(image: ExportedImage) -> dict[str, object]:
    line, (width, height) = image.line, _full_size(image.line)
    fields = {"file_name": image.name, "width": width, "height": height}
    fields |= {"key": line["key"], "confidence": line["confidence"]}
    if not (boxes := line["boxes"]):
        return fields
    if image.name == line["input"]:  # Only --relative-to replaces the file's own name.
        fields["file_name"] = boxes["image"]["file_name"]
    return boxes["image"] | fields


def _given(image: ExportedImage, boxes: BoxesFields) -> Iterator[dict[str, object]]:
    """Give back every annotation. One in whose box nothing was found is outlined by that box."""
    indices = (found.get("box_index") for found in image.line["objects"])
    answers = dict(zip(indices, _annotations(image), strict=True))
    for index, given in enumerate(boxes["annotations"]):
        x, y, width, height = given["bbox"]
        corners = [x, y, x + width, y, x + width, y + height, x, y + height]
        unanswered = {
            "category_id": 1,
            "iscrowd": 0,
            "score": 0.0,
            "segmentation": [corners],
            "area": abs(width * height),
        }
        yield answers.get(index, unanswered) | given


def _check_given_ids(
    image: ExportedImage, header: Header | None, repeated: set[tuple[str, object]]
) -> None:
    if header is None:
        raise ValueError(f"The folder has lost {HEADER_NAME}. Repeat the run with --boxes.")
    if repeated:
        kind, number = max(repeated, key=str)
        raise ValueError(
            f"The {kind} id {number} of {image.name} is taken, as by another COCO file's. Choose "
            "one file's images with --where."
        )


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
    text = json.dumps(item, separators=(",", ":"))
    file.write(b"," * (number > 1) + b"\n" + text.encode())


def _full_size(line: Line) -> tuple[int, int]:
    return line["full_width"] or 0, line["full_height"] or 0
