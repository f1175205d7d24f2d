"""Text files that users bring, and text that goes into tables."""

import io
import json
from typing import IO


def open_text(file: IO[bytes], errors: str = "strict", newline: str | None = None) -> IO[str]:
    """Read a file from its start as UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors, newline)


def valid_text(text: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8, which no table can hold as text."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
