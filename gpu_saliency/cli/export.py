"""gpu-saliency export: a run's results as a new dataset, a table, a list or COCO annotations."""

from typing import Annotated

import typer

from gpu_saliency.cli.options import RunFolderArgument, WhereOption
from gpu_saliency.cli.terminal import SOME_FAILED, refusals, say


def export(
    folder: RunFolderArgument,
    out: Annotated[
        str,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="NAME.tar for the shards NAME-000000.tar and so on, a .txt list, a .parquet or "
            ".csv table, or a .json file for COCO.",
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
    images: Annotated[
        bool, typer.Option("--images", help="Put the photos and pictures in a .parquet file.")
    ] = False,
    shard_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Samples in a shard, or a size such as 500MB. A tar's is 1GB."
        ),
    ] = None,
    rle: Annotated[
        bool, typer.Option("--rle", help="Give COCO's outlines as run lengths, not polygons.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a run's results as a new dataset, a table, a list or COCO annotations."""
    from gpu_saliency.batch.export import Export, ExportOptions
    from gpu_saliency.cli.progress import Display, count
    from gpu_saliency.io.urls import redact

    display = Display("image")
    options = ExportOptions(where, min_confidence, relative_to, rle, images, shard_size, overwrite)
    with refusals(), display:
        summary = Export(folder, out, options).run(display.count_up, display.say)
    notes = [
        (summary.lost_masks, "without their masks"),
        (summary.unselected, "left out by --where"),
        (summary.low_confidence, f"left out for a confidence under {min_confidence}"),
        (summary.failed, "left out that failed in the run"),
        (summary.lost_samples, "left out whose files are missing or stale"),
        (summary.further_images, "that only go along with their sample's photo"),
    ]
    parts = [f"{number:,} {text}" for number, text in notes if number]
    first, *others = (redact(file) for file in summary.files)
    place = f"{len(summary.files):,} shards, from {first} on" if others else first
    say(", ".join([f"Wrote {count(summary.written, 'image')} to {place}", *parts]))
    if summary.lost_masks or summary.lost_samples:
        raise typer.Exit(SOME_FAILED)
