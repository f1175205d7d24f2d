"""Print the speed of `semantic`, and its accuracy on folders that hold images/ and masks/."""

import argparse
import dataclasses
import importlib.util
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpu_saliency as gs
from benchmarks import accuracy
from benchmarks.timing import Row, label, markdown, measure, measure_against, photos, stack
from gpu_saliency.backends import Backend, get_backend, gpu_count
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.methods.networks import weights
from gpu_saliency.methods.semantic import network

FLOORS = Path(__file__).with_name("semantic_floors.json")
CHECK_STRIDE = 3  # --check takes every third image
SMALL, HD = (400, 300), (1920, 1080)
NETWORK_BATCH = 128
PATCH_SIDE = 14
GPU_BATCHES = ((SMALL, 1), (SMALL, 512), (HD, 128))
# The default model's sizes, where they are not transformers' defaults.
SMALL_NETWORK = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 12}


def save_random_model(folder: Path, registers: bool = True, **sizes: Any) -> Path:
    import torch
    import transformers

    kind = "dinov2_with_registers" if registers else "dinov2"
    config = transformers.AutoConfig.for_model(kind, patch_size=PATCH_SIDE, image_size=518, **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).requires_grad_(False)
    for parameter in model.parameters():  # so that no bias is 0 and no scale 1
        parameter += 0.1 * torch.randn_like(parameter) / parameter.shape[-1] ** 0.25
    model.save_pretrained(folder)
    return folder


def model_folder(method: gs.Semantic) -> Path:
    return weights.fetch(method.model, weights.DINOV2).folder


def network_inputs(method: gs.Semantic) -> list[np.ndarray]:
    """Return the photos as the network gets them, each a batch of one."""
    side = int(method.patches**0.5) * PATCH_SIDE
    return [photo[None] for photo in photos((side, side))]


def cpu_rows(method: gs.Semantic, backend: str, seconds: float) -> Iterator[Row]:
    """Time each kind of work in turns with transformers' plain forward pass.

    Both sides of a ratio have the same precision and the same number of threads.
    """
    import torch
    import transformers

    from gpu_saliency.methods.semantic.dinov2 import Dinov2

    torch.set_num_threads(min(torch.get_num_threads(), cpu_threads()))
    folder, inputs = model_folder(method), network_inputs(method)
    in_use: Any = network.load_network(method.model, None)

    def rows_at(precision: Any) -> Iterator[Row]:
        net = Dinov2(folder, None, precision)
        plain = transformers.AutoModel.from_pretrained(folder, dtype=precision)
        pixels = [torch.from_numpy(x / 64 - 2).permute(0, 3, 1, 2).to(precision) for x in inputs]
        plain_pass = torch.inference_mode()(lambda i: plain(pixels[i]))
        work = {
            "transformers' forward pass": plain_pass,
            "with the features that the method reads": (
                lambda i: net.extract_features(get_backend("numpy"), inputs[i])
            ),
        }
        if precision == in_use.precision:
            for size in (SMALL, HD):
                work[f"`semantic` at {label(size)}"] = lambda i, size=size: gs.saliency(
                    photos(size)[i], method, backend=backend
                )
        for name, function in work.items():
            baseline = None if function is plain_pass else plain_pass
            timing, ratio = measure_against(function, baseline, range(2), seconds)
            yield {
                "work": name,
                "precision": str(precision).removeprefix("torch."),
                "threads": torch.get_num_threads(),
                "ms": timing,
                "over transformers' pass": ratio,
            }

    for precision in dict.fromkeys([torch.float32, in_use.precision]):
        yield from rows_at(precision)


def gpu_rows(method: gs.Semantic, backend: Backend, seconds: float) -> Iterator[Row]:
    xp, net = backend.xp, network.load_network(method.model, backend.device)

    def row(work: str, function: Any, images: Any) -> Row:
        def finish(images: Any) -> None:
            function(images)
            xp.cuda.get_current_stream().synchronize()

        timing = measure(finish, [images], seconds)
        batch = f"{len(images)} of {label(images.shape[2:0:-1])}"
        return {
            "work": work,
            "batch": batch,
            "ms": timing,
            "images/s": len(images) / timing.ms * 1e3,
        }

    side = int(method.patches**0.5) * net.patch_side
    inputs = xp.asarray(stack((side, side), NETWORK_BATCH))
    yield row("the network", partial(net.extract_features, backend), inputs)
    call = partial(gs.saliency, method=method, backend=backend.name, dtype="uint8")
    for size, count in GPU_BATCHES:
        yield row("a call, on the device", call, xp.asarray(stack(size, count)))
        yield row("a call, from the host", call, stack(size, count))


def gpu_agrees(method: gs.Semantic, backend: Backend, is_trained: bool) -> bool:
    """Compare the GPU's float16 features with a CPU's float32, and a map alone with a batch's."""
    import torch

    from gpu_saliency.methods.semantic.dinov2 import Dinov2

    square = network_inputs(method)[0]
    on_cpu = Dinov2(model_folder(method), None, torch.float32)
    exact = on_cpu.extract_features(get_backend("numpy"), square).last
    net = network.load_network(method.model, backend.device)
    half = to_host(net.extract_features(backend, backend.xp.asarray(square)).last)
    cosine = float((half * exact).sum(axis=2).min())
    call = partial(gs.saliency, method=method, backend=backend.name)
    alone = np.stack([call(photo) for photo in photos(SMALL)])
    among = call(stack(SMALL, NETWORK_BATCH))[: len(alone)]
    levels = float(255 * np.abs(among - alone).mean((1, 2)).max())
    print(f"Least cosine between a token in half and in single precision: {cosine:.5f}")
    print(f"Largest mean difference between a map alone and in a batch: {levels:.3f} of 255")
    # Random weights see no subject, so rounding decides their maps.
    return cosine > 0.99 and (levels <= 1 or not is_trained)


def report_gpu(seconds: float) -> int:
    if not (gpu_count() and all(map(importlib.util.find_spec, ("torch", "transformers")))):
        print("Nothing was timed: this needs a GPU and the semantic extra.")
        return 0
    if not importlib.import_module("torch").cuda.is_available():
        print("Nothing was timed: this build of PyTorch cannot use the GPU.")
        return 0
    backend = get_backend("cuda")
    is_trained = bool(weights.downloaded(weights.DINOV2.default_model, weights.DINOV2))
    with tempfile.TemporaryDirectory() as folder:
        method = gs.Semantic()
        if not is_trained:
            method = gs.Semantic(model=str(save_random_model(Path(folder), **SMALL_NETWORK)))
        print(f"{backend.description}, with {'trained' if is_trained else 'random'} weights\n")
        agrees = gpu_agrees(method, backend, is_trained)
        print("", markdown(list(gpu_rows(method, backend, seconds))), sep="\n")
    return 0 if agrees else 1


def report_accuracy(root: Path, method: gs.Semantic, backend: str, check: bool) -> bool:
    dataset = accuracy.open_dataset(root)
    if check:
        part = dict(list(dataset.masks.files.items())[::CHECK_STRIDE])
        dataset = dataclasses.replace(dataset, masks=dataclasses.replace(dataset.masks, files=part))
    table = accuracy.measure(dataset, {"semantic": method}, backend, quick=check)
    accuracy.print_table(
        f"{dataset.name} ({len(dataset.masks.files)} images)", table, accuracy.COLUMNS
    )
    verdicts = accuracy.check(dataset, table, json.loads(FLOORS.read_bytes())) if check else []
    for holds, text in verdicts:
        print(f"{'Holds' if holds else 'MISSED'}: {text}")
    return all(holds for holds, _ in verdicts)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.semantic", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="with none, time the CPU")
    add("--model", default=weights.DINOV2.default_model)
    add("--patches", type=int, default=gs.Semantic.patches)
    add("--backend", default="auto")
    add("--check", action="store_true", help="score part of each set, and fail below its floors")
    add("--gpu", action="store_true", help="time a GPU, with random weights if none are downloaded")
    add("--seconds", type=float, default=1.5, help="to spend on each measurement")
    options = parser.parse_args(arguments)
    if options.check and not options.folders:
        parser.error("--check needs a FOLDER")
    if options.gpu:
        return report_gpu(options.seconds)
    method = gs.Semantic(model=options.model, patches=options.patches)
    if not options.folders:
        backend = "numba" if get_backend(options.backend).on_gpu else options.backend
        print(markdown(list(cpu_rows(method, backend, options.seconds))))
    held = [
        report_accuracy(root, method, options.backend, options.check) for root in options.folders
    ]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
