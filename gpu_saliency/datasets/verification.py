"""Checks that a saved picture is the one that its manifest line describes, and is not stale."""

from collections.abc import Callable

from gpu_saliency.io import storage
from gpu_saliency.io.digests import checksum
from gpu_saliency.io.manifest.fields import Line, checksum_of, input_file, stamp_of
from gpu_saliency.io.storage.base import StoragePath
from gpu_saliency.io.urls import redact

# Takes a picture's name in the manifest and its row. Returns its bytes, or None if it is not there.
Fetch = Callable[[str, int], bytes | None]

INPUT_CHANGED = "it has changed since its outputs were made. Run it again"


class StoredError(ValueError):
    """An output is missing or stale. The message leaves the input's name to the caller."""


def check_output(name: str, size_and_mark: tuple[int, str], recorded: object) -> None:
    if size_and_mark != recorded:
        raise StoredError(f"{name} is not the file that the manifest describes. Run it again")


def check_input(line: Line) -> None:
    """Raise if the input has changed. One that is gone or remote is not checked."""
    file = storage.at(input_file(line))
    stamp = None if file.is_remote else file.stamp()
    if stamp is None or stamp == stamp_of(line):
        return
    is_same = stamp.size == line["input_size"]
    if is_same and (recorded := checksum_of(line)):  # A copy changes only the modification time.
        is_whole = recorded.length == stamp.size
        blocks = file.blocks() if is_whole else [file.read_bytes(recorded.length)]
        is_same = checksum(blocks) == recorded
    if not is_same:
        raise StoredError(INPUT_CHANGED)


def output_path(root: str, name: str) -> StoragePath:
    if ".." in name.split("/"):
        raise StoredError(f"{name} lies outside {redact(root)}")
    return storage.at(storage.join(root, name))
