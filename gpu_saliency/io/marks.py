"""The mark: a line of text near the start of every output, which says that this program wrote it.

Each dataset format knows where its own files keep the mark.
"""

import re
from typing import NamedTuple

from gpu_saliency.io.digests import digest

HEAD_BYTES = 4096  # A mark lies within this many bytes of a file's start.
MARK_TEXT = re.compile(r"gpu-saliency version=1 input=(\w{16}) settings=(\w{16})")


class Mark(NamedTuple):
    """Digests of the input's path and of the settings, so that an output reveals neither."""

    input: str
    settings: str

    @classmethod
    def of(cls, path: str, settings: str) -> "Mark":
        return cls(digest(path), settings)

    @classmethod
    def parse(cls, text: str) -> "Mark | None":
        return cls(*found.groups()) if (found := MARK_TEXT.fullmatch(text)) else None

    def __str__(self) -> str:
        return f"gpu-saliency version=1 input={self.input} settings={self.settings}"
