"""Manifold ranking on a vision transformer's features, fitted to the image's edges."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import Estimate, Spec, within
from gpu_saliency.methods.ensemble import appearance
from gpu_saliency.methods.networks import runtime, weights
from gpu_saliency.methods.regions import SuperpixelRegions
from gpu_saliency.methods.scene import MAX_SUPERPIXELS, Scene, SuperpixelMethod
from gpu_saliency.methods.semantic import network
from gpu_saliency.methods.semantic.patches import STAGES, PatchRater, Ratings, logistic

# Limits the memory of one pass on a GPU, in pairs of patches. That is 128 images by default.
_PAIRS_AT_ONCE = 128 * 400**2

# Two superpixels are compared by `appearance`, with these weights, and by position.
TEXTURE_WEIGHT = 10.0
APPEARANCE_GAINS = 5.0, 4.75, 4.75, 1.75, 1.75  # lightness, two of chroma and two of texture
VOTE_DISTANCE = 0.107  # A vote's weight falls by a factor of e over this fraction of the image.
VOTE_WEIGHT = 0.63  # of the vote of similar superpixels, against a superpixel's own value
# The threshold is above a half, because the patches overestimate a subject's extent.
OUTLINE_THRESHOLD, OUTLINE_SLOPE = 0.62, 32.0


@dataclass(frozen=True, kw_only=True)
class Semantic(SuperpixelMethod):
    """Manifold ranking on the patch features of DINOv2, a network that learnt without labels.

    It needs the `semantic` extra, and downloads 88 MB once. See docs/methods.md.

    Parameters
    ----------
    model : str or path
        A DINOv2 of any size, with or without registers: "owner/name" or "owner/name@revision" on
        the Hugging Face hub, or a folder with its config.json and model.safetensors.
    patches : int
        The most patches that the network sees. The image is resized to a square of them.
    smoothing : float
        How hard touching superpixels of like colours are drawn to the same saliency.
    plain_background : bool
        Cut the subject out pixel by pixel where the background is plain, smooth or transparent.
    superpixels, compactness, slic_iterations, working_pixels, ignore_bars, solver_iterations
        As for every superpixel method, with finer defaults; see docs/methods.md.

    Examples
    --------
    >>> gs.saliency(data.chelsea(), gs.Semantic(patches=256)).shape
    (300, 451)
    """

    revision = 3
    has_network = True

    model: str = weights.DINOV2.default_model
    patches: int = within(400, 16, 1600)
    smoothing: float = within(12.0, 0, 100)
    plain_background: bool = True
    superpixels: int = within(1024, 1, MAX_SUPERPIXELS)
    compactness: float = within(15.0, 1, 100)
    working_pixels: int = within(65_000, 2**10, 2**18)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "model", weights.checked_model("model", self.model))

    def spec(self) -> Spec:
        return super().spec()._replace(weights=weights.identify(self.model, weights.DINOV2))

    def prepare(self) -> None:
        runtime.prepare(self.model, weights.DINOV2)

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        estimate = super().estimate(backend, batch)
        estimate = replace(estimate, attention=_attention_in_pixels(estimate))
        return estimate.with_plain_background() if self.plain_background else estimate

    def rate(self, scene: Scene) -> Array:
        rated = self._rate_patches(scene)
        sampled = _sample_at_centres(scene, rated.stages)
        scene.confidence = rated.confidence
        scene.stages.update({name: sampled[:, row, None] for row, name in enumerate(STAGES)})
        return self._fit_to_edges(scene, scene.stages["refitted"])

    def _rate_patches(self, scene: Scene) -> Ratings:
        backend, batch, side = scene.backend, scene.batch, math.isqrt(self.patches)
        net = network.load_network(self.model, backend.device)
        squares = backend.squares(batch, scene.windows, side * net.patch_side)
        step = max(_PAIRS_AT_ONCE // side**4, 1) if backend.on_gpu else 1

        def rate_chunk(first: int) -> Ratings:
            span = slice(first, first + step)
            features = net.extract_features(backend, squares[span])
            return PatchRater(backend, features, self.solver_iterations, batch.status[span]).rate()

        parts = zip(*map(rate_chunk, range(0, len(batch), step)), strict=True)
        return Ratings(*map(scene.xp.concatenate, parts))

    def _fit_to_edges(self, scene: Scene, coarse: Array) -> Array:
        """Fit coarse values to the image's edges, by votes of similar superpixels nearby."""
        gains = scene.xp.asarray(np.array(APPEARANCE_GAINS, np.float32)[:, None])
        features = gains * appearance(scene, TEXTURE_WEIGHT)
        features_and_positions = scene.stack(features, scene.positions / VOTE_DISTANCE)
        votes = scene.similar_means(features_and_positions, coarse)
        voted = coarse + VOTE_WEIGHT * (votes - coarse)
        smoothed = scene.stretch(scene.smooth(voted, self.smoothing, features))
        scene.stages.update({"voted": voted, "smoothed": smoothed})
        return logistic(scene.backend, OUTLINE_SLOPE * (smoothed - OUTLINE_THRESHOLD))


def _attention_in_pixels(estimate: Estimate) -> Array | None:
    """Return each superpixel's centre, and the class token's attention there."""
    if "focus" not in estimate.stages:  # A subclass has a `rate` of its own.
        return None
    regions = cast(SuperpixelRegions, estimate.regions)
    xp, windows = regions.backend.xp, regions.windows().astype(np.float32)[:, :, None]
    centres = windows[:, :2] + windows[:, 2:] * regions.superpixels.positions
    attention = xp.exp(estimate.stages["focus"]) * regions.members
    return xp.concatenate([centres, attention], axis=1)


def _sample_at_centres(scene: Scene, patches: Array) -> Array:
    """Interpolate (N, R, P) values of patches bilinearly at the superpixels' centres.

    A superpixel is smaller than a patch, so `Backend.pool` would give much the same, more slowly.
    """
    xp, (images, rows, count) = scene.xp, patches.shape
    side = math.isqrt(count)
    positions = xp.clip(scene.positions * side - 0.5, 0, side - 1)
    corners = xp.minimum(positions.astype(np.int32), side - 2)
    fractions = positions - corners.astype(np.float32)
    starts = xp.arange(0, patches.size, count, dtype=np.int32).reshape(images, rows, 1)
    cells, flat = starts + (corners[:, 1:] * side + corners[:, :1]), patches.reshape(-1)

    def lerp(first: Array, second: Array, axis: int) -> Array:
        return first + fractions[:, axis, None] * (second - first)

    upper, lower = (lerp(flat[row:][cells], flat[row + 1 :][cells], 0) for row in (0, side))
    return lerp(upper, lower, 1) * scene.present
