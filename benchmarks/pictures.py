"""Time thumbnails and cutouts beside their peers, and score crops on folders of images/ and masks/.

The peers need `pip install pyvips pyvips-binary pymatting`. One that is missing is left out.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data, feature

import gpu_saliency as gs
from benchmarks.accuracy import Dataset, open_dataset
from benchmarks.timing import Row, markdown, measure_against, photos
from gpu_saliency.io.encoders import to_pillow
from gpu_saliency.io.images import read_image
from gpu_saliency.methods import DEFAULT_METHOD
from gpu_saliency.results.band import Band, cell_side
from gpu_saliency.results.crops import Box

ASPECTS = {"1:1": 1, "16:9": 16 / 9, "9:16": 9 / 16}
SMALL, LARGE, SIDE = (400, 300), (4000, 3000), 512
RUN_COPIES = 16


def peer(name: str) -> Any:
    module = importlib.import_module(name) if importlib.util.find_spec(name) else None
    if module and name == "pyvips":
        module.cache_set_max(0)  # It would answer a repeated call from memory.
        module.concurrency_set(1)
    return module


def write_large_photos(folder: Path) -> list[Path]:
    """Enlarge real photos, and add the grain that gives them the size of a camera's files."""
    grain = np.random.default_rng(0).integers(-5, 6, (*LARGE[::-1], 1), np.int16)
    paths = [folder / f"{number}.jpg" for number in range(4)]
    for path, photo in zip(paths, photos(LARGE), strict=False):
        Image.fromarray(np.clip(photo + grain, 0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def by_vips(vips: Any, path: Path) -> Any:
    return vips.Image.thumbnail(str(path), SIDE, height=SIDE, crop="attention")


def cpu_seconds(work: Callable[[], object]) -> float:
    """Count all threads and all finished child processes."""
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def run_row(folder: Path, paths: list[Path], vips: Any, *options: str) -> Row:
    """Time what each further file costs `run`, which leaves out the start of its processes."""
    few, many, copies = folder / "few", folder / "many", paths * RUN_COPIES
    for inputs, sources in (few, paths), (many, paths + copies):
        inputs.mkdir()
        for number, path in enumerate(sources):
            (inputs / f"{number}.jpg").hardlink_to(path)

    def run(inputs: Path) -> None:
        command = [sys.executable, "-m", "gpu_saliency", "run", inputs, *options, "--workers=1"]
        command += ["--save=crop", f"--crop-size={SIDE}", "-o", tempfile.mkdtemp(dir=folder)]
        subprocess.run(command, check=True, capture_output=True)

    def run_by_vips() -> None:
        for path in copies:
            by_vips(vips, path).jpegsave(str(folder / "vips.jpg"), Q=90, subsample_mode="on")

    works = [partial(run, few), partial(run, many), run_by_vips if vips else list]
    start, whole, other = np.min([[*map(cpu_seconds, works)] for _ in range(3)], axis=0).tolist()
    return {
        "task": f"run --save crop, CPU time for each such file after {start:.1f} s to start",
        "ms": 1000 * (whole - start) / len(copies),
        "against": "pyvips",
        "time over its time": vips and (whole - start) / other,
    }


def speed_rows(folder: Path, method: str, backend: str, seconds: float) -> Iterator[Row]:
    vips, pymatting = peer("pyvips"), peer("pymatting")
    paths = write_large_photos(folder)

    def row(task: str, ours: Any, name: str, other: Any, inputs: Sequence[Any]) -> Row:
        timing, ratio = measure_against(ours, other, inputs, seconds)
        return {"task": task, "ms": timing, "against": name, "time over its time": ratio}

    def by_pymatting(result: gs.Result) -> None:
        image, mask = result.sample.pixels / 255, result.mask()
        band, trimap = Band(mask, cell_side(mask.size)), mask.astype(float)
        trimap.put(band.pixels(band.cells, np.arange(band.side)), 0.5)
        pymatting.estimate_foreground_ml(image, pymatting.estimate_alpha_cf(image, trimap))

    yield row(
        f"thumbnail, {SIDE}x{SIDE} of 12 megapixels",
        lambda path: gs.thumbnail(path, (SIDE, SIDE), method, backend=backend),
        "pyvips",
        vips and (lambda path: by_vips(vips, path).numpy()),
        paths,
    )
    yield run_row(folder, paths, vips, f"--method={method}", f"--backend={backend}")
    small = [gs.detect(photo, method, backend=backend) for photo in photos(SMALL)[:4]]
    yield row("cutout, 400x300", gs.Result.cutout, "PyMatting", pymatting and by_pymatting, small)
    large = [gs.detect(path, method, backend=backend) for path in paths]
    task = "cutout, 12 megapixels"
    yield row(task, gs.Result.cutout, "decoding", lambda result: read_image(result.source), large)


def face_finder() -> Callable[[np.ndarray, np.ndarray], list[Box]]:
    """Return a function that finds the faces that lie mostly inside a mask. Some are no faces."""
    cascade = feature.Cascade(data.lbp_frontal_face_cascade_filename())

    def find(image: np.ndarray, mask: np.ndarray) -> list[Box]:
        rgb = np.asarray(to_pillow(image).convert("RGB"))
        found = cascade.detect_multi_scale(rgb, 1.2, 1, (24, 24), (300, 300))
        boxes = [(f["c"], f["r"], f["c"] + f["width"], f["r"] + f["height"]) for f in found]
        return [(x0, y0, x1, y1) for x0, y0, x1, y1 in boxes if mask[y0:y1, x0:x1].mean() > 0.5]

    return find


def other_windows(image: np.ndarray, size: tuple[int, int], vips: Any) -> dict[str, Box]:
    """Place a window of the same size by other means."""
    (height, width), (across, down) = image.shape[:2], size
    corners = {"the centre": ((width - across) // 2, (height - down) // 2)}
    if vips:
        crop = vips.Image.new_from_array(image).smartcrop(across, down, interesting="attention")
        corners["libvips, attention"] = -crop.xoffset, -crop.yoffset
    return {name: (x, y, x + across, y + down) for name, (x, y) in corners.items()}


def crop_rows(datasets: Sequence[Dataset], method: str, backend: str) -> Iterator[Row]:
    vips, find_faces = peer("pyvips"), face_finder()
    shares: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    whole_faces = defaultdict(list)
    pairs = (p for found in datasets for chunk in found.chunks() for p in zip(*chunk, strict=True))
    for image, mask in pairs:
        if not mask.any():
            continue
        result, faces = gs.detect(image, method, backend=backend), find_faces(image, mask)
        for shape, aspect in ASPECTS.items():
            ours = result.crop_box(aspect)
            others = other_windows(image, (ours[2] - ours[0], ours[3] - ours[1]), vips)
            for name, (x0, y0, x1, y1) in {method: ours, **others}.items():
                shares[name][shape].append(mask[y0:y1, x0:x1].sum() / mask.sum())
                if shape == "16:9":
                    whole_faces[name] += [
                        x0 <= left and y0 <= top and right <= x1 and bottom <= y1
                        for left, top, right, bottom in faces
                    ]
    for name, by_shape in shares.items():
        kept = {shape: f"{np.mean(values):.3f}" for shape, values in by_shape.items()}
        faces_kept = f"{sum(whole_faces[name])} of {len(whole_faces[name])}"
        yield {"share of the subject kept": name, **kept, "whole faces at 16:9": faces_kept}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="score crops here, and time nothing")
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--seconds", type=float, default=1, help="for each timing")
    options = parser.parse_args(arguments)
    if datasets := [open_dataset(root) for root in options.folders]:
        print(markdown(list(crop_rows(datasets, options.method, options.backend))))
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = speed_rows(Path(folder), options.method, options.backend, options.seconds)
        print(markdown(list(rows)))


if __name__ == "__main__":
    main()
