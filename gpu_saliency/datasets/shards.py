"""What tar and Parquet have in common: many images in a file, and one file out."""

import os
import posixpath
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO, ClassVar

from gpu_saliency.datasets.base import DatasetFormat, FetchSource, Writer
from gpu_saliency.datasets.jobs import SOURCE, EncodedImage, Outcome, Report, RunConfig
from gpu_saliency.datasets.verification import (
    INPUT_CHANGED,
    Fetch,
    StoredError,
    check_output,
    output_path,
)
from gpu_saliency.io import storage
from gpu_saliency.io.digests import checksum
from gpu_saliency.io.formats import TransientImageError
from gpu_saliency.io.manifest.fields import Line, checksum_of, input_file, output_file_sizes
from gpu_saliency.io.marks import HEAD_BYTES
from gpu_saliency.io.shards import NO_SUCH_MEMBER
from gpu_saliency.io.storage.base import BLOCK_BYTES, Draft


class ShardWriter(Writer):
    """Writes a draft, which replaces an existing output only if it is at least as complete."""

    def __init__(self, dataset_format: DatasetFormat, report: Report, config: RunConfig) -> None:
        super().__init__(dataset_format, report, config)
        self._name = dataset_format.output_file(self._job.name)
        self._path = storage.join(config.out, self._name)
        self._draft: Draft | None = None
        self._cleanup = ExitStack()
        self._first_failure = ""

    @abstractmethod
    def _begin(self, file: IO[bytes], first: EncodedImage) -> None:
        """Start the file, with the mark where the format's `find_mark` looks for it."""

    @abstractmethod
    def _store(self, image: EncodedImage, outcome: Outcome) -> dict[str, str]: ...

    @abstractmethod
    def _end(self) -> None: ...

    def add(self, image: EncodedImage, outcome: Outcome) -> dict[str, str]:
        if outcome.error and not self._first_failure:
            self._first_failure = f"{image.member} ({outcome.error})"
        if not self._job.kinds or image.row is None:
            return {}
        if self._draft is None:
            self._format.check_writable(self._path, self._job, self._config)
            draft = storage.at(self._path).draft(self._config.staging)
            self._draft = self._cleanup.enter_context(draft)
            self._begin(self._draft.file, image)
        return self._store(image, outcome)

    def finish(self) -> None:
        report, earlier = self._report, self._job.earlier_failures
        if earlier is not None and report.error:
            report.fail(f"{report.error}, so its earlier output stays")
        elif earlier is not None and report.failed > earlier and not self._config.overwrite:
            report.fail(
                f"more of its images fail than before, such as {self._first_failure}, so its "
                "earlier output stays. --overwrite replaces it"
            )
        elif self._draft and report.images:
            self._end()
            size = self._draft.file.tell()
            # Hours may have passed since the first check, and a file may have appeared.
            self._format.check_writable(self._path, self._job, self._config)
            self._draft.publish()
            report.shard_file, report.shard_size = self._name, size

    def close(self) -> None:
        self._cleanup.close()


class ShardFormat(DatasetFormat):
    """The format's name is also the extension of its outputs."""

    is_shard = True
    extension: ClassVar[re.Pattern[str]]  # Matches the end of an input's name.

    @abstractmethod
    def _images(self, file: IO[bytes], report: Report, config: RunConfig) -> Iterator[EncodedImage]:
        """Yield those images of an input shard that the job `takes`."""

    @abstractmethod
    def _open_output(self, file: IO[bytes]) -> AbstractContextManager[Fetch]:
        """Give the function that fetches pictures from an output shard."""

    def _open_sources(
        self, file: IO[bytes], line: Line, is_copy: bool
    ) -> AbstractContextManager[FetchSource]:
        """Give the function that fetches images from an input shard, or from an output's copies."""
        raise StoredError(f"the images of a {self.name} file cannot be read one by one")

    def _sample_names(self, line: Line, key: str) -> dict[str, int]:
        """Return the `mask_names` of a sample, without the shard's name in front."""
        return {key: 1}

    def is_named_like(self, path: str) -> bool:
        # macOS keeps a file's metadata in a second file, whose name starts with "._".
        return bool(self.extension.search(path)) and not path.rpartition("/")[2].startswith("._")

    def is_named_like_output(self, path: str) -> bool:
        return path.endswith(f".{self.name}")

    def read(self, report: Report, config: RunConfig) -> Iterator[EncodedImage]:
        shard = storage.at(report.job.input.location)
        with shard.open_local(config.staging) as file:
            report.download_stamp = shard.download_stamp
            report.checksum = checksum(iter(lambda: file.read(BLOCK_BYTES), b""))
            file.seek(0)
            missing = set(report.job.input.members or ())
            for image in self._images(file, report, config):
                missing.discard(image.member or "")
                yield image
        # A mistyped name is no result of the shard, so it must not be recorded as a lasting one.
        yield from (
            EncodedImage(TransientImageError(NO_SUCH_MEMBER), one) for one in sorted(missing)
        )

    def stem(self, relative: str) -> str:
        return self.extension.sub("", relative)

    def suffix(self, kind: str) -> str:
        return f".{self.name}"

    @contextmanager
    def open_pictures(self, root: str, line: Line) -> Iterator[Fetch]:
        with self._open_verified(root, line) as file, self._open_output(file) as fetch:
            yield fetch

    @contextmanager
    def open_sources(self, root: str, line: Line) -> Iterator[FetchSource]:
        """If the run copied its sources, the input may be deleted, or on a server, or expired."""
        shard = storage.at(input_file(line))
        is_copy = SOURCE in output_file_sizes(line) and (shard.is_remote or not shard.exists())
        linked, column = None if is_copy else line["linked_files"], line["settings"]["column"]
        if linked and linked != self.linked_files(shard.path, column):
            raise StoredError("a file that its table points to has changed. Run it again")
        with (
            self._open_verified(root, line) if is_copy else _open_unchanged(line) as file,
            self._open_sources(file, line, is_copy) as fetch,
        ):
            yield fetch

    @contextmanager
    def _open_verified(self, root: str, line: Line) -> Iterator[IO[bytes]]:
        if not ((shard := line["shard"]) and shard["output"]):
            raise StoredError("its shard has no output")
        with output_path(root, shard["output"]).open_local() as file:
            mark, size = self.find_mark(file.read(HEAD_BYTES)), file.seek(0, os.SEEK_END)
            check_output(shard["output"], (size, mark), (shard["output_size"], line["mark"]))
            file.seek(0)
            yield file

    def mask_names(self, line: Line) -> dict[str, int]:
        names = {} if line["key"] is None else self._sample_names(line, line["key"])
        names = {posixpath.normpath(name): rank for name, rank in names.items()}
        return names | {f"{line['name']}/{name}": rank for name, rank in names.items()}


@contextmanager
def _open_unchanged(line: Line) -> Iterator[IO[bytes]]:
    """`check_input` has looked only at a shard on a disk."""
    shard, recorded = storage.at(input_file(line)), checksum_of(line)
    with shard.open_local() as file:
        if shard.is_remote and recorded:
            blocks = iter(lambda: file.read(min(BLOCK_BYTES, recorded.length - file.tell())), b"")
            if checksum(blocks) != recorded:
                raise StoredError(INPUT_CHANGED)
            file.seek(0)
        yield file
