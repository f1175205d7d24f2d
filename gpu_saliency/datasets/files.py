"""Loose files: an image in, and a file out for each kind of picture."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from gpu_saliency.datasets.base import DatasetFormat, FetchSource, Source, Writer, decode_text
from gpu_saliency.datasets.jobs import EncodedImage, Outcome, Report, RunConfig
from gpu_saliency.datasets.verification import INPUT_CHANGED, Fetch, StoredError, output_path
from gpu_saliency.io import encoders, storage
from gpu_saliency.io.digests import checksum
from gpu_saliency.io.images import image_stem, is_image_name
from gpu_saliency.io.manifest.fields import Line, checksum_of
from gpu_saliency.results import products

# The decoder opens a larger file itself, and so can refuse it by its header without reading it all.
_READ_AHEAD_BYTES = 32_000_000
# The files beside an image in which img2dataset and fine-tuning tools keep its caption and labels.
_SIDECAR_ENDINGS = (".caption", ".cls", ".json", ".txt")


class FileWriter(Writer):
    def add(self, image: EncodedImage, outcome: Outcome) -> dict[str, str]:
        if isinstance(image.content, Path) and not outcome.error:  # It was too large to read ahead.
            self._report.checksum = checksum(storage.at(str(image.content)).blocks())
        files = {kind: self._format.output_file(self._job.name, kind) for kind in outcome.pictures}
        paths = [storage.join(self._config.out, file) for file in files.values()]
        for path in paths:
            self._format.check_writable(path, self._job, self._config)
        for path, content in zip(paths, outcome.pictures.values(), strict=True):
            storage.at(path).write_bytes(content, self._config.staging)
        return files


class FilesFormat(DatasetFormat):
    name = "files"
    writer = FileWriter
    is_shard = False

    def is_named_like(self, path: str) -> bool:
        return is_image_name(path)

    def is_named_like_output(self, path: str) -> bool:
        return path.endswith(".png") or (".crop_" in path and path.endswith((".jpg", ".webp")))

    def read(self, report: Report, config: RunConfig) -> Iterator[EncodedImage]:
        file, stamp = storage.at(report.job.input.location), report.job.input.stamp
        if stamp and stamp.size > _READ_AHEAD_BYTES and not file.is_remote:
            yield EncodedImage(Path(file.path))
            return
        content = file.read_bytes()
        report.download_stamp, report.checksum = file.download_stamp, checksum([content])
        yield EncodedImage(content)

    def stem(self, relative: str) -> str:
        return posixpath.splitext(relative)[0]

    def suffix(self, kind: str) -> str:
        return products.suffix(kind)

    def find_mark(self, head: bytes) -> str:
        return encoders.find_mark(head)

    def open_pictures(self, root: str, line: Line) -> AbstractContextManager[Fetch]:
        return nullcontext(lambda name, row: output_path(root, name).read_bytes())

    def open_sources(self, root: str, line: Line) -> AbstractContextManager[FetchSource]:
        return nullcontext(_source)

    def mask_names(self, line: Line) -> dict[str, int]:
        if not (name := line["name"]):
            return {}
        # If "1" was taken, the outputs of 1.jpg are named "1.jpg" or "1.jpg~2".
        return {name: 1, image_stem(re.sub(r"~\d+$", "", name)): 1}


def _source(line: Line) -> Source:
    file, stem = storage.at(line["input"]), image_stem(line["input"])
    image, recorded = file.read_bytes(), checksum_of(line)
    # `check_input` has looked only at a file on a disk.
    if file.is_remote and recorded and checksum([image[: recorded.length]]) != recorded:
        raise StoredError(INPUT_CHANGED)
    beside = {ending: storage.at(stem + ending) for ending in _SIDECAR_ENDINGS}
    members = {
        ending: decode_text(sidecar.read_bytes()).encode()  # Loaders take only UTF-8.
        for ending, sidecar in beside.items()
        if sidecar.exists() and not sidecar.is_folder()
    }
    return Source(image, members)
