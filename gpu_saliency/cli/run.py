"""The run command."""

import json
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpu_saliency.cli.crop_options import (
    AspectOption,
    BackgroundOption,
    CropFormatOption,
    CropMarginOption,
    CropSizeOption,
    PadOption,
    TrimOption,
    parse_crops,
    parse_cutout,
)
from gpu_saliency.cli.options import BackendOption, SetOption, parse_method, parse_save
from gpu_saliency.cli.terminal import INTERRUPTED, SOME_FAILED, refusals, say
from gpu_saliency.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from gpu_saliency.datasets.settings import Settings
    from gpu_saliency.io.manifest.fields import SettingsFields

_SHARDS = "Shards and Parquet"
_SCALE = "Scaling out"


def run(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="Images, folders, quoted globs, .txt lists of paths, tar shards, Parquet files, "
            "SHARD::MEMBER, ranges such as train-{00..99}.tar, or their URLs.",
        ),
    ],
    out: Annotated[
        str, typer.Option("--out", "-o", metavar="OUT", help="The output folder or URL.")
    ],
    method: Annotated[
        str | None,
        typer.Option(
            help=f"One of {', '.join(METHODS)}, or your own as module:name.",
            show_default=f"the output folder's, or {DEFAULT_METHOD}",
        ),
    ] = None,
    backend: BackendOption = "auto",
    parameters: SetOption = None,
    save: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KINDS",
            help="Any of map, mask, cutout, overlay and crop, with commas. source copies a shard's "
            "members or columns. none writes only the manifest with its boxes.",
            show_default="map",
        ),
    ] = None,
    background: BackgroundOption = None,
    trim: TrimOption = False,
    aspects: AspectOption = None,
    crop_size: CropSizeOption = None,
    crop_margin: CropMarginOption = None,
    crop_format: CropFormatOption = None,
    pad: PadOption = False,
    boxes: Annotated[
        str | None,
        typer.Option(
            metavar="COCO.json", help="Find one object in each box that this COCO file gives."
        ),
    ] = None,
    max_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="PIXELS", help="Shrink each image's longer side to this."),
    ] = None,
    exif: Annotated[
        bool | None,
        typer.Option(
            "--exif/--no-exif",
            help="Turn images upright by their EXIF orientation.",
            show_default="exif",
        ),
    ] = None,
    max_pixels: Annotated[
        int, typer.Option(min=1, metavar="PIXELS", help="Refuse larger images.")
    ] = 256_000_000,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace results of other settings or an older revision."),
    ] = False,
    member: Annotated[
        str | None,
        typer.Option(
            metavar="ENDING",
            help="The image of each sample in a tar, such as depth.png for KEY.depth.png.",
            rich_help_panel=_SHARDS,
        ),
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The column of images in Parquet files, or of links in Parquet, CSV or TSV files.",
            rich_help_panel=_SHARDS,
        ),
    ] = None,
    devices: Annotated[
        str | None,
        typer.Option(metavar="0,1,...", help="The GPUs to use, or all.", rich_help_panel=_SCALE),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Processes for each GPU, or cores to use without one.",
            show_default="enough for all cores",
            rich_help_panel=_SCALE,
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Do part I of N, counted from 0.", rich_help_panel=_SCALE),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Run on this Dask scheduler's workers.", rich_help_panel=_SCALE
        ),
    ] = None,
) -> None:
    """Write a saliency map for each image, and a manifest. A rerun does only what is left."""
    from gpu_saliency.batch import runner
    from gpu_saliency.batch.errors import RunStoppedError
    from gpu_saliency.batch.summary import RunSummary
    from gpu_saliency.cli.progress import Display
    from gpu_saliency.cli.run_summary import describe

    display, summary = Display("image"), RunSummary()
    ending = None if member is None else member.lstrip(".").lower()
    given = {"max_size": max_size, "exif": exif, "member": ending, "column": column}

    def show(state: RunSummary) -> None:
        nonlocal summary
        summary = state
        if state.waiting_for:
            display.wait(state.waiting_for, has_own_bar=state.waiting_for == runner.FETCHING)
        else:
            display.update(state.done + state.failed + state.unrecorded, state.fraction)

    try:
        with refusals(), display:
            if cluster is not None and (devices or workers or not cluster):
                raise ValueError(
                    "--cluster takes a scheduler's address, and neither --devices nor --workers: "
                    "the cluster has its own."
                )
            kinds = parse_save(save or ["map"])
            summary = runner.run(
                inputs,
                out,
                lambda recorded: _settings(method, parameters, given, recorded),
                save=kinds,
                crops=parse_crops(kinds, aspects, crop_size, crop_margin, crop_format, pad),
                cutout=parse_cutout(kinds, background, trim),
                boxes=boxes,
                backends=[backend] if devices is None else _parse_devices(devices, backend),
                workers=workers,
                cluster=cluster,
                shard=(0, 1) if shard is None else _parse_shard(shard),
                overwrite=overwrite,
                max_pixels=max_pixels,
                on_update=show,
                on_failure=lambda name, error: display.say(f"Failed: {name}: {error}"),
            )
    except (KeyboardInterrupt, RunStoppedError) as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        say("Interrupted." if interrupted else f"Error: the run stopped: {error}")
        say(f"Images done: {summary.done:,}. Run the same command again to do the rest.")
        raise typer.Exit(INTERRUPTED if interrupted else SOME_FAILED) from error
    for line in describe(summary, out):
        say(line)
    if summary.failed or summary.failed_before:
        raise typer.Exit(SOME_FAILED)


def _settings(
    method: str | None,
    changes: list[str] | None,
    given: dict[str, Any],
    recorded: "SettingsFields | None",
) -> "Settings":
    """Without --method, each option that is not given is taken from the output folder."""
    from gpu_saliency.datasets.settings import Settings, recorded_changes

    options = {name: value for name, value in given.items() if value is not None}
    if method is not None or recorded is None:
        chosen = parse_method(DEFAULT_METHOD if method is None else method, changes)
        return Settings(chosen, **options)
    if (earlier_changes := recorded_changes(recorded)) is None:
        raise ValueError(
            f"The output folder holds results of {recorded['method']}. For safety, a manifest "
            f"alone never makes a module be imported. To go on, give --method {recorded['method']}."
        )
    earlier = [f"{name}={json.dumps(value)}" for name, value in earlier_changes.items()]
    earlier_options: dict[str, Any] = {n: value for n, value in recorded.items() if n in given}
    chosen = parse_method(recorded["method"], earlier + (changes or []))
    return Settings(chosen, **earlier_options | options)


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not found or int(found[1]) >= int(found[2]):
        raise ValueError(f"--shard takes I/N with I from 0 to N-1, such as 0/4, not {text!r}.")
    return int(found[1]), int(found[2])


def _parse_devices(text: str, backend: str) -> list[str]:
    from gpu_saliency.backends import gpu_count

    if backend not in ("auto", "cuda"):
        raise ValueError(f"--devices chooses GPUs, so it cannot go with --backend {backend}.")
    if text == "all":
        # With no GPU, ask for cuda:0 anyway: its error says why there is none.
        return [f"cuda:{index}" for index in range(max(gpu_count(), 1))]
    if not re.fullmatch(r" *[0-9]+ *(, *[0-9]+ *)*", text):
        raise ValueError(f"--devices takes GPU numbers such as 0,1, or all, not {text!r}.")
    return [f"cuda:{index}" for index in dict.fromkeys(map(int, text.split(",")))]
