"""The mark: a line of text near the start of every output, which says that this program wrote it.

Each dataset format knows where its own files keep the mark.
"""

import re
from typing import NamedTuple

from gpu_saliency.io.digests import digest

HEAD_BYTES = 4096  # A mark lies within this many bytes of a file's start.
# Every output of `video` has this text, even one that is too old to have a mark.
VIDEO_FORMAT = "gpu-saliency-video/1"

_MARK = re.compile(r"gpu-saliency version=1 input=(\w{16}) settings=(\w{16})")
_VIDEO_OR_JSON = re.compile(rb"....ftyp|\x1a\x45\xdf\xa3|\{", re.DOTALL)


class Mark(NamedTuple):
    """Digests of the input's path and of the settings, so that an output reveals neither."""

    input: str
    settings: str

    @classmethod
    def of(cls, path: str, settings: str) -> "Mark":
        return cls(digest(path), settings)

    @classmethod
    def parse(cls, text: str) -> "Mark | None":
        return cls(*found.groups()) if (found := _MARK.fullmatch(text)) else None

    def __str__(self) -> str:
        return f"gpu-saliency version=1 input={self.input} settings={self.settings}"


# Stands for the mark of a video output that has none.
UNKNOWN_ORIGIN = Mark("", "")


def parse_mark(head: bytes) -> Mark | None:
    """Find the mark in the first `HEAD_BYTES` of an MP4, a Matroska file or frames.jsonl."""
    if not _VIDEO_OR_JSON.match(head):
        return None
    if found := _MARK.search(head.decode("latin-1")):
        return Mark(*found.groups())
    return UNKNOWN_ORIGIN if VIDEO_FORMAT.encode() in head else None
