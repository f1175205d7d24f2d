"""Print how well video's masks and tracks do on clips with a true mask for each frame.

The folder holds NAME.mp4, and masks/NAME/ with a PNG for each frame. J is the mean IoU of the
masks. Changes is the number of objects that appear or disappear in a clip.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gpu_saliency as gs
from benchmarks.timing import Row, markdown
from gpu_saliency.core.instances import bounding_box
from gpu_saliency.methods import DEFAULT_METHOD, METHODS
from gpu_saliency.methods.precise.grids import iou
from gpu_saliency.video.smoothing import DEFAULT_SMOOTHING


def score(clip: Path, method: str, *, box: bool, **options: Any) -> tuple[float, int, float]:
    """Return a clip's J, its changes, and the CPU seconds for a frame."""
    files = sorted((clip.parent / "masks" / clip.stem).glob("*.png"))
    truths = [np.asarray(Image.open(file).convert("L")) > 0 for file in files]
    started = time.process_time()
    frames = gs.detect_video(clip, method, box=bounding_box(truths[0]) if box else None, **options)
    pairs = zip(frames, truths, strict=True)
    overlaps, counts = np.transpose([(iou(f.mask(), t), len(f.objects)) for f, t in pairs])
    seconds = (time.process_time() - started) / len(truths)
    return float(overlaps.mean()), int(np.abs(np.diff(counts)).sum()), seconds


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.davis", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--method", action="append", choices=list(METHODS), help="repeatable")
    add("--box", action="store_true", help="give each clip its first frame's true box")
    add("--analysis-fps", type=float)
    add("--smoothing", type=float, default=DEFAULT_SMOOTHING, metavar="SECONDS")
    add("--backend", default="auto")
    options = vars(parser.parse_args(arguments))
    clips, methods = sorted(options.pop("folder").glob("*.mp4")), options.pop("method")
    if len(clips) < 2:
        parser.error("the folder must hold at least two MP4 files")
    rows: list[Row] = []
    for method in methods or [DEFAULT_METHOD]:
        overlaps, changes, seconds = np.transpose([score(c, method, **options) for c in clips])
        rows.append(
            {
                "Method": method,
                "J": f"{overlaps.mean():.3f}",
                "Even clips": f"{overlaps[::2].mean():.3f}",
                "Odd clips": f"{overlaps[1::2].mean():.3f}",
                "Changes": f"{changes.mean():.1f}",
                "CPU s a frame": f"{np.median(seconds):.3f}",
                "J by clip": " ".join(f"{overlap:.2f}" for overlap in overlaps),
            }
        )
    print(markdown(rows))


if __name__ == "__main__":
    main()
