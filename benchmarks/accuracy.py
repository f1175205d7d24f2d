"""Print accuracy tables, in Markdown, for dataset folders that hold images/ and masks/."""

import argparse
import dataclasses
import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import WITHOUT_NETWORK
from gpu_saliency.backends import get_backend
from gpu_saliency.cli.options import parse_method
from gpu_saliency.cli.terminal import REFUSED, printable, say
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.errors import BackendError
from gpu_saliency.core.images import Images
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.io.images import read_image
from gpu_saliency.methods import METHODS, Method
from gpu_saliency.metrics import read_mask
from gpu_saliency.metrics.folders import Folder, list_folder
from gpu_saliency.metrics.scores import ImageScores, score_image, summarize

FLOORS = Path(__file__).with_name("accuracy_floors.json")
LOWER_IS_BETTER = {"mae", "letterbox_loss", "bar_level"}
BAR_SHARE = 0.12
IMAGES_AT_ONCE = 32
COLUMNS = {
    "max_f": "Max F",
    "mae": "MAE",
    "pooled_max_f": "Pooled max F",
    "adaptive_f": "Adaptive F",
    "auc": "AUC",
    "s_measure": "S-measure",
    "weighted_f": "Weighted F",
    "e_measure": "E-measure",
    "boundary_f": "Boundary F",
    "first_box": "Detection rate",
}
LETTERBOX_COLUMNS = {
    "max_f": "Max F without bars",
    "picture_change": "Change on the picture",
    "frame_change": "Change on the whole frame",
    "bar_level": "Highest level in the bars",
}
DEPARTURE_COLUMNS = {
    "max_f": "Max F",
    "max_f_change": "Change",
    "mae": "MAE",
    "mae_change": "Change",
    "first_box": "Detection rate",
}

Pixels = NDArray[np.uint8]
Table = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    images: Folder
    masks: Folder

    def chunks(self) -> Iterator[tuple[list[Pixels], list[NDArray[np.bool_]]]]:
        keys = list(self.masks.files)
        for start in range(0, len(keys), IMAGES_AT_ONCE):
            chunk = keys[start : start + IMAGES_AT_ONCE]
            images = [self.images.read(key, read_image).pixels for key in chunk]
            masks = [self.masks.read(key, read_mask) for key in chunk]
            for key, image, mask in zip(chunk, images, masks, strict=True):
                if image.shape[:2] != mask.shape:
                    raise ValueError(f"{self.images.path(key)} and its mask differ in size.")
            yield images, masks


def open_dataset(root: Path) -> Dataset:
    return Dataset(root.resolve().name, list_folder(root / "images"), list_folder(root / "masks"))


def detect(images: list[Pixels], method: Method, backend: str) -> tuple[list[Any], list[Any]]:
    outputs = execute(Images(images), method, get_backend(backend), Want("uint8", objects=True))
    outputs.raise_first_error()
    return outputs.maps, outputs.objects


def measure(dataset: Dataset, methods: dict[str, Method], backend: str, quick: bool) -> Table:
    scored: dict[str, list[ImageScores]] = {name: [] for name in methods}
    with ThreadPoolExecutor(cpu_threads()) as pool:
        for images, masks in dataset.chunks():
            for name, method in methods.items():
                maps, objects = detect(images, method, backend)
                scored[name] += pool.map(partial(score_image, quick=quick), maps, masks, objects)
    table = {name: summarize(images).summary() for name, images in scored.items()}
    return {name: row | {"first_box": row["detection_rate"][0]} for name, row in table.items()}


def add_bars(picture: NDArray[Any]) -> NDArray[Any]:
    """Add black rows above and below, each bar 12% of the picture's height."""
    bar = round(BAR_SHARE * len(picture))
    framed = np.pad(picture, [(bar, bar)] + [(0, 0)] * (picture.ndim - 1))
    if picture.shape[2:] in ((2,), (4,)):
        framed[:bar, :, -1] = framed[len(framed) - bar :, :, -1] = 255
    return framed


def measure_letterbox(
    dataset: Dataset, method: Method, backend: str, max_f: float
) -> dict[str, Any]:
    on_picture, on_frame, bar_level = [], [], 0
    for images, masks in dataset.chunks():
        maps, _ = detect([add_bars(image) for image in images], method, backend)
        for saliency, mask in zip(maps, masks, strict=True):
            bar = (len(saliency) - len(mask)) // 2
            above, picture, below = np.split(saliency, [bar, bar + len(mask)])
            on_picture.append(score_image(picture, mask, quick=True))
            on_frame.append(score_image(saliency, add_bars(mask), quick=True))
            bar_level = max(bar_level, int(above.max(initial=0)), int(below.max(initial=0)))
    changes = [summarize(images).max_f - max_f for images in (on_picture, on_frame)]
    return {
        "picture_change": changes[0],
        "frame_change": changes[1],
        "letterbox_loss": -min(changes),
        "bar_level": bar_level,
    }


def departures(name: str) -> dict[str, Method]:
    """Return a method, the method with each departure from its paper undone, and the paper's."""
    ours, paper = METHODS[name], METHODS[f"{name}-paper"]
    undone = {
        f"{parameter}={printed} (default {getattr(ours, parameter)})": dataclasses.replace(
            ours, **{parameter: printed}
        )
        for parameter, printed in dataclasses.asdict(paper).items()
        if printed != getattr(ours, parameter)
    }
    return {name: ours, **undone, f"{name}-paper": paper}


def variants(names: Iterable[str], settings: list[str]) -> dict[str, Method]:
    """Return each method with every combination of the settings' comma-separated values."""
    choices = []
    for setting in settings:
        parameter, equals, values = setting.partition("=")
        choices.append([parameter + equals + value for value in values.split(",")])
    return {
        " ".join([name, *combination]): parse_method(name, list(combination))
        for name in names
        for combination in itertools.product(*choices)
    }


def check(dataset: Dataset, table: Table, floors: dict[str, Any]) -> list[tuple[bool, str]]:
    """Return, for each floor that was measured, whether it holds and what was compared."""
    expected = floors.get(dataset.name)
    if expected is None or expected["images"] != len(dataset.masks.files):
        raise ValueError(
            f"There are no floors for {len(dataset.masks.files)} images of {dataset.name}."
        )
    verdicts = []
    for name, row in table.items():
        # A variant answers to its method's floors.
        for key, floor in expected["floors"].get(name.split()[0], {}).items():
            if key in ("letterbox_loss", "bar_level") and key not in row:
                continue
            holds = row[key] <= floor if key in LOWER_IS_BETTER else row[key] >= floor
            verdicts.append((holds, f"{dataset.name}, {name}: {key} {row[key]:.4f}, limit {floor}"))
    return verdicts


def print_table(title: str, table: Table, columns: dict[str, str]) -> None:
    keys = [key for key in columns if any(row[key] is not None for row in table.values())]
    lines = [["Method", *(columns[key] for key in keys)], ["---", *["---:"] * len(keys)]]
    lines += [[f"`{name}`", *(_cell(key, row[key]) for key in keys)] for name, row in table.items()]
    print(f"### {printable(title)}\n")
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def _cell(key: str, value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:+z.3f}" if key.endswith("_change") else f"{value:.3f}"


def report_departures(dataset: Dataset, names: Iterable[str], backend: str) -> None:
    for name in names:
        table = measure(dataset, departures(name), backend, quick=True)
        for row in table.values():
            row |= {f"{key}_change": row[key] - table[name][key] for key in ("max_f", "mae")}
        print_table(f"{dataset.name}: {name}, one parameter as printed", table, DEPARTURE_COLUMNS)


def report(dataset: Dataset, options: argparse.Namespace) -> Table:
    methods = variants(options.method or WITHOUT_NETWORK, options.set)
    table = measure(dataset, methods, options.backend, options.quick)
    print_table(f"{dataset.name} ({len(dataset.masks.files)} images)", table, COLUMNS)
    if options.letterbox:
        for name, row in table.items():
            row |= measure_letterbox(dataset, methods[name], options.backend, row["max_f"])
        print_table(f"{dataset.name} with {BAR_SHARE:.0%} black bars", table, LETTERBOX_COLUMNS)
    return table


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER")
    add("--method", action="append", choices=list(METHODS), help="default: all without a network")
    add("--set", action="append", default=[], metavar="NAME=A,B", help="a row for each value")
    add("--backend", default="auto")
    add("--quick", action="store_true", help="leave out the slow S-measure and weighted F")
    add("--check", action="store_true", help="exit with status 1 if a score misses its floor")
    add("--floors", type=Path, default=FLOORS, metavar="FILE", help="the floors for --check")
    add("--letterbox", action="store_true", help="also measure with black bars above and below")
    add("--departures", action="store_true", help="measure each departure from the papers instead")
    options = parser.parse_args(arguments)
    if options.check and options.quick:
        parser.error("--check needs the measures that --quick leaves out")
    if options.departures:
        if options.check or options.letterbox or options.set:
            parser.error("--departures does not go with --check, --letterbox or --set")
        with_paper = [name for name in METHODS if f"{name}-paper" in METHODS]
        options.method = options.method or with_paper
        if not set(options.method) <= set(with_paper):
            parser.error(f"--departures is for {' and '.join(with_paper)}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    verdicts = []
    try:
        for dataset in [open_dataset(root) for root in options.folders]:
            if options.departures:
                report_departures(dataset, options.method, options.backend)
                continue
            table = report(dataset, options)
            if options.check:
                verdicts += check(dataset, table, json.loads(options.floors.read_bytes()))
        if options.check and not verdicts:
            raise ValueError("None of these methods has a floor, so nothing was checked.")
    except (BackendError, OSError, TypeError, ValueError) as error:
        say(f"Error: {error}")
        return REFUSED
    missed = [text for holds, text in verdicts if not holds]
    for text in missed:
        say(f"Missed: {text}")
    if options.check:
        say(f"{len(verdicts) - len(missed)} of {len(verdicts)} floors hold.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
