"""gpu-saliency export: a run's results as a table or as COCO annotations."""

from typing import Annotated

import typer

from gpu_saliency.cli.options import RunFolderArgument, WhereOption
from gpu_saliency.cli.terminal import SOME_FAILED, refusals, say


def export(
    folder: RunFolderArgument,
    out: Annotated[
        str,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A .txt, .parquet, .csv or .json (COCO) file."
        ),
    ],
    where: WhereOption = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(metavar="0..1", help="Leave out the images whose confidence is lower."),
    ] = None,
    relative_to: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Give the inputs' paths relative to this.")
    ] = None,
    rle: Annotated[
        bool, typer.Option("--rle", help="Give COCO's outlines as run lengths, not polygons.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a run's results as a Parquet or CSV table, or as COCO annotations."""
    import itertools

    from gpu_saliency.batch import export as exporting
    from gpu_saliency.batch.export.masks import ExportedImage
    from gpu_saliency.cli.progress import Display, count
    from gpu_saliency.io.urls import redact

    display, numbers = Display("image"), itertools.count(1)

    def show(image: ExportedImage) -> None:
        display.update(next(numbers))
        if image.problem:
            display.say(f"No mask for {image.name}: {image.problem}")

    with refusals(), display:
        summary = exporting.export(
            folder,
            out,
            where=where,
            run_lengths=rle,
            min_confidence=min_confidence,
            relative_to=relative_to,
            overwrite=overwrite,
            on_image=show,
        )
    notes = [
        (summary.lost_masks, "without their masks"),
        (summary.unselected, "left out by --where"),
        (summary.low_confidence, f"left out for a confidence under {min_confidence}"),
        (summary.failed, "left out that failed in the run"),
    ]
    parts = [f"{number:,} {text}" for number, text in notes if number]
    say(", ".join([f"Wrote {count(summary.written, 'image')} to {redact(out)}", *parts]))
    if summary.lost_masks:
        raise typer.Exit(SOME_FAILED)
