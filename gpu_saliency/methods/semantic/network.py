"""The interface of the method's network. Importing this module does not import PyTorch."""

from typing import NamedTuple, Protocol

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.networks import runtime
from gpu_saliency.methods.networks.weights import DINOV2


class PatchFeatures(NamedTuple):
    """A vision transformer's outputs for N images of P patches each, in float32.

    Tokens are read at two depths: "middle" is after three quarters of the blocks, and "last" is
    after all of them. A field with two rows holds the middle and then the last.
    """

    middle: Array  # (N, P, C): each patch's token, layer-normalised and scaled to unit length
    last: Array  # (N, P, C): the same at the last depth
    attention: Array  # (N, 2, P): from the class token in that depth's block, averaged over heads
    class_cosines: Array  # (N, 2, P): the cosine between each patch's token and the class token
    norms: Array  # (N, 2, P): the Euclidean norm of each patch's token, before normalisation


class Network(Protocol):
    patch_side: int  # in pixels

    def extract_features(self, backend: Backend, squares: Array) -> PatchFeatures:
        """Take (N, side, side, 3) uint8 images. Input and output are the backend's arrays."""


def load_network(model: str, device: int | None) -> Network:
    """Return a model on a GPU, or on the CPU for None."""
    weights = runtime.prepare(model, DINOV2)
    from gpu_saliency.methods.semantic.dinov2 import Dinov2

    return runtime.load_once(weights, Dinov2, device)
