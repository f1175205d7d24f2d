"""What is kept of the last images that were analysed singly, so that a further hint is quick."""

from typing import NamedTuple

from gpu_saliency.backends.background import Background
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.threads import process_lock
from gpu_saliency.methods.precise.network import Embedding
from gpu_saliency.methods.precise.prompting import Subject

MOST_IMAGES = 4


class Unaided(NamedTuple):
    """What is found in a batch without hints. The last three are as in `semantic`'s `Estimate`."""

    subjects: list[Subject]
    confidence: Array | None
    background: Background | None
    attention: Array | None


class Known(NamedTuple):
    embedding: Embedding
    unaided: Unaided | None = None


_known: dict[object, Known] = {}  # The one that was used last comes last.


def recall(key: object) -> Known | None:
    with process_lock("recent images"):
        return _known.get(key)


def remember(key: object, known: Known) -> None:
    """Call this once a GPU has finished the arrays, as another thread may use another stream."""
    with process_lock("recent images"):
        _known.pop(key, None)
        _known[key] = known
        if len(_known) > MOST_IMAGES:
            del _known[next(iter(_known))]
