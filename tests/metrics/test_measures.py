"""The measures, against PySODMetrics, scikit-learn and answers worked out on paper."""

import dataclasses
import importlib
import io
import os
import subprocess
import sys
import tracemalloc
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial import distance
from skimage import data

import gpu_saliency as gs
from gpu_saliency import metrics

quickly = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def reference_package(name):
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


@pytest.fixture(scope="module")
def pysodmetrics():
    return reference_package("py_sod_metrics")


def assert_agrees(pysodmetrics, maps, masks):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This class will be removed")
        f = pysodmetrics.Fmeasure()
    rates = pysodmetrics.FmeasureV2(
        {
            "precision": pysodmetrics.PrecisionHandler(with_dynamic=False, with_adaptive=True),
            "recall": pysodmetrics.RecallHandler(with_dynamic=False, with_adaptive=True),
            "fpr": pysodmetrics.FPRHandler(with_dynamic=True, with_adaptive=False),
        }
    )
    theirs = {}
    others = pysodmetrics.MAE(), pysodmetrics.Smeasure(), pysodmetrics.WeightedFmeasure()
    for measure in (f, rates, e := pysodmetrics.Emeasure(), *others):
        for saliency, mask in zip(maps, masks, strict=True):
            measure.step(saliency if saliency.dtype == np.uint8 else saliency * 255.0, mask)
        theirs |= measure.get_results()
    precision, recall = theirs["pr"]["p"][::-1], theirs["pr"]["r"][::-1]
    e_curve = np.minimum(e.changeable_ems, 1).mean(axis=0)
    expected = {
        "count": len(maps),
        "mae": theirs["mae"],
        "max_f": theirs["fm"]["curve"].max(),
        "pooled_max_f": (1.3 * precision * recall / (0.3 * precision + recall + 1e-30)).max(),
        "adaptive_f": theirs["fm"]["adp"],
        "adaptive_precision": theirs["precision"]["adaptive"],
        "adaptive_recall": theirs["recall"]["adaptive"],
        "s_measure": theirs["sm"],
        "weighted_f": theirs["wfm"],
        "e_measure": e_curve.mean(),
        "max_e_measure": e_curve.max(),
        "adaptive_e_measure": np.minimum(e.adaptive_ems, 1).mean(),
        "precision_curve": precision,
        "recall_curve": recall,
        "f_curve": theirs["fm"]["curve"][::-1],
        "false_positive_curve": theirs["fpr"]["dynamic"][::-1],
    }
    ours = metrics.evaluate(maps, masks)
    for name, value in expected.items():
        assert getattr(ours, name) == pytest.approx(value, abs=1e-6), name


def scene(seed, height=40, width=56):
    """A noisy map, and a mask that it half matches."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(height, width)), 3)
    mask = field > np.quantile(field, rng.uniform(0.4, 0.95))
    field += rng.normal(size=field.shape) * field.std() * rng.uniform(0, 2)
    low, high = sorted(rng.choice(256, 2, replace=False))
    saliency = np.interp(field, (field.min(), field.max()), (low, high))
    return saliency.astype(np.uint8), mask * np.uint8(255)


@quickly
@given(st.integers(0, 2**32), st.integers(8, 50), st.integers(8, 50), st.booleans())
def test_agrees_with_pysodmetrics_on_one_image(pysodmetrics, seed, height, width, as_float):
    saliency, mask = scene(seed, height, width)
    # PySODMetrics gives NaN when the centroid is in the last row or column.
    mask[-1], mask[:, -1] = 0, 0
    if as_float:
        saliency = (saliency + np.random.default_rng(seed).random(mask.shape)) / 256
    assert_agrees(pysodmetrics, [saliency], [mask])


@pytest.mark.parametrize("density", [0.0002, 0.02, 0.3])
def test_agrees_in_strips_and_far_from_scattered_objects(pysodmetrics, monkeypatch, density):
    monkeypatch.setattr("gpu_saliency.metrics.arrays._STRIP_PIXELS", 5000)
    rng = np.random.default_rng(0)
    mask = np.zeros((260, 300), np.uint8)
    mask[20:140, :150] = (rng.random((120, 150)) < density) * 255
    saliency = np.maximum(mask // 2, rng.integers(0, 256, mask.shape, np.uint8))
    assert_agrees(pysodmetrics, [saliency, saliency.T / 255], [mask, mask.T])


@pytest.mark.parametrize("mask_level", [0, 255, None])
@pytest.mark.parametrize("map_level", [0, 77, 255, None])
def test_agrees_on_empty_full_and_constant_inputs(pysodmetrics, map_level, mask_level):
    saliency, mask = scene(1)
    saliency = saliency if map_level is None else np.full_like(saliency, map_level)
    mask = mask if mask_level is None else np.full_like(mask, mask_level)
    assert_agrees(pysodmetrics, [saliency], [mask])


def test_agrees_on_a_set_with_a_dim_map_and_a_mask_of_many_levels(pysodmetrics):
    maps, masks = map(list, zip(*(scene(seed, 30 + seed) for seed in range(6)), strict=True))
    masks[0][:], masks[1][:] = 0, 255
    maps[2] = (maps[2] * 0.4).astype(np.uint8)
    masks[3] = ndimage.gaussian_filter(masks[3], 2)
    assert_agrees(pysodmetrics, maps, masks)


@pytest.mark.parametrize("method", ["fasa", "fusion"])
def test_agrees_on_real_maps(pysodmetrics, shared_data, method):
    maps, masks = [], []
    for name in ("ecssd", "sod"):
        for path in sorted((shared_data / name / "images").iterdir())[:5]:
            with Image.open(path) as image:
                maps.append(gs.saliency(np.asarray(image), method, backend="numpy", dtype="uint8"))
            with Image.open(shared_data / name / "masks" / f"{path.stem}.png") as mask:
                masks.append(np.array(mask.convert("L")))
    masks[0][:], masks[1][:] = 0, 255
    assert_agrees(pysodmetrics, maps, masks)


def test_auc_is_the_mean_of_scikit_learns_over_masks_with_both_classes():
    roc_auc_score = reference_package("sklearn.metrics").roc_auc_score
    maps, masks = zip(*map(scene, range(4)), strict=True)
    expected = [roc_auc_score(masks[i].ravel() > 0, maps[i].ravel()) for i in (2, 3)]
    masks[0][:], masks[1][:] = 0, 255
    assert metrics.evaluate(maps, masks).auc == pytest.approx(np.mean(expected), abs=1e-4)
    assert metrics.evaluate(maps[:2], masks[:2]).auc is None


@quickly
@given(st.integers(0, 2**32), st.integers(8, 120), st.integers(8, 30))
def test_boundary_f_and_the_e_measure_follow_their_definitions(seed, height, width):
    saliency, mask = scene(seed, height, width)
    found, truth = saliency >= (int(saliency.min()) + int(saliency.max())) / 2, mask > 0
    interiors = (ndimage.binary_erosion(one, border_value=1) for one in (found, truth))
    outlines = map(np.argwhere, np.not_equal([found, truth], [*interiors]))
    close = distance.cdist(*outlines) <= 2
    precision, recall = close.any(axis=1).mean(), close.any(axis=0).mean()
    with mock.patch("gpu_saliency.metrics.arrays._STRIP_PIXELS", 1):
        score = metrics.boundary_f(saliency, mask)
    assert score == pytest.approx(2 * precision * recall / (precision + recall or 1))

    one, other = found - found.mean(), truth - truth.mean()
    enhanced = (1 + 2 * one * other / (one**2 + other**2)) ** 2 / 4
    adaptive = metrics.evaluate([found], [mask]).adaptive_e_measure
    assert adaptive == pytest.approx(min(enhanced.sum() / (mask.size - 1), 1))


def test_boundary_f_of_empty_masks_and_of_an_ignored_rim():
    empty, square = np.zeros((40, 40), bool), np.pad(np.ones((20, 20), bool), 10)
    pairs = [(empty, empty), (empty, square), (square, empty)]
    assert [metrics.boundary_f(*pair) for pair in pairs] == [1, 0, 0]
    wider = np.pad(np.ones((28, 28), bool), 6)
    rim = np.pad(np.ones((30, 30), bool), 5) & ~square
    assert metrics.boundary_f(wider, square) == 0
    assert metrics.boundary_f(wider, np.ma.MaskedArray(square, rim)) == 1


def test_each_measure_alone_equals_evaluate():
    saliency, mask = scene(2)
    scores = metrics.evaluate([saliency], [mask])
    names = "mae", "max_f", "adaptive_f", "auc", "s_measure", "weighted_f"
    for name in (*names, "e_measure", "boundary_f"):
        assert getattr(metrics, name)(saliency, mask) == getattr(scores, name)
    np.testing.assert_array_equal(
        metrics.precision_recall(saliency, mask), [scores.precision_curve, scores.recall_curve]
    )


def test_quick_leaves_out_only_the_slow_measures():
    maps, masks = zip(*map(scene, range(3)), strict=True)
    slow = dataclasses.replace(metrics.evaluate(maps, masks), s_measure=None, weighted_f=None)
    assert metrics.evaluate(iter(maps), iter(masks), quick=True) == slow


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a / 255,
        lambda a: a * np.uint16(257),
        lambda a: (a * np.uint16(257)).astype(">u2"),
        lambda a: np.dstack([a, a, a]),
        lambda a: np.dstack([a, a, a, np.full_like(a, 255)]),
        lambda a: a[..., None],
        np.asfortranarray,
        Image.fromarray,
    ],
)
def test_the_form_of_a_map_or_mask_does_not_matter(convert):
    saliency, mask = scene(3)
    expected = metrics.evaluate([saliency], [mask])
    assert metrics.evaluate([convert(saliency)], [convert(mask)]) == expected


def test_tensors_are_scored():
    torch = pytest.importorskip("torch")
    maps, masks = map(np.stack, zip(*map(scene, range(2)), strict=True))
    tensors = torch.from_numpy(maps), torch.from_numpy(masks)
    assert metrics.evaluate(*tensors) == metrics.evaluate(maps, masks)
    assert metrics.evaluate(*(one[:, None] for one in tensors)) == metrics.evaluate(maps, masks)
    logits = torch.zeros(2, 1, *masks.shape[1:], dtype=torch.bfloat16, requires_grad=True)
    assert metrics.evaluate(list(logits.sigmoid()), tensors[1][:, None]).mae == 0.5


def test_paths_and_results_are_scored(tmp_path):
    mask = np.zeros((60, 80), bool)
    mask[20:40, 30:60] = True
    image = np.where(mask[..., None], *np.uint8([[200, 0, 0], [230, 230, 230]]))
    result = gs.detect(image, "fasa", backend="numpy")
    expected = metrics.evaluate([result.map], [mask], objects=[result.objects])
    for name, pixels in (("maps/1.tif", result.map), ("masks/1.png", mask)):
        (tmp_path / name).parent.mkdir()
        Image.fromarray(pixels).save(tmp_path / name)
    assert metrics.evaluate([result], [tmp_path / "masks/1.png"]) == expected
    assert expected.detection_rate[0] == 1
    without_boxes = dataclasses.replace(expected, detection_rate=None)
    assert metrics.evaluate([str(tmp_path / "maps/1.tif")], [mask]) == without_boxes
    assert metrics.evaluate(tmp_path / "maps", str(tmp_path / "masks")) == without_boxes

    small = gs.detect(image, "fasa", backend="numpy", max_size=40)
    with pytest.raises(ValueError, match="resize=True"):
        metrics.evaluate([small], [mask])
    resized = metrics.evaluate([small], [mask], resize=True)
    assert (resized.max_f > 0.9, resized.detection_rate[0]) == (True, 1)
    with pytest.raises(gs.ImageError, match="empty"):
        metrics.evaluate(gs.detect_all([b""], errors="yield"), [mask])


def test_ignored_pixels_do_not_count():
    saliency, mask = scene(4)
    saliency[0, :2] = 0, 255
    ignored = np.zeros(mask.shape, bool)
    ignored[:, 40:] = True
    whole = metrics.evaluate([saliency], [np.ma.MaskedArray(mask, ignored)])
    part = metrics.evaluate([saliency[:, :40]], [mask[:, :40]])
    assert whole.f_curve == part.f_curve
    assert (whole.mae, whole.s_measure) == pytest.approx((part.mae, part.s_measure))
    assert whole.weighted_f == pytest.approx(part.weighted_f, abs=0.005)  # Its blur sees further.


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_memory_is_a_few_bytes_a_pixel(dtype):
    saliency, mask = (np.kron(one, np.ones((30, 30), np.uint8)) for one in scene(5))
    saliency = saliency if dtype == np.uint8 else saliency / dtype(255)
    metrics.mask_boxes(np.eye(2))
    tracemalloc.start()
    metrics.evaluate([saliency], [mask], objects=[[]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * mask.size


@quickly
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 6))
def test_tiny_images_score_within_bounds_and_a_mask_matches_itself(seed, height, width):
    rng = np.random.default_rng(seed)
    mask = rng.random((height, width)) < 0.4
    scores = metrics.evaluate([rng.random(mask.shape)], [mask]).summary()
    assert all(0 <= value <= 1 + 1e-12 for value in scores.values() if value is not None)
    perfect = metrics.evaluate([mask], [mask])
    assert (perfect.mae, perfect.s_measure) == pytest.approx((0, 1))
    assert (perfect.max_f, perfect.weighted_f) == pytest.approx((float(mask.any()),) * 2)


@pytest.mark.parametrize(
    ("maps", "masks", "message"),
    [
        ([], [], "no maps"),
        ([np.eye(3)] * 2, [np.eye(3)], "too few masks: they end after 1"),
        ([np.eye(3)], [np.eye(3)] * 2, "too few maps"),
        ([np.eye(3), np.eye(3, 4)], [np.eye(3)] * 2, "Image 1: The map is 4x3 but its mask is 3x3"),
        (np.eye(3), np.eye(3), r"evaluate\(\[map\], \[mask\]\)"),
        ([np.eye(3) * 255], [np.eye(3)], "divide by 255"),
        ([np.eye(3) * np.nan], [np.eye(3)], "NaN"),
        ([np.eye(3)], [np.eye(3) * np.nan], "NaN"),
        ([np.eye(3, dtype=int)], [np.eye(3)], "astype"),
        ([np.zeros((2, 8, 8))], [np.eye(8)], "shape"),
        (["map.png"], [np.eye(3)], r"Image 0 \('map.png'\): cannot open"),
        ([object()], [np.eye(3)], "array of numbers"),
        ([data.chelsea()], [data.chelsea()[..., 0] > 99], "in colour"),
        ("map.png", [np.eye(3)], "or two folders"),
    ],
)
def test_bad_input_is_named(maps, masks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        metrics.evaluate(maps, masks)


def test_detection_rate_counts_objects_found_by_the_first_boxes():
    two = np.zeros((100, 100), bool)
    two[10:30, 10:30] = two[50:90, 50:90] = two[0, 99] = True
    one = np.zeros((100, 100), bool)
    one[:10, :20] = True
    masks = [two, one, one, one, np.zeros((9, 9), bool)]
    objects = [
        [(50, 50, 90, 90), (0, 0, 100, 100), (11, 11, 31, 31)],
        [(0, 0, 10, 10)],  # Exactly half.
        [(0, 0, 9, 10)],
        [],
        [(0, 0, 5, 5)],
    ]
    assert metrics.mask_boxes(two) == [(10, 10, 30, 30), (50, 50, 90, 90)]
    assert metrics.detection_rate(objects, masks) == 2 / 5
    assert metrics.detection_rate(objects, masks, boxes=3) == 3 / 5
    scores = metrics.evaluate(masks, masks, objects=objects, quick=True)
    assert scores.detection_rate == (0.4, 0.4, *[0.6] * 8)
    with pytest.raises(ValueError, match="sequence of"):
        metrics.detection_rate([(0, 0, 10, 10)], [one])


def test_plot_keeps_names_as_text():
    pytest.importorskip("matplotlib")
    scores = metrics.evaluate([data.horse()], [data.horse()], objects=[[]], quick=True)
    figure = metrics.plot_curves({r"_a $\oops$": scores, "b": scores})
    figure.savefig(io.BytesIO(), dpi=30)
    assert [len(panel.lines) for panel in figure.axes] == [2, 2, 2, 2]
    assert figure.legends[0].get_texts()[0].get_text().startswith(r"_a $\oops$")


def test_metrics_load_on_first_use():
    code = (
        "import sys, gpu_saliency as gs; assert 'gpu_saliency.metrics' not in sys.modules; "
        "gs.metrics.evaluate"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
