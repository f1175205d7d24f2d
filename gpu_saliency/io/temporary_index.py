"""A temporary SQLite database, for tables that grow with a dataset and must not fill memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager


@contextmanager
def open_index() -> Iterator[sqlite3.Connection]:
    """Open a private database, which spills to TMPDIR beyond its 2 MB cache."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as index:
            index.execute("PRAGMA journal_mode = OFF")
            yield index
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot keep a temporary index in TMPDIR: {error}.") from error


def pack(text: str) -> bytes:
    """Encode text as a blob. As text, SQLite would refuse a file name that is not valid UTF-8."""
    return text.encode("utf-8", "surrogatepass")


def unpack(packed: bytes) -> str:
    return packed.decode("utf-8", "surrogatepass")
