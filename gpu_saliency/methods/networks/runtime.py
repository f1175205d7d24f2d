"""A process's loaded networks, and what PyTorch may use. Importing this does not import PyTorch."""

import os
import sys
from collections.abc import Callable, Hashable
from importlib.util import find_spec
from typing import Any, TypeVar, cast

from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.threads import process_lock
from gpu_saliency.methods.networks.extra import require_package
from gpu_saliency.methods.networks.weights import Architecture, Weights, fetch

Loaded = TypeVar("Loaded")

_loaded: dict[Hashable, Any] = {}
_forks: list[bool] = []  # For each fork that led to this process, whether PyTorch was loaded.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append("torch" in sys.modules))


def prepare(model: str, architecture: Architecture) -> Weights:
    """Download a model if need be, after checking that the packages to run it are installed."""
    for package in ("torch", "transformers"):
        if find_spec(package) is None:  # Importing them to find out would take seconds.
            require_package(package)  # This raises the error that names the extra.
    return fetch(model, architecture)


def load_once(weights: Weights, wrapper: Callable[..., Loaded], *arguments: Hashable) -> Loaded:
    """Return `wrapper(folder, *arguments)`, which a process makes only once."""
    key = weights.identity, wrapper, arguments
    with process_lock("loading a network"):
        if key not in _loaded:
            _loaded[key] = wrapper(weights.folder, *arguments)
        return cast(Loaded, _loaded[key])


def torch_threads() -> int:
    """OpenMP's threads do not survive a fork, and PyTorch would wait for them for ever."""
    return 1 if any(_forks) else cpu_threads()


def torch_runs_on(device: int) -> bool:
    """Try a kernel on a GPU. `is_available` is true even for a build with no code for that GPU."""
    torch = require_package("torch")
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device=f"cuda:{device}").sum())
    except torch.OutOfMemoryError:
        return True  # The GPU is only full, which the call that needs its memory will report.
    except (AssertionError, RuntimeError):  # A build without CUDA raises AssertionError.
        return False
