"""What the real model makes of pictures. Only CI downloads it for these."""

import os

import numpy as np
import pytest
from skimage import data

import gpu_saliency as gs
from gpu_saliency.methods.networks import weights
from tests.methods.test_scenes import missed_squares
from tests.scenes import awkward_images, letterboxed, noise, photo

pytestmark = pytest.mark.pytorch


@pytest.fixture(autouse=True)
def _model():
    if not (
        os.environ.get("CI") or weights.downloaded(weights.DINOV2.default_model, weights.DINOV2)
    ):
        pytest.skip("needs the model, which any call of semantic downloads")


def test_a_cat_that_fills_the_frame_keeps_its_face():
    assert gs.detect(data.chelsea(), "semantic").mask()[60:280, 110:360].mean() > 0.9


def test_a_wide_crop_of_a_portrait_keeps_the_head():
    _, y0, _, y1 = gs.detect(data.astronaut(), "semantic").crop_box(16 / 9)
    forehead, chin = 65, 175
    assert y0 <= forehead
    assert y1 >= chin


def test_confidence_tells_subjects_from_textures_at_any_size():
    textures = [noise(400, 300), data.brick(), data.grass()]
    subjects = [photo(1, 160, 120), photo(1, 1200, 900), photo(8)]
    assert max(result.confidence for result in gs.detect_all(textures, "semantic")) < 0.2
    assert min(result.confidence for result in gs.detect_all(subjects, "semantic")) > 0.8


def test_squares_on_plain_backgrounds_are_found():
    assert missed_squares("semantic", "auto", range(6)) == []


def test_awkward_images_give_finite_maps():
    images = [awkward_images()[name] for name in ("1x1", "1x400", "3x3", "stripes", "black")]
    for result in gs.detect_all(images, "semantic"):
        assert 0 <= result.map.min() <= result.map.max() <= 1


def test_neither_bars_nor_the_batch_change_a_map():
    barred, _ = gs.saliency([letterboxed(photo(1), 36), photo(2, 50, 70)], "semantic")
    alone = gs.saliency(photo(1)[2:-2], "semantic")
    assert np.abs(barred - np.pad(alone, ((38, 38), (0, 0)))).mean() <= 1 / 255
