"""Panels as a matplotlib figure. Importing this module needs the plot extra."""

from collections.abc import Sequence
from typing import Any

from gpu_saliency.core.extras import require
from gpu_saliency.results import drawing
from gpu_saliency.results.contact_sheets import Panel

plt = require("matplotlib.pyplot", "plot")

_PANEL_INCHES = 3.0
_TITLE_INCHES = 0.35
_MAX_LABEL_LENGTH = 28


class Figure(plt.Figure):  # type: ignore[misc,name-defined]
    """A figure that a notebook shows once, whether or not it is the cell's value."""

    def _repr_html_(self) -> Any:
        # IPython is displaying this figure. If it stayed open, it would show again after the cell.
        if "inline" in plt.get_backend():
            plt.close(self)
        return super()._repr_html_()


def new_figure(width: float, height: float) -> Any:
    return plt.figure(FigureClass=Figure, figsize=(width, height), layout="constrained")


def draw_figure(rows: Sequence[Sequence[Panel]], row_labels: Sequence[str] = ()) -> Any:
    """Return a pyplot figure with an axes per panel, in the image's pixel coordinates."""
    columns = max(map(len, rows))
    shapes = [row[0].pixels.shape for row in rows]
    ratios = [min(max(shape[0] / shape[1], 0.3), 1.5) for shape in shapes]
    titled_rows = sum(any(panel.title for panel in row) for row in rows)
    side = min(_PANEL_INCHES, 14 / columns)
    figure = new_figure(side * columns, side * sum(ratios) + _TITLE_INCHES * titled_rows)
    grid = figure.add_gridspec(len(rows), columns, height_ratios=ratios)
    for y, row in enumerate(rows):
        for x, panel in enumerate(row):
            axes = figure.add_subplot(grid[y, x])
            _draw_panel(axes, panel)
            if row_labels and x == 0:
                axes.set_ylabel(_label(row_labels[y]), fontsize=9, parse_math=False, usetex=False)
    return figure


def _draw_panel(axes: Any, panel: Panel) -> None:
    if panel.pixels.ndim == 2:
        axes.imshow(panel.pixels, cmap="gray", vmin=0, vmax=1, origin="upper")
    else:
        axes.imshow(drawing.flatten(panel.pixels), origin="upper")
    for rank, found in reversed(list(enumerate(panel.objects))):
        x0, y0, x1, y1 = found.box
        color = [value / 255 for value in (drawing.OTHER_COLOR if rank else drawing.BEST_COLOR)]
        corner = (x0 - 0.5, y0 - 0.5)  # imshow centres a pixel on its index.
        axes.add_patch(
            plt.Rectangle(corner, x1 - x0, y1 - y0, fill=False, ec=color, lw=2, clip_on=False)
        )
    axes.set_title(panel.title, fontsize=11, parse_math=False, usetex=False)
    axes.set(xticks=[], yticks=[], frame_on=False)


def _label(name: str) -> str:
    """Escape control characters, and keep only the end of a long name."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
    return text if len(text) <= _MAX_LABEL_LENGTH else "..." + text[3 - _MAX_LABEL_LENGTH :]
