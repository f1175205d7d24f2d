"""The tables that `eval` prints: as aligned text, as Markdown or as LaTeX."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from gpu_saliency.cli.terminal import printable

if TYPE_CHECKING:
    from gpu_saliency.metrics import Scores

LABELS = {
    "count": "Images",
    "max_f": "Max F",
    "pooled_max_f": "Pooled max F",
    "adaptive_f": "Adaptive F",
    "adaptive_precision": "Adaptive precision",
    "adaptive_recall": "Adaptive recall",
    "mae": "MAE",
    "auc": "AUC",
    "s_measure": "S-measure",
    "weighted_f": "Weighted F",
    "e_measure": "E-measure",
    "max_e_measure": "Max E-measure",
    "adaptive_e_measure": "Adaptive E-measure",
    "boundary_f": "Boundary F",
    "detection_rate": "Detection rate, first box",
}
USUAL_MEASURES = ("max_f", "mae", "s_measure", "e_measure", "boundary_f")

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a line break, [ and * would be its arguments. The others form ligatures.
    | {character: f"{{{character}}}" for character in "[*-`'"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    LATEX = "latex"


class _Column(NamedTuple):
    dataset: str
    label: str
    cells: list[str]
    best: str | None  # the cell to show in bold

    def emphasised(self, template: str) -> list[str]:
        return [template % cell if cell == self.best else cell for cell in self.cells]


def measures_by_folders(scores: Mapping[str, "Scores"], measures: Sequence[str]) -> str:
    """Return one dataset's table as text, with a row for each measure that was taken."""
    rows = [["", *map(printable, scores)]]
    for measure in measures:
        if set(cells := [_cell(one, measure) for one in scores.values()]) != {"-"}:
            rows.append([LABELS[measure] + " (lower is better)" * (measure == "mae"), *cells])
    return "\n".join(_aligned(rows))


def methods_by_datasets(
    scores: Mapping[str, Mapping[str, "Scores"]],
    methods: Sequence[str],
    measures: Sequence[str],
    style: Format,
) -> str:
    """Return a table with a row for each method. `scores` is by dataset, and then by method."""
    columns = []
    for dataset, by_method in scores.items():
        for measure in measures:
            cells = [_cell(by_method.get(method), measure) for method in methods]
            if known := [cell for cell in cells if cell != "-"]:
                best = (min if measure == "mae" else max)(known, key=float)
                is_contest = len(known) > 1 and measure != "count"
                columns.append(
                    _Column(
                        printable(dataset), LABELS[measure], cells, best if is_contest else None
                    )
                )
    write = {Format.TEXT: _text, Format.MARKDOWN: _markdown, Format.LATEX: _latex}[style]
    return "\n".join(write([*map(printable, methods)], columns))


def _text(methods: list[str], columns: list[_Column]) -> list[str]:
    table, previous = [["", "Method", *methods]], None
    for dataset, label, cells, _ in columns:
        table.append([dataset if dataset != previous else "", label, *cells])
        previous = dataset
    return _aligned(list(zip(*table, strict=True)))


def _markdown(methods: list[str], columns: list[_Column]) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&$@:]", r"\\\g<0>", text)

    table = [["Method", "---", *map(escaped, methods)]]
    for column in columns:
        heading = f"{escaped(column.dataset)}: " * bool(column.dataset) + column.label
        table.append([heading, "--:", *column.emphasised("**%s**")])
    return [f"| {' | '.join(row)} |" for row in zip(*table, strict=True)]


def _latex(methods: list[str], columns: list[_Column]) -> list[str]:
    """The table's rules are those of the booktabs package."""
    datasets = [column.dataset for column in columns]
    headings, rules = [""], []
    for dataset in filter(None, dict.fromkeys(datasets)):
        first, count = 2 + datasets.index(dataset), datasets.count(dataset)
        headings.append(rf"\multicolumn{{{count}}}{{c}}{{{dataset.translate(_LATEX_ESCAPES)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
    table = [["Method", *(method.translate(_LATEX_ESCAPES) for method in methods)]]
    table += [[column.label, *column.emphasised(r"\textbf{%s}")] for column in columns]
    labels, *rows = (" & ".join(row) + r" \\" for row in zip(*table, strict=True))
    return [
        rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
        r"\toprule",
        *([" & ".join(headings) + r" \\", " ".join(rules)] if rules else []),
        labels,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column to the left, and the others to the right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        others = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("  ".join([row[0] + gaps[0], *others]).rstrip())
    return lines


def _cell(scores: "Scores | None", measure: str) -> str:
    value = scores and getattr(scores, measure)
    first = value[0] if isinstance(value, tuple) else value
    return "-" if first is None else str(first) if isinstance(first, int) else f"{first:.3f}"
