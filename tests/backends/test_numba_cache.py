"""Numba's cache on disk: it mends itself, and filling it has no side effects."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("numba")

STRETCH = """
import numpy as np
from gpu_saliency.backends import get_backend
row = np.array([[[2, 3, 6]]], np.float32)
print(get_backend("numba").stretch(row, row).ravel().tolist())
"""
FIRST_CALL = """
import gc, sys
import numpy.testing  # NumPy 2.0 runs lscpu here, which Numba would otherwise set off below.
import numpy as np, gpu_saliency as gs
from gpu_saliency.backends import get_backend
disable, gc.disable = gc.disable, None
sys.addaudithook(lambda event, _: event in ("subprocess.Popen", "os.fork") and print(event))
print(get_backend("numba").must_compile)
gs.saliency(np.eye(9), "fasa", backend="numba")
print(get_backend("numba").must_compile)
gc.disable = disable
"""


def python(cache, *arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command, root = [sys.executable, *arguments], Path(__file__).parents[2]
    return subprocess.check_output(command, env=environment, cwd=root, text=True).strip()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_emptied_file_is_compiled_again(tmp_path, suffix):
    python(tmp_path, "-c", STRETCH)
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert python(tmp_path, "-c", STRETCH) == "[0.0, 0.25, 1.0]"
    assert file.stat().st_size > 0


def test_the_first_call_fills_the_cache_by_itself(tmp_path):
    assert python(tmp_path, "-c", FIRST_CALL).split() == ["True", "False"]
