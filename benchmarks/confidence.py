"""Print how well the confidence sorts masks, and fit its weights again, in Markdown.

The weights are fitted on each dataset's even files, so the odd ones are held out.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy import ndimage, optimize, special

import gpu_saliency as gs
from benchmarks.accuracy import Dataset, open_dataset
from benchmarks.background_scenes import Mask, Pixels
from benchmarks.timing import Row, markdown
from gpu_saliency.methods import confidence
from gpu_saliency.methods.confidence import Regression

RIGHT_IOU = 0.5
KEEP, DOUBT = 0.75, 0.5  # the thresholds that the docs advise
BANDS = 0, 0.25, 0.5, 0.75, 0.9, 1
LEAST_SIDE = 80  # of a crop, in pixels
SQUARE_MARGIN = 3  # pixels between a square of background and the subject
# Each kind of picture that is made from a photo, and its weight in the fit.
KINDS = {"photo": 1, "close crop": 0.5, "on plain": 0.25, "bare": 0.5, "grainy": 0.1}
RIDGE = 0.3  # on the weights of standardised measures
# Each regression is fitted on the masks of some methods. A network is meant to get close crops
# right, so they weigh more for it.
FITTED_ON = {
    "ANY_MAP": (["ensemble", "fusion", "semantic"], KINDS),
    "SCATTERED_MAP": (["fasa"], KINDS),
    "WITH_SEPARATION": (["ensemble"], KINDS),
    "PATCHES": (["semantic"], KINDS | {"close crop": 1}),
}


class Case(NamedTuple):
    method: str
    kind: str
    is_odd: bool
    iou: float
    confidence: float
    measures: dict[str, float]


def bare_square(image: Pixels, truth: Mask) -> Pixels:
    """Return the largest square of background."""
    free = np.pad(~ndimage.binary_dilation(truth, iterations=SQUARE_MARGIN), 1)
    room = ndimage.distance_transform_cdt(free)[1:-1, 1:-1]
    (y, x), reach = np.unravel_index(room.argmax(), room.shape), int(room.max()) - 1
    return image[y - reach : y + reach + 1, x - reach : x + reach + 1]


def on_plain(image: Pixels, truth: Mask, random: np.random.Generator) -> tuple[Pixels, Mask]:
    """Put the subject, at full size or up to 8 times smaller, anywhere on a plain colour."""
    step = 2 ** random.integers(4)
    small, inside = image[::step, ::step], truth[::step, ::step]
    y, x = random.integers(np.subtract(truth.shape, inside.shape) + 1)
    placed = np.zeros_like(truth)
    placed[y : y + inside.shape[0], x : x + inside.shape[1]] = inside
    picture = np.full(image.shape, random.integers(120, 256, 3), np.uint8)
    picture[placed] = small[inside]
    return picture, placed


def pictures(image: Pixels, truth: Mask, seed: int) -> Iterator[tuple[str, Pixels, Mask]]:
    random = np.random.default_rng(seed)
    yield "photo", image, truth
    if truth.any():
        yield "on plain", *on_plain(image, truth, random)
        # The frame cuts up to a twentieth of the subject off on each side.
        cut = random.uniform(0, 0.05)
        (y0, x0), (y1, x1) = np.quantile(np.argwhere(truth), [cut, 1 - cut], axis=0).astype(int)
        if min(y1 - y0, x1 - x0) >= LEAST_SIDE:
            yield "close crop", image[y0:y1, x0:x1], truth[y0:y1, x0:x1]
    if len(square := bare_square(image, truth)) >= LEAST_SIDE:
        nothing = np.zeros(square.shape[:2], bool)
        yield "bare", square, nothing
        grain = random.normal(0, random.uniform(5, 60), square.shape)
        yield "grainy", np.clip(square + grain, 0, 255).astype(np.uint8), nothing


def detect(image: Pixels, method: str) -> tuple[gs.Result, dict[str, float]]:
    """Return a result, and every measure that a regression was given for it."""
    seen, chance = {}, Regression.chance

    def note(regression: Regression, measures: Mapping[str, Any], *rest: Any) -> Any:
        seen.update({name: np.asarray(value).item() for name, value in measures.items()})
        return chance(regression, measures, *rest)

    with mock.patch.object(Regression, "chance", note):
        return gs.detect(image, method), seen


def cases_of(dataset: Dataset, method: str) -> Iterator[Case]:
    pairs = (pair for chunk in dataset.chunks() for pair in zip(*chunk, strict=True))
    for index, (image, truth) in enumerate(pairs):
        rgb = image[..., [0, 0, 0] if image.shape[2] < 3 else [0, 1, 2]]
        for kind, picture, subject in pictures(rgb, truth, index):
            result, measures = detect(picture, method)
            mask = result.mask()
            iou = (mask & subject).sum() / max((mask | subject).sum(), 1)
            measures = measures if result.objects else {}
            yield Case(method, kind, index % 2 == 1, iou, result.confidence, measures)


def fit(cases: Sequence[Case], names: Sequence[str], kinds: Mapping[str, float]) -> Regression:
    table = np.array([[case.measures[name] for name in names] for case in cases])
    is_right = np.array([case.iou >= RIGHT_IOU for case in cases])
    importance = np.array([kinds[case.kind] for case in cases])
    means, deviations = table.mean(axis=0), table.std(axis=0) + 1e-9

    def loss(parameters: np.ndarray) -> float:
        log_odds = parameters[0] + (table - means) / deviations @ parameters[1:]
        surprise = -special.log_expit(np.where(is_right, log_odds, -log_odds))
        return importance @ surprise + RIDGE / 2 * (parameters[1:] ** 2).sum()

    intercept, *standardised = optimize.minimize(loss, np.zeros(len(names) + 1)).x
    weights = standardised / deviations
    return Regression(intercept - weights @ means, **dict(zip(names, weights, strict=True)))


def refitted(cases: Sequence[Case]) -> Iterator[Row]:
    for name, (methods, kinds) in FITTED_ON.items():
        if set(methods) <= {case.method for case in cases}:
            even = [c for c in cases if c.method in methods and c.measures and not c.is_odd]
            found = fit(even, list(getattr(confidence, name).weights), kinds)
            weights = ", ".join(f"{key}={weight:.2f}" for key, weight in found.weights.items())
            yield {"Regression": name, "Fitted now": f"{found.intercept:.2f}, {weights}"}


def share(flags: Sequence[bool]) -> str | None:
    return f"{np.mean(flags):.1%}" if len(flags) else None


def sorting(cases: Sequence[Case]) -> Row:
    def of(kind: str) -> list[Case]:
        return [case for case in cases if case.kind == kind]

    def right_and_kept(kind: str) -> str | None:
        return share([case.confidence >= KEEP for case in of(kind) if case.iou >= RIGHT_IOU])

    photos = of("photo")
    return {
        "Photos kept": share([case.confidence >= KEEP for case in photos]),
        "Of those, wrong": share([c.iou < RIGHT_IOU for c in photos if c.confidence >= KEEP]),
        "Of all, wrong": share([case.iou < RIGHT_IOU for case in photos]),
        "Right close crops kept": right_and_kept("close crop"),
        "Right on plain kept": right_and_kept("on plain"),
        "Bare kept": share([case.confidence >= KEEP for case in of("bare")]),
        f"Bare at {DOUBT} or more": share([case.confidence >= DOUBT for case in of("bare")]),
    }


def bands(cases: Sequence[Case]) -> Row:
    rated, ious = np.array([(c.confidence, c.iou) for c in cases if c.kind == "photo"]).T
    counts, sums = (np.histogram(rated, BANDS, weights=w)[0] for w in (None, ious))
    return {
        f"{low:g} to {high:g}": f"{total / count:.2f} ({count})" if count else None
        for low, high, count, total in zip(BANDS, BANDS[1:], counts, sums, strict=False)
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.confidence", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="each holds images/ and masks/")
    add("--method", action="append", help="repeatable; default: all that the fit needs")
    options = parser.parse_args(arguments)
    datasets = list(map(open_dataset, options.folders))
    everything, sorted_rows, band_rows = [], [], []
    for method in options.method or ["ensemble", "semantic", "fusion", "fasa"]:
        cases = [case for dataset in datasets for case in cases_of(dataset, method)]
        for files, parities in {"even": [False], "odd": [True], "all": [False, True]}.items():
            chosen = [case for case in cases if case.is_odd in parities]
            sorted_rows.append({"Method": method, "Files": files} | sorting(chosen))
        band_rows.append({"Mask IoU (photos)": method} | bands(cases))
        everything += cases
    print(*map(markdown, (sorted_rows, band_rows, list(refitted(everything)))), sep="\n\n")


if __name__ == "__main__":
    main()
