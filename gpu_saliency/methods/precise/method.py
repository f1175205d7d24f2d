"""The method's parameters and its steps. docs/methods.md describes them."""

import hashlib
from collections.abc import Callable, Sequence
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
from gpu_saliency.core.instances import OUTLINE_LEVEL, Mask, Patch, marked
from gpu_saliency.methods.base import Estimate, Method, Spec, within
from gpu_saliency.methods.networks import runtime, weights
from gpu_saliency.methods.precise import hinted, network, painting, prompting, recent
from gpu_saliency.methods.precise.network import GRID_STRIDE, Answer, Grid, Segmenter
from gpu_saliency.methods.precise.prompting import Asking, Subject
from gpu_saliency.methods.precise.recent import Known, Unaided
from gpu_saliency.methods.regions import PixelRegions
from gpu_saliency.methods.semantic import Semantic

T = TypeVar("T")

# Limits the memory of one pass of the encoder on a GPU. That is 32 images at the default size.
_ENCODED_PIXELS = 32 * 512**2
_SIZE_STEP = 32  # The encoder halves its input five times.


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
    box_threshold = OUTLINE_LEVEL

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
        return _Steps(self, segmenter, backend, batch).run()


def coarse_method(method: Precise) -> Semantic:
    """Return the method that finds the subject for this one."""
    return Semantic(model=method.semantic_model, plain_background=method.plain_background)


class _Finished(Estimate):
    """An estimate whose values already hold its plain background, which would undo a correction."""

    def paint(self, dtype: str) -> Array:
        return self.regions.paint(self.values, dtype)


class _Steps:
    """One batch's way through the method.

    Its images all have the same kind of hints, and one with only background points comes alone.
    """

    def __init__(
        self, method: Precise, segmenter: Segmenter, backend: Backend, batch: Batch
    ) -> None:
        self._method, self._segmenter = method, segmenter
        self._backend, self._batch, self._side = backend, batch, method.size // GRID_STRIDE
        self._sizes = [(width, height) for _, width, height in batch.host_layout.tolist()]
        self._regions = PixelRegions(backend, batch)
        self._squares = backend.squares(batch, batch.windows, method.size)
        self._host_squares = to_host(self._squares)
        self._known: Known | None = None  # of a lone image

    def run(self) -> Estimate:
        hints = self._batch.hints[0] if self._batch.hints else Hints()
        key = self._key() if len(self._batch) == 1 else None
        if key:
            self._known = recent.recall(key) if any(hints) else None
        if key and not self._known:
            self._known = Known(self._segmenter.encode(self._backend, self._squares)[0])
        if hints.names_subject:
            estimate = self._from_hints()
        else:
            estimate = self._corrected(hints) if hints.background_points else self._without_hints()
        if self._known:
            recent.remember(key, self._known)
        return estimate

    def _without_hints(self) -> Estimate:
        unaided, coarse = self._find_subjects()
        return replace(self._estimate_of(unaided), source=coarse)

    def _corrected(self, hints: Hints) -> Estimate:
        """Remove what the background points lie on from the subject that was found unaided."""
        unaided = (self._known and self._known.unaided) or self._find_subjects()[0]
        estimate = self._estimate_of(unaided)
        maps = to_host(estimate.paint("float32"))
        saliency_map = self._batch.plane(maps, 0)
        pairs = zip(hints.background_points, self._hints_on_grid(0).background_points, strict=True)
        inside = [point for (x, y), point in pairs if saliency_map[int(y), int(x)] >= OUTLINE_LEVEL]
        if not inside:
            return estimate
        [(rest, changed)] = self._ask(lambda _: hinted.remove_from(unaided.subjects[0], inside))
        painting.lower(saliency_map, self._fitter(0).saliency(rest.logits), changed)
        painting.pin(saliency_map, (), hints.background_points, self._side)
        values, divide = self._backend.adopt(maps), partial(_divide, [rest])
        return _Finished(**vars(replace(estimate, values=values, divide=divide)))

    def _from_hints(self) -> Estimate:
        answers = self._ask(lambda image: hinted.follow_hints(self._hints_on_grid(image)))
        maps = np.zeros(self._batch.pixel_count, np.float32)
        patches = [self._paint_answers(maps, image, each) for image, each in enumerate(answers)]
        scores = np.array([fmean(one.score for one in each) for each in answers], np.float32)
        return Estimate(
            self._regions,
            self._backend.adopt(maps),
            confidence=self._backend.adopt(scores.reshape(-1, 1, 1)),
            divide=partial(_within_mask, patches),
        )

    def _key(self) -> tuple[object, ...]:
        """Identify a lone image by what the networks see of it."""
        digest = hashlib.sha256(self._host_squares.data)
        if self._batch.alpha is not None:
            digest.update(to_host(self._batch.alpha).tobytes())
        return self._method, self._segmenter, self._sizes[0], digest.digest()

    def _ask(self, procedure: Callable[[int], Asking[T]]) -> list[T]:
        """Encode the images, a few at a time, and return the result of a procedure for each."""
        step, results = max(_ENCODED_PIXELS // self._method.size**2, 1), []
        for first in range(0, len(self._batch), step):
            embeddings = (
                [self._known.embedding]
                if self._known
                else self._segmenter.encode(self._backend, self._squares[first : first + step])
            )
            procedures = [(one, procedure(image)) for image, one in enumerate(embeddings, first)]
            results += prompting.run_together(self._segmenter, self._backend, procedures)
        return results

    def _find_subjects(self) -> tuple[Unaided, Estimate]:
        """Run `semantic`, and outline what it marks. Also return its estimate."""
        coarse = coarse_method(self._method).estimate(self._backend, self._batch)
        maps = to_host(coarse.paint("uint8"))
        subjects = self._ask(lambda image: prompting.find_subject(self._on_grid(maps, image)))
        unaided = Unaided(subjects, coarse.confidence, coarse.background, coarse.attention)
        if self._known:
            self._known = self._known._replace(unaided=unaided)
        return unaided, coarse

    def _on_grid(self, maps: Array, image: int) -> Grid:
        picture = Image.fromarray(self._batch.plane(maps, image))
        shrunk = picture.resize((self._side, self._side), Image.Resampling.BOX)
        return np.asarray(shrunk, np.float32) / np.float32(255)

    def _hints_on_grid(self, image: int) -> Hints:
        return self._batch.hints[image].scaled(self._sizes[image], (self._side, self._side))

    def _fitter(self, image: int) -> painting.EdgeFitter:
        return painting.EdgeFitter(self._host_squares[image])

    def _paint_answers(self, maps: Array, image: int, answers: Sequence[Answer]) -> list[Patch]:
        saliency_map, hints = self._batch.plane(maps, image), self._batch.hints[image]
        fitter, patches = self._fitter(image), []
        for index, answer in enumerate(answers):
            limits = _limits(hints, index, self._sizes[image])
            patch = painting.paint(fitter.saliency(answer.logits), saliency_map, limits)
            if limits and not patch.mask.any():
                patch = painting.fill(saliency_map, limits)  # The thing is too small for the grid.
            if painting.pin(saliency_map, hints.points, hints.background_points, self._side):
                patch = Patch(marked(saliency_map))
            patches.append(patch._replace(box_index=index if hints.boxes else None))
        return patches

    def _estimate_of(self, unaided: Unaided) -> Estimate:
        maps = np.zeros(self._batch.pixel_count, np.float32)
        for image, subject in enumerate(unaided.subjects):
            saliency = self._fitter(image).saliency(subject.logits)
            painting.paint(saliency, self._batch.plane(maps, image))
        return Estimate(
            self._regions,
            self._backend.adopt(maps),
            confidence=unaided.confidence,
            background=unaided.background,
            divide=partial(_divide, unaided.subjects),
            attention=unaided.attention,
        )


def _limits(hints: Hints, index: int, size: tuple[int, int]) -> painting.Window | None:
    """Return the pixels that an answer is cut to: its box's, unless a point lies beyond them."""
    if not hints.boxes:
        return None
    x0, y0, x1, y1 = window = covered_pixels(hints.boxes[index], size)
    return window if all(x0 <= x < x1 and y0 <= y < y1 for x, y in hints.points) else None


def _divide(subjects: Sequence[Subject], image: int, mask: Mask) -> list[Patch]:
    return painting.divide(mask, prompting.owners(subjects[image]))


def _within_mask(patches: list[list[Patch]], image: int, mask: Mask) -> list[Patch]:
    """Leave out of an image's patches what its own transparency has taken from its mask."""
    return [patch._replace(mask=patch.mask & mask[patch.window]) for patch in patches[image]]
