"""A clip's output folder: which files in it may be replaced, and when."""

import hashlib
import math
import re
import secrets
import shutil
import tempfile
from pathlib import Path

from gpu_saliency.io.marks import HEAD_BYTES, MARK_TEXT, Mark

FRAMES = "frames.jsonl"
# Every output has this text. One that is too old to have a mark as well counts as _UNKNOWN_ORIGIN.
VIDEO_FORMAT = "gpu-saliency-video/1"
_UNKNOWN_ORIGIN = Mark("", "")
_VIDEO_OR_JSON = re.compile(rb"....ftyp|\x1a\x45\xdf\xa3|\{", re.DOTALL)

_OUTPUT_NAME = re.compile(
    r"frames\.jsonl|(preview|overlay|crop(_\d+x\d+)?)\.mp4|(map|mask)(\.\d+x\d+)?\.mkv"
    r"|cutout\.(webm|mp4|mov)",
    re.IGNORECASE,
)
_INPUT_SIZE = re.compile(rb'"input_size": (\d+)')
# An empty file, or all that an MP4 holds until its first second is written.
_NO_CONTENT = re.compile(rb"(....ftyp.{,60}free....ftyp.{,40})?", re.DOTALL)
STAGING_PREFIX = ".gpu-saliency-unfinished-"
_DIGEST_SAMPLES, _SAMPLE_BYTES = 64, 1 << 18


def _find_mark(head: bytes) -> Mark | None:
    """Find the mark in the first `HEAD_BYTES` of an MP4, a Matroska file or frames.jsonl."""
    if not _VIDEO_OR_JSON.match(head):
        return None
    if found := MARK_TEXT.search(head.decode("latin-1")):
        return Mark(*found.groups())
    return _UNKNOWN_ORIGIN if VIDEO_FORMAT.encode() in head else None


def _content_digest(path: Path, size: int) -> str:
    """Hash evenly spaced samples of a file's first `size` bytes. A pipe gets a random digest."""
    if not path.is_file():
        return secrets.token_hex(8)
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_SAMPLE_BYTES, size // _DIGEST_SAMPLES)):
            file.seek(start)
            digest.update(file.read(min(_SAMPLE_BYTES, size - start)))
    return digest.hexdigest()[:16]


def mark_of(source: Path, settings: str) -> Mark:
    return Mark(_content_digest(source, source.stat().st_size), settings)


def tags_of(mark: Mark) -> dict[str, str]:
    return {"comment": VIDEO_FORMAT, "description": str(mark)}


def check_replaceable(path: Path, source: Path, mark: Mark, *, overwrite: bool) -> None:
    """Raise unless a single output may be written at a path."""
    if not path.exists():
        return
    if path.samefile(source) or not path.is_file():
        raise FileExistsError(f"{path} is the input, or a folder. Choose another output.")
    head = _head_of(path)
    found = _find_mark(head)
    if not (overwrite or not head or (found and found.input == mark.input)):
        raise FileExistsError(
            f"{path} was not made from this clip. Replace it with overwrite=True, or choose "
            "another output."
        )


def _head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


class OutputFolder:
    """Keeps earlier results until the new ones, written in a staging folder, are finished."""

    def __init__(self, path: Path, source: Path, settings: str, *, overwrite: bool) -> None:
        self.path, self._source, self._overwrite = path, source, overwrite
        self.input_size = source.stat().st_size
        self.mark = mark_of(source, settings)
        self._staging: Path | None = None
        self.removed: list[str] = []
        self._earlier()

    def start(self) -> Path:
        """Return the folder to write in."""
        self.path.mkdir(parents=True, exist_ok=True)
        if self._earlier():
            self._staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=self.path))
        return self._staging or self.path

    def finish(self, frames: int, *, whole: bool) -> bool:
        """Move the new files into place, or drop them if the earlier ones may hold more.

        `frames` is the number of frames in every new file, and `whole` says that none is missing.
        Return whether the new files were kept.
        """
        if self._staging is None:
            return True
        try:
            earlier, before = self._earlier(), self._earlier_frames()
            # A partial run replaces only results of the same clip that have no more frames.
            if not (whole or (frames >= max(before, 1) and all(earlier.values()))):
                return False
            # frames.jsonl moves last, so that a reader who sees it also finds its videos.
            for path in sorted(self._staging.iterdir(), key=lambda path: path.name == FRAMES):
                earlier.pop(path.replace(self.path / path.name), None)
            for path in earlier:
                if frames != before or _find_mark(self._head(path)) != self.mark:
                    path.unlink()  # It does not match the new frames.jsonl.
                    self.removed.append(path.name)
            for left_by_a_crash in self.path.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(left_by_a_crash, ignore_errors=True)
            return True
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _earlier_frames(self) -> float:
        if not (self.path / FRAMES).exists():
            return math.inf  # The videos that are left may be whole.
        with (self.path / FRAMES).open("rb") as lines:
            return sum(1 for _ in lines)

    def _earlier(self) -> dict[Path, bool]:
        """Return the files to replace, and whether each is of this clip. Raise if one must stay."""
        if not self.path.exists():
            return {}
        if not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. -o takes a folder for the outputs.")
        paths = sorted(path for path in self.path.iterdir() if _OUTPUT_NAME.fullmatch(path.name))
        heads = {path: self._head(path) for path in paths}
        # A download that was resumed, or a recording that went on, is still the same clip.
        size = _INPUT_SIZE.search(heads.get(self.path / FRAMES, b""))
        before = min(int(size[1]), self.input_size) if size else self.input_size
        names = {self.mark.input, _content_digest(self._source, before)}
        marks = {path: _find_mark(head) for path, head in heads.items()}
        earlier = {path: mark is None or mark.input in names for path, mark in marks.items()}
        if not (self._overwrite or all(earlier.values())):
            origin = (
                "an older version, which did not record their clip"
                if _UNKNOWN_ORIGIN in marks.values()
                else f"another clip, or from {self._source} before it changed"
            )
            raise FileExistsError(
                f"{self.path} holds results from {origin}. "
                "Replace them with --overwrite, or choose another output folder."
            )
        return earlier

    def _head(self, path: Path) -> bytes:
        """Return a file's first bytes, or raise unless it is our output or has no content."""
        if path.exists() and path.samefile(self._source):
            raise FileExistsError(f"{path} is the input. Choose another output folder.")
        if path.is_file() and not path.is_symlink():
            head = _head_of(path)
            if _find_mark(head) or _NO_CONTENT.fullmatch(head):
                return head
        raise FileExistsError(
            f"{path} was not written by gpu-saliency. Move it, or choose another output folder."
        )
