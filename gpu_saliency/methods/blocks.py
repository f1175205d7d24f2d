"""`gs.slic` and `gs.manifold_ranking` as methods, so that `execute` runs them like any other."""

from dataclasses import dataclass

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array
from gpu_saliency.methods.base import Estimate
from gpu_saliency.methods.ranking import Ranker, RankingMethod
from gpu_saliency.methods.regions import SuperpixelRegions
from gpu_saliency.methods.scene import Scene, SuperpixelMethod

_PIXELS_PER_SUPERPIXEL = 64


@dataclass(frozen=True, kw_only=True)
class Block(SuperpixelMethod):
    """A superpixel method that skips the test for flat images and does not stretch its values."""

    ignore_bars: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        pixels = max(self.working_pixels, _PIXELS_PER_SUPERPIXEL * self.superpixels)
        object.__setattr__(self, "working_pixels", pixels)

    def estimate(self, backend: Backend, batch: Batch) -> Estimate:
        scene = Scene(backend, batch, self)
        regions = _UnscaledRegions(backend, batch, scene.superpixels, scene.present, scene.windows)
        return Estimate(regions, self.rate(scene))


class _UnscaledRegions(SuperpixelRegions):
    def paint(self, values: Array, dtype: str) -> Array:
        return super().paint(values, "float32").astype(dtype, copy=False)


@dataclass(frozen=True, kw_only=True)
class Slic(Block):
    def rate(self, scene: Scene) -> Array:
        return scene.xp.arange(self.superpixels, dtype=np.float32) * scene.present


@dataclass(frozen=True, kw_only=True)
class SeededRanking(Block, RankingMethod):
    """Manifold ranking from the full-size plane "seeds". Edges use "features", or else colour."""

    def rate(self, scene: Scene) -> Array:
        grid = scene.batch.planes.get("features")
        features = None if grid is None else scene.backend.pool(grid, scene.superpixels)
        return Ranker(scene, self, features)(_pool_seeds(scene))


def _pool_seeds(scene: Scene) -> Array:
    """Sum the seeds under each superpixel, in integers so that the order does not matter."""
    xp, shape, batch = scene.xp, scene.present.shape, scene.batch
    ids = xp.arange(scene.present.size, dtype=np.float32).reshape(shape)
    owners = scene.backend.paint_superpixels(batch, scene.superpixels, ids, "float32")
    sums = xp.zeros(scene.present.size, np.uint64)
    levels = xp.rint(batch.planes["seeds"].values[:, 0] * 255).astype(np.uint64)
    xp.add.at(sums, owners.astype(np.int32), levels)
    return sums.reshape(shape).astype(np.float32) / xp.maximum(scene.superpixels.areas * 255, 1)
