"""Print how good masks are on plain and smooth backgrounds, and how steady they are on photos."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

import gpu_saliency as gs
from benchmarks.accuracy import Dataset, open_dataset
from benchmarks.background_scenes import SUBJECTS, Mask, Pixels, as_jpeg, iou, scene
from benchmarks.timing import Row, markdown

STEADY = 0.8
Masker = Callable[[Pixels], Mask]


def drawn_scenes(mask: Masker, seeds: int) -> Iterator[Row]:
    for subject in SUBJECTS:
        pairs = (scene(subject, seed) for seed in range(seeds))
        scores = [iou(mask(image), truth) for image, truth in pairs]
        name = subject.__name__.replace("_", " ")
        yield {"Scene": name, "Mean IoU": f"{np.mean(scores):.3f}", "Least": f"{min(scores):.3f}"}


def on_a_table(
    image: Pixels, truth: Mask, random: np.random.Generator
) -> tuple[Pixels, Mask, Mask]:
    """Stand a subject before a wall and a table's edge. Return the scene and both masks."""
    [box] = ndimage.find_objects(truth.astype(int))
    margins = [(margin, margin) for margin in random.integers((20, 25), (90, 140))]
    subject, truth = np.pad(image[box], [*margins, (0, 0)]), np.pad(truth[box], margins)
    y, x = np.indices(truth.shape)
    table = y > random.uniform(0.55, 0.8) * len(y) + random.uniform(-0.06, 0.06) * (x - x.mean())
    room = np.where(table, 170, 225).astype(np.uint8)
    return np.where(truth[..., None], subject[..., :3], room[..., None]), truth, table & ~truth


def tables(mask: Masker, dataset: Dataset) -> Row:
    random, scores, taken = np.random.default_rng(0), [], 0
    for images, truths in dataset.chunks():
        for image, truth in zip(images, truths, strict=True):
            if truth.any():
                room, subject, table = on_a_table(image, truth, random)
                found = mask(room)
                scores.append(iou(found, subject))
                taken += found[table].mean() > 0.5
    return {"IoU on a table": f"{np.mean(scores):.3f}", "Takes the table": taken}


def photos(mask: Masker, dataset: Dataset) -> Row:
    """Paste each subject on white, and compare each photo's mask with those of near copies."""
    random, pasted, copies = np.random.default_rng(0), [], []
    for images, truths in dataset.chunks():
        for image, truth in zip(images, truths, strict=True):
            on_white = np.where(truth[..., None], image[..., :3], np.uint8(255))
            pasted.append([iou(mask(one), truth) for one in (on_white, as_jpeg(on_white, 92))])
            noisy = np.clip(np.rint(image + random.normal(0, 3, image.shape)), 0, 255)
            own, mirrored = mask(image), mask(image[:, ::-1])[:, ::-1]
            copies.append([iou(own, mirrored), iou(own, mask(noisy.astype(np.uint8)))])
    (clean, compressed), unsteady = np.mean(pasted, axis=0), np.less(copies, STEADY)
    return {
        "Dataset": f"{dataset.name} ({len(pasted)})",
        "IoU on white": f"{clean:.3f}",
        "After JPEG at 92": f"{compressed:.3f}",
        f"Mirror under {STEADY}": unsteady[:, 0].sum(),
        "Of the first 50": unsteady[:50, 0].sum(),
        f"Noise under {STEADY}": unsteady[:, 1].sum(),
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.backgrounds", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="each holds images/ and masks/")
    add("--method", default="ensemble")
    add("--backend", default="auto")
    add("--seeds", type=int, default=20, help="drawn scenes of each kind")
    options = parser.parse_args(arguments)

    def mask(image: Pixels) -> Mask:
        return gs.detect(image, options.method, backend=options.backend).mask()

    if options.seeds > 0:
        print(markdown(list(drawn_scenes(mask, options.seeds))), end="\n\n", flush=True)
    if options.folders:
        datasets = map(open_dataset, options.folders)
        print(markdown([photos(mask, dataset) | tables(mask, dataset) for dataset in datasets]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
