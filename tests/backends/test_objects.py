"""`find_components` and `draw_masks` against scikit-image, and every backend against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, filters, measure

from gpu_saliency.backends import get_backend
from gpu_saliency.backends.cuda import objects
from gpu_saliency.backends.objects import MOST_COMPONENTS, Maps, MaskRule
from gpu_saliency.backends.tables import lay_out
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from tests.simulator import KernelError

RECORD = np.dtype(
    [("area", "u4"), ("box", "u2", 4), ("mass", "f4"), ("center", "f4", 2), ("spread", "f4", 2)]
)
PLAIN, SCATTERED = MaskRule(), MaskRule(scattered=True, highest_level=200)
sizes = st.lists(st.tuples(st.integers(1, 140), st.integers(1, 40)), min_size=1, max_size=3)


def clouds(width, height, seed=0):
    """A float32 map with components and holes of all sizes."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(3, height, width))
    blurred = [ndimage.gaussian_filter(n, s) * s for n, s in zip(noise, (0.3, 1.5, 6), strict=True)]
    field = np.tensordot(random.random(3) * (1, 2, 4), blurred, 1)
    return (1 / (1 + np.exp(random.normal() - 3 * field))).astype(np.float32)


def segment(name, planes, rule=PLAIN, ranks=None):
    """Return the levels, the records and the masks of some maps."""
    backend, layout = get_backend(name), lay_out(Images([plane[..., None] for plane in planes]))
    flat = np.concatenate([plane.ravel() for plane in planes])
    maps = Maps(backend.adopt(flat), backend.adopt(layout), layout)
    found, masks = backend.find_components(maps, rule), backend.draw_masks(maps, rule, ranks)
    return (
        to_host(found.levels),
        to_host(found.records).view(RECORD)[..., 0],
        maps.planes(to_host(masks)),
    )


def assert_same_components(found, expected):
    np.testing.assert_array_equal(found[0], expected[0], "levels", strict=True)
    for column in ("area", "box"):
        np.testing.assert_array_equal(found[1][column], expected[1][column], column)
    for column in ("mass", "center", "spread"):
        np.testing.assert_allclose(found[1][column], expected[1][column], 1e-5, err_msg=column)
    for mask, wanted in zip(found[2], expected[2], strict=True):
        np.testing.assert_array_equal(mask, wanted, strict=True)


def compare(backend, planes, *options):
    assert_same_components(segment(backend, planes, *options), segment("numpy", planes, *options))


@given(st.integers(2, 150), st.integers(2, 150), st.integers(0, 1000))
def test_components_are_the_masks_regions_by_scikit_image(width, height, seed):
    saliency = clouds(width, height, seed)
    _, [records], [mask] = segment("numpy", [saliency])
    regions = measure.regionprops(measure.label(mask, connectivity=1), np.rint(saliency * 255))
    best = sorted(regions, key=lambda region: -region.image_intensity.sum())[:MOST_COMPONENTS]
    assert records["area"].tolist() == [r.area for r in best] + [0] * (MOST_COMPONENTS - len(best))
    for record, region in zip(records, best, strict=False):
        assert record["box"][[1, 0, 3, 2]].tolist() == list(region.bbox)
        assert record["mass"] == pytest.approx(region.image_intensity.sum() / 255)
        assert record["center"][::-1] == pytest.approx(np.add(region.centroid, 0.5))
        assert record["spread"][::-1] == pytest.approx(np.sqrt(region.coords.var(axis=0) + 1 / 12))


@pytest.mark.parametrize("picture", [data.coins, data.camera, data.page])
def test_the_level_is_otsus(picture):
    grey = picture()
    [level], _, _ = segment("numpy", [grey])
    assert level - 1 == pytest.approx(filters.threshold_otsu(grey), abs=2)


@given(sizes, st.integers(0, 1000), st.sampled_from([PLAIN, SCATTERED]))
def test_parity_at_any_size_and_offset(other_backend, sizes, seed, rule):
    compare(
        other_backend, [clouds(*size, seed) for size in sizes], rule, [None, 0b1, 0b10110][seed % 3]
    )


def awkward_maps():
    y, x = np.mgrid[:41, :67]
    spiral = np.sin(np.hypot(x - 33, y - 20) - np.arctan2(y - 20, x - 33)) > 0
    combs = [(x % 2 == 0) | (y == row) for row in (0, 40)]
    patterns = [x < 0, x >= 0, (x + y) % 2 == 0, x % 2 == 0, x % 2 + y % 2 == 0, x == y, spiral]
    return [np.uint8(255) * pattern for pattern in (*patterns, *combs)] + [(x + y).astype(np.uint8)]


def test_parity_on_awkward_masks(other_backend):
    compare(other_backend, awkward_maps())


@pytest.mark.parametrize("size", [(400, 300), (64, 600), (65_535, 3), (2, 65_535)])
@pytest.mark.unchecked
def test_parity_on_large_maps(other_backend, size):
    compare(other_backend, [clouds(*size, seed) for seed in range(2)])


@pytest.mark.parametrize("group_words", [1, 4000])
def test_a_batch_goes_in_groups_whose_tables_hold_the_worst_masks(gpu, monkeypatch, group_words):
    monkeypatch.setattr(objects, "_GROUP_WORDS", group_words)
    grids = [np.indices(size, np.uint8) % 2 for size in [(4, 5), (9, 71), (30, 90), (3, 3), (9, 1)]]
    most_runs, most_components = ([255 - 255 * (x | y * dots) for y, x in grids] for dots in (0, 1))
    compare(gpu.name, most_runs + most_components)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("__syncthreads();  // the counts are whole", ""),
        ("atomicAdd(mask.areas + root, area)", "mask.areas[root] += area"),
    ],
    ids=["barrier", "atomic"],
)
def test_the_simulator_notices_a_race(simulate, right, wrong):
    simulate(edit=lambda source: source.replace(right, wrong), seed=2)
    with pytest.raises(KernelError, match="race"):
        compare("cuda", [clouds(90, 70)])


def test_uint8_and_float32_maps_agree_even_at_the_halves(backend):
    halves = (np.arange(255, dtype=np.float32) + 0.5) / 255
    for level in (100, 101):
        edges = np.stack([np.nextafter(halves, 0), halves, np.nextafter(halves, 1)])
        floats = np.pad(np.roll(edges, -70, axis=1), 5, constant_values=0)
        floats[8:] = 1
        rule, grey = MaskRule(highest_level=level), np.rint(floats * 255).astype(np.uint8)
        found = segment(backend, [floats], rule)
        assert found[0] == [level]
        assert_same_components(found, segment(backend, [grey], rule))


def test_values_outside_the_range_are_clipped(backend):
    clipped = np.clip(3 * clouds(130, 20) - 1, 0, 1)
    wild = np.select([clipped == 0, clipped == 1], [np.float32(-4), np.float32(np.inf)], clipped)
    wild[::2][clipped[::2] == 0] = np.nan
    assert_same_components(segment(backend, [wild]), segment(backend, [clipped]))


def test_the_best_components_are_kept_wherever_they_lie(backend):
    brightness = np.random.default_rng(0).permutation(np.arange(216, 256, dtype=np.uint8))
    dots = np.kron(brightness.reshape(5, 8), np.pad(np.ones((3, 3), np.uint8), 1))
    _, [records], [mask] = segment(backend, [dots])
    assert records["mass"] * 255 / 9 == pytest.approx(255 - np.arange(MOST_COMPONENTS))
    np.testing.assert_array_equal(mask, dots > 0)
