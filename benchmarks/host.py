"""What the CUDA backend costs the host, and the memory that it holds.

Times are the host's CPU time, which on a real GPU includes spinning while it waits.
"""

import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import gpu_saliency as gs
from benchmarks.pipeline import write_photos
from benchmarks.timing import Row, label, markdown, stack
from gpu_saliency.backends import Backend, get_backend
from gpu_saliency.batch.pipeline import run_task
from gpu_saliency.core.images import Images
from gpu_saliency.datasets.jobs import Input, Job, RunConfig
from gpu_saliency.datasets.settings import Settings
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.io.images import MAX_PIXELS
from gpu_saliency.methods import DEFAULT_METHOD, METHODS

SIZE, COUNT = (400, 300), 2048
ROUNDS = 7
BATCH = 64  # images in each of the repeated calls
STACKS = (SIZE, 256), (SIZE, COUNT), ((1920, 1080), 16)
THREADS, DETECTIONS, SHARDS = 20, 12, 20
Call = Callable[[], object]


def least_seconds(*calls: Call) -> list[float]:
    least = [np.inf] * len(calls)
    for _ in range(ROUNDS):
        for index, call in enumerate(calls):
            start = time.process_time()
            call()
            least[index] = min(least[index], time.process_time() - start)
    return least


def maps(images: object, **options: object) -> Call:
    return partial(gs.saliency, images, DEFAULT_METHOD, backend="cuda", dtype="uint8", **options)


def list_rows(gpu: Backend) -> Iterator[Row]:
    stacked = gpu.xp.asarray(stack(SIZE, 5))
    same = [stacked[n % 5] for n in range(COUNT)]
    lists = {
        "one size": maps(same),
        "many sizes": maps([image[n // 100 :, n % 100 :] for n, image in enumerate(same)]),
        "channels first": maps([image.transpose(2, 0, 1) for image in same], channel_axis=-3),
    }
    for name, seconds in zip(lists, least_seconds(*lists.values()), strict=True):
        yield {f"A list of {COUNT:,} on the device": name, "µs an image": 1e6 * seconds / COUNT}


def pageable_rows(gpu: Backend) -> Iterator[Row]:
    """The plain copy reads the images into memory that is ready, and makes a new array of maps."""
    for size, count in STACKS:
        images = stack(size, count)
        room, finished = images.copy(), images[..., 0].copy()

        def plain(images=images, room=room, finished=finished):
            np.copyto(room, images)
            return finished.copy()

        own, copying = least_seconds(maps(images), plain)
        yield {
            "A pageable stack": f"{count:,} of {label(size)}",
            "µs an image": 1e6 * own / count,
            "Plain copies in and out": own / copying,
        }


def megabytes_after(gpu: Backend, call: Call, times: int = 1) -> float:
    """Return what CuPy's pool comes to hold, beyond what is in use already."""
    pool = gpu.xp.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    for _ in range(times):
        call()
    return (pool.total_bytes() - before) / 1e6


def shard_conversion(folder: Path) -> Call:
    """Return what one worker of `run` does with a shard."""
    path, files = str(folder / "in.tar"), write_photos(folder, SIZE)
    with tarfile.open(path, "w", dereference=True) as shard:
        for number in range(BATCH):
            shard.add(files[number % len(files)], f"{number}.jpg")
    job = Job(Input(path, path=path, relative="in.tar", format="tar"), "out", ("map",))
    settings = Settings(METHODS[DEFAULT_METHOD])
    config = RunConfig(settings, str(folder), True, MAX_PIXELS, staging=str(folder))

    def convert() -> None:
        (result,) = run_task([job], config, "cuda", cores=2)
        if result.error or result.images != BATCH:
            raise RuntimeError(f"{result.images} of {BATCH} images were done: {result.error}")

    return convert


def growth_rows(gpu: Backend) -> Iterator[Row]:
    images, finished = list(stack(SIZE, BATCH)), threading.Event()

    def on_a_thread_that_stays() -> None:
        called = threading.Event()

        def work() -> None:
            try:
                maps(images)()
            finally:
                called.set()
            finished.wait()

        threading.Thread(target=work, daemon=True).start()
        called.wait()

    def detect_all() -> None:
        list(gs.detect_all(images, DEFAULT_METHOD, backend="cuda"))

    with tempfile.TemporaryDirectory() as folder:
        for name, times, call in [
            ("threads in turn", THREADS, on_a_thread_that_stays),
            ("detect_all calls", DETECTIONS, detect_all),
            ("shards", SHARDS, shard_conversion(Path(folder))),
        ]:
            one, every = megabytes_after(gpu, call), megabytes_after(gpu, call, times)
            yield {"Repeated": f"{times} {name}", "MB after one": one, "MB after all": every}
    finished.set()


def batch_rows(gpu: Backend) -> Iterator[Row]:
    on_host = stack(SIZE, COUNT)
    cases = {
        "on the device, uint8 maps": (gpu.xp.asarray(on_host), "uint8"),
        "on the device, float32 maps": (gpu.xp.asarray(on_host), "float32"),
        "on the host, float32 maps": (on_host, "float32"),
    }
    for name, method in METHODS.items():
        if not method.has_network:
            yield {f"MB for {COUNT:,} images, with objects": name} | {
                case: megabytes_after(
                    gpu, partial(execute, Images(images), method, gpu, Want(dtype, objects=True))
                )
                for case, (images, dtype) in cases.items()
            }


def main() -> None:
    gpu = get_backend("cuda")
    for rows in (list_rows, pageable_rows, growth_rows, batch_rows):
        print(f"{markdown(list(rows(gpu)))}\n", flush=True)


if __name__ == "__main__":
    main()
