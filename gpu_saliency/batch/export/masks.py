"""Gives each exported image a mask for each of its objects."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.threads import map_ahead
from gpu_saliency.datasets.reader import RunReader
from gpu_saliency.datasets.stored import Mask, StoredResult, fetched
from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io.manifest.fields import Line, has_outlines, output_file_sizes

# Turns one object's mask into what a format stores.
Encoding = Callable[[Mask, Line], object]


class ExportedImage(NamedTuple):
    name: str  # The input's name, as it is exported.
    line: Line
    masks: list[object]  # One for each object. They are None if the run saved no mask.
    problem: str | None = None  # Why the saved mask cannot be used.


def _without_masks(line: Line) -> ExportedImage:
    return ExportedImage(line["input"], line, [None] * len(line["objects"]))


def with_masks(
    reader: RunReader, lines: Iterable[Line], encode: Encoding | None, kinds: Sequence[str]
) -> Iterator[ExportedImage]:
    """Take the masks from the first of these kinds of picture that the run saved."""

    if encode is None:
        yield from map(_without_masks, lines)
        return

    def fetch(result: StoredResult) -> None:
        if result.objects and not has_outlines(result.line):
            result.fetch([result.first_saved(*kinds)])

    def exported(result: StoredResult) -> ExportedImage:
        image, numbers = _without_masks(result.line), range(len(result.objects))
        try:
            return image._replace(
                masks=[encode(result.object_mask(n), image.line) for n in numbers]
            )
        except StoredError as error:
            return image._replace(problem=str(error))

    def has_masks(line: Line) -> bool:
        return has_outlines(line) or not output_file_sizes(line).keys().isdisjoint(kinds)

    for is_masked, group in itertools.groupby(lines, has_masks):
        if is_masked:
            yield from map_ahead(exported, fetched(reader, group, fetch), cpu_threads())
        else:
            yield from map(_without_masks, group)
