"""The fields of a manifest's line, which docs/outputs.md describes, and what they imply."""

from typing import Any, Literal, NotRequired, TypedDict

from gpu_saliency.io.digests import Checksum
from gpu_saliency.io.storage.base import Stamp

FORMAT = "gpu-saliency"
VERSION = 1


class ObjectFields(TypedDict):
    box: list[int]
    center: list[float]
    ellipse: list[float]
    score: float
    area: int | None
    rle: NotRequired[str]  # only if the objects are not the mask's connected components
    box_index: NotRequired[int]


class SettingsFields(TypedDict):
    method: str
    qualified_name: str
    revision: int
    weights: str | None
    parameters: dict[str, object]
    changed: list[str]
    max_size: int | None
    exif: bool
    member: str | None
    column: str | None
    boxes: NotRequired[bool]


class BoxesFields(TypedDict):
    """One image's part of a COCO file, without any old outlines."""

    image: dict[str, Any]
    annotations: list[dict[str, Any]]


class CutoutFields(TypedDict):
    background: str | None
    trim: bool
    checksum: int | None


class ShardFields(TypedDict):
    input: str
    format: str
    output: str | None
    output_size: int | None
    saved: list[str]
    failed: int | None
    complete: bool


class Line(TypedDict):
    format: str
    version: int
    input: str
    key: str | None
    row: int | None
    subset_row: int | None
    status: Literal["ok", "error"]
    error: str | None
    outputs: dict[str, str]
    cutout: CutoutFields | None
    crops: dict[str, list[int]]
    boxes: BoxesFields | None
    boxes_digest: str | None
    width: int | None
    height: int | None
    full_width: int | None
    full_height: int | None
    confidence: float | None
    objects: list[ObjectFields]
    time: float
    backend: str | None
    settings: SettingsFields
    name: str | None
    mark: str
    list: str | None
    list_line: int | None
    moved_from: str | None
    input_size: int | None
    input_stamp: str | None
    input_checksum: int | None
    input_checksum_bytes: int | None
    linked_files: str | None
    output_sizes: dict[str, int]
    max_pixels: int | None
    finished: bool
    shard: ShardFields | None


def input_file(line: Line) -> str:
    """Return the file that a line's image came from, which may be a shard."""
    return (line["shard"] or line)["input"]


def member_of(line: Line) -> str:
    """Return what follows "::" in a line's input, or "" if the line is about a whole file."""
    return line["input"].removeprefix(input_file(line)).removeprefix("::")


def output_row(line: Line) -> int:
    """Return an image's position in its output table."""
    return (line["row"] if line["subset_row"] is None else line["subset_row"]) or 0


def has_outlines(line: Line) -> bool:
    """Say whether a line has its objects' masks itself, so that no picture is needed for them."""
    return bool(line["objects"]) and "rle" in line["objects"][0]


def is_empty_shard(line: Line) -> bool:
    return line["width"] is None and line["status"] == "ok"


def format_of(line: Line) -> str:
    return line["shard"]["format"] if line["shard"] else "files"


def stamp_of(line: Line) -> Stamp | None:
    size = line["input_size"]
    return None if size is None else Stamp(size, line["input_stamp"] or "")


def checksum_of(line: Line) -> Checksum | None:
    crc32 = line["input_checksum"]
    return None if crc32 is None else Checksum(crc32, line["input_checksum_bytes"] or 0)


def settings_digest_of(line: Line) -> str:
    return line["mark"].rpartition("=")[2]


def is_file_error(line: Line) -> bool:
    """Say whether a line is the error of a whole file, and not of one image in a shard."""
    return line["status"] != "ok" and line["input"] == input_file(line)


def output_file_sizes(line: Line) -> dict[str, int | None]:
    """Return each saved kind with the size of the file that holds it."""
    shard = line["shard"]
    return (
        dict.fromkeys(shard["saved"], shard["output_size"]) if shard else {**line["output_sizes"]}
    )


def shard_version(line: Line) -> str:
    """Return a text that is equal for lines about the same input shard and output shard."""
    if not (shard := line["shard"]):
        return ""
    return f"{line['input_size']} {line['input_stamp']} {shard['output_size']} {line['mark']}"
