"""Measures start-up time and peak memory, each in a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, Size, Timing, measure, photos
from gpu_saliency.backends import get_backend

_FIRST_MAP = """
import sys, numpy as np, gpu_saliency as gs
method, backend, path = sys.argv[1:4]
gs.saliency(np.load(path), method, backend=backend, dtype="uint8")
"""
# ru_maxrss would start from the parent's size, so this reads Linux's own high-water mark.
_PEAK_BYTES = """
def kilobytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if name in line)
before = kilobytes("VmRSS")
gs.saliency(np.load(sys.argv[4]), method, backend=backend, dtype="uint8")
print(1024 * (kilobytes("VmHWM") - before))
if backend.startswith("cuda"):
    import cupy
    with cupy.cuda.Device(gs.backends.get_backend(backend).device):
        print(cupy.get_default_memory_pool().total_bytes())
"""


def _python(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    checkout = Path(__file__).parents[1]
    return subprocess.check_output(command, cwd=checkout, env=os.environ | environment, text=True)


def start_rows(methods: list[str], backends: list[str]) -> Iterator[Row]:
    def timed(*arguments: object) -> Timing:
        return measure(lambda _: _python(*arguments), [None], 0)

    yield {"command": "import gpu_saliency", "ms": timed("-c", "import gpu_saliency")}
    yield {"command": "gpu-saliency --help", "ms": timed("-m", "gpu_saliency", "--help")}
    for backend in backends:
        for method in methods:
            with tempfile.TemporaryDirectory() as folder:
                np.save(path := Path(folder, "image.npy"), photos((400, 300))[0])
                arguments = "-c", _FIRST_MAP, method, backend, path
                row = {"command": f"first {method} map on {backend}", "ms": timed(*arguments)}
                if backend != "numpy":
                    start = time.perf_counter()
                    _python(*arguments, NUMBA_CACHE_DIR=folder, CUPY_CACHE_DIR=folder)
                    row["ms with nothing compiled yet"] = 1000 * (time.perf_counter() - start)
            yield row


def memory_rows(methods: list[str], backends: list[str], size: Size) -> Iterator[Row]:
    """Measure the growth of a warmed-up process that loads one image and maps it."""
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.npy"), Path(folder, "large.npy")
        np.save(small, photos((400, 300))[0])
        np.save(large, photos(size)[0])
        for backend in backends:
            for method in methods:
                printed = _python("-c", _FIRST_MAP + _PEAK_BYTES, method, backend, small, large)
                peaks = [int(line) / (size[0] * size[1]) for line in printed.split()]
                names = ["host bytes a pixel"] + ["GPU bytes a pixel"] * get_backend(backend).on_gpu
                yield {"method": method, "backend": backend} | dict(zip(names, peaks, strict=True))
