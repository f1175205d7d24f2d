"""Run a folder of photos through the command on a backend and on NumPy, and compare the results."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import gpu_saliency as gs

MOST_LEVELS = 1  # Floats agree only to rounding, which can move a pixel of a map by this much.


def run(photos: Path, out: Path, backend: str) -> dict[str, tuple[Path, list[object]]]:
    """Return each photo's map and boxes."""
    command = sys.executable, "-m", "gpu_saliency", "run", photos, "-o", out, "--backend", backend
    subprocess.run(command, check=True)
    return {
        line["input"]: (out / line["outputs"]["map"], [found["box"] for found in line["objects"]])
        for line in gs.read_manifest(out)
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run_parity", description=__doc__)
    parser.add_argument("photos", type=Path, metavar="FOLDER")
    parser.add_argument("--backend", default="cuda")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        found = run(options.photos, Path(scratch, "found"), options.backend)
        expected = run(options.photos, Path(scratch, "expected"), "numpy")
        same_boxes = sum(found[name][1] == boxes for name, (_, boxes) in expected.items())
        levels = max(
            np.abs(np.subtract(Image.open(found[name][0]), Image.open(path), dtype=int)).max()
            for name, (path, _) in expected.items()
        )
    print(f"{same_boxes} of {len(expected)} photos have NumPy's boxes.")
    print(f"The maps differ by at most {levels} of 255 levels.")
    return 0 if same_boxes == len(expected) and levels <= MOST_LEVELS else 1


if __name__ == "__main__":
    sys.exit(main())
