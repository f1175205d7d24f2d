"""gpu-saliency video: the tracked objects of every frame, masks, cutouts and reframed clips."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from gpu_saliency.cli.crop_options import (
    AspectOption,
    BackgroundOption,
    CropSizeOption,
    parse_crops,
    parse_cutout,
)
from gpu_saliency.cli.options import (
    BackendOption,
    MethodOption,
    SetOption,
    parse_method,
    parse_save,
)
from gpu_saliency.cli.terminal import INTERRUPTED, SOME_FAILED, refusals, say
from gpu_saliency.core.errors import ConvergenceError, MethodError
from gpu_saliency.io.images import check_max_size
from gpu_saliency.io.video import VideoError, VideoReader
from gpu_saliency.methods import DEFAULT_METHOD
from gpu_saliency.video.analysis import Analysis, analyse
from gpu_saliency.video.folder import OutputFolder
from gpu_saliency.video.outputs import KINDS, Saving, VideoOutputs
from gpu_saliency.video.smoothing import DEFAULT_SMOOTHING


class _Job(NamedTuple):
    """What to do with each clip."""

    method_name: str
    analysis: Analysis
    saving: Saving
    max_size: int | None
    overwrite: bool


def video(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The videos to read.")],
    out: Annotated[
        Path,
        typer.Option(
            "--out",
            "--output",
            "-o",
            metavar="OUT",
            help="The output folder. Each of several clips gets a folder inside it.",
        ),
    ],
    method: MethodOption = DEFAULT_METHOD,
    backend: BackendOption = "auto",
    settings: SetOption = None,
    box: Annotated[
        str | None,
        typer.Option(metavar="X0,Y0,X1,Y1", help="Follow the subject in this box of frame 0."),
    ] = None,
    smoothing: Annotated[
        float, typer.Option(metavar="SECONDS", help="Average maps over this time. 0 turns it off.")
    ] = DEFAULT_SMOOTHING,
    analysis_fps: Annotated[
        float | None,
        typer.Option(metavar="FPS", help="Analyse this many frames a second, and write them all."),
    ] = None,
    max_size: Annotated[
        int | None,
        typer.Option(
            metavar="PIXELS", help="Shrink frames to this longer side, but for crops and cutouts."
        ),
    ] = None,
    save: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KINDS",
            help=f"The videos to write: any of {','.join(KINDS)}, or none.",
            show_default="preview,map",
        ),
    ] = None,
    aspects: AspectOption = None,
    crop_size: CropSizeOption = None,
    background: BackgroundOption = None,
    prores: Annotated[
        bool, typer.Option("--prores", help="Write the cutout as ProRes 4444, for video editors.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another clip's results.")
    ] = False,
) -> None:
    """Follow the salient objects through videos, and cut them out or reframe the clips."""
    with refusals():
        kinds = parse_save(save or ["preview,map"])
        if unknown := kinds.difference(KINDS):
            raise ValueError(
                f"--save takes any of {','.join(KINDS)}, or none, not {min(unknown)!r}."
            )
        if prores and "cutout" not in kinds:
            raise ValueError("--prores needs --save cutout.")
        crops, cutout = parse_crops(kinds, aspects, crop_size), parse_cutout(kinds, background)
        if out.suffix.lower() in (".mp4", ".mkv", ".mov", ".webm", ".avi") and not out.is_dir():
            raise ValueError(f"-o takes a folder, which gets preview.mp4 and more, not {out}.")
        check_max_size(max_size)
        chosen = parse_method(method, settings)
        analysis = Analysis.checked(
            chosen, backend, smoothing, analysis_fps, _parse_box(box), levels_suffice=True
        )
        job = _Job(method, analysis, Saving(kinds, crops, cutout, prores), max_size, overwrite)
        folders = _folders_of(files, out)
        if len(folders) > 1:
            chosen.prepare()  # A missing model is no fault of any one clip.
    statuses = []
    for folder, file in folders.items():
        try:
            with refusals():
                statuses.append(_process(file, folder, job))
        except typer.Exit as refusal:
            statuses.append(refusal.exit_code if len(folders) == 1 else SOME_FAILED)
        if statuses[-1] == INTERRUPTED:
            raise typer.Exit(INTERRUPTED)
    failed = [str(file) for file, status in zip(folders.values(), statuses, strict=True) if status]
    if failed and len(folders) > 1:
        say(f"{len(failed)} of {len(folders)} clips failed: {', '.join(failed)}")
    raise typer.Exit(max(statuses))


def _parse_box(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError:
        raise ValueError(
            f"--box takes four numbers, such as 10,20,200,300, not {text!r}."
        ) from None


def _folders_of(files: list[Path], out: Path) -> dict[Path, Path]:
    """Return the clips by their output folders, which mirror their paths, less the extension."""
    if len(files) == 1:
        return {out: files[0]}
    clips = {Path(os.path.abspath(file)): file for file in files}  # noqa: PTH100  It keeps links.
    root = Path(os.path.commonpath([path.parent for path in clips]))
    folders: dict[str, tuple[Path, Path]] = {}
    for path, file in clips.items():
        file.stat()  # A mistyped name is better refused now than after hours.
        folder = out / path.relative_to(root).with_suffix("")
        _, other = folders.setdefault(str(folder).casefold(), (folder, file))
        if other is not file:
            raise ValueError(f"{other} and {file} would share {folder}. Rename one of them.")
    return dict(folders.values())


def _process(file: Path, out: Path, job: _Job) -> int:
    """Write one clip's outputs, say what became of them, and return the exit status."""
    from gpu_saliency.backends import get_backend
    from gpu_saliency.backends.contract import COMPILING
    from gpu_saliency.cli.progress import Display, count

    status, ending, outputs, device = 0, "", None, get_backend(job.analysis.backend)
    try:
        with VideoReader(file, job.max_size) as reader:
            digest = job.analysis.digest(job.max_size)
            folder = OutputFolder(out, file, digest, overwrite=job.overwrite)
            job.analysis.method.prepare()
            outputs, started = VideoOutputs(folder, reader, job.saving), time.perf_counter()
            with (
                _deferred_stop() as stop,
                outputs,
                closing(analyse(reader, job.analysis)) as frames,
                Display("frame", reader.expected_frames) as display,
            ):
                if device.must_compile:
                    display.wait(COMPILING)
                for frame, result in frames:
                    outputs.write(frame, result)
                    display.update(outputs.count)
                    if stop.is_set():
                        ending = f"Stopped after frame {frame.index}, at {frame.time:.3f} s."
                        status = INTERRUPTED
                        break
                outputs.whole = not status
    except (ConvergenceError, MemoryError, MethodError, VideoError) as error:
        status, ending = SOME_FAILED, f"Error: {error}"
    except OSError as error:
        if not (outputs and outputs.count):
            raise
        status, ending = SOME_FAILED, f"Error: cannot finish the files in {out}: {error}"
    if outputs and outputs.names:
        rate = outputs.count / (time.perf_counter() - started)
        say(
            f"{count(outputs.count, 'frame')} with {job.method_name} on {device.name}, "
            f"{rate:.1f} frames/s. Wrote {', '.join(outputs.names)} in {out}"
        )
        if folder.removed:
            say(f"Removed the earlier {', '.join(folder.removed)}, which no longer matched.")
    elif outputs and outputs.superseded:
        say(f"The earlier results in {out} stay. To keep a partial run, use another -o.")
    if status:
        say(ending)
    return status


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Let Ctrl-C or SIGTERM end the run between frames, so that all files hold the same ones."""
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # A second signal stops the process at once.

    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, request_stop) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
