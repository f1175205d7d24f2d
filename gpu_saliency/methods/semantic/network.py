"""What the method needs of a network, and the one copy of each that a process keeps."""

import threading
from importlib.util import find_spec
from typing import NamedTuple, Protocol

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.semantic.extra import require_package
from gpu_saliency.methods.semantic.weights import Weights, fetch


class Description(NamedTuple):
    """What a network sees in N squares of P patches each, as float32 on the backend's device."""

    middle: Array  # (N, P, C): each patch's token after three quarters of the blocks, of length 1
    last: Array  # (N, P, C): and after all of them
    attention: Array  # (N, 1, P): from the class token in the last block, averaged over heads
    class_cosines: Array  # (N, 2, P): between those two tokens and the class token at their depth
    lengths: Array  # (N, 2, P): of those two tokens, before any norm


class Network(Protocol):
    patch_side: int

    def describe(self, backend: Backend, squares: Array) -> Description:
        """Take (N, side, side, 3) uint8 pixels on the backend's device, and do not wait for it."""


_loading = threading.Lock()
_loaded: dict[tuple[str, int | None], Network] = {}


def prepare(model: str) -> Weights:
    """Fetch a model, unless what would run it is missing. This imports no PyTorch."""
    for package in ("torch", "transformers"):
        if find_spec(package) is None:
            require_package(package)  # for its error
    return fetch(model)


def load_network(model: str, device: int | None) -> Network:
    """Return a model's network for a GPU or the CPU, which is loaded once in a process."""
    with _loading:
        weights = prepare(model)
        if (weights.identity, device) not in _loaded:
            from gpu_saliency.methods.semantic.dinov2 import Dinov2

            _loaded[weights.identity, device] = Dinov2(weights.folder, device)
        return _loaded[weights.identity, device]


def torch_runs_on(device: int) -> bool:
    """Run a kernel, because `is_available` is true even for a build with no code for the GPU."""
    torch = require_package("torch")
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device=f"cuda:{device}").sum())
    except torch.OutOfMemoryError:
        return True  # The call that needs the memory reports this.
    except (AssertionError, RuntimeError):  # A build without CUDA raises the first.
        return False
