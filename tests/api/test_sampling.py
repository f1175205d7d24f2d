"""Points and windows against the distributions that they are meant to have."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

from gpu_saliency.api.sampling import sample_crops, sample_points

MAPS = np.random.default_rng(0).random((3, 6, 9), np.float32) * [[[1]], [[0.01]], [[200]]]
MAPS[:, 2:4, :5] = 0


def assert_drawn_from(places, weights):
    counts = np.zeros(weights.shape)
    np.add.at(counts, (places[:, 1], places[:, 0]), 1)
    possible = weights > 0
    assert not counts[~possible].any()
    expected = weights[possible] / weights.sum(dtype=float) * len(places)
    assert stats.chisquare(counts[possible], expected).pvalue > 0.001


@pytest.mark.parametrize("power", [0, 0.5, 1, 2])
def test_each_map_of_a_batch_is_its_points_distribution(power):
    for points, weights in zip(sample_points(MAPS, 30_000, power=power, seed=1), MAPS, strict=True):
        assert_drawn_from(points, weights**power)


def test_few_draws_from_a_large_map_are_the_first_of_many():
    saliency_map = np.random.default_rng(0).random((300, 500), np.float32) ** 8
    saliency_map[100:200] = 0
    few, many = (sample_points(saliency_map, count, seed=0) for count in (50, 1000))
    np.testing.assert_array_equal(few, many[:50])
    assert saliency_map[many[:, 1], many[:, 0]].mean() == pytest.approx(9 / 17, abs=0.03)


def test_an_infinite_power_draws_evenly_from_the_plateau():
    saliency = np.full((8, 8), 254, np.uint8)
    saliency[2:5, 3:7] = 255
    assert_drawn_from(sample_points(saliency, 5000, power=math.inf, seed=1), saliency == 255)


def test_an_empty_map_gives_every_point_and_window_the_same_chance():
    maps = np.stack([MAPS[0], np.zeros((6, 9))])
    assert_drawn_from(sample_points(maps, 10_000, seed=1)[1], np.ones((6, 9)))
    assert_drawn_from(sample_crops(maps, (4, 3), 10_000, seed=1)[1], np.ones((4, 6)))


@pytest.mark.parametrize(("jitter", "before"), [(0, [2]), (0.5, [1, 2, 3]), (1, range(5))])
def test_windows_spread_evenly_around_their_points(jitter, before):
    expected = np.zeros((2, 5))
    for (y, x), weight in np.ndenumerate(MAPS[0]):
        rows, columns = (
            {np.clip(at - n, 0, last) for n in before} for at, last in ((y, 1), (x, 4))
        )
        expected[np.ix_(list(rows), list(columns))] += weight / len(rows) / len(columns)
    assert_drawn_from(sample_crops(MAPS[0], 5, 20_000, jitter=jitter, seed=1), expected)


def test_random_sizes_have_even_areas_and_even_log_ratios():
    boxes = sample_crops(np.ones((900, 900)), count=2000, scale=(0.1, 0.4), ratio=(0.5, 2), seed=1)
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    assert stats.kstest(width * height / 900**2, "uniform", (0.1, 0.3)).pvalue > 0.001
    assert stats.kstest(np.log2(width / height), "uniform", (-1, 2)).pvalue > 0.001


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=9)), st.floats(0, 1))
def test_a_window_lies_inside_its_map_and_holds_something_salient(maps, jitter):
    drawn = sample_crops(maps[:, None], count=8, jitter=jitter, seed=0)
    for mask, boxes in zip(maps, drawn, strict=True):
        for x0, y0, x1, y1 in boxes:
            assert 0 <= x0 < x1 <= mask.shape[1]
            assert 0 <= y0 < y1 <= mask.shape[0]
            assert mask[y0:y1, x0:x1].any() == mask.any()


@pytest.mark.parametrize("sample", [sample_points, sample_crops])
def test_seeds_and_shapes(sample):
    before, drawn = MAPS.copy(), sample(MAPS, count=20, power=2, seed=5)
    assert (drawn.shape[:2], drawn.dtype) == ((3, 20), np.int64)
    np.testing.assert_array_equal(sample(MAPS[:, None], count=20, power=2, seed=5), drawn)
    np.testing.assert_array_equal(sample(MAPS[..., None], count=20, power=2, seed=5), drawn)
    np.testing.assert_array_equal(sample(MAPS[0, ..., None], seed=5), sample(MAPS[0], seed=5))
    np.testing.assert_array_equal(MAPS, before)
    random = np.random.default_rng(5)
    np.testing.assert_array_equal(sample(MAPS, count=20, power=2, seed=random), drawn)
    assert not np.array_equal(sample(MAPS, count=20, power=2, seed=random), drawn)
    assert sample(MAPS[:0], count=4).shape[:2] == (0, 4)
    assert sample(MAPS, count=0).shape[:2] == (3, 0)


def test_a_list_may_hold_maps_of_different_sizes():
    maps = [np.eye(1, 7, 5), np.eye(4, 1, -3)]
    assert sample_points(maps, 2).tolist() == [[[5, 0]] * 2, [[0, 3]] * 2]


@pytest.mark.parametrize("sample", [sample_points, sample_crops])
def test_cupy_gets_numpys_draws_on_its_own_device_with_one_wait(simulate, sample):
    cupy = simulate()
    with cupy.cuda.Device(1):
        maps = cupy.asarray(MAPS)
    cupy.syncs.clear()
    drawn = sample(maps, count=50, seed=3)
    assert (drawn.device.id, len(cupy.syncs)) == (1, 1)
    np.testing.assert_array_equal(drawn.get(), sample(MAPS, count=50, seed=3))


@pytest.mark.parametrize("sample", [sample_points, sample_crops])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
def test_torch_gets_numpys_draws_on_its_own_device(sample, dtype):
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    maps = torch.tensor(MAPS, device=device).to(getattr(torch, dtype))
    drawn = sample(maps.requires_grad_(dtype == "float32")[:, None], count=50, seed=3)
    assert (drawn.device, drawn.dtype) == (maps.device, torch.int64)
    assert drawn.tolist() == sample(maps.float().numpy(force=True), count=50, seed=3).tolist()


@pytest.mark.parametrize(
    ("maps", "options", "message"),
    [
        (-MAPS, {}, "negative"),
        (MAPS * np.nan, {}, "NaN"),
        (np.ones((2, 3, 4, 5)), {}, r"not \(2, 3, 4, 5\)"),
        (np.ones((0, 5)), {}, r"not \(0, 5\)"),
        ("map.png", {}, "not str"),
        ([], {}, "one or more"),
        (MAPS, {"size": (10, 2)}, "10x2 does not fit a map of 9x6"),
        (MAPS, {"size": 2.5}, "whole number"),
        (MAPS, {"size": (1, 2, 3)}, "two numbers"),
        (MAPS, {"scale": (0.5, 0.2)}, "scale goes from"),
        (MAPS, {"jitter": 2}, "jitter"),
        (MAPS, {"power": -1}, "power"),
        (MAPS, {"count": -1}, "count"),
    ],
)
def test_bad_input_is_named(maps, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sample_crops(maps, **options)
