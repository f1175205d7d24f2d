"""What a worker is asked to do before its first task."""

from typing import NamedTuple

import numpy as np

from gpu_saliency.backends import get_backend
from gpu_saliency.core.samples import Sample
from gpu_saliency.methods import METHODS, Method
from gpu_saliency.results.result import results_of


class BackendInfo(NamedTuple):
    name: str
    on_gpu: bool
    must_compile: bool


def start_backend(method: Method, backend: str) -> BackendInfo:
    """``method`` is passed only to check that the worker can import it."""
    chosen = get_backend(backend)
    return BackendInfo(chosen.name, chosen.on_gpu, chosen.must_compile)


def warm_up(method: Method, backend: str) -> None:
    """Compile a built-in method's loops. A user's own code is given only the user's images."""
    if type(method) in map(type, METHODS.values()):
        noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
        results_of([Sample(None, noise)], method, get_backend(backend), "uint8")
