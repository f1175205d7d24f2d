"""Painting at full size, strip by strip, against one resize of the whole grid."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from gpu_saliency.methods.precise import painting

SIZE = 150, 110


@pytest.fixture(autouse=True)
def _small_strips(monkeypatch):
    monkeypatch.setattr(painting, "_STRIP_PIXELS", 1000)


def blob(rows, columns):
    grid = np.zeros((32, 32), np.float32)
    grid[rows, columns] = 1
    return ndimage.gaussian_filter(grid, 1)


def enlarged(grid):
    return np.asarray(Image.fromarray(grid).resize(SIZE, Image.Resampling.BICUBIC))


def drawn(patch):
    mask = np.zeros(SIZE[::-1], bool)
    mask[patch.window] = patch.mask
    return mask


def test_a_painted_map_is_the_enlarged_grid():
    grid, saliency_map = blob(slice(8, 26), slice(9, 20)), np.zeros(SIZE[::-1], np.float32)
    patch = painting.paint(grid, saliency_map)
    np.testing.assert_allclose(saliency_map, enlarged(grid).clip(0, 1), atol=1e-4)
    np.testing.assert_array_equal(drawn(patch), saliency_map >= 0.5)


def test_each_pixel_goes_to_the_highest_owner():
    owners = [blob(slice(6, 22), slice(6, 17)), 0.9 * blob(slice(12, 28), slice(14, 26))]
    first, second = map(enlarged, owners)
    mask = np.maximum(first, second) > 0.3
    one, other = map(drawn, painting.divide(mask, owners))
    np.testing.assert_array_equal(one, mask & (first >= second))
    np.testing.assert_array_equal(other, mask & (first < second))
