"""Print what objects, masks and confidence cost, and how good they are, in Markdown."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage, stats

import gpu_saliency as gs
from benchmarks.accuracy import Dataset, Pixels, open_dataset
from benchmarks.timing import Row, label, markdown, photos

SIZES = (400, 300), (1920, 1080)
NOISY_SIZE, NOISE = (3000, 2000), 8
LEAST_SQUARE = 80  # pixels a side
SQUARE_MARGIN = 3  # pixels between a square of background and the subject
CONFIDENCE_BANDS = 0, 0.25, 0.5, 0.75, 0.9, 1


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


def bare_square(image: Pixels, mask: np.ndarray) -> Pixels | None:
    """Return the largest square of background, unless it is too small."""
    free = np.pad(~ndimage.binary_dilation(mask, iterations=SQUARE_MARGIN), 1)
    room = ndimage.distance_transform_cdt(free)[1:-1, 1:-1]
    (y, x), reach = np.unravel_index(room.argmax(), room.shape), int(room.max()) - 1
    square = image[y - reach : y + reach + 1, x - reach : x + reach + 1]
    return square if 2 * reach >= LEAST_SQUARE else None


def with_area_of(image: Pixels, other: Pixels) -> Pixels:
    zoom = (other.size / image.size) ** 0.5
    size = round(image.shape[1] * zoom), round(image.shape[0] * zoom)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float:
    return float(
        stats.mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives)
    )


def quality(dataset: Dataset, method: str, every: int) -> tuple[Row, np.ndarray]:
    """Return a row of scores, and each photo's confidence and mask IoU."""
    objects, truths, rated, shrunk, bare = [], [], [], [], []
    for images, masks in dataset.chunks():
        images, masks = images[::every], masks[::every]
        for image, truth, result in zip(images, masks, gs.detect_all(images, method), strict=True):
            mask = result.mask()
            rated.append((result.confidence, (mask & truth).sum() / max((mask | truth).sum(), 1)))
            objects.append(result.objects)
            truths.append(truth)
            if (square := bare_square(image[..., :3], truth)) is not None:
                shrunk.append(gs.detect(with_area_of(image[..., :3], square), method).confidence)
                bare.append(gs.detect(square, method).confidence)
    row = {
        "Set": dataset.name,
        "Method": method,
        "Mask IoU": float(np.mean([iou for _, iou in rated])),
        "First box": gs.metrics.detection_rate(objects, truths),
        "Pairs": len(bare),
        "AUC": auc(shrunk, bare) if bare else None,
        "Photos at 0.5 or more": float(np.mean([confidence >= 0.5 for confidence, _ in rated])),
        "Squares at 0.5 or more": float(np.mean(np.array(bare) >= 0.5)) if bare else None,
    }
    return row, np.array(rated)


def bands(method: str, rated: np.ndarray) -> list[Row]:
    counts, edges = np.histogram(rated[:, 0], CONFIDENCE_BANDS)
    sums, _ = np.histogram(rated[:, 0], edges, weights=rated[:, 1])
    return [
        {
            "Method": method,
            "Confidence": f"{low:g} to {high:g}",
            "Photos": count,
            "Mask IoU": total / count,
        }
        for low, high, count, total in zip(edges, edges[1:], counts, sums, strict=False)
        if count
    ]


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
    datasets, scores, by_confidence = list(map(open_dataset, options.folders)), [], []
    for method in methods:
        rows, rated = zip(*(quality(one, method, options.every) for one in datasets), strict=True)
        scores += rows
        by_confidence += bands(method, np.concatenate(rated))
    print(markdown(scores), markdown(by_confidence), sep="\n\n")


if __name__ == "__main__":
    main()
