"""COCO files of boxes: the one that `run --boxes` is given, and the header that a run keeps."""

import itertools
import json
import math
import re
import sqlite3
import unicodedata
from contextlib import suppress
from typing import IO, Any, NamedTuple

from gpu_saliency.io import storage
from gpu_saliency.io.manifest.fields import BoxesFields
from gpu_saliency.io.temporary_index import pack, unpack
from gpu_saliency.io.text import open_text
from gpu_saliency.io.urls import redact

HEADER_NAME = "manifest-categories.json"

# A COCO file's fields other than its images and annotations, such as "categories".
Header = dict[str, Any]


class AmbiguousNameError(ValueError):
    """An image cannot be told from another by the end of its path."""


class _Annotation(NamedTuple):
    id: str
    image_id: str
    text: str  # as JSON, which takes a fraction of a dict's memory


class CocoBoxes:
    """A COCO file, indexed on disk by its images' names."""

    def __init__(self, index: sqlite3.Connection, path: str) -> None:
        self._index = index
        index.execute("CREATE TABLE coco_images (name, id TEXT UNIQUE, fields, claimed_by)")
        index.execute("CREATE TABLE coco_boxes (id TEXT, image_id TEXT, fields)")
        try:
            with storage.at(storage.absolute(path)).open_local() as file:
                self.header = self._store(_parse(file))
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot read {redact(path)}: {storage.cause(error)}.") from error
        index.execute("CREATE INDEX coco_names ON coco_images (name)")
        index.execute("CREATE INDEX coco_image_ids ON coco_boxes (image_id)")

    def claim(self, name: str, path: str, relative: str) -> BoxesFields | None:
        """Return the boxes of the input called ``name``, or None if the file does not list it.

        The longest `file_name` that ``path`` ends in is taken. If there is none, one may end in
        ``relative``, since a labelling tool often writes the folders of another machine.
        """
        parts, ending = _backwards(path).split(b"/")[:-1], _backwards(relative)
        endings = [b"/".join(parts[:count]) + b"/" for count in range(len(parts), 0, -1)]
        query = "SELECT id, fields, claimed_by FROM coco_images WHERE name BETWEEN ? AND ? LIMIT 2"
        for span in [*((one, one) for one in endings), (ending, ending + b"\xff")]:
            if rows := self._index.execute(query, span).fetchall():
                break
        else:
            return None
        (image_id, fields, claimed_by), *others = rows
        image = json.loads(fields)
        if others:
            raise AmbiguousNameError(
                f"{name} could be the image {image_id} or {others[0][0]} of the COCO file."
            )
        if claimed_by not in (None, pack(name)):
            raise AmbiguousNameError(
                f"The COCO file's {image['file_name']} could be {unpack(claimed_by)} or {name}. "
                "Give only the folder that it describes."
            )
        update = "UPDATE coco_images SET claimed_by = ? WHERE id = ?"
        self._index.execute(update, (pack(name), image_id))
        query = "SELECT fields FROM coco_boxes WHERE image_id = ? ORDER BY rowid"
        annotations = [json.loads(text) for (text,) in self._index.execute(query, (image_id,))]
        return {"image": image, "annotations": annotations}

    def unclaimed(self) -> int:
        query = "SELECT count(*) FROM coco_images WHERE claimed_by IS NULL"
        return int(self._index.execute(query).fetchone()[0])

    def _store(self, content: Any) -> Header:
        lists = ("images", "annotations")
        if not (isinstance(content, dict) and all(type(content.get(n)) is list for n in lists)):
            raise ValueError('a COCO file has the lists "images" and "annotations"')
        images, annotations = map(content.pop, lists)
        categories = content.setdefault("categories", [])
        if type(categories) is not list or not all("id" in _as_dict(one) for one in categories):
            raise ValueError('each category needs an "id"')
        if not all(isinstance(one, _Annotation) for one in annotations):
            raise ValueError('each annotation needs an "image_id" and a "bbox"')
        self._index.executemany("INSERT INTO coco_boxes VALUES (?, ?, ?)", annotations)
        query = "SELECT id FROM coco_boxes GROUP BY id HAVING count(*) > 1"
        if repeated := self._index.execute(query).fetchone():
            raise ValueError(f"two annotations have the id {repeated[0]}")
        for image in images:
            if not ("id" in _as_dict(image) and type(image.get("file_name")) is str):
                raise ValueError('each image needs an "id" and a "file_name"')
            row = _backwards(image["file_name"]), str(image["id"]), json.dumps(image)
            insertion = "INSERT OR IGNORE INTO coco_images VALUES (?, ?, ?, NULL)"
            if not self._index.execute(insertion, row).rowcount:
                raise ValueError(f"two images have the id {image['id']}")
        return content


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _parse(file: IO[bytes]) -> Any:
    numbers = itertools.count(1)

    def shrink(fields: dict[str, Any]) -> object:
        """Most of a large file is old outlines, each of which is dropped once it is parsed."""
        if not ("bbox" in fields and "image_id" in fields):
            return fields
        kept = {"id": next(numbers)} | fields | {"bbox": _checked_box(fields)}
        for replaced in ("segmentation", "area"):
            kept.pop(replaced, None)
        return _Annotation(str(kept["id"]), str(fields["image_id"]), json.dumps(kept))

    with open_text(file) as text:
        return json.load(text, object_hook=shrink)


def _checked_box(annotation: dict[str, Any]) -> list[float]:
    with suppress(TypeError, ValueError, OverflowError):
        x, y, width, height = map(float, annotation["bbox"])  # Some tools write numbers as text.
        if math.isfinite(x + y + width + height):
            return [x, y, width, height]
    raise ValueError(
        f"the bbox of annotation {annotation.get('id')} is not [x, y, width, height], but "
        f"{json.dumps(annotation['bbox'])}"
    )


def _backwards(path: str) -> bytes:
    """Spell "a/b/1.jpg" as "1.jpg/b/a/", so that an index finds the paths with one ending."""
    parts = re.split(r"[/\\]|::", unicodedata.normalize("NFC", path))
    return pack("".join(f"{part}/" for part in reversed(parts) if part not in ("", ".", "..")))


def read_header(folder: str) -> Header | None:
    """Return the header that the runs with --boxes have left in an output folder, if any."""
    file = storage.at(storage.join(folder, HEADER_NAME))
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{redact(file.path)} is damaged. Delete it, and repeat the run with --boxes."
        ) from error


def write_header(folder: str, header: Header, staging: str) -> None:
    """Categories that only an earlier file had stay, since its results may still be there."""
    earlier = read_header(folder) or {}
    categories = [*earlier.get("categories", []), *header["categories"]]
    merged = header | {"categories": list({one["id"]: one for one in categories}.values())}
    if merged != earlier:
        file = storage.at(storage.join(folder, HEADER_NAME))
        file.write_bytes(json.dumps(merged).encode(), staging)
