"""Every other backend against NumPy, operation by operation and then as whole methods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpu_saliency as gs
from gpu_saliency.methods import METHODS
from tests.operations import (
    DEFAULT_MODEL,
    PAPER_MODEL,
    assert_same,
    color_results,
    superpixel_results,
)
from tests.scenes import awkward_images, letterboxed, noise, photo

AWKWARD = list(awkward_images().values())
sizes = st.lists(st.tuples(st.integers(1, 70), st.integers(1, 40)), min_size=1, max_size=3)


def compare(results, backend, images, **options):
    assert_same(results(backend, images, **options), results("numpy", images, **options))


@pytest.mark.parametrize("model", [DEFAULT_MODEL, PAPER_MODEL], ids=["default", "paper"])
def test_color_operations_on_a_mixed_batch(other_backend, model):
    images = [photo(3, 544, 40), *AWKWARD, photo(0, 531, 301), noise(20, 700)]
    compare(color_results, other_backend, images, model=model)


@pytest.mark.parametrize("bins", [2, 9, 10, 16])
def test_color_operations_inside_and_beyond_shared_memory(other_backend, bins):
    compare(color_results, other_backend, [photo(1, 133, 90), photo(2, 31, 30)], bins=bins)


@given(sizes)
def test_color_operations_at_any_size_and_offset(other_backend, sizes):
    compare(color_results, other_backend, [photo(i, *size) for i, size in enumerate(sizes)])


@pytest.mark.parametrize("size", [(65_535, 3), (3, 65_535)])
def test_color_operations_on_the_longest_sides(other_backend, size):
    compare(color_results, other_backend, [photo(1, *size)])


def test_superpixel_operations_on_a_mixed_batch(other_backend):
    barred = letterboxed(letterboxed(photo(4, 201, 130), 12, axis=1), 17)
    compare(superpixel_results, other_backend, [*AWKWARD, photo(0, 403, 299), barred])


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((300, 200), {"cells": 1, "pixels": 1024}),
        ((150, 110), {"cells": 37, "compactness": 1}),
        ((150, 110), {"cells": 500, "compactness": 100}),
        ((230, 170), {"cells": 1100, "pixels": 30_000}),
        ((10_000, 20), {}),
        ((2300, 9), {"cells": 2, "pixels": 4096}),
        ((2, 65_535), {"cells": 40}),
    ],
)
def test_superpixel_operations_at_the_limits(other_backend, size, options):
    compare(superpixel_results, other_backend, [photo(1, *size)], **options)


@given(sizes, st.integers(1, 40))
def test_superpixel_operations_at_any_size_and_offset(other_backend, sizes, cells):
    images = [photo(i, *size) for i, size in enumerate(sizes)]
    compare(superpixel_results, other_backend, images, pixels=1024, cells=cells)


@pytest.mark.unchecked
@pytest.mark.parametrize("method", METHODS)
def test_maps_of_twenty_photos(other_backend, method):
    images = np.stack([photo(index) for index in range(20 if method == "fusion" else 6)])
    found = gs.saliency(images, method, backend=other_backend)
    differences = np.abs(found - gs.saliency(images, method, backend="numpy"))
    assert differences.mean(axis=(1, 2)).max() <= 1 / 255
