"""The interface of the method's network, and a process-wide cache of loaded networks.

Importing this module does not import PyTorch.
"""

import os
import sys
from importlib.util import find_spec
from typing import NamedTuple, Protocol

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.cores import cpu_threads
from gpu_saliency.core.threads import process_lock
from gpu_saliency.methods.semantic.extra import require_package
from gpu_saliency.methods.semantic.weights import DINOV2, Weights, fetch


class PatchFeatures(NamedTuple):
    """A vision transformer's outputs for N images of P patches each, in float32.

    Tokens are read at two depths: "middle" is after three quarters of the blocks, and "last" is
    after all of them. A field with two rows holds the middle and then the last.
    """

    middle: Array  # (N, P, C): each patch's token, layer-normalised and scaled to unit length
    last: Array  # (N, P, C): the same at the last depth
    attention: Array  # (N, 1, P): from the class token in the last block, averaged over heads
    class_cosines: Array  # (N, 2, P): the cosine between each patch's token and the class token
    norms: Array  # (N, 2, P): the Euclidean norm of each patch's token, before normalisation


class Network(Protocol):
    patch_side: int  # in pixels

    def extract_features(self, backend: Backend, squares: Array) -> PatchFeatures:
        """Take (N, side, side, 3) uint8 images. Input and output are the backend's arrays."""


_loaded: dict[tuple[str, int | None], Network] = {}
_forks: list[bool] = []  # For each fork that led to this process, whether PyTorch was loaded.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append("torch" in sys.modules))


def torch_threads() -> int:
    """OpenMP's threads do not survive a fork, and PyTorch would wait for them for ever."""
    return 1 if any(_forks) else cpu_threads()


def prepare(model: str) -> Weights:
    """Download a model if need be, after checking that the packages to run it are installed."""
    for package in ("torch", "transformers"):
        if find_spec(package) is None:  # Importing them to find out would take seconds.
            require_package(package)  # This raises the error that names the extra.
    return fetch(model, DINOV2)


def load_network(model: str, device: int | None) -> Network:
    """Return a model on a GPU, or on the CPU for None. A process loads each pair only once."""
    with process_lock("loading a network"):
        weights = prepare(model)
        if (weights.identity, device) not in _loaded:
            from gpu_saliency.methods.semantic.dinov2 import Dinov2

            _loaded[weights.identity, device] = Dinov2(weights.folder, device)
        return _loaded[weights.identity, device]


def torch_runs_on(device: int) -> bool:
    """Try a kernel on a GPU. `is_available` is true even for a build with no code for that GPU."""
    torch = require_package("torch")
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device=f"cuda:{device}").sum())
    except torch.OutOfMemoryError:
        return True  # The GPU is only full, which the call that needs its memory will report.
    except (AssertionError, RuntimeError):  # A build without CUDA raises AssertionError.
        return False
