"""``gpu-saliency demo``: maps, cutouts and crops of scikit-image's bundled photos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_saliency.cli.options import BackendOption, MethodOption
from gpu_saliency.cli.terminal import refusals, say
from gpu_saliency.methods import DEFAULT_METHOD

if TYPE_CHECKING:
    from gpu_saliency.results.drawing import Pixels

# scikit-image ships these in its wheel, as CC0, public domain or free of known restrictions.
PHOTOS = ("coffee", "camera", "rocket", "cell", "coins")
SHEET = "contact-sheet.png"
_MARK = "gpu-saliency demo"  # Stored in each PNG, so that a rerun replaces only its own files.
_PANEL_SIZE = (300, 200)


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.")],
    method: MethodOption = DEFAULT_METHOD,
    backend: BackendOption = "auto",
) -> None:
    """Run on a few bundled photos, and write their maps and a sheet of cutouts and crops."""
    import numpy as np
    from skimage import data

    from gpu_saliency.api.detection import detect_all
    from gpu_saliency.backends import get_backend
    from gpu_saliency.backends.contract import COMPILING
    from gpu_saliency.results import masks
    from gpu_saliency.results.contact_sheets import Panel, draw_sheet

    with refusals():
        map_paths = [out / f"{name}.png" for name in PHOTOS]
        for path in [*map_paths, out / SHEET]:
            _check_replaceable(path)
        photos = [getattr(data, name)() for name in PHOTOS]
        if get_backend(backend).must_compile:
            say(COMPILING)
        results = detect_all(photos, method, backend=backend)
        out.mkdir(parents=True, exist_ok=True)
        rows = []
        for name, photo, path, result in zip(PHOTOS, photos, map_paths, results, strict=True):
            _save(masks.levels(result.map), path)
            rows.append(
                [
                    Panel(f"{name}, with its objects", photo, result.objects),
                    Panel(f"{method} map", result.map),
                    Panel("cutout", result.cutout()),
                    Panel("16:9 crop", result.crop(16 / 9)),
                    Panel("9:16 crop", result.crop(9 / 16)),
                ]
            )
        _save(np.asarray(draw_sheet(rows, _PANEL_SIZE)), out / SHEET)
    say(f"Wrote {len(PHOTOS)} {method} maps, made on {get_backend(backend).name}, to {out}")
    say(f"Look at {out / SHEET}")


def _check_replaceable(path: Path) -> None:
    if (path.exists() or path.is_symlink()) and not _is_ours(path):
        raise FileExistsError(
            f"{path} was not written by the demo, so nothing was changed. "
            "Move it, or choose another folder."
        )


def _is_ours(path: Path) -> bool:
    from gpu_saliency.io.png import read_software

    return not path.is_symlink() and path.is_file() and read_software(path.read_bytes()) == _MARK


def _save(pixels: "Pixels", path: Path) -> None:
    from gpu_saliency.io import storage
    from gpu_saliency.io.png import encode_png

    storage.at(str(path)).write_bytes(encode_png(pixels, _MARK), staging=str(path.parent))
