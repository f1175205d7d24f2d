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
from gpu_saliency.metrics.masks import decode_mask
from gpu_saliency.metrics.pairing import Maps, Recorded
from gpu_saliency.metrics.scores import ImageScores, score_image

# Processes, because threads would spend their time waiting for each other between NumPy's short
# calls. They are started only for work that repays their start, and get it in portions.
_LEAST_SECONDS_TO_SHARE = 1.0
_PORTION_SECONDS = 0.1


class Row(NamedTuple):
    """A mask's relative path, and for each folder of maps its scores or why there are none."""

    mask: str
    outcomes: list[ImageScores | str]

    @property
    def problems(self) -> list[str]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, str)]


class _Task(NamedTuple):
    name: str
    mask: str | ValueError
    maps: list[str | Recorded | ValueError]


def score_folders(
    folders: Sequence[Maps], masks: Folder, *, quick: bool, resize: bool, processes: int = 1
) -> Iterator[Row]:
    """Yield a row for each mask, in order."""
    tasks = (_task(key, folders, masks) for key in masks.files)
    score = partial(_score_all, quick=quick, resize=resize)
    left = len(masks.files)
    seconds = deque[float](maxlen=3)  # The least of a few, because the first includes imports.
    for task in tasks:
        started = time.perf_counter()
        rows = score([task])
        seconds.append(time.perf_counter() - started)
        yield from rows
        left -= 1
        each = min(seconds)
        if min(processes, left) > 1 and len(seconds) > 1 and each * left > _LEAST_SECONDS_TO_SHARE:
            size = max(1, int(_PORTION_SECONDS / each))
            workers = min(processes, left, 1 + int(each * left / _LEAST_SECONDS_TO_SHARE))
            portions = iter(lambda: list(itertools.islice(tasks, size)), [])  # noqa: B023
            yield from _in_processes(score, portions, workers)


def _in_processes(
    score: partial[list[Row]], portions: Iterator[list[_Task]], workers: int
) -> Iterator[Row]:
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent) as pool:
        try:
            scored = map_ahead(lambda one: pool.submit(score, one).result(), portions, 2 * workers)
            yield from itertools.chain.from_iterable(scored)
        except BrokenProcessPool as error:
            raise OSError(
                "A scoring process died, perhaps for lack of memory. "
                "GPU_SALIENCY_THREADS sets how many there are."
            ) from error


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _task(key: str, folders: Sequence[Maps], masks: Folder) -> _Task:
    maps: list[str | Recorded | ValueError] = []
    for folder in folders:
        try:
            maps.append(folder.find(key))
        except ValueError as error:
            maps.append(error)
    try:
        return _Task(masks.name(key), masks.path(key), maps)
    except ValueError as error:
        return _Task(masks.files[key][0], error, maps)


def _score_all(tasks: list[_Task], *, quick: bool, resize: bool) -> list[Row]:
    rows = []
    for name, path, maps in tasks:
        try:
            if isinstance(path, ValueError):
                raise path
            mask = read_file(path, decode_mask)
            rows.append(Row(name, [_score(found, mask, quick, resize) for found in maps]))
        except ValueError as error:
            rows.append(Row(name, [str(error)] * len(maps)))
        except MemoryError:
            rows.append(Row(name, [f"{name}: not enough memory to score it"] * len(maps)))
    return rows


def _score(
    found: str | Recorded | ValueError, mask: Mask, quick: bool, resize: bool
) -> ImageScores | str:
    if isinstance(found, ValueError):
        return str(found)
    if isinstance(found, Recorded):
        name, boxes = found.line["input"], [one["box"] for one in found.line["objects"]]
        try:
            return score_image(found.read(), mask, boxes, quick=quick, resize=resize)
        except ValueError as error:
            return f"{name}: {error}"
    try:
        saliency = read_file(found, as_map)
    except ValueError as error:
        return str(error)
    try:
        return score_image(saliency, mask, quick=quick, resize=resize)
    except ValueError as error:
        return f"{redact(found)}: {error}"
