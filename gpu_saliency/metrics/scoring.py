"""Score each mask against its map in every folder, on all cores."""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import NamedTuple

from gpu_saliency.core.threads import map_ahead
from gpu_saliency.io.urls import redact
from gpu_saliency.metrics.arrays import Mask
from gpu_saliency.metrics.folders import Folder, read_file
from gpu_saliency.metrics.inputs import as_map
from gpu_saliency.metrics.masks import read_mask
from gpu_saliency.metrics.pairing import MapFolder, RecordedMap
from gpu_saliency.metrics.scores import ImageScores, score_image

# Scoring makes many short NumPy calls, so threads would mostly wait for the GIL. Processes are
# started only if the work left repays their start, and each gets about 0.1 seconds of it at a time.
_LEAST_SECONDS_FOR_PROCESSES = 1.0
_CHUNK_SECONDS = 0.1


class ScoringOptions(NamedTuple):
    """The arguments of `evaluate` that have these names."""

    quick: bool
    resize: bool
    ignore: int | None


class MaskScores(NamedTuple):
    """A mask's relative path, and for each folder of maps its scores or why there are none."""

    mask: str
    outcomes: list[ImageScores | str]

    @property
    def problems(self) -> list[str]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, str)]


class _Task(NamedTuple):
    name: str
    mask: str | ValueError
    maps: list[str | RecordedMap | ValueError]


def score_folders(
    folders: Sequence[MapFolder], masks: Folder, options: ScoringOptions, processes: int = 1
) -> Iterator[MaskScores]:
    """Yield the scores of each mask, in order."""
    tasks = (_task(key, folders, masks) for key in masks.files)
    score = partial(_score_all, options=options)
    left = len(masks.files)
    # The first mask's time includes imports, so the estimate is the least of the last few.
    seconds = deque[float](maxlen=3)
    for task in tasks:
        started = time.perf_counter()
        rows = score([task])
        seconds.append(time.perf_counter() - started)
        yield from rows
        left -= 1
        per_mask = min(seconds)
        workers = min(processes, left, 1 + int(per_mask * left / _LEAST_SECONDS_FOR_PROCESSES))
        if workers > 1 and len(seconds) > 1:
            size = max(1, int(_CHUNK_SECONDS / per_mask))
            chunks = iter(lambda: list(itertools.islice(tasks, size)), [])  # noqa: B023
            yield from _in_processes(score, chunks, workers)


def _in_processes(
    score: partial[list[MaskScores]], chunks: Iterator[list[_Task]], workers: int
) -> Iterator[MaskScores]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _exit_with_parent) as pool:
        try:
            scored = map_ahead(lambda one: pool.submit(score, one).result(), chunks, 2 * workers)
            yield from itertools.chain.from_iterable(scored)
        except BrokenProcessPool as error:
            raise OSError(
                "A scoring process died, perhaps for lack of memory. "
                "GPU_SALIENCY_THREADS sets how many there are."
            ) from error


def _exit_with_parent() -> None:
    """Make a worker ignore Ctrl-C, which its parent handles, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _task(key: str, folders: Sequence[MapFolder], masks: Folder) -> _Task:
    maps: list[str | RecordedMap | ValueError] = []
    for folder in folders:
        try:
            maps.append(folder.find(key))
        except ValueError as error:
            maps.append(error)
    try:
        return _Task(masks.name(key), masks.path(key), maps)
    except ValueError as error:
        return _Task(masks.files[key][0], error, maps)


def _score_all(tasks: list[_Task], options: ScoringOptions) -> list[MaskScores]:
    rows = []
    for name, path, maps in tasks:
        try:
            if isinstance(path, ValueError):
                raise path
            mask = read_file(path, partial(read_mask, ignore=options.ignore))
            rows.append(MaskScores(name, [_score(found, mask, options) for found in maps]))
        except ValueError as error:
            rows.append(MaskScores(name, [str(error)] * len(maps)))
        except MemoryError:
            rows.append(MaskScores(name, [f"{name}: not enough memory to score it"] * len(maps)))
    return rows


def _score(
    found: str | RecordedMap | ValueError, mask: Mask, options: ScoringOptions
) -> ImageScores | str:
    score = partial(score_image, quick=options.quick, resize=options.resize)
    if isinstance(found, ValueError):
        return str(found)
    if isinstance(found, RecordedMap):
        name, boxes = found.line["input"], [one["box"] for one in found.line["objects"]]
        try:
            return score(found.read(), mask, boxes)
        except ValueError as error:
            return f"{name}: {error}"
    try:
        saliency = read_file(found, as_map)
    except ValueError as error:
        return str(error)
    try:
        return score(saliency, mask)
    except ValueError as error:
        return f"{redact(found)}: {error}"
