"""Count the CUDA kernels' work over an emulated GPU, and hold it to the recorded counts.

The emulating driver appends a row for each launch to the file that PTX_DRIVER_COUNTS names.
docs/development.md has the command, and says what each count means.
"""

import argparse
import csv
import json
import math
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image, ImageOps

import gpu_saliency as gs
from benchmarks.timing import Row, Size, markdown
from gpu_saliency.api import readahead

RECORDED = Path(__file__).with_name("counts.json")
FAILING_RISE = 10  # per cent
PER_IMAGE = "instructions", "sectors"
PER_CALL = "path", "launches"
DETAILS = "divisions", "shared_passes", "shared_atomics", "global_atomics"


class Workload(NamedTuple):
    call: Callable[..., Any]
    method: str
    size: Size
    images: int  # in one call
    calls: int = 1  # Each has other photos, and the greatest count stands.


def detect_all(images: Any, method: str) -> object:
    # Otherwise the batches would depend on how fast this machine reads.
    with mock.patch.object(readahead, "_PATIENCE_SECONDS", math.inf):
        return list(gs.detect_all(images, method))


def detect(images: Any, method: str) -> object:
    return gs.detect(images[0], method)


def saliency(images: Any, method: str) -> object:
    return gs.saliency(images, method, dtype="uint8")


WORKLOADS = {
    "detect_all, ensemble, 32 of 400x300": Workload(detect_all, "ensemble", (400, 300), 32),
    "saliency, fusion, 32 of 400x300": Workload(saliency, "fusion", (400, 300), 32),
    "saliency, fasa, 8 of 1080p": Workload(saliency, "fasa", (1920, 1080), 8),
    "detect, fasa, one 1080p": Workload(detect, "fasa", (1920, 1080), 1, 8),
    "detect, ensemble, one 1080p": Workload(detect, "ensemble", (1920, 1080), 1, 8),
}


def count_by_kernel(call: Callable[[], object]) -> dict[str, Counter[str]]:
    log = Path(os.environ["PTX_DRIVER_COUNTS"])
    log.unlink(missing_ok=True)
    call()
    kernels: dict[str, Counter[str]] = defaultdict(Counter)
    with log.open() as file:
        for row in csv.DictReader(file):
            name = row.pop("kernel")
            kernels[name].update({key: int(value) for key, value in row.items()}, launches=1)
    return kernels


def measure(workload: Workload, paths: Sequence[Path]) -> list[dict[str, Counter[str]]]:
    """Return the counts of each call, on photos that are spread over the paths."""
    count = workload.images * workload.calls
    chosen = [paths[index * len(paths) // count] for index in range(count)]
    photos = [ImageOps.fit(Image.open(path).convert("RGB"), workload.size) for path in chosen]
    stacks = np.stack(photos).reshape(workload.calls, -1, *workload.size[::-1], 3)
    gs.saliency(stacks[0, 0, :8, :8], "fasa")  # Opening the GPU launches test kernels.
    return [
        count_by_kernel(lambda stack=stack: workload.call(stack, workload.method))
        for stack in stacks
    ]


def summary(counts: Counter[str], images: int, per_image: Sequence[str] = PER_IMAGE) -> Row:
    return {key: counts[key] // images for key in per_image} | {k: counts[k] for k in PER_CALL}


def risen(found: dict[str, Row], recorded: dict[str, Row]) -> list[str]:
    return [
        f"{name}: {key} rose from {recorded[name][key]:,} to {count:,}"
        for name, counts in found.items()
        for key, count in counts.items()
        if 100 * count >= (100 + FAILING_RISE) * recorded[name][key]
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts", description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, metavar="FOLDER")
    add("--tuning", action="store_true", help="take the even files, and not the odd ones")
    add("--only", default="", metavar="TEXT", help="the workloads whose names contain this")
    add("--kernels", action="store_true", help="also print each kernel's counts")
    add("--check", action="store_true", help="exit with status 1 if a count rose by a tenth")
    add("--record", action="store_true", help=f"write the counts to {RECORDED.name}")
    options = parser.parse_args(arguments)
    if "PTX_DRIVER_COUNTS" not in os.environ:
        parser.error("run this over the PTX driver, with PTX_DRIVER_COUNTS set to a scratch file")
    paths = sorted(options.photos.iterdir())[0 if options.tuning else 1 :: 2]

    found: dict[str, Row] = {}
    for name, workload in WORKLOADS.items():
        if options.only not in name:
            continue
        calls = measure(workload, paths)
        totals = [summary(sum(call.values(), Counter()), workload.images) for call in calls]
        found[name] = {key: max(total[key] for total in totals) for key in totals[0]}
        if options.kernels:
            slowest = calls[np.argmax([total["path"] for total in totals])]
            rows = [
                {"Kernel": kernel[:40], **summary(counts, workload.images, PER_IMAGE + DETAILS)}
                for kernel, counts in slowest.items()
            ]
            print(name, markdown(sorted(rows, key=lambda row: -row["instructions"])), sep="\n\n")
    print(markdown([{"Call": name, **counts} for name, counts in found.items()]))

    recorded = json.loads(RECORDED.read_bytes())
    if options.record:
        RECORDED.write_text(json.dumps(recorded | found, indent=2) + "\n")
    failures = risen(found, recorded) if options.check else []
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
