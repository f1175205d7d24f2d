"""Crops that follow a network's attention."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpu_saliency as gs
from gpu_saliency.core.samples import Sample
from gpu_saliency.engine.execution import Findings


def result_with(boxes, focus, turned=False):
    """Make a 400x100 result whose attention is even, but three times as high around `focus`."""
    saliency_map = np.zeros((100, 400), np.float32)
    for x0, y0, x1, y1 in boxes:
        saliency_map[y0:y1, x0:x1] = 1
    y, x = np.mgrid[2:100:5, 2:400:5].reshape(2, -1)
    attention = np.array([x, y, 1 + 2 * (abs(x - focus) < 12)], np.float32)
    if turned:
        saliency_map, attention = saliency_map.T.copy(), attention[[1, 0, 2]]
    image = np.zeros((*saliency_map.shape, 3), np.uint8)
    objects = gs.Result.from_map(image, saliency_map).objects
    sample = Sample(None, image, saliency_map.shape[::-1])
    return gs.Result(sample, Findings(saliency_map, objects, attention=attention))


@given(st.integers(45, 355), st.booleans())
def test_a_window_that_is_too_small_holds_the_attended_part(focus, turned):
    start, end = result_with([(30, 20, 370, 80)], focus, turned).crop_box(1)[turned::2]
    assert 28 <= start <= focus - 12 <= focus + 12 <= end <= 372
    assert end - start == 100


def test_one_whole_object_comes_before_halves_of_two():
    x0, _, x1, _ = result_with([(100, 20, 195, 80), (205, 20, 300, 80)], 200).crop_box(1)
    assert (x0 <= 100 and x1 >= 195) or (x0 <= 205 and x1 >= 300)


@pytest.mark.parametrize("focus", [150, 215])
def test_a_subject_that_fits_stays_centred(focus):
    assert result_with([(140, 20, 220, 80)], focus).crop_box(1) == (130, 0, 230, 100)


def test_a_selection_is_cropped_by_its_own_attention():
    result = result_with([(0, 20, 150, 80), (220, 10, 400, 90)], 240)
    assert result.select(0).crop_box(1)[0] < 228
    assert result.select(1).crop_box(1)[2] <= 152
