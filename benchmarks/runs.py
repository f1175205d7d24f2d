"""Measure what `gpu-saliency run` adds to the work itself, and print Markdown.

start    the wait for the first map, by the number of files
formats  the same images as loose files, as one tar and as one Parquet file
memory   peak memory at ten times the members or rows
crops    sized crops of 12-megapixel JPEGs, beside pyvips
members  a shuffled list of a tenth of some shards' members, beside the same images as files
boxes    reading a COCO file as large as train2017's, beside json.load
host     on a GPU, the CPU time of a file beyond its decoding and its PNG
"""

import argparse
import io
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.pipeline import CHECKOUT, multiply, watch, write_photos
from benchmarks.timing import Row, markdown
from gpu_saliency.batch import pipeline, runner
from gpu_saliency.batch.pools.startup import start_backend
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.io import named
from gpu_saliency.io.images import read_image
from gpu_saliency.io.png import encode_png
from gpu_saliency.methods import DEFAULT_METHOD, get_method
from gpu_saliency.results.products import Crop


def write_dataset(samples: list[Path], path: Path, count: int) -> Path:
    """Write a folder, a tar or a Parquet file with one row group, as the path's name says."""
    contents = itertools.islice(itertools.cycle([one.read_bytes() for one in samples]), count)
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            for number, content in enumerate(contents):
                member = tarfile.TarInfo(f"{number:07}.jpg")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    elif path.suffix == ".parquet":
        import pyarrow.parquet

        rows = [{"bytes": content, "path": f"{n}.jpg"} for n, content in enumerate(contents)]
        table = pyarrow.table({"image": rows})
        pyarrow.parquet.write_table(table, path, use_dictionary=False, write_batch_size=64)
    else:
        multiply(samples, path, count)
    return path


def cpu_seconds() -> float:
    """Return the CPU time of this process and of its children that have ended."""
    return sum(os.times()[:4])


def start_rows(scratch: Path, backend: str) -> Iterator[Row]:
    samples = write_photos(scratch, (400, 300))
    waits: dict[Path, list[float]] = {}
    folders = [write_dataset(samples, scratch / str(n), n) for n in (1000, 60_000)]
    for number, folder in enumerate(folders * 3):
        out = scratch / f"out{number}"
        command = [sys.executable, "-m", "gpu_saliency", "run", folder, "-o", out]
        start = time.perf_counter()
        with subprocess.Popen(
            [*map(str, command), "--backend", backend], cwd=CHECKOUT, stderr=subprocess.DEVNULL
        ) as process:
            while process.poll() is None and not any(out.glob("*.png")):
                time.sleep(0.01)
            waits.setdefault(folder, []).append(time.perf_counter() - start)
            process.send_signal(2)
    for folder, seconds in waits.items():
        ratio = min(seconds) / min(waits[folders[0]])
        yield {"Files": f"{int(folder.name):,}", "First map, s": min(seconds), "Ratio": ratio}


def format_rows(scratch: Path, backend: str, count: int = 1500) -> Iterator[Row]:
    samples = write_photos(scratch, (400, 300))
    for name in ("files", "one.tar", "one.parquet"):
        dataset = write_dataset(samples, scratch / name, count)
        settings = Settings(get_method(DEFAULT_METHOD))
        start, used = time.perf_counter(), cpu_seconds()
        runner.run([str(dataset)], str(scratch / "out"), settings, backends=[backend])
        seconds, used = time.perf_counter() - start, cpu_seconds() - used
        shutil.rmtree(scratch / "out")
        yield {
            "Input": name,
            "Images/s": count / seconds,
            "CPU ms an image": 1000 * used / count,
            "Cores in use": used / seconds,
        }


def memory_rows(scratch: Path, backend: str) -> Iterator[Row]:
    samples = write_photos(scratch, (96, 72))
    for suffix in (".tar", ".parquet"):
        peaks = {}
        for count in (1500, 15_000):
            dataset = write_dataset(samples, scratch / f"{count}{suffix}", count)
            options = "--method=fasa", "--save=map,source", "--backend", backend
            peaks[f"MB at {count:,}"] = watch(dataset, "-o", scratch / "out", *options)[2]
        small, large = peaks.values()
        yield {"Input": f"one {suffix[1:]} file", **peaks, "Ratio": large / small}


class _OneThread:
    """A pool that works in this process, so that its CPU time is all that a run takes."""

    def __init__(self, backends: list[str], workers: None, method: Any) -> None:
        self.start = partial(start_backend, method, backends[0])
        self._run_task = partial(pipeline.run_task, backend=backends[0], cores=1)
        self.warm_up = self.close = self.scale = lambda *_: None
        self.workers = self.slots = lambda: 1

    def submit(self, jobs: Any, config: Any, collect: Any, spread: bool) -> Future[Any]:
        future = Future[Any]()
        future.set_result(self._run_task(jobs, config, collect=collect))
        return future


def least_ms(count: int, *calls: Callable[[], object]) -> list[float]:
    """Return each call's least CPU time for one of its files, over rounds taken in turn."""
    rounds = []
    for _ in range(4):
        rounds.append(times := [])
        for call in calls:
            start = time.process_time()
            call()
            times.append(1000 * (time.process_time() - start) / count)
    return [min(times) for times in zip(*rounds, strict=True)]


def run_here(folder: Path, method: str, backend: str, **options: Any) -> Path:
    out = tempfile.mkdtemp(dir=folder.parent)
    with mock.patch.object(runner, "LocalPool", _OneThread):
        runner.run([str(folder)], out, Settings(get_method(method)), backends=[backend], **options)
    return Path(out)


def crop_rows(scratch: Path, backend: str, count: int = 5) -> Iterator[Row]:
    try:
        import pyvips
    except ImportError:
        return
    pyvips.cache_set_max(0)
    folder = write_dataset(write_photos(scratch, (4000, 3000)), scratch / "in", count)

    def with_pyvips() -> None:
        for path in folder.iterdir():
            small = pyvips.Image.thumbnail(str(path), 512, height=512, crop="attention")
            small.write_to_file(str(scratch / "small.jpg"), Q=90)

    options = {"save": ["crop"], "crops": [Crop(size=512)]}
    ours = partial(run_here, folder, DEFAULT_METHOD, backend, **options)
    names = "run --save crop --crop-size 512", "pyvips, attention crop"
    for name, ms in zip(names, least_ms(count, ours, with_pyvips), strict=True):
        yield {"Program": name, "CPU ms a file": ms}


def member_rows(scratch: Path, backend: str, count: int = 2000) -> Iterator[Row]:
    samples = write_photos(scratch, (400, 300))
    shards = [write_dataset(samples, scratch / f"{number}.tar", count) for number in range(2)]
    names = [f"{shard}::{number:07}.jpg" for shard in shards for number in range(0, count, 10)]
    random.Random(0).shuffle(names)
    (listing := scratch / "members.txt").write_text("\n".join(names))
    (folder := scratch / "files").mkdir()
    for number, name in enumerate(names):
        (folder / f"{number}.jpg").write_bytes(named.fetch(name))
    runs = (partial(run_here, one, DEFAULT_METHOD, backend) for one in (folder, listing))
    for name, ms in zip(("Files", "SHARD::MEMBER"), least_ms(len(names), *runs), strict=True):
        yield {"Input": name, "CPU ms an image": ms}


_READ_COCO = {
    "json.load": "json.load(open(path))",
    "run --boxes": "from gpu_saliency.io import coco, temporary_index\n"
    "with temporary_index.open_index() as index: coco.CocoBoxes(index, path)",
}


def box_rows(
    scratch: Path, backend: str, images: int = 118_287, boxes: int = 860_001
) -> Iterator[Row]:
    chance, path = random.Random(0), scratch / "instances.json"
    outline = json.dumps([[round(chance.uniform(0, 480), 2) for _ in range(52)]])
    with path.open("w") as file:
        records = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640} for n in range(images)]
        file.write(f'{{"images": {json.dumps(records)}, "annotations": [')
        for number in range(boxes):
            box = [round(chance.uniform(0, 240), 2) for _ in range(4)]
            fields = {"id": number, "image_id": chance.randrange(images), "category_id": 1}
            text = json.dumps(fields | {"bbox": box, "iscrowd": 0, "area": 1.5})[:-1]
            file.write(f'{"," * bool(number)}{text}, "segmentation": {outline}}}')
        file.write("]}")
    for name, code in _READ_COCO.items():
        program = f"import json, sys\npath = sys.argv[1]\n{code}"
        with subprocess.Popen([sys.executable, "-c", program, path], cwd=CHECKOUT) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{name} failed")
        yield {
            "Reader": name,
            "File, MB": path.stat().st_size / 1e6,
            "CPU s": usage.ru_utime + usage.ru_stime,
            "Peak MB": usage.ru_maxrss / 1e3,
        }


def host_rows(scratch: Path, backend: str, count: int = 1280) -> Iterator[Row]:
    if not start_backend(get_method(DEFAULT_METHOD), backend).on_gpu:
        return
    folder = write_dataset(write_photos(scratch, (400, 300)), scratch / "in", count)
    contents = [path.read_bytes() for path in folder.iterdir()]

    def decode() -> None:
        """Keep a batch of images alive, as a run does, so that they outgrow the CPU's cache."""
        deque(map(read_image, contents), pipeline.images_per_chunk(on_gpu=True))

    def encode(maps: list[Any]) -> None:
        for one in maps:
            encode_png(one, "")

    for method in ("fasa", DEFAULT_METHOD):
        run = partial(run_here, folder, method, backend)
        maps = [read_image(path).pixels for path in run().glob("*.png")]
        whole, decoding, png = least_ms(count, run, decode, partial(encode, maps))
        rest = whole - decoding - png
        yield {
            "Method": method,
            "CPU ms": whole,
            "Decoding": decoding,
            "PNG": png,
            "The rest": rest,
        }


SECTIONS = {
    "start": start_rows,
    "formats": format_rows,
    "memory": memory_rows,
    "crops": crop_rows,
    "members": member_rows,
    "boxes": box_rows,
    "host": host_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--section", action="append", choices=SECTIONS)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    for name in options.section or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            if rows := list(SECTIONS[name](Path(scratch), options.backend)):
                print(f"{markdown(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
