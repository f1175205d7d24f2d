"""Time `eval` beside PySODMetrics, and weigh its memory. Run: python -m benchmarks.evaluation"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import gpu_saliency as gs
from benchmarks import timing
from benchmarks.timing import Row, Size
from gpu_saliency.core.cores import cpu_threads

SMALL = (400, 300)
Pair = tuple[Path, Path]


def example_pairs(dataset: Path | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return maps and masks. Without a dataset, another method's masks stand in for true ones."""
    if dataset is None:
        photos = timing.photos(SMALL)
        masks = [gs.detect(photo, "fusion").mask() for photo in photos]
    else:
        photos = sorted((dataset / "images").iterdir())[:40]
        masks = [gs.metrics.read_mask(dataset / f"masks/{path.stem}.png") for path in photos]
    maps = [np.rint(result.map * 255).astype(np.uint8) for result in gs.detect_all(photos, "fasa")]
    return [(one, mask * np.uint8(255)) for one, mask in zip(maps, masks, strict=True)]


def write(
    root: Path, examples: list[tuple[np.ndarray, np.ndarray]], count: int, size: Size | None = None
) -> list[Pair]:
    pairs = [(root / f"maps/{index}.png", root / f"masks/{index}.png") for index in range(count)]
    for index, pair in enumerate(pairs):
        for side, path in enumerate(pair):
            path.parent.mkdir(parents=True, exist_ok=True)
            if index >= len(examples):
                path.hardlink_to(pairs[index % len(examples)][side])
                continue
            image = Image.fromarray(examples[index][side])
            resampling = Image.Resampling.NEAREST if side else Image.Resampling.BILINEAR
            image.resize(size or image.size, resampling).save(path, compress_level=1)
    return pairs


def by_us(pair: Pair) -> None:
    gs.metrics.evaluate(pair[:1], pair[1:])


def by_pysodmetrics(pair: Pair) -> None:
    """Take only the measures that both have, reading the files as its own examples do."""
    import cv2
    import py_sod_metrics as peer

    saliency, mask = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in pair)
    with warnings.catch_warnings(action="ignore"):
        for measure in (
            peer.MAE,
            peer.Fmeasure,
            peer.Smeasure,
            peer.WeightedFmeasure,
            peer.Emeasure,
        ):
            measure().step(saliency, mask)


def command(root: Path, processes: int) -> Row:
    """Run `eval` in a fresh process, which reports its own peak memory."""
    program = (
        "import atexit, pathlib, re, sys; from gpu_saliency.cli import main; "
        "status = pathlib.Path('/proc/self/status'); "
        r"atexit.register(lambda: print(re.search(r'VmHWM:\s*(\d+)', status.read_text())[1])); "
        "main()"
    )
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", program, "eval", root / "maps", root / "masks"],
        env=os.environ | {"GPU_SALIENCY_THREADS": str(processes)},
        capture_output=True,
        check=True,
    )
    seconds, kilobytes = time.perf_counter() - started, int(done.stdout.split()[-1])
    return {"Processes": processes, "Seconds": seconds, "Peak MB": kilobytes * 1024 / 1e6}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, nargs="?", help="a folder with images/ and masks/")
    examples = example_pairs(parser.parse_args(arguments).dataset)
    with tempfile.TemporaryDirectory() as scratch:

        @functools.cache
        def folder(count: int, size: Size | None) -> tuple[Path, list[Pair]]:
            root = Path(scratch, f"{count}-{size}")
            return root, write(root, examples, count, size)

        speeds = []
        for count, size in ((len(examples), None), (3, (1920, 1080))):
            ours, share = timing.measure_against(by_us, by_pysodmetrics, folder(count, size)[1], 1)
            name = timing.label(size or SMALL)
            speeds.append({"Size": name, "ms": ours, "Times as fast as PySODMetrics": 1 / share})
        print(timing.markdown(speeds), end="\n\n")

        runs = [(1, None, 1), (300, None, 1), (3000, None, 1), (3000, None, cpu_threads())]
        runs += [(1, (3000, 2000), 1), (1, (9500, 6320), 1)]
        rows = []
        for count, size, processes in runs:
            row = command(folder(count, size)[0], processes)
            rows.append({"Files": count, "Size": timing.label(size or SMALL)} | row)
            if size:
                extra = row["Peak MB"] - rows[0]["Peak MB"]
                rows[-1]["Bytes a pixel, beyond the first row"] = 1e6 * extra / (size[0] * size[1])
        print(timing.markdown(rows))


if __name__ == "__main__":
    main()
