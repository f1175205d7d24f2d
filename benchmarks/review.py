"""Measure `review`, `export` and `read_results`, and print Markdown. It needs Linux.

query   each of them on a manifest of a million lines, on one core
shards  `export` to shards, beside a copy of the same members with Python's tarfile
"""

import argparse
import io
import itertools
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpu_saliency as gs
from benchmarks.pipeline import CHECKOUT, write_photos
from benchmarks.runs import least_ms, run_here, write_dataset
from benchmarks.timing import Row, markdown
from gpu_saliency.batch.export import Export, ExportOptions

HALF = "confidence >= 0.5"
# A child's peak memory starts at its parent's size, so a small parent has to start it.
MEASURE = """
import os, resource, subprocess, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
COUNT_OBJECTS = (
    "import sys, gpu_saliency as gs; "
    "sum(len(result.objects) for result in gs.read_results(*sys.argv[1:]))"
)


def write_shard(photos: list[Path], path: Path, count: int) -> Path:
    """Write samples as img2dataset does: a photo, a caption and some JSON."""
    contents = itertools.cycle([photo.read_bytes() for photo in photos])
    with tarfile.open(path, "w") as archive:
        for number, photo in zip(range(count), contents, strict=False):
            for ending, content in {"jpg": photo, "txt": b"a caption", "json": b'{"a":1}'}.items():
                member = tarfile.TarInfo(f"{number:07}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def repeat_run(dataset: Path, total: int) -> Path:
    """Run on a folder or a shard, and repeat its lines for links to it, with even confidences."""
    out = run_here(dataset, "ensemble", "auto")
    lines = gs.read_manifest(out)
    with (out / "manifest.jsonl").open("w") as file:
        for number, line in zip(range(total), itertools.cycle(lines), strict=False):
            if number % len(lines) == 0:
                (link := dataset.with_name(f"{number:07}{dataset.name}")).symlink_to(dataset)
            copy = line | {"time": number, "confidence": number * 0.6180339887498949 % 1}
            text = json.dumps(copy, separators=(",", ":"))
            file.write(text.replace(str(dataset), str(link)) + "\n")
    return out


def on_one_core(*arguments: object) -> Row:
    command, start = [sys.executable, "-c", MEASURE, *map(str, arguments)], time.perf_counter()
    seconds, kibibytes = map(float, subprocess.check_output(command, cwd=CHECKOUT).split())
    return {"Wall s": time.perf_counter() - start, "CPU s": seconds, "Peak MB": kibibytes * 1024e-6}


def query_rows(scratch: Path, lines: int) -> Iterator[Row]:
    photos = write_photos(scratch, (400, 300))
    files = repeat_run(write_dataset(photos, scratch / "files", min(lines, 1000)), lines)
    shards = repeat_run(write_shard(photos, scratch / "shard.tar", min(lines, 10_000)), lines)
    for name, command, folder, file, *options in [
        ("`review`, loose files", "review", files, "files.html"),
        ("`review`, shards of 10,000", "review", shards, "shards.html"),
        ("`export` half, to Parquet", "export", files, "half.parquet", "--where", HALF),
        ("`export` half, to CSV", "export", files, "half.csv", "--where", HALF),
        ("`export` half, to a list", "export", files, "half.txt", "--where", HALF),
    ]:
        cost = on_one_core("-m", "gpu_saliency", command, folder, "-o", scratch / file, *options)
        yield {"Work": name, **cost, "File MB": (scratch / file).stat().st_size / 1e6}
    yield {"Work": "`read_results` of half", **on_one_core("-c", COUNT_OBJECTS, files, HALF)}


def copy_members(source: Path, target: Path) -> None:
    with tarfile.open(source) as old, tarfile.open(target, "w") as new:
        for member in old:
            new.addfile(member, old.extractfile(member))


def export_shards(out: Path, target: Path) -> None:
    Export(str(out), str(target), ExportOptions(overwrite=True)).run()


def shard_rows(scratch: Path, lines: int) -> Iterator[Row]:
    count, photos = min(lines, 2000), write_photos(scratch, (400, 300))
    for name, dataset, save in [
        ("Loose files", write_dataset(photos, scratch / "files", count), ["map"]),
        ("A shard", write_shard(photos, scratch / "shard.tar", count), ["map"]),
        ("A shard, with `--save source`", scratch / "shard.tar", ["map", "source"]),
        ("A Parquet file", write_dataset(photos, scratch / "table.parquet", count), ["map"]),
    ]:
        ours, plain = least_ms(
            count,
            partial(export_shards, run_here(dataset, "fasa", "auto", save=save), scratch / "a.tar"),
            partial(copy_members, scratch / "a-000000.tar", scratch / "copy.tar"),
        )
        yield {
            "The run's input": name,
            "`export`, samples a CPU second": 1000 / ours,
            "The copy": 1000 / plain,
            "Ratio": plain / ours,
        }


SECTIONS = {"query": query_rows, "shards": shard_rows}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--section", action="append", choices=SECTIONS)
    parser.add_argument("--lines", type=int, default=1_000_000)
    options = parser.parse_args()
    for name in options.section or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            rows = list(SECTIONS[name](Path(scratch).resolve(), options.lines))
            print(f"{markdown(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
