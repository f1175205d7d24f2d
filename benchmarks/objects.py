"""Print what objects and masks cost, and how good they are, in Markdown."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import gpu_saliency as gs
from benchmarks.accuracy import Dataset, open_dataset
from benchmarks.timing import Row, label, markdown, photos

SIZES = (400, 300), (1920, 1080)
NOISY_SIZE, NOISE = (3000, 2000), 8


def least_cpu_ms(
    calls: Sequence[Callable[[Any], object]], inputs: Sequence[Any], rounds: int
) -> list[float]:
    """Time calls in turns, as the mean over the inputs of each one's best round."""
    times = np.empty((rounds + 1, len(inputs), len(calls)))
    for place in np.ndindex(times.shape):
        start = time.thread_time()
        calls[place[2]](inputs[place[1]])
        times[place] = time.thread_time() - start
    return (1000 * times.min(axis=0).mean(axis=0)).tolist()


def cost(method: str, size: tuple[int, int], rounds: int) -> Row:
    calls = [
        lambda image: gs.saliency(image, method, backend="numba"),
        lambda image: gs.detect(image, method, backend="numba").objects,
    ]
    maps, objects = least_cpu_ms(calls, photos(size), rounds)
    results = list(gs.detect_all(photos(size), method, backend="numba"))
    [masks] = least_cpu_ms([gs.Result.mask], results, rounds)
    times = {"saliency, ms": maps, "detect, ms": objects, "Ratio": objects / maps}
    return {"Method": method, "Size": label(size), **times, "mask(), ms": masks}


def parts(mask: np.ndarray) -> int:
    """Count components and holes together."""
    return int(ndimage.label(mask)[1] + ndimage.label(~np.pad(mask, 1))[1] - 1)


def noisy_masks(method: str) -> Row:
    noise = np.random.default_rng(0).standard_normal((*NOISY_SIZE[::-1], 3), np.float32) * NOISE
    noisy = (np.clip(image + noise, 0, 255).astype(np.uint8) for image in photos(NOISY_SIZE))
    counts = [(parts(r.mask(0.5)), parts(r.mask())) for r in gs.detect_all(noisy, method)]
    raw, clean = (", ".join(map(str, column)) for column in zip(*counts, strict=True))
    return {"Method": method, "Components and holes at 0.5": raw, "In the default mask": clean}


def quality(dataset: Dataset, method: str, every: int) -> Row:
    objects, truths, ious = [], [], []
    for images, masks in dataset.chunks():
        images, masks = images[::every], masks[::every]
        for truth, result in zip(masks, gs.detect_all(images, method), strict=True):
            mask = result.mask()
            ious.append((mask & truth).sum() / max((mask | truth).sum(), 1))
            objects.append(result.objects)
            truths.append(truth)
    return {
        "Set": dataset.name,
        "Method": method,
        "Mask IoU": float(np.mean(ious)),
        "First box": gs.metrics.detection_rate(objects, truths),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.objects", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="datasets to score; none: timings")
    add("--method", action="append", help="repeatable; default: ensemble, fusion and fasa")
    add("--every", type=int, default=1, metavar="N", help="score every Nth image")
    add("--rounds", type=int, default=15, help="of each timing")
    options = parser.parse_args(arguments)
    methods = options.method or ["ensemble", "fusion", "fasa"]
    if not options.folders:
        print(markdown([cost(m, size, options.rounds) for m in methods for size in SIZES]), "\n")
        print(markdown([noisy_masks(method) for method in methods]))
        return
    datasets = list(map(open_dataset, options.folders))
    print(markdown([quality(one, method, options.every) for method in methods for one in datasets]))


if __name__ == "__main__":
    main()
