"""What a dataset format must provide."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar, NamedTuple

from gpu_saliency.datasets.jobs import EncodedImage, Job, Outcome, Report, RunConfig
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.datasets.verification import Fetch
from gpu_saliency.io import storage
from gpu_saliency.io.digests import digest
from gpu_saliency.io.manifest.fields import Line
from gpu_saliency.io.marks import HEAD_BYTES, Mark

_MAX_NAME_BYTES = 255
_CAPTION_NAMES = ("txt", "caption", "text")


def decode_text(content: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32. Any other byte is spelled out, so that none is lost."""
    return content.decode(json.detect_encoding(content), "backslashreplace")


class Source(NamedTuple):
    """An input's image file, with what its dataset keeps beside it."""

    image: bytes
    members: Mapping[str, bytes] = {}  # Captions and the like, by what follows the key: ".txt".
    row: Any = None  # The other columns of a table's row, as an Arrow record batch.
    ending: str = ""  # What follows the key in the name of a tar's member.
    is_photo: bool = True  # False for a further image of a tar's sample, such as its depth map.

    def with_row_as(self, members: Mapping[str, bytes]) -> "Source":
        """Hold a table's row as these members, and its caption where loaders look for one."""
        caption = self._replace(members=members).caption()
        captions = {".txt": caption.encode(errors="backslashreplace")} if caption else {}
        return self._replace(members={**self.members, **members, **captions}, row=None)

    def caption(self) -> str:
        for name in _CAPTION_NAMES:
            if text := self.members.get(f".{name}"):
                return decode_text(text).strip()
        fields = {} if self.row is None else self.row.to_pylist()[0]
        with suppress(KeyError, TypeError, ValueError):
            fields = dict(json.loads(self.members[".json"]))
        texts = (text for name, text in fields.items() if str(name).lower() in _CAPTION_NAMES)
        return next((text for text in texts if isinstance(text, str)), "")


FetchSource = Callable[[Line], Source]


class Writer(ABC):
    """Stores the pictures of one job. A failure is an OSError."""

    def __init__(self, dataset_format: "DatasetFormat", report: Report, config: RunConfig) -> None:
        self._format, self._report = dataset_format, report
        self._job, self._config = report.job, config

    @abstractmethod
    def add(self, image: EncodedImage, outcome: Outcome) -> dict[str, str]:
        """Store an image's pictures, and return their names by kind."""

    def finish(self) -> None:  # noqa: B027
        """Complete the output, after the last image. This is not called for a discarded job."""

    def close(self) -> None:  # noqa: B027
        """Throw away what is unfinished."""


class DatasetFormat(ABC):
    """Recognises and reads inputs, and names, writes and reads back their outputs."""

    name: ClassVar[str]  # The manifest records it.
    writer: ClassVar[type[Writer]]
    is_shard: ClassVar[bool]  # One file holds many images.

    @abstractmethod
    def is_named_like(self, path: str) -> bool:
        """Say whether a path has the extension of an input."""

    @abstractmethod
    def is_named_like_output(self, path: str) -> bool: ...

    def holds_images(self, path: str, settings: Settings) -> bool:
        """Say whether a file that was found in a folder is meant as an input."""
        return True

    def image_names(self, path: str, settings: Settings) -> Iterator[tuple[str | None, str]]:
        """Yield the member of each image in a shard, with the file name that it has there."""
        if self.is_shard:
            raise ValueError(f"the images of a {self.name} file have no names")
        yield None, ""

    def linked_files(self, path: str, column: str | None) -> str | None:
        """Return a digest of the stamps of the image files that an input points to, if any."""
        return None

    @abstractmethod
    def read(self, report: Report, config: RunConfig) -> Iterator[EncodedImage]:
        """Yield the images of a report's job, or raise an OSError or a ValueError."""

    @abstractmethod
    def stem(self, relative: str) -> str:
        """Return the name that an input's outputs get, unless it is taken."""

    @abstractmethod
    def suffix(self, kind: str) -> str: ...

    @abstractmethod
    def find_mark(self, head: bytes) -> str:
        """Return the text at the mark's place in an output's first `HEAD_BYTES`, or else ""."""

    @abstractmethod
    def open_pictures(self, root: str, line: Line) -> AbstractContextManager[Fetch]:
        """Give the function that fetches the saved pictures of a line's input file."""

    @abstractmethod
    def open_sources(self, root: str, line: Line) -> AbstractContextManager[FetchSource]:
        """Give the function that fetches the images of a line's input file."""

    @abstractmethod
    def mask_names(self, line: Line) -> dict[str, int]:
        """Return the names that `eval` tries for a line's ground-truth mask, each with a rank.

        A name is a relative path without its extension. If several lines give the same name, the
        mask belongs to the one with the highest rank.
        """

    def output_file(self, name: str, kind: str = "map") -> str:
        """Return the file that holds one kind of output, relative to the output folder."""
        suffix = self.suffix(kind)
        folder, slash, stem = name.rpartition("/")
        if _byte_length(stem + suffix) > _MAX_NAME_BYTES:
            suffix = f"~{digest(stem)}{suffix}"
            while _byte_length(stem + suffix) > _MAX_NAME_BYTES:
                stem = stem[:-1]
        return folder + slash + stem + suffix

    def read_mark(self, path: str) -> Mark | None:
        """Return a file's mark, or None if it has none or cannot be read."""
        try:
            return Mark.parse(self.find_mark(storage.at(path).read_bytes(HEAD_BYTES)))
        except (OSError, ValueError):  # The ValueError is for a path with a null byte.
            return None

    def check_writable(self, path: str, job: Job, config: RunConfig) -> None:
        """Raise FileExistsError if a job's output would replace a file that must stay."""
        file = storage.at(path)
        try:
            head = file.read_bytes(HEAD_BYTES)
        except FileNotFoundError:
            if file.is_link():
                raise FileExistsError(f"{path} is a broken link, which is left alone") from None
            return
        except OSError as error:
            reason = f"{path} cannot be checked ({storage.cause(error)}), so it is not replaced"
            raise FileExistsError(reason) from error
        if job.owns_name and not head:  # A power cut can leave an output empty.
            return
        if (old := Mark.parse(self.find_mark(head))) is None:
            raise FileExistsError(
                f"{path} was not written by gpu-saliency, so it is never replaced"
            )
        new = config.mark(job)
        if not (job.owns_name or config.overwrite or old == new):
            origin = "from another input" if old.input != new.input else "with other settings"
            raise FileExistsError(f"{path} was made {origin}, and only --overwrite replaces it")


def _byte_length(name: str) -> int:
    return len(name.encode("utf-8", "surrogateescape"))
