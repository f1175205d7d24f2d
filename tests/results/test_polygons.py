"""Outlines, filled again by pycocotools."""

import warnings

import numpy as np
import pytest
from scipy import ndimage

from gpu_saliency.core.polygons import polygons

mask_tools = pytest.importorskip("pycocotools.mask")


@pytest.mark.parametrize("density", [0, 0.3, 0.6, 0.8, 0.95, 1])
def test_each_polygon_fills_exactly_one_component_of_any_mask(density):
    """Noise has holes, islands in holes, and pixels that touch only diagonally."""
    random = np.random.default_rng(0)
    for _ in range(30):
        mask = random.random(random.integers(1, 25, 2)) < density
        labels, count = ndimage.label(mask)
        filled = []
        for corners in polygons(mask):
            [runs] = mask_tools.frPyObjects([corners.ravel().tolist()], *mask.shape)
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own
                filled.append(mask_tools.decode(runs).astype(bool).tobytes())
        assert sorted(filled) == sorted((labels == n + 1).tobytes() for n in range(count))
