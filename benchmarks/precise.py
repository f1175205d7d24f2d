"""Print the accuracy and the speed of `precise`.

A FOLDER holds images/ and either masks/ or a COCO file, instances.json. With none, this times it.
"""

import argparse
import importlib.util
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

import gpu_saliency as gs
from benchmarks import accuracy, semantic
from benchmarks.timing import Row, label, markdown, measure, photos, stack
from gpu_saliency.backends import get_backend, gpu_count
from gpu_saliency.io.images import read_image
from gpu_saliency.methods.networks import weights
from gpu_saliency.methods.precise import grids, network
from gpu_saliency.methods.precise.grids import iou
from gpu_saliency.methods.precise.method import coarse_method
from gpu_saliency.methods.semantic.network import load_network
from gpu_saliency.metrics import read_mask
from gpu_saliency.metrics.scores import score_image, summarize

HALVES = {"even": slice(0, None, 2), "odd": slice(1, None, 2), "all": slice(None)}
CHECK_STRIDE = 7  # --check takes every seventh image
# For --check, by folder and column. Each is a little under what was measured.
FLOORS = {
    "ecssd": {"max F": 0.92, "mask IoU": 0.86, "boundary F": 0.75},
    "pascal": {"max F": 0.94, "mask IoU": 0.895, "boundary F": 0.65},
    "coco": {
        "box, precise": 0.8,
        "clicks: 1": 0.58,
        "clicks: 3": 0.74,
        "best object, precise": 0.53,
    },
}
CLICKS = 3
SIZES = SMALL, HD, LARGE = (400, 300), (1920, 1080), (4000, 3000)


def mask_rows(root: Path, method: gs.Precise, stride: int) -> Iterator[Row]:
    dataset, scored = accuracy.open_dataset(root), defaultdict(list)
    for key in sorted(dataset.masks.files)[::stride]:
        image, truth = (
            dataset.images.read(key, read_image).pixels,
            dataset.masks.read(key, read_mask),
        )
        for name, each in {"precise": method, "semantic": coarse_method(method)}.items():
            result = gs.detect(image, each)
            levels = np.rint(255 * result.map).astype(np.uint8)
            boundary = gs.metrics.boundary_f(result.mask(), truth)
            scores = score_image(levels, truth, quick=True)
            scored[name].append((scores, iou(result.mask(), truth), boundary))
    for name, images in scored.items():
        for half, span in HALVES.items():
            scores, overlaps, boundaries = zip(*images[span], strict=True)
            summary = summarize(list(scores))
            yield {
                "method": name,
                "files": half,
                "max F": summary.max_f,
                "MAE": summary.mae,
                "mask IoU": fmean(overlaps),
                "boundary F": fmean(boundaries),
            }


def hint_rows(root: Path, method: gs.Precise, stride: int) -> Iterator[Row]:
    from pycocotools.coco import COCO

    with redirect_stdout(None):
        coco = COCO(root / "instances.json")
    scored = []
    for entry in sorted(coco.imgs.values(), key=lambda entry: entry["file_name"])[::stride]:
        image = read_image(root / "images" / entry["file_name"]).pixels
        objects = [(one["bbox"], coco.annToMask(one) > 0) for one in coco.imgToAnns[entry["id"]]]
        scored.append(list(score_objects(image, objects, method)))
    for half, span in HALVES.items():
        columns = defaultdict(list)
        for name, value in (pair for image in scored[span] for pair in image):
            columns[name].append(value)
        yield {"files": half} | {name: fmean(columns[name]) for name in sorted(columns)}


def score_objects(image: Any, objects: Any, method: gs.Precise) -> Iterator[tuple[str, float]]:
    """Yield the IoU that each way of choosing a labelled object reaches."""
    methods = {"precise": method, "semantic": coarse_method(method), "ensemble": gs.Ensemble()}
    unaided = {name: gs.detect(image, methods[name]) for name in ("precise", "semantic")}
    for (x, y, width, height), truth in objects:
        for name, each in methods.items():
            found = gs.detect(image, each, box=(x, y, x + width, y + height))
            yield f"box, {name}", iou(found.mask(), truth)
        mask, on, off = np.zeros_like(truth), [], []
        for count in range(1, CLICKS + 1):  # Each click goes to the middle of the largest error.
            missed, extra = grids.depths(truth & ~mask), grids.depths(mask & ~truth)
            clicks, error = (on, missed) if missed.max() >= extra.max() else (off, extra)
            clicks.append(grids.peak(error))
            mask = gs.detect(image, method, points=on, background_points=off).mask()
            yield f"clicks: {count}", iou(mask, truth)
        if unaided["semantic"].mask()[truth].mean() > 0.5:
            for name, result in unaided.items():
                masks = map(result.object_mask, range(len(result.objects)))
                yield f"best object, {name}", max((iou(one, truth) for one in masks), default=0)


def cpu_rows(method: gs.Precise, images: dict[str, Sequence[Any]]) -> Iterator[Row]:
    """Time each call in turns with the two encoders, by CPU time."""
    host, segmenter = get_backend("numpy"), network.load_segmenter(method.model, method.size, None)
    dinov2 = load_network(method.semantic_model, None)
    square, patches = (
        stack((method.size,) * 2, 1),
        semantic.network_inputs(coarse_method(method))[0],
    )

    def seconds(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    def encode() -> None:
        segmenter.encode(host, square)
        dinov2.extract_features(host, patches)

    gs.detect(photos(SMALL)[0], method)
    for name, each in images.items():
        times = []
        for image in each:
            call, middle = partial(gs.detect, image, method), np.divide(image.shape[1::-1], 2)
            times.append([seconds(work) for work in (encode, call, partial(call, points=[middle]))])
        encoders, calls, clicks = np.transpose(times)
        yield {
            "images": name,
            "encoders, ms": 1e3 * median(encoders),
            "detect, ms": 1e3 * median(calls),
            "detect over the encoders": calls.sum() / encoders.sum(),
            "a further click over them": clicks.sum() / encoders.sum(),
        }


def save_random_model(folder: Path, **backbone: Any) -> Path:
    import torch
    import transformers

    config = transformers.Sam2Config()  # Its defaults are those of the tiny model.
    config.vision_config.backbone_config.update(backbone)
    torch.manual_seed(0)
    transformers.Sam2Model(config).save_pretrained(folder)
    return folder


def report_gpu(seconds: float) -> int:
    """Compare a batch of prompts on the GPU with the CPU's answers, and time whole calls."""
    installed = all(map(importlib.util.find_spec, ("torch", "transformers")))
    if not (gpu_count() and installed and importlib.import_module("torch").cuda.is_available()):
        print("Nothing was timed: this needs a GPU, and the semantic extra with a PyTorch for it.")
        return 0
    import torch

    from gpu_saliency.methods.precise.sam2 import Sam2

    backend, method = get_backend("cuda"), gs.Precise()
    kinds = weights.DINOV2, weights.SAM2
    is_trained = all(weights.downloaded(kind.default_model, kind) for kind in kinds)
    with tempfile.TemporaryDirectory() as folder:
        if not is_trained:
            dinov2 = semantic.save_random_model(Path(folder, "dinov2"), **semantic.SMALL_NETWORK)
            sam2 = save_random_model(Path(folder, "sam2"))
            method = gs.Precise(model=str(sam2), semantic_model=str(dinov2))
        print(f"{backend.description}, with {'trained' if is_trained else 'random'} weights\n")
        squares, prompt = stack((method.size,) * 2, 4), network.Prompt((20, 20, 100, 100))
        exact = Sam2(weights.fetch(method.model, weights.SAM2).folder, 512, None, torch.float32)
        half, logits = network.load_segmenter(method.model, method.size, backend.device), []
        for model, where in ((exact, get_backend("numpy")), (half, backend)):
            embeddings = model.encode(where, where.adopt(squares))
            answers = model.decode(where, [(one, prompt) for one in embeddings])
            logits.append(np.ravel([answer.logits for [answer] in answers]))
        correlation = np.corrcoef(*logits)[0, 1]
        print(f"Correlation of logits in half and in single precision: {correlation:.5f}\n")
        rows = []
        for size, count in ((SMALL, 1), (SMALL, 64), (HD, 16)):
            images = stack(size, count)
            timing = measure(lambda each: list(gs.detect_all(each, method)), [images], seconds)
            rows.append({"batch": f"{count} of {label(size)}", "images/s": count / timing.ms * 1e3})
        print(markdown(rows))
    return 0 if correlation > 0.99 else 1


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precise", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER")
    add("--size", type=int, default=gs.Precise.size)
    add("--check", action="store_true", help="score part of each set, and fail below its floors")
    add("--time", action="store_true", help="time the CPU on part of each folder's images")
    add("--gpu", action="store_true", help="time a GPU, with random weights if none are downloaded")
    add("--seconds", type=float, default=1.5, help="to spend on each measurement of a GPU")
    options = parser.parse_args(arguments)
    if options.gpu:
        return report_gpu(options.seconds)
    method, holds = gs.Precise(size=options.size), True
    if not options.folders:
        print(markdown(list(cpu_rows(method, {label(size): photos(size) for size in SIZES}))))
    for root in options.folders:
        if options.time:
            files = sorted((root / "images").iterdir())[1::CHECK_STRIDE]
            rows = list(cpu_rows(method, {root.name: [read_image(file).pixels for file in files]}))
        else:
            score = hint_rows if (root / "instances.json").exists() else mask_rows
            rows = list(score(root, method, CHECK_STRIDE if options.check else 1))
        print(f"{root.name}\n\n{markdown(rows)}\n", flush=True)
        for column, floor in (FLOORS[root.name] if options.check else {}).items():
            value = next(row for row in rows if row["files"] == "all")[column]
            print(f"{'Holds' if value >= floor else 'MISSED'}: {column} {value:.3f} >= {floor}")
            holds &= value >= floor
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
