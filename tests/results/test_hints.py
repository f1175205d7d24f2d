"""`box=` for the methods that take no prompts, and `Result.select`."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, measure

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.core import instances
from gpu_saliency.core.hints import Hints
from gpu_saliency.results.result import results_of

LARGE, SMALL = (20, 30, 80, 90), (110, 50, 140, 80)


def marked(*boxes):
    mask = np.zeros((120, 160), bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    return mask


def two_squares():
    image = np.full((120, 160, 3), 230, np.uint8)
    image[marked(LARGE)], image[marked(SMALL)] = (200, 0, 0), (0, 60, 200)
    return image


def darkness(image):
    return 1 - image.mean(axis=2) / 255


@pytest.mark.parametrize("method", ["ensemble", "fasa", "fusion", "semantic", darkness])
def test_a_box_chooses_the_subject(method):
    result = gs.detect(two_squares(), method, box=(104, 44, 146, 86))
    assert (result.mask() != marked(SMALL)).sum() < 0.1 * marked(SMALL).sum()
    assert not result.map[~marked((104, 44, 146, 86))].any()
    [found] = result.objects
    assert found.area == result.mask().sum() == result.object_mask(0).sum()


def test_a_box_gives_the_same_on_every_backend(backend):
    result = gs.detect(two_squares(), box=np.array([104, 44, 146, 86]), backend=backend)
    assert [found.box for found in result.objects] == [SMALL]


def test_a_box_is_in_the_pixels_of_the_input_whatever_max_size_is():
    result = gs.detect(two_squares(), box=(104, 44, 146, 86), max_size=80)
    assert np.allclose(result.objects[0].box, np.divide(SMALL, 2), atol=1)


def test_each_of_several_boxes_gives_an_object_and_a_bad_one_fails_only_its_image():
    sample = gs.detect(two_squares()).sample
    blank = (0, 100, 40, 120)
    boxes = [((104, 44, 146, 86), blank, (12, 22, 88, 98)), ((0, 0, 500, 10),), ()]
    samples = [dataclasses.replace(sample, hints=Hints(each)) for each in boxes]
    several, bad, plain = results_of(samples, gs.Ensemble(), get_backend("numpy"), "uint8")
    assert [(one.box_index, one.found.box) for one in several.instances] == [(0, SMALL), (2, LARGE)]
    assert np.array_equal(several.mask(), marked(LARGE, SMALL))
    assert "outside" in str(bad.error)
    assert [found.box for found in plain.objects] == [LARGE, SMALL]


@pytest.mark.parametrize(
    ("hints", "error", "message"),
    [
        ({"box": (0, 0, 200, 50)}, ValueError, "outside the image, which is 160 wide and 120 high"),
        ({"box": (160, 0, 160.5, 50)}, ValueError, "outside the image"),
        ({"box": (50, 50, 20, 70)}, ValueError, "x0 < x1"),
        ({"box": (0, 0, 5)}, ValueError, "four numbers"),
        ({"box": ()}, ValueError, "four numbers"),
        ({"box": (0, 0, 5, np.nan)}, ValueError, "four numbers"),
        ({"box": "0,0,5,5"}, TypeError, "four numbers"),
        ({"points": (5, 5)}, ValueError, r"list of \(x, y\)"),
        ({"points": [(5, 5), (1,)]}, ValueError, r"list of \(x, y\)"),
        ({"points": [(5, 5)]}, ValueError, "precise"),
        ({"background_points": [(5, 5)]}, ValueError, "precise"),
    ],
)
def test_a_bad_hint_is_refused_with_its_cause(hints, error, message):
    with pytest.raises(error, match=message):
        gs.detect(two_squares(), **hints)


@pytest.mark.parametrize("method", ["ensemble", "fasa", "fasa-paper", "semantic"])
def test_a_selection_has_the_masks_of_its_objects_alone(method):
    result = gs.detect(data.astronaut()[::2, ::2], method)
    before, last = result.map.copy(), len(result.objects) - 1
    both = result.select([last, 0])
    assert both.objects == tuple(dict.fromkeys([result.objects[last], result.objects[0]]))
    assert np.array_equal(both.mask(), result.object_mask(0) | result.object_mask(last))
    assert np.array_equal(both.select(0).mask(), result.object_mask(last))
    assert not both.map[~both.mask()].any()
    assert np.array_equal(result.map, before)


def test_pictures_of_a_selection_show_only_it():
    result = gs.detect(two_squares())
    small = result.select(np.int64(-1))
    assert np.array_equal(small.alpha() > 0.5, marked(SMALL))
    assert small.crop_box(1, margin=0) == SMALL
    nothing = result.select([])
    assert (nothing.objects, nothing.confidence, nothing.mask().any()) == ((), 0, False)
    with pytest.raises(IndexError, match="no object 2: this result has 2"):
        result.select([0, 2])
    with pytest.raises(TypeError, match="positions"):
        result.select([False, True])


@given(st.integers(0, 2**32 - 1))
def test_instances_are_measured_as_scikit_image_measures_them(seed):
    random = np.random.default_rng(seed)
    saliency_map = random.random((30, 40), np.float32)
    mask = ndimage.gaussian_filter(random.standard_normal((20, 25)), 2) > 0
    mask[10, 10] = True
    [one] = instances.measure([instances.Patch(mask, 7, 3)], saliency_map)
    whole = np.pad(mask, ((3, 7), (7, 8)))
    [expected] = measure.regionprops(whole.astype(int), saliency_map)
    top, left, bottom, right = expected.bbox
    assert (one.found.box, one.found.area) == ((left, top, right, bottom), expected.area)
    assert np.allclose(one.found.center, np.add(expected.centroid[::-1], 0.5))
    assert one.found.score == pytest.approx(expected.intensity_mean, abs=1e-5)
    assert np.array_equal(instances.union([one], whole.shape), whole)
    assert np.array_equal(instances.conformed(saliency_map, whole) >= 0.5, whole)


def test_a_point_just_inside_the_far_edge_stays_inside_at_any_scale():
    for width in range(1, 300):
        hints = Hints(points=((np.nextafter(width, 0), 0),)).scaled((width, 1), (96, 96))
        assert 95 < hints.points[0][0] < 96
