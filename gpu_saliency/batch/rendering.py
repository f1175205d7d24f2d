"""Decodes images, runs the method on them, and encodes their pictures. It writes no file."""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, cast

import numpy as np

from gpu_saliency.backends import get_backend
from gpu_saliency.batch.boxes import with_hints
from gpu_saliency.core import run_lengths
from gpu_saliency.core.samples import Sample
from gpu_saliency.datasets.jobs import SOURCE, Content, Job, Outcome, RunConfig
from gpu_saliency.engine.execution import Findings
from gpu_saliency.engine.loading import ReadOptions, batches, load
from gpu_saliency.io.formats import ImageError, TransientImageError
from gpu_saliency.io.manifest.fields import BoxesFields, ObjectFields
from gpu_saliency.results import products
from gpu_saliency.results.result import Result, results_of


class Request(NamedTuple):
    """One image, with only what rendering needs of its job, since it may go to another process."""

    content: Content
    kinds: tuple[str, ...]
    cutout: products.Cutout
    mark: str
    boxes: BoxesFields | None

    @classmethod
    def of(cls, content: Content, member: str | None, job: Job, config: RunConfig) -> "Request":
        boxes = job.boxes.get(member) if job.boxes else None
        return cls(content, job.kinds, job.cutout, str(config.mark(job)), boxes)


Chunk = list[Request]
StageSeconds = dict[str, float]


def render(
    chunk: Chunk, config: RunConfig, backend: str, cores: int | None = None
) -> tuple[list[Outcome], StageSeconds]:
    """Return each image's outcome. At most ``cores`` of this process's threads do this at once."""
    chosen, settings = get_backend(backend), config.settings
    outcomes: list[Outcome] = []
    seconds: StageSeconds = defaultdict(float)

    @contextmanager
    def timed(stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[stage] += time.perf_counter() - start

    def decode(request: Request) -> Sample:
        if isinstance(request.content, ImageError):
            return Sample(None, error=request.content)
        options = _read_options(settings.max_size, settings.exif, config.max_pixels, request.kinds)
        with timed("decoding"):
            sample = load(request.content, None, options)
        return with_hints(sample, request.boxes) if request.boxes and not sample.error else sample

    def analyse(batch: list[Sample]) -> list[Result]:
        # An image that the COCO file gives no box has no objects, whatever is salient in it.
        is_empty = [settings.boxes and not (one.hints.boxes or one.error) for one in batch]
        others = [one for one, empty in zip(batch, is_empty, strict=True) if not empty]
        results = iter(results_of(others, settings.method, chosen, map_dtype))
        return [
            _without_objects(one, chosen.name) if empty else next(results)
            for one, empty in zip(batch, is_empty, strict=True)
        ]

    map_dtype = "uint8" if any(_picture_kinds(request.kinds) for request in chunk) else None
    # On a GPU, one extra thread keeps the cores busy while another waits for the device.
    with _semaphore(cores + chosen.on_gpu) if cores else nullcontext():
        # Batches are faster on a CPU too, because each stage's code and tables stay in the cache.
        for batch in batches(map(decode, chunk), chosen):
            with timed("computing"):
                results = analyse(batch)
            with timed("encoding"):
                for result in results:
                    outcomes.append(_outcome(result, chunk[len(outcomes)]))
    return outcomes, seconds


@functools.cache
def _semaphore(count: int) -> threading.Semaphore:
    """Return the same semaphore to all the tasks of this process."""
    return threading.Semaphore(count)


@functools.cache
def _picture_kinds(kinds: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(kind for kind in kinds if kind != SOURCE)


@functools.cache
def _read_options(
    max_size: int | None, exif: bool, max_pixels: int, kinds: tuple[str, ...]
) -> ReadOptions:
    # If only small crops are saved, a JPEG may be decoded at a reduced size. Not so beside a copy
    # of the source, whose pixels the boxes have to refer to.
    min_size = None if SOURCE in kinds else products.least_size(kinds)
    return ReadOptions(max_size=max_size, exif=exif, max_pixels=max_pixels, min_size=min_size)


def _without_objects(sample: Sample, backend: str) -> Result:
    return Result(
        sample, Findings.of_instances(np.zeros(sample.size[::-1], np.uint8), (), 0), backend
    )


def _outcome(result: Result, request: Request) -> Outcome:
    if result.error:
        is_transient = isinstance(result.error, TransientImageError)
        return Outcome(str(result.error), isinstance(result.error, ImageError) and not is_transient)
    outcome = Outcome(size=result.sample.size, full_size=result.full_size)
    outcome.confidence, outcome.objects = result.confidence, _objects(result)
    try:
        for kind in _picture_kinds(request.kinds):
            window = products.window(kind, result)
            outcome.pictures[kind] = products.encode(
                kind, result, request.mark, request.cutout, window
            )
            if window:
                outcome.crops[kind] = window
    except (MemoryError, ValueError) as error:
        return Outcome(f"cannot make its pictures: {str(error) or 'out of memory'}")
    return outcome


def _objects(result: Result) -> tuple[ObjectFields, ...]:
    """Objects that may touch cannot be told apart in a saved mask, so they get their outlines."""
    objects = tuple(cast(ObjectFields, dict(vars(found))) for found in result.objects)
    for fields in objects:
        cast(dict[str, object], fields).pop("track")  # Only a video's objects have one.
    for fields, instance in zip(objects, result.instances or (), strict=False):
        left, top, _, _ = instance.found.box
        fields["rle"] = run_lengths.encode(instance.mask, left, top, result.sample.size)
        if instance.box_index is not None:
            fields["box_index"] = instance.box_index
    return objects
