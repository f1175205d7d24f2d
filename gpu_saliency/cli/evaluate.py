"""gpu-saliency eval: score folders of maps against ground-truth masks."""

import codecs
import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_saliency.cli.terminal import SOME_FAILED, printable, refusals, say
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.extras import require
from gpu_saliency.io.spreadsheets import as_text

if TYPE_CHECKING:
    from gpu_saliency.metrics import Scores
    from gpu_saliency.metrics.folders import Folder
    from gpu_saliency.metrics.scoring import MaskScores

_LABELS = {
    "count": "Images",
    "max_f": "Max F",
    "pooled_max_f": "Pooled max F",
    "adaptive_f": "Adaptive F",
    "adaptive_precision": "Adaptive precision",
    "adaptive_recall": "Adaptive recall",
    "mae": "MAE (lower is better)",
    "auc": "AUC",
    "s_measure": "S-measure",
    "weighted_f": "Weighted F",
    "detection_rate": "Detection rate, first box",
}


def evaluate(
    maps: Annotated[
        list[str], typer.Argument(metavar="MAPS", help="A folder of maps for each method.")
    ],
    masks: Annotated[
        str, typer.Argument(metavar="MASKS", help="The folder of ground-truth masks.")
    ],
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
    from gpu_saliency.cli.progress import Display
    from gpu_saliency.io.urls import redact
    from gpu_saliency.metrics.folders import checked_root, list_folder
    from gpu_saliency.metrics.pairing import open_maps
    from gpu_saliency.metrics.plot import plot_curves
    from gpu_saliency.metrics.scores import Totals
    from gpu_saliency.metrics.scoring import ScoringOptions, score_folders

    with refusals():
        roots, truth = dict.fromkeys(map(checked_root, maps)), list_folder(masks)
        if plot is not None:
            _check_plot_path(plot, [*roots, truth.root], truth)
        folders = [open_maps(root, truth) for root in roots]
        totals = {redact(root): Totals() for root in roots}
        count, left_out = len(truth.files), 0
        rows = score_folders(folders, truth, ScoringOptions(quick, resize, ignore), cpu_threads())
        with _per_image_table(per_image, [*totals]) as record, Display("image", count) as display:
            for row in display.track(rows):
                record(row)
                for problem in dict.fromkeys(row.problems):
                    display.say(problem)
                left_out += bool(row.problems)
                for total, outcome in zip(totals.values(), row.outcomes, strict=True):
                    if not (row.problems or isinstance(outcome, str)):
                        total.add(outcome)
        scores = {name: total.scores() for name, total in totals.items()}

        for name, folder in zip(totals, folders, strict=True):
            if extra := folder.unpaired:
                say(f"{name}: no mask for {extra} of its maps, such as {folder.first_unpaired}.")
        if left_out:
            say(f"Left {left_out} of {count} masks out of every score.")
        typer.echo(_json(scores) if as_json else _table(scores))
        if plot is not None:
            plot.parent.mkdir(parents=True, exist_ok=True)
            figure = plot_curves({printable(name): one for name, one in scores.items()})
            figure.savefig(plot, dpi=150)
    if left_out:
        raise typer.Exit(SOME_FAILED)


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
def _per_image_table(
    path: Path | None, names: list[str]
) -> Iterator[Callable[["MaskScores"], None]]:
    """Yield a function that writes one mask's rows. The file appears only when it is complete."""
    from gpu_saliency.io import storage
    from gpu_saliency.metrics.scores import AVERAGED

    if path is None:
        yield lambda _: None
        return
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise ValueError(f"--per-image takes a file name that ends in .csv, not {path}.")

    def record(row: "MaskScores") -> None:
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


def _json(scores: dict[str, "Scores"]) -> str:
    summaries = {name: one.summary() for name, one in scores.items()}
    return json.dumps(summaries if len(summaries) > 1 else summaries.popitem()[1])


def _table(scores: dict[str, "Scores"]) -> str:
    from rich.cells import cell_len

    rows = [["", *map(printable, scores)]]
    for measure, label in _LABELS.items():
        values = [getattr(one, measure) for one in scores.values()]
        if any(value is not None for value in values):
            rows.append([label, *map(_cell, values)])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        label.ljust(widths[0])
        + "".join(
            " " * (2 + width - cell_len(cell)) + cell
            for cell, width in zip(cells, widths[1:], strict=True)
        )
        for label, *cells in rows
    )


def _cell(value: float | tuple[float, ...] | None) -> str:
    first = value[0] if isinstance(value, tuple) else value
    return "-" if first is None else str(first) if isinstance(first, int) else f"{first:.3f}"
