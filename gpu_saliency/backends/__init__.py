"""The choice of a backend. Nothing here touches CUDA until a backend is asked for."""

import functools
import importlib
import os
import re
import warnings
from typing import cast

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.driver import gpu_count, gpu_is_present
from gpu_saliency.backends.numpy import NumpyBackend
from gpu_saliency.core.arrays import UserArray, device_index
from gpu_saliency.core.errors import BackendError
from gpu_saliency.core.extras import install_hint

__all__ = ["Backend", "NumpyBackend", "get_backend", "gpu_count", "host_backend"]

ENVIRONMENT_VARIABLE = "GPU_SALIENCY_BACKEND"


def get_backend(name: str = "auto", like: UserArray | None = None) -> Backend:
    """Return the named backend. `auto` follows `like` to its GPU, if it is on one."""
    device = device_index(like)
    if name == "auto" and device is None:
        name = os.environ.get(ENVIRONMENT_VARIABLE) or "auto"
    if name == "auto":
        return _fastest(device, os.getpid())
    if not isinstance(name, str) or not re.fullmatch(r"numpy|numba|cuda(:[0-9]+)?", name):
        raise ValueError(
            f"Unknown backend {name!r}. The backend argument and {ENVIRONMENT_VARIABLE} take "
            "auto, cuda, cuda:N, numba or numpy."
        )
    return _open(f"cuda:{device or 0}" if name == "cuda" else name, os.getpid())


def host_backend(name: str) -> NumpyBackend:
    """Return the fastest CPU backend, to work beside the one of this `name`. NumPy works alone."""
    return cast(
        NumpyBackend, get_backend(name) if name == "numpy" else _fastest_on_host(os.getpid())
    )


# The caches are keyed by process, because a forked child cannot use its parent's GPU.
@functools.cache
def _fastest(device: int | None, process: int) -> Backend:
    if device is not None or gpu_is_present():
        try:
            return _open(f"cuda:{device or 0}", process)
        except BackendError as error:
            warnings.warn(f"Running on the CPU. {error}", RuntimeWarning, stacklevel=4)
    return _fastest_on_host(process)


@functools.cache
def _fastest_on_host(process: int) -> Backend:
    try:
        return _open("numba", process)
    except BackendError:
        return _open("numpy", process)


@functools.cache
def _open(name: str, process: int) -> Backend:
    _keep_freed_memory()
    if name.startswith("cuda:"):
        from gpu_saliency.backends.cuda import open_device

        return open_device(int(name.removeprefix("cuda:")))
    if name == "numba":
        try:
            backend: Backend = importlib.import_module(f"{__name__}.numba").NumbaBackend()
        except ImportError as error:
            raise BackendError(
                f"The numba backend cannot run ({error}): {install_hint('numba')}."
            ) from error
        return backend
    return NumpyBackend()


def _keep_freed_memory() -> None:
    """Stop glibc from returning each call's memory to the system, only to fault it in again.

    It keeps up to twice the largest block that was ever freed; see M_MMAP_THRESHOLD in mallopt(3).
    So this block, which is never touched, has the same effect as loading one large photo.
    """
    np.empty(16 << 20, np.uint8)
