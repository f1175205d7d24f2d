"""The interface of a model that follows masks through video. This does not import PyTorch."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.instances import Mask
from gpu_saliency.methods.networks import runtime
from gpu_saliency.methods.networks.weights import SAM2
from gpu_saliency.methods.precise.network import Embedding, Grid

Memory = object  # what the model knows of one object; its size is bounded


class Follower(Protocol):
    def encode(self, backend: Backend, square: NDArray[np.uint8]) -> Embedding:
        """Take a (size, size, 3) frame on the host."""

    def memorize(self, backend: Backend, examples: Iterable[tuple[Embedding, Mask]]) -> Memory:
        """Learn an object from frames in which its (size, size) mask is known."""

    def follow(self, backend: Backend, memory: Memory, embedding: Embedding) -> Grid:
        """Return the object's logits in the next frame, and add that frame to its memory."""

    def fork(self, backend: Backend, memory: Memory) -> Memory:
        """Return a memory that can go on separately."""


def load_follower(model: str, size: int, device: int | None) -> Follower:
    """Return a model on a GPU, or on the CPU for None."""
    weights = runtime.prepare(model, SAM2)
    from gpu_saliency.methods.precise.sam2_video import Sam2Video

    return runtime.load_once(weights, Sam2Video, size, device)
