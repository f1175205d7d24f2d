"""gpu-saliency eval: score folders of maps against ground-truth masks."""

import codecs
import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from gpu_saliency.cli.score_tables import (
    LABELS,
    USUAL_MEASURES,
    Format,
    measures_by_folders,
    methods_by_datasets,
)
from gpu_saliency.cli.terminal import SOME_FAILED, printable, refusals, say
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.extras import require
from gpu_saliency.io.spreadsheets import as_text

if TYPE_CHECKING:
    from gpu_saliency.metrics import Scores
    from gpu_saliency.metrics.folders import Folder
    from gpu_saliency.metrics.pairing import MapFolder
    from gpu_saliency.metrics.scoring import MaskScores, ScoringOptions

_PLACEHOLDER = "{dataset}"

_Recorder = Callable[["MaskScores", list[str]], None]


class _Dataset(NamedTuple):
    truth: "Folder"
    roots: dict[str, str]  # the folder of maps, by method
    folders: list["MapFolder"]


def evaluate(
    maps: Annotated[
        list[str], typer.Argument(metavar="MAPS", help="A folder of maps for each method.")
    ],
    masks: Annotated[
        str, typer.Argument(metavar="MASKS", help="The folder of ground-truth masks.")
    ],
    datasets: Annotated[
        list[str] | None,
        typer.Option(
            "--datasets",
            "--dataset",
            metavar="NAMES",
            help="Score several datasets, with commas. Each name is a subfolder of MAPS and MASKS, "
            "or replaces {dataset} in them.",
        ),
    ] = None,
    measures: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The table's measures, such as max_f,mae."),
    ] = None,
    style: Annotated[Format, typer.Option("--format", help="The table's form.")] = Format.TEXT,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the curves, as PNG, SVG or PDF.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Leave out the slow S-measure and weighted F.")
    ] = False,
    per_image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each image's scores, as CSV.")
    ] = None,
    resize: Annotated[
        bool, typer.Option("--resize", help="Resize a map of another size to its mask's.")
    ] = False,
    ignore: Annotated[
        int | None, typer.Option(metavar="LABEL", help="A mask label to leave out, such as 255.")
    ] = None,
) -> None:
    """Score saliency maps against ground-truth masks, paired by relative path and stem."""
    from gpu_saliency.io.urls import redact
    from gpu_saliency.metrics.plot import plot_curves
    from gpu_saliency.metrics.scoring import ScoringOptions

    with refusals():
        names, chosen = _split(datasets), _checked_measures(_split(measures), quick)
        if as_json and (chosen or style != Format.TEXT):
            raise ValueError("--json gives every measure, and takes no --measures or --format.")
        is_by_folder = not names and style == Format.TEXT
        methods = _method_names(maps, shorten=not is_by_folder)
        opened = {name: _open(methods, masks, name) for name in names or [""]}
        if plot is not None:
            for dataset in opened.values():
                _check_plot_path(plot, [*dataset.roots.values(), dataset.truth.root], dataset.truth)
        options = ScoringOptions(quick, resize, ignore)
        with _per_image_table(per_image) as record:
            scores = {name: _score(dataset, options, record) for name, dataset in opened.items()}
        if not any(scores.values()):
            raise ValueError("There are no maps to score.")

        if as_json:
            typer.echo(_json(scores))
        elif is_by_folder:
            typer.echo(measures_by_folders(scores[""], chosen or [*LABELS]))
        else:
            typer.echo(methods_by_datasets(scores, [*methods], chosen or USUAL_MEASURES, style))
        if plot is not None:
            plot.parent.mkdir(parents=True, exist_ok=True)
            lines = {
                printable(redact(opened[name].roots[method])): one
                for name, by_method in scores.items()
                for method, one in by_method.items()
            }
            plot_curves(lines).savefig(plot, dpi=150)
    for name, by_method in scores.items():
        counts = [one.count for one in by_method.values()]
        if counts != [len(opened[name].truth.files)] * len(methods):
            raise typer.Exit(SOME_FAILED)


def _split(values: list[str] | None) -> list[str]:
    names = (name.strip() for value in values or () for name in value.split(","))
    return [*dict.fromkeys(filter(None, names))]


def _checked_measures(measures: list[str], quick: bool) -> list[str]:
    for measure in measures:
        if measure not in LABELS:
            raise ValueError(f"--measures takes any of {', '.join(LABELS)}, not {measure!r}.")
        if quick and measure in ("s_measure", "weighted_f"):
            raise ValueError(f"--quick leaves out {measure}, which --measures asks for.")
    return measures


def _method_names(maps: list[str], *, shorten: bool) -> dict[str, str]:
    """Return the folders by the names to show. A short name lacks the parts that all share."""
    from gpu_saliency.io.urls import redact
    from gpu_saliency.metrics.folders import normalized_root

    roots = [*dict.fromkeys(map(normalized_root, maps))]
    names = [*map(redact, roots)]
    if shorten:
        parts = [[one for one in name.split("/") if one != _PLACEHOLDER] or ["."] for name in names]
        while all(len(one) > 1 and one[0] == parts[0][0] for one in parts):
            parts = [one[1:] for one in parts]
        if len(set(short := ["/".join(one) for one in parts])) == len(names):
            names = short
    return dict(zip(names, roots, strict=True))


def _open(methods: dict[str, str], masks: str, dataset: str) -> _Dataset:
    """Pair a dataset's maps with its masks. A method may lack one of several named datasets."""
    from gpu_saliency.io import storage
    from gpu_saliency.metrics.folders import checked_root, list_folder
    from gpu_saliency.metrics.pairing import open_maps

    def folder(path: str) -> str:
        if dataset and _PLACEHOLDER not in path:
            return storage.join(path, dataset)
        return path.replace(_PLACEHOLDER, dataset) if dataset else path

    roots = {}
    for method, path in methods.items():
        try:
            roots[method] = checked_root(folder(path))
        except ValueError as error:
            if not dataset:
                raise
            say(error)
    truth = list_folder(folder(masks))
    if not roots:
        raise ValueError(f"No method has a folder of maps for {dataset}.")
    return _Dataset(truth, roots, [open_maps(root, truth) for root in roots.values()])


def _score(dataset: _Dataset, options: "ScoringOptions", record: _Recorder) -> dict[str, "Scores"]:
    """Score each method on the masks that all of them have a good map for."""
    from gpu_saliency.cli.progress import Display
    from gpu_saliency.io.urls import redact
    from gpu_saliency.metrics.scores import Totals
    from gpu_saliency.metrics.scoring import score_folders

    shown = [*map(redact, dataset.roots.values())]
    totals = {method: Totals() for method in dataset.roots}
    count, left_out = len(dataset.truth.files), 0
    rows = score_folders(dataset.folders, dataset.truth, options, cpu_threads())
    with Display("image", count) as display:
        for row in display.track(rows):
            record(row, shown)
            for problem in dict.fromkeys(row.problems):
                display.say(problem)
            left_out += bool(row.problems)
            for total, outcome in zip(totals.values(), row.outcomes, strict=True):
                if not (row.problems or isinstance(outcome, str)):
                    total.add(outcome)
    for name, folder in zip(shown, dataset.folders, strict=True):
        if extra := folder.unpaired:
            say(f"{name}: no mask for {extra} of its maps, such as {folder.first_unpaired}.")
    if left_out:
        root = redact(dataset.truth.root)
        say(f"Left {left_out} of {count} masks out of every score. They are in {root}.")
    return {method: total.scores() for method, total in totals.items()} if left_out < count else {}


def _check_plot_path(plot: Path, roots: list[str], truth: "Folder") -> None:
    from gpu_saliency.io import storage
    from gpu_saliency.io.images import image_stem
    from gpu_saliency.metrics.folders import walk

    formats = require("matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
    if plot.suffix[1:].lower() not in formats or plot.is_dir():
        raise ValueError(f"--plot takes a file name that ends in .png, .svg or .pdf, not {plot}.")
    if plot.exists() and any(
        plot.samefile(Path(root, name))
        for root in roots
        if not storage.at(root).is_remote
        for name in walk(root)
        if image_stem(name) in truth.files or image_stem(image_stem(name)) in truth.files
    ):
        raise ValueError(f"--plot would overwrite {plot}, which is one of the maps or masks.")


@contextmanager
def _per_image_table(path: Path | None) -> Iterator[_Recorder]:
    """Yield a function that writes one mask's rows. The file appears only when it is complete."""
    from gpu_saliency.io import storage
    from gpu_saliency.metrics.scores import AVERAGED

    if path is None:
        yield lambda *_: None
        return
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise ValueError(f"--per-image takes a file name that ends in .csv, not {path}.")

    def record(row: "MaskScores", names: list[str]) -> None:
        for name, outcome in zip(names, row.outcomes, strict=True):
            cells: dict[str, object] = {"mask": as_text(row.mask), "maps": as_text(name)}
            if isinstance(outcome, str):
                table.writerow(cells | {"error": as_text(outcome)})
            else:
                table.writerow(cells | {"max_f": outcome.f_curve.max()} | outcome.averaged())

    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.at(str(path)).draft() as draft:
        # Excel needs the byte-order mark to read UTF-8.
        text = codecs.getwriter("utf-8-sig")(draft.file, "backslashreplace")
        table = csv.DictWriter(text, ["mask", "maps", "max_f", *AVERAGED, "error"])
        table.writeheader()
        yield record
        draft.publish()


def _json(scores: dict[str, dict[str, "Scores"]]) -> str:
    """Nest by dataset and by method, but not by an unnamed dataset, nor by its only method."""
    nested = {
        dataset: {method: one.summary() for method, one in by_method.items()}
        for dataset, by_method in scores.items()
    }
    if "" not in nested:
        return json.dumps(nested)
    return json.dumps(nested[""] if len(nested[""]) > 1 else nested[""].popitem()[1])
