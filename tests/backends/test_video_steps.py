"""The host's steps of motion and smoothing, against SciPy and their definitions in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpu_saliency.backends import get_backend

pytest.importorskip("numba")
HOSTS = pytest.mark.parametrize(
    "host", [get_backend("numpy"), get_backend("numba")], ids=["numpy", "numba"]
)
sides, seeds = st.integers(1, 70), st.integers(0, 1000)


@HOSTS
@given(sides, sides, st.integers(1, 5), st.integers(1, 4), seeds)
def test_a_cell_has_the_mean_colour_of_its_sampled_rows(host, height, width, step, rows, seed):
    image = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    cell = step * rows
    expected = [
        [image[y : y + cell : step, x : x + cell].mean(axis=(0, 1)) for x in range(0, width, cell)]
        for y in range(0, height, cell)
    ]
    colors = host.average_cells(image, (cell, cell), step)
    np.testing.assert_array_equal(host.average_cells(image[::step], (cell, rows), 1), colors)
    np.testing.assert_allclose(np.moveaxis(colors, 0, -1), expected, atol=1, rtol=0)


@HOSTS
@given(sides, sides, sides, seeds)
def test_interpolation_is_scipys(host, height, width, count, seed):
    random = np.random.default_rng(seed)
    planes = random.random((2, height, width), np.float32)
    points = random.uniform(-0.2, 1.2, (2, 3, count)) * np.reshape([height, width], (2, 1, 1))
    points = points.astype(np.float32)
    expected = [ndimage.map_coordinates(one, points, order=1, mode="nearest") for one in planes]
    np.testing.assert_allclose(host.interpolate(planes, points), expected, atol=1e-5)


@given(st.integers(12, 70), st.integers(12, 70), st.sampled_from([1, 3]), seeds)
def test_the_twins_refine_a_flow_alike(height, width, channels, seed):
    random = np.random.default_rng(seed)
    now, moved = 255 * random.random((2, channels, height, width), np.float32)
    motion = random.standard_normal((2, height, width), np.float32)
    one, other = (get_backend(name).refine_flow(now, moved, motion) for name in ("numpy", "numba"))
    np.testing.assert_allclose(one, other, atol=1e-4)


@HOSTS
@given(sides, sides, st.integers(1, 20), seeds)
def test_maps_are_blended_by_their_cells_weights(host, height, width, cell, seed):
    random = np.random.default_rng(seed)
    new, mean = random.random((2, height, width), np.float32)
    weights = random.random((3, -(-height // cell), -(-width // cell)), np.float32)
    grey, pixels = np.rint(new * np.float32(255)).astype(np.uint8), np.indices((height, width))
    factor = ndimage.map_coordinates(
        weights[0], (pixels + 0.5) / cell - 0.5, order=1, mode="nearest"
    )
    of_new, of_mean = weights[1:, pixels[0] // cell, pixels[1] // cell]
    expected = np.minimum(grey / 255 * factor * of_new + mean * of_mean, 1)

    mean_of_levels = mean.copy()
    host.blend_maps(new, mean, weights, cell)
    host.blend_maps(grey, mean_of_levels, weights, cell)
    np.testing.assert_allclose(new, expected, atol=2e-6)
    np.testing.assert_array_equal(mean, new)
    np.testing.assert_array_equal(mean_of_levels, new)
    np.testing.assert_array_equal(grey, np.rint(new * np.float32(255)))


@HOSTS
def test_a_fading_mean_reaches_zero_before_it_is_subnormal(host):
    mean, weights = np.ones((4, 4), np.float32), np.full((3, 1, 1), 0.5, np.float32)
    for _ in range(25):
        host.blend_maps(np.zeros((4, 4), np.uint8), mean, weights, 4)
    assert not mean.any()
