"""Decodes images, runs the method on them, and encodes their pictures. It writes no file."""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import cast

from gpu_saliency.backends import get_backend
from gpu_saliency.core.samples import Sample
from gpu_saliency.datasets.jobs import SOURCE, Content, Job, Outcome, RunConfig
from gpu_saliency.engine.loading import ReadOptions, batches, load
from gpu_saliency.io.formats import ImageError, TransientImageError
from gpu_saliency.io.manifest.fields import ObjectFields
from gpu_saliency.results import products
from gpu_saliency.results.result import Result, results_of

Chunk = list[tuple[Content, Job]]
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

    def decode(content: Content, job: Job) -> Sample:
        if isinstance(content, ImageError):
            return Sample(None, error=content)
        options = _read_options(settings.max_size, settings.exif, config.max_pixels, job.kinds)
        with timed("decoding"):
            return load(content, None, options)

    map_dtype = "uint8" if any(_picture_kinds(job.kinds) for _, job in chunk) else None
    # On a GPU, one extra thread keeps the cores busy while another waits for the device.
    with _semaphore(cores + chosen.on_gpu) if cores else nullcontext():
        # Batches are faster on a CPU too, because each stage's code and tables stay in the cache.
        for batch in batches((decode(content, job) for content, job in chunk), chosen):
            with timed("computing"):
                results = results_of(batch, settings.method, chosen, map_dtype)
            with timed("encoding"):
                for result in results:
                    _, job = chunk[len(outcomes)]
                    outcomes.append(_outcome(result, job, str(config.mark(job))))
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


def _outcome(result: Result, job: Job, mark: str) -> Outcome:
    if result.error:
        is_transient = isinstance(result.error, TransientImageError)
        return Outcome(str(result.error), isinstance(result.error, ImageError) and not is_transient)
    try:
        pictures = {
            kind: products.encode(kind, result, mark, job.cutout)
            for kind in _picture_kinds(job.kinds)
        }
    except (MemoryError, ValueError) as error:
        return Outcome(f"cannot make its pictures: {str(error) or 'out of memory'}")
    height, width, _ = result.sample.pixels.shape
    objects = tuple(cast(ObjectFields, vars(found)) for found in result.objects)
    return Outcome(
        size=(width, height),
        full_size=result.full_size,
        confidence=result.confidence,
        objects=objects,
        pictures=pictures,
    )
