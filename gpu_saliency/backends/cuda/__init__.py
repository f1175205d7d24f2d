"""Opening a GPU, and saying why when that fails. This is the only place that imports CuPy."""

import os
import tempfile

from gpu_saliency.backends import driver
from gpu_saliency.backends.cuda.backend import CudaBackend
from gpu_saliency.core.errors import BackendError
from gpu_saliency.core.extras import install_hint


def open_device(device: int) -> CudaBackend:
    if problem := driver.problem_with(device):
        raise BackendError(f"cuda:{device} cannot run: {problem}.")
    extra = "cuda13" if (driver.driver_version() or 0) >= 13_000 else "cuda12"
    _avoid_read_only_cache()
    try:
        import cupy
    except Exception as error:  # Beside another CUDA's libraries, it raises TypeError too.
        raise BackendError(
            f"cuda:{device} cannot run, because CuPy does not load ({_first_line(error)}): "
            f"{install_hint(extra)}. PyTorch must be built for the same CUDA: see "
            "docs/install.md#install-for-a-gpu."
        ) from error
    try:
        return CudaBackend(cupy, device)
    except Exception as error:  # CuPy has no common base for the many ways that this fails
        cure = (
            "Free some of its memory, or choose another GPU"
            if isinstance(error, MemoryError) or "out of memory" in str(error)
            else f"This driver needs CuPy with its toolkit from the '{extra}' extra, and no other "
            f"CuPy build beside it: {install_hint(extra)}"
        )
        raise BackendError(
            f"cuda:{device} failed to run a test kernel ({_first_line(error)}). {cure}."
        ) from error


def _first_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip(" =")]
    return f"{type(error).__name__}: {lines[0].strip() if lines else ''}"


def _avoid_read_only_cache() -> None:
    """Importing CuPy makes a cache folder under the home folder, which a server may not allow."""
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user without one)
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(home, os.W_OK):
        os.environ.update(CUPY_CACHE_DIR=tempfile.gettempdir(), CUPY_CACHE_IN_MEMORY="1")
