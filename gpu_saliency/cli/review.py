"""gpu-saliency review: a page that shows how a run went."""

from typing import Annotated

import typer

from gpu_saliency.cli.options import RunFolderArgument, WhereOption
from gpu_saliency.cli.terminal import refusals, say


def review(
    folder: RunFolderArgument,
    out: Annotated[
        str, typer.Option("--out", "-o", metavar="FILE", help="The page to write.")
    ] = "review.html",
    where: WhereOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write one HTML page with a run's confidences, its failures and a sample of its outlines."""
    from gpu_saliency.batch import review as reviewing
    from gpu_saliency.cli.progress import Display, count
    from gpu_saliency.io.urls import redact

    display = Display("thumbnail")
    with refusals(), display:
        summary = reviewing.review(
            folder, out, where=where, overwrite=overwrite, on_progress=display.count_up
        )
    say(
        f"Wrote {redact(out)}: {count(summary.images, 'image')}, {summary.shown:,} of them shown, "
        f"and {summary.failed:,} that failed"
    )
