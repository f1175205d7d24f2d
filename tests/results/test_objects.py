"""Objects, their own masks, and confidence."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data, measure

import gpu_saliency as gs
from benchmarks import confidence as fitting
from benchmarks import objects as benchmark
from benchmarks.accuracy import open_dataset
from benchmarks.background_scenes import iou
from gpu_saliency.backends import get_backend
from gpu_saliency.core.images import Images
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.methods import METHODS
from gpu_saliency.methods.confidence import Regression
from tests.scenes import letterboxed, noise, photo, plain, square_on_plain_ground, with_noise

DEFAULTS = ["fasa", "fusion", "ensemble"]
Y, X = np.mgrid[:300, :400]
DISCS = (120, 100), (280, 16), (350, 12)


@pytest.mark.parametrize("method", DEFAULTS)
@given(st.integers(0, 19), st.integers(40, 200), st.integers(40, 200))
def test_objects_are_the_parts_of_the_mask(method, index, width, height):
    result = gs.detect(photo(index, width, height), method)
    own = [result.object_mask(number) for number in range(len(result.objects))]
    assert (sum(own) <= result.mask()).all()
    labels = measure.label(result.mask(), connectivity=1)
    areas = np.bincount(labels.ravel(), result.mask().ravel())
    if (is_large := 50 * areas > areas.max()).sum() < 20:
        np.testing.assert_array_equal(sum(own), is_large[labels])
    for found, mask in zip(result.objects, own, strict=True):
        y, x = np.nonzero(mask)
        spread = 4 * np.sqrt(np.add([x.var(), y.var()], 1 / 12))
        assert found.area == len(x)
        assert found.box == (x.min(), y.min(), x.max() + 1, y.max() + 1)
        assert found.ellipse == pytest.approx((x.mean() + 0.5, y.mean() + 0.5, *spread), 1e-5)
        assert found.center == found.ellipse[:2]
        largest = max(other.area for other in result.objects)
        assert found.score == pytest.approx(result.map[mask].sum() / largest, abs=1 / 255)


def test_a_fragment_stays_in_the_mask_but_is_no_object():
    subject, second, fragment = (np.hypot(X - x, Y - 150) < r for x, r in DISCS)
    result = gs.Result.from_map(plain(), subject | second | fragment)
    assert [found.area for found in result.objects] == [subject.sum(), second.sum()]
    np.testing.assert_array_equal(result.mask(), subject | second | fragment)


def test_an_objects_mask_leaves_out_what_reaches_into_its_box():
    distance = np.hypot(X - 200, Y - 150)
    core, ring = distance < 50, (distance > 55) & (distance < 100)
    result = gs.Result.from_map(plain(), core | ring)
    np.testing.assert_array_equal(result.object_mask(0), ring)
    np.testing.assert_array_equal(result.object_mask(-1), core)
    with pytest.raises(IndexError, match="no object 2: this result has 2"):
        result.object_mask(2)

    result.map[ring] = 0
    np.testing.assert_array_equal(result.object_mask(1), core)
    result.map[:, 200:] = 0
    np.testing.assert_array_equal(result.object_mask(1), core & (X < 200))


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"semantic", "precise"}))
def test_findings_do_not_depend_on_the_maps_type_or_the_batch(method):
    images, options = [photo(i, 90, 70) for i in range(3)], (METHODS[method], get_backend())
    alone = [execute(Images([i]), *options, Want("float32", True)).findings[0] for i in images]
    assert all(row.objects and 0 < row.confidence <= 1 for row in alone)
    for maps in ("uint8", None):
        assert execute(Images(images), *options, Want(maps, True)).findings == alone


def test_objects_alone_take_under_a_kilobyte_off_the_gpu(gpu, monkeypatch):
    sizes, collect = [], gpu.collect

    def counted(images, batch, maps, tables):
        sizes.extend(array.nbytes for array in (maps, *tables) if array is not None)
        return collect(images, batch, maps, tables)

    monkeypatch.setattr(gpu, "collect", counted)
    outputs = execute(Images([photo(1, 60, 40)] * 2), METHODS["fasa"], gpu, Want(None, True))
    assert all(outputs.objects)
    assert 0 < sum(sizes) < 2 * 800


def test_fasas_paper_makes_a_rectangle_of_each_colour():
    image = plain(255)
    image[60:240, 100:300] = 200, 0, 0
    [found] = gs.detect(image, "fasa-paper").objects
    assert (found.box, found.area) == ((100, 60, 300, 240), 36_000)


def test_colours_above_fasas_object_threshold_are_always_marked():
    image = plain(255)
    image[100:200, 60:160], image[100:200, 240:340] = (200, 0, 0), (255, 225, 225)
    assert len(gs.detect(image, "fasa").objects) == 1
    faint = float(gs.saliency(image, "fasa")[150, 300])
    assert len(gs.detect(image, gs.Fasa(object_threshold=faint - 0.01)).objects) == 2


def spot(x, y, radius):
    sky = np.linspace((70, 130, 215), (185, 215, 245), 300)[:, None] + np.zeros((400, 1))
    sky[np.hypot(X - x, Y - y) <= radius] = 20
    return with_noise(sky, 2)


@pytest.mark.parametrize("method", DEFAULTS)
def test_confidence_is_high_for_a_subject_and_low_for_a_texture(method):
    subjects = [square_on_plain_ground(seed)[0] for seed in (0, 2, 3)] + [spot(320, 60, 20)]
    textures = [data.brick(), data.grass(), data.gravel(), with_noise(plain(128), 20)]
    textures += [noise(400, 300), noise(32, 32), letterboxed(np.dstack([data.grass()] * 3), 60)]
    assert min(result.confidence for result in gs.detect_all(subjects, method)) > 0.8
    assert max(result.confidence for result in gs.detect_all(textures, method)) < 0.4
    assert gs.detect(plain(), method).confidence == 0


def test_a_distant_bird_is_a_clear_subject():
    assert gs.detect(spot(300, 80, 3.5)).confidence > 0.8


def test_a_map_that_misses_the_subject_gets_no_confidence():
    image = spot(200, 150, 60)
    right, wrong = (np.hypot(X - x, Y - 150) <= 60 for x in (200, 330))
    assert gs.Result.from_map(image, right).confidence > 0.9
    assert gs.Result.from_map(image, wrong).confidence < 0.1
    assert gs.detect(image, lambda pixels: pixels[..., 2] < 100).confidence > 0.9


@pytest.mark.parametrize("index", [0, 1, 3, 8])
def test_confidence_does_not_depend_on_size(index):
    small = gs.Result.from_map(photo(index, 200, 150), gs.saliency(photo(index, 200, 150)))
    large = np.asarray(Image.fromarray(photo(index, 200, 150)).resize((1000, 750), 0))
    result = gs.Result.from_map(large, np.kron(small.map, np.ones((5, 5))))
    assert result.confidence == pytest.approx(small.confidence, abs=0.07)


def test_a_method_may_supply_its_own_confidence():
    class Sure(gs.Fasa):
        def estimate(self, backend, batch):
            own = backend.xp.full((len(batch), 1, 1), 0.125, np.float32)
            return dataclasses.replace(super().estimate(backend, batch), confidence=own)

    assert [r.confidence for r in gs.detect_all([photo(1), plain()], Sure())] == [0.125, 0]


def test_a_plain_ground_speaks_for_a_method_that_it_overrules():
    class Unsure(gs.Ensemble):
        def estimate(self, backend, batch):
            own = backend.xp.full((len(batch), 1, 1), 0.125, np.float32)
            return dataclasses.replace(super().estimate(backend, batch), confidence=own)

    assert gs.detect(photo(1), Unsure()).confidence == 0.125
    assert gs.detect(square_on_plain_ground(2)[0], Unsure()).confidence > 0.9


def test_a_confidence_of_three_quarters_keeps_many_photos_and_few_wrong_masks(shared_data):
    wrong = []
    datasets = [open_dataset(shared_data / name) for name in ("ecssd", "sod", "pascal")]
    for images, truths in (chunk for dataset in datasets for chunk in dataset.chunks()):
        for result, truth in zip(gs.detect_all(images), truths, strict=True):
            wrong += [iou(result.mask(), truth) < 0.5] if result.confidence >= 0.75 else []
    assert len(wrong) >= 0.35 * sum(len(dataset.masks.files) for dataset in datasets)
    assert np.mean(wrong) <= 0.12


def test_the_fit_finds_the_weights_that_made_its_cases():
    random, known = np.random.default_rng(0), Regression(-1, first=4, second=-2)
    measures = [{"first": a, "second": b} for a, b in random.random((8000, 2))]
    cases = [
        fitting.Case("any", "photo", False, random.random() < known.chance(one), 0, one)
        for one in measures
    ]
    found = fitting.fit(cases, ["first", "second"], fitting.KINDS)
    assert found.intercept == pytest.approx(known.intercept, abs=0.25)
    assert found.weights == pytest.approx(known.weights, abs=0.25)


def test_the_confidence_benchmark_refits_what_its_methods_allow(tmp_path, capsys):
    image = spot(300, 150, 60)
    for folder, picture in ("images", image), ("masks", image[..., 2] < 100):
        (tmp_path / folder).mkdir()
        Image.fromarray(picture).save(tmp_path / folder / "a.png")
    fitting.main([str(tmp_path), "--method", "ensemble"])
    printed = capsys.readouterr().out
    assert "| ensemble | even | 100.0% | 0.0% |" in printed
    assert "separation=" in printed
    assert "PATCHES" not in printed


def test_scores_on_real_photos(shared_data):
    dataset = open_dataset(shared_data / "ecssd")
    fasa, paper = (benchmark.quality(dataset, name, every=2) for name in ("fasa", "fasa-paper"))
    assert fasa["First box"] >= paper["First box"]
