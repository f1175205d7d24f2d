"""The method's parameters and its steps. docs/methods.md describes them."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import TypeVar

import numpy as np
from PIL import Image

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array, to_host
from gpu_saliency.core.hints import Hints, covered_pixels
from gpu_saliency.core.instances import Mask, Patch
from gpu_saliency.methods.base import Estimate, Method, Spec, within
from gpu_saliency.methods.networks import runtime, weights
from gpu_saliency.methods.precise import network, painting, prompting
from gpu_saliency.methods.precise.network import GRID_STRIDE, Embedding, Grid, Segmenter
from gpu_saliency.methods.precise.prompting import Asking, Subject
from gpu_saliency.methods.regions import PixelRegions
from gpu_saliency.methods.semantic import Semantic

T = TypeVar("T")

# Limits the memory of one pass of the encoder on a GPU. That is 32 images at the default size.
_ENCODED_PIXELS = 32 * 512**2
_SIZE_STEP = 32  # The encoder halves its input five times.


@dataclass
class _Remembered:
    """What is kept of an image that was analysed alone, so that a further hint on it is quick."""

    key: tuple[object, ...]
    embedding: Embedding
    subject: Subject | None = None  # as it is without hints
    confidence: float = 0.0


_remembered: deque[_Remembered] = deque(maxlen=4)


@dataclass(frozen=True, kw_only=True)
class Precise(Method):
    """The most accurate method: `semantic` finds the subject, and SAM 2.1 outlines its objects.

    It needs the `semantic` extra, and downloads 244 MB once. Unlike the other methods, it uses a
    network that was trained on masks. See docs/methods.md.

    Parameters
    ----------
    model : str or path
        A SAM 2 or 2.1 of any size: "owner/name" or "owner/name@revision" on the Hugging Face hub,
        or a folder with its config.json and model.safetensors.
    size : int
        The side of the square that SAM sees, a multiple of 32. Outlines have a quarter of it.
    semantic_model : str or path
        The ``model`` of `Semantic`.
    plain_background : bool
        Without hints, cut the subject out pixel by pixel where the background is plain, smooth or
        transparent.

    Examples
    --------
    >>> gs.detect(data.chelsea(), gs.Precise(size=320), points=[(200, 150)]).map.shape
    (300, 451)
    """

    has_network = True
    takes_prompts = True

    model: str = weights.SAM2.default_model
    size: int = within(512, 128, 2048)
    semantic_model: str = weights.DINOV2.default_model
    plain_background: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("model", "semantic_model"):
            object.__setattr__(self, name, weights.checked_model(name, getattr(self, name)))
        if self.size % _SIZE_STEP:
            raise ValueError(f"size must be a multiple of {_SIZE_STEP}, not {self.size}.")

    def spec(self) -> Spec:
        both = f"{weights.identify(self.model, weights.SAM2)} {coarse_method(self).spec().weights}"
        return super().spec()._replace(weights=both)

    def prepare(self) -> None:
        coarse_method(self).prepare()
        runtime.prepare(self.model, weights.SAM2)

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        segmenter = network.load_segmenter(self.model, self.size, backend.device)
        steps = _Steps(self, segmenter, backend, batch)
        if not batch.hints or not any(batch.hints[0]):
            return steps.without_hints()
        return steps.from_hints() if batch.hints[0].names_subject else steps.corrected()


def coarse_method(method: Precise) -> Semantic:
    """Return the method that finds the subject for this one."""
    return Semantic(model=method.semantic_model, plain_background=method.plain_background)


class _Steps:
    """One batch's way through the method. Its images all have the same kind of hints."""

    def __init__(
        self, method: Precise, segmenter: Segmenter, backend: Backend, batch: Batch
    ) -> None:
        self._method, self._segmenter = method, segmenter
        self._backend, self._batch, self._side = backend, batch, method.size // GRID_STRIDE
        self._sizes = [(width, height) for _, width, height in batch.host_layout.tolist()]
        self._maps = np.zeros(batch.pixel_count, np.float32)
        self._squares = backend.squares(batch, batch.windows, method.size)
        self._host_squares = to_host(self._squares)
        self._memory = self._recall() if len(batch) == 1 else None

    def without_hints(self) -> Estimate:
        coarse, coarse_maps = self._run_semantic()
        subjects = self._ask(lambda i: prompting.find_subject(coarse_maps[i]))
        if self._memory:
            self._memory.subject = subjects[0]
            self._memory.confidence = to_host(coarse.confidence).item()
        return replace(
            self._estimate_of(subjects, coarse.confidence),
            source=coarse,
            background=coarse.background,
            attention=coarse.attention,
        )

    def corrected(self) -> Estimate:
        """Remove what the background points lie on from the subject that was found unaided."""
        memory, hints = self._memory, self._hints_on_grid()
        if memory and memory.subject:
            known, confidence = memory.subject, self._for_each_image([memory.confidence])
            subjects = self._ask(lambda i: prompting.remove_from(known, hints[i].background_points))
            return self._estimate_of(subjects, confidence)
        coarse, coarse_maps = self._run_semantic()

        def find_and_remove(image: int) -> Asking[Subject]:
            subject = yield from prompting.find_subject(coarse_maps[image])
            if memory:
                memory.subject, memory.confidence = subject, to_host(coarse.confidence).item()
            return (yield from prompting.remove_from(subject, hints[image].background_points))

        return self._estimate_of(self._ask(find_and_remove), coarse.confidence)

    def from_hints(self) -> Estimate:
        hints = self._hints_on_grid()
        answers = self._ask(lambda image: prompting.follow_hints(hints[image]))
        patches = [list(self._paint_answers(image, each)) for image, each in enumerate(answers)]
        scores = [fmean(answer.score for answer in each) for each in answers]
        return self._estimate(self._for_each_image(scores), partial(_within_mask, patches))

    def _recall(self) -> _Remembered:
        """Encode a lone image, unless this is a further hint on one that is remembered."""
        digest = hashlib.sha256(self._host_squares.tobytes()).digest()
        key = self._method, self._segmenter, self._sizes[0], digest
        known = next((memory for memory in tuple(_remembered) if memory.key == key), None)
        if known and any(map(any, self._batch.hints)):
            return known
        [embedding] = self._segmenter.encode(self._backend, self._squares)
        _remembered.appendleft(memory := _Remembered(key, embedding))
        return memory

    def _ask(self, procedure: Callable[[int], Asking[T]]) -> list[T]:
        """Encode the images, a few at a time, and return the result of a procedure for each."""
        step, results = max(_ENCODED_PIXELS // self._method.size**2, 1), []
        for first in range(0, len(self._batch), step):
            embeddings = (
                [self._memory.embedding]
                if self._memory
                else self._segmenter.encode(self._backend, self._squares[first : first + step])
            )
            procedures = [(one, procedure(image)) for image, one in enumerate(embeddings, first)]
            results += prompting.run_together(self._segmenter, self._backend, procedures)
        return results

    def _run_semantic(self) -> tuple[Estimate, list[Grid]]:
        """Return its estimate, and each image's map on the grid."""
        coarse = coarse_method(self._method).estimate(self._backend, self._batch)
        maps = to_host(coarse.paint("uint8"))
        pictures = (Image.fromarray(self._batch.plane(maps, i)) for i in range(len(self._batch)))
        shrunk = (picture.resize((self._side,) * 2, Image.Resampling.BOX) for picture in pictures)
        return coarse, [np.asarray(picture, np.float32) / np.float32(255) for picture in shrunk]

    def _hints_on_grid(self) -> list[Hints]:
        pairs = zip(self._batch.hints, self._sizes, strict=True)
        return [hints.scaled(size, (self._side, self._side)) for hints, size in pairs]

    def _paint_answers(self, image: int, answers: Sequence[network.Answer]) -> Iterator[Patch]:
        saliency_map, boxes = self._batch.plane(self._maps, image), self._batch.hints[image].boxes
        fitter = painting.EdgeFitter(self._host_squares[image])
        if not boxes:
            yield painting.paint(fitter.saliency(answers[0].logits), saliency_map)
        for index, box in enumerate(boxes):
            limits = covered_pixels(box, self._sizes[image])
            patch = painting.paint(fitter.saliency(answers[index].logits), saliency_map, limits)
            yield patch._replace(box_index=index)

    def _estimate_of(self, subjects: Sequence[Subject], confidence: Array | None) -> Estimate:
        for image, subject in enumerate(subjects):
            saliency = painting.EdgeFitter(self._host_squares[image]).saliency(subject.logits)
            painting.paint(saliency, self._batch.plane(self._maps, image))
        return self._estimate(
            confidence, lambda i, mask: painting.divide(mask, prompting.owners(subjects[i]))
        )

    def _estimate(
        self, confidence: Array | None, divide: Callable[[int, Mask], list[Patch]]
    ) -> Estimate:
        regions = PixelRegions(self._backend, self._batch)
        values = self._backend.adopt(self._maps)
        return Estimate(regions, values, confidence=confidence, divide=divide)

    def _for_each_image(self, numbers: Sequence[float]) -> Array:
        return self._backend.adopt(np.array(numbers, np.float32).reshape(-1, 1, 1))


def _within_mask(patches: list[list[Patch]], image: int, mask: Mask) -> list[Patch]:
    """Leave out of an image's patches what its own transparency has taken from its mask."""
    return [patch._replace(mask=patch.mask & mask[patch.window]) for patch in patches[image]]
