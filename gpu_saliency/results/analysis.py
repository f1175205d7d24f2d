"""Runs a method on loaded samples, and honours the hints that they carry."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import Backend
from gpu_saliency.core import arrays, instances
from gpu_saliency.core.hints import Hints, covered_pixels
from gpu_saliency.core.images import Images
from gpu_saliency.core.instances import Patch
from gpu_saliency.core.samples import Sample
from gpu_saliency.engine.execution import Findings, Want, execute
from gpu_saliency.methods import Method
from gpu_saliency.results import masks

# A method sees this fraction of a box's size around it, from which it learns the background.
BOX_MARGIN = 0.1


def analyse(
    samples: Sequence[Sample],
    method: Method,
    backend: Backend,
    maps: str | None,
    planes: Mapping[str, Images] | None = None,
) -> list[Findings | Exception]:
    """Return each sample's findings, or why it has none. The samples are one batch."""
    answers: dict[int, Findings | Exception] = {}
    by_kind: dict[object, dict[int, Hints]] = defaultdict(dict)
    for index, sample in enumerate(samples):
        try:
            hints = _fitted_hints(sample, method)
        except ValueError as error:
            answers[index] = error
            continue
        if hints.boxes and (not method.takes_prompts or _is_whole_image(hints, sample)):
            answers[index] = _in_boxes(sample, hints, method, backend, maps)
        else:
            # A method that takes prompts works differently for each kind of hint, so each is a
            # batch. It corrects one image at a time.
            kind = "named" if hints.names_subject else index if hints.has_points else "unaided"
            by_kind[kind][index] = hints
    for group in by_kind.values():
        images = Images([samples[index].pixels for index in group], planes, list(group.values()))
        outputs = execute(images, method, backend, Want(maps, objects=True), threads=1)
        for row, index in enumerate(group):
            answers[index] = outputs.errors.get(row) or outputs.findings_of(row)
    return [answers[index] for index in range(len(samples))]


def check_hints_suit(hints: Hints, method: Method) -> None:
    if hints.has_points and not method.takes_prompts:
        raise ValueError(
            'Only the method "precise" takes points and background_points. Use it, or give a box.'
        )


def _fitted_hints(sample: Sample, method: Method) -> Hints:
    if not any(sample.hints):
        return sample.hints
    check_hints_suit(sample.hints, method)
    sample.hints.check_inside(*sample.full_size)
    return sample.hints.scaled(sample.full_size, sample.size)


def _is_whole_image(hints: Hints, sample: Sample) -> bool:
    """Whether a lone box and its margin cover the image. As a prompt, it selects the background."""
    if len(hints.boxes) > 1 or hints.has_points:
        return False
    return covered_pixels(hints.boxes[0], sample.size, BOX_MARGIN) == (0, 0, *sample.size)


def _in_boxes(
    sample: Sample, hints: Hints, method: Method, backend: Backend, maps: str | None
) -> Findings | Exception:
    """Analyse each box and its margin as an image of its own, and keep what lies in the box."""
    windows = [covered_pixels(box, sample.size, BOX_MARGIN) for box in hints.boxes]
    crops = Images([sample.pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in windows])
    outputs = execute(crops, method, backend, Want(maps or "uint8", objects=True), threads=1)
    if outputs.errors:
        return outputs.errors[min(outputs.errors)]
    saliency_map: NDArray[Any] = np.zeros(sample.size[::-1], maps or "uint8")
    patches = []
    for index, (box, (left, top, _, _)) in enumerate(zip(hints.boxes, windows, strict=True)):
        x0, y0, x1, y1 = covered_pixels(box, sample.size)
        inside = slice(y0 - top, y1 - top), slice(x0 - left, x1 - left)
        found, target = outputs.findings_of(index), saliency_map[y0:y1, x0:x1]
        np.maximum(target, arrays.to_host(found.map)[inside], out=target)
        mask = masks.mask(found.map, method.box_threshold, backend.name, found.mask_rule)
        patches.append(Patch(arrays.to_host(mask)[inside], x0, y0, index))
    marked = instances.measure(patches, saliency_map)
    saliency_map = instances.conformed(saliency_map, instances.union(marked, saliency_map.shape))
    confidences = [outputs.findings[one.box_index or 0].confidence for one in marked]
    return Findings.of_instances(
        saliency_map if maps else None, marked, sum(confidences) / len(hints.boxes)
    )
