"""A `Result` that a run has stored. It reads its image and pictures when they are first used."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.objects import MaskRule
from gpu_saliency.core import run_lengths
from gpu_saliency.core.instances import Instance, union
from gpu_saliency.core.objects import SalientObject
from gpu_saliency.core.samples import Sample
from gpu_saliency.datasets.base import Source
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.datasets.verification import INPUT_CHANGED, StoredError
from gpu_saliency.engine.loading import ReadOptions, load
from gpu_saliency.io import storage
from gpu_saliency.io.images import ImageError, read_image
from gpu_saliency.io.manifest.fields import Line, ObjectFields, SettingsFields, has_outlines
from gpu_saliency.io.named import name_error
from gpu_saliency.methods.regions import color_mask_rule
from gpu_saliency.results.result import Result

Mask = NDArray[np.bool_]
Read = TypeVar("Read")


class StoredResult(Result):
    """`line` is its line of the manifest. A missing or stale file raises when it is used."""

    def __init__(self, reader: RunReader, line: Line) -> None:
        self.line, self._reader = line, reader
        self._backend = "numpy"  # Numba takes longer to start than most readers need it.
        self.source = line["input"]
        self.error = self.full_size = None
        if line["status"] == "ok":
            self.full_size = line["full_width"] or 0, line["full_height"] or 0
        else:
            self.error = name_error(ImageError(line["error"]), self.source)
        self.objects = tuple(map(_as_object, line["objects"]))
        is_unrated = line["confidence"] is None and self.error is None
        self.confidence = math.nan if is_unrated else line["confidence"] or 0.0
        self._mask_rule = _mask_rule(line["settings"])
        self._pictures: dict[str, bytes | StoredError] = {}

    def first_saved(self, *kinds: str) -> str | None:
        return next((kind for kind in kinds if kind in self.line["outputs"]), None)

    def fetch(self, kinds: Iterable[str | None], *, source: bool = False) -> None:
        """Read files without decoding them, which can then be left to other threads."""
        for kind in kinds:
            if kind and kind not in self._pictures:
                self._pictures[kind] = self._reader.picture(self.line, kind)
        if source:
            _ = self._source

    def picture(self, kind: str) -> bytes:
        self.fetch([kind])
        return self._raising(self._pictures[kind])

    def read_source(self) -> Source:
        return self._raising(self._source)

    @cached_property
    def sample(self) -> Sample:  # type: ignore[override]
        if self.error is not None:
            return Sample(self.source, error=self.error)
        options = ReadOptions(max_size=max(self._size), exif=self.line["settings"]["exif"])
        sample = load(self.read_source().image, None, options)
        if sample.error is not None:
            raise self._error(f"its source cannot be read: {sample.error}")
        if sample.full_size != self.full_size:
            raise self._error(INPUT_CHANGED)
        return dataclasses.replace(sample, source=self.source)

    @cached_property
    def map(self) -> NDArray[np.float32]:  # type: ignore[override]
        kind = self.first_saved("map", "mask") or "map"
        levels: Any = None if self.error else self._plane(kind) / np.float32(255)
        return cast(NDArray[np.float32], levels)

    @cached_property
    def instances(self) -> tuple[Instance, ...] | None:  # type: ignore[override]
        if not has_outlines(self.line):
            return None
        instances = []
        for found, fields in zip(self.objects, self.line["objects"], strict=True):
            x0, y0, x1, y1 = found.box
            mask = run_lengths.decode(fields["rle"], self._size)[y0:y1, x0:x1].copy()
            instances.append(Instance(found, mask, fields.get("box_index")))
        return tuple(instances)

    def mask(self, threshold: float | None = None) -> Mask:
        if threshold is not None:
            return super().mask(threshold)
        instances = self.instances
        return self._mask.copy() if instances is None else union(instances, self._size[::-1])

    def object_mask(self, index: int) -> Mask:
        """Take the connected component in an object's box whose area is the object's.

        If there is none, the object was merged from several, and gets all the mask within its box.
        """
        from scipy import ndimage

        if self.instances is not None:
            return union([self.instances[self._position(index)]], self._size[::-1])
        whole, found = self._mask, self.objects[self._position(index)]
        x0, y0, x1, y1 = found.box
        components, _ = ndimage.label(whole[y0:y1, x0:x1])
        matching = np.flatnonzero(np.bincount(components.ravel())[1:] == found.area) + 1
        mask = np.zeros(whole.shape, bool)
        mask[y0:y1, x0:x1] = components == matching[0] if len(matching) else components > 0
        return mask

    @property
    def _size(self) -> tuple[int, int]:
        return self.line["width"] or 0, self.line["height"] or 0

    @cached_property
    def _mask(self) -> Mask:
        return self._plane("mask") > 0 if self.first_saved("mask") else super().mask()

    @cached_property
    def _source(self) -> Source | StoredError:
        return self._reader.source(self.line)

    def _plane(self, kind: str) -> NDArray[np.uint8]:
        try:
            # The run has already accepted an image of this size, under its own --max-pixels.
            decoded = read_image(self.picture(kind), max_pixels=math.prod(self._size))
        except ImageError as error:
            raise self._error(f"its {kind} is damaged ({error})") from None
        return decoded.pixels[..., 0]

    def _raising(self, read: Read | StoredError) -> Read:
        if isinstance(read, StoredError):
            raise self._error(str(read))
        return read

    def _error(self, cause: str) -> StoredError:
        error = StoredError(cause)
        error.add_note(f"The input is {self.source!r}.")
        return error

    def _like_input(self, array: Any) -> Any:
        return array


def fetched(
    reader: RunReader, lines: Iterable[Line], fetch: Callable[[StoredResult], object]
) -> Iterator[StoredResult]:
    """Fetch each result's files: in order from a shard, and on threads if they are remote."""

    def result_of(line: Line) -> StoredResult:
        fetch(result := StoredResult(reader, line))
        return result

    def slowest_path(line: Line) -> str:
        return "" if line["shard"] else reader.root if is_remote else line["input"]

    is_remote = storage.at(reader.root).is_remote
    return storage.map_paths(result_of, lines, slowest_path)


def _as_object(fields: ObjectFields) -> SalientObject:
    box, center, ellipse = (cast(Any, tuple(fields[key])) for key in ("box", "center", "ellipse"))
    return SalientObject(box, center, ellipse, fields["score"], fields["area"] or 0)


def _mask_rule(settings: SettingsFields) -> MaskRule:
    """Only FASA has a rule of its own."""
    parameters: Any = settings["parameters"]
    is_grouped = parameters.get("group_objects") and "object_threshold" in parameters
    return color_mask_rule(parameters["object_threshold"]) if is_grouped else MaskRule()
