"""What a method gives values to: colour bins, superpixels or single pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpu_saliency.backends.contract import Backend
from gpu_saliency.backends.objects import Components, Maps, MaskRule, read_components
from gpu_saliency.backends.tables import Batch, ColorRatings, Histogram, Superpixels
from gpu_saliency.core.arrays import Array
from gpu_saliency.core.objects import SalientObject, as_objects, colors_as_objects


@dataclass(frozen=True)
class Regions(ABC):
    name: ClassVar[str]
    backend: Backend
    batch: Batch

    @abstractmethod
    def paint(self, values: Array, dtype: str) -> Array:
        """Return flat full-size maps, as "uint8" or "float32"."""

    @abstractmethod
    def stretch(self, values: Array) -> Array:
        """Scale each image's values to [0, 1]."""

    @abstractmethod
    def numbers(self) -> Array | None:
        """Return labels from 1, shaped as the values, for `explain` to draw the regions with."""

    @property
    def mask_rule(self) -> MaskRule:
        return MaskRule()

    def mask_rule_of(self, index: int) -> MaskRule:
        return self.mask_rule

    def find_components(self, maps: Maps) -> Components:
        return self.backend.find_components(maps, self.mask_rule)

    def windows(self) -> Array:
        """Return the windows inside any letterbox bars."""
        return self.backend.find_pictures(self.batch)

    def object_tables(self, values: Array, components: Components) -> list[Array]:
        """Return what `objects` needs on the host."""
        return [components.records]

    def objects(self, tables: list[Array]) -> list[tuple[SalientObject, ...]]:
        """Return each image's objects."""
        rule, [table] = self.mask_rule, tables
        return [as_objects(rule.group(read_components(records))) for records in table]


@dataclass(frozen=True)
class ColorRegions(Regions):
    """Values are (N, 1, K) float32, for the bins of a histogram."""

    name = "quantised colours"
    histogram: Histogram
    ratings: ColorRatings
    members: Array  # (N, 1, K) float32: each bin's pixels, but 0 in a flat image
    object_threshold: float

    def paint(self, values: Array, dtype: str) -> Array:
        return self.backend.paint_bins(self.batch, self.histogram, values, dtype)

    def stretch(self, values: Array) -> Array:
        return self.backend.stretch(values, self.members)

    def numbers(self) -> Array:
        return self.ratings.owners[:, None].astype(np.float32) + 1

    @property
    def mask_rule(self) -> MaskRule:
        return color_mask_rule(self.object_threshold)


def color_mask_rule(object_threshold: float) -> MaskRule:
    return MaskRule(scattered=True, highest_level=min(int(255 * object_threshold) + 1, 255))


class ColorRectangles(ColorRegions):
    """Each salient colour is an object, as in FASA's paper, whatever the components of the mask."""

    @property
    def mask_rule(self) -> MaskRule:
        return MaskRule()

    def object_tables(self, values: Array, components: Components) -> list[Array]:
        return [values, self.members, self.ratings.rectangles, self.ratings.owners]

    def objects(self, tables: list[Array]) -> list[tuple[SalientObject, ...]]:
        found, sizes = [], self.batch.host_layout[:, 1:].tolist()
        for (values,), (pixels,), rectangles, owners, size in zip(*tables, sizes, strict=True):
            kept = np.unique(owners[values > self.object_threshold])
            areas = np.bincount(owners[pixels > 0], pixels[pixels > 0])[kept].astype(int)
            columns = values[kept].tolist(), areas.tolist(), rectangles.T[kept].tolist()
            found.append(colors_as_objects(*columns, size))
        return found


@dataclass(frozen=True)
class SuperpixelRegions(Regions):
    """Values are (N, 1, K) float32."""

    name = "superpixels"
    superpixels: Superpixels
    members: Array
    picture_windows: Array

    def paint(self, values: Array, dtype: str) -> Array:
        return self.backend.paint_superpixels(self.batch, self.superpixels, values, dtype)

    def stretch(self, values: Array) -> Array:
        return self.backend.stretch(values, self.members)

    def numbers(self) -> Array:
        xp = self.backend.xp
        return xp.ones_like(self.members) + xp.arange(self.members.shape[2], dtype=np.float32)

    def windows(self) -> Array:
        return self.picture_windows


@dataclass(frozen=True)
class PixelRegions(Regions):
    """Values are flat full-size float32 maps, which the estimate owns."""

    name = "pixels"

    def paint(self, values: Array, dtype: str) -> Array:
        return self.backend.xp.rint(values * 255).astype(np.uint8) if dtype == "uint8" else values

    def stretch(self, values: Array) -> Array:
        return values

    def numbers(self) -> None:
        return None
