"""The interface of a promptable segmentation model. Importing this does not import PyTorch.

The model sees an image stretched to a square, and answers on a grid with a cell for every
GRID_STRIDE pixels. Prompts are in that grid's coordinates: cell (x, y) reaches to (x + 1, y + 1).
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends.contract import Backend
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.hints import Point, Rectangle
from gpu_saliency.methods.networks import runtime
from gpu_saliency.methods.networks.weights import SAM2

GRID_STRIDE = 4
Grid = NDArray[np.float32]
Embedding = object  # what the encoder makes of one image


class Label(IntEnum):
    """SAM's numbers for the kinds of point."""

    BACKGROUND = 0
    SUBJECT = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3


class Prompt(NamedTuple):
    box: Rectangle | None = None
    points: Sequence[Point] = ()
    background_points: Sequence[Point] = ()
    ambiguous: bool = False  # Ask for three answers, such as a whole, a part and a smaller part.
    previous: Grid | None = None  # the logits of an earlier answer, which this prompt corrects

    @property
    def form(self) -> tuple[int, bool, bool]:
        """Prompts share a batch only if this is equal, since padding would change the answers."""
        return len(self.labelled_points()), self.ambiguous, self.previous is None

    def labelled_points(self) -> list[tuple[float, float, Label]]:
        box = self.box
        corners = [(*box[:2], Label.TOP_LEFT), (*box[2:], Label.BOTTOM_RIGHT)] if box else []
        return [
            *corners,
            *((x, y, Label.SUBJECT) for x, y in self.points),
            *((x, y, Label.BACKGROUND) for x, y in self.background_points),
        ]


class Answer(NamedTuple):
    logits: Grid  # positive on the mask
    score: float  # the model's own estimate of the mask's IoU


class Segmenter(Protocol):
    def encode(self, backend: Backend, squares: Array) -> Sequence[Embedding]:
        """Take the backend's (N, size, size, 3) uint8 images."""

    def decode(
        self, backend: Backend, questions: Sequence[tuple[Embedding, Prompt]]
    ) -> list[list[Answer]]:
        """Answer prompts that all have the same `form`."""


def load_segmenter(model: str, size: int, device: int | None) -> Segmenter:
    """Return a model on a GPU, or on the CPU for None."""
    weights = runtime.prepare(model, SAM2)
    from gpu_saliency.methods.precise.sam2 import Sam2

    return runtime.load_once(weights, Sam2, size, device)
