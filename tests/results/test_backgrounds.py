"""Cutouts over a colour, an image or a blur."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import gpu_saliency as gs
from tests import scenes
from tests.results.shapes import GREEN, NAVY, RED, WHITE, X, box, ellipse, paint

SHAPE = box(100, 50, 300, 200) & ~ellipse(200, 125, 30)


@pytest.fixture(scope="module")
def result():
    return gs.Result.from_map(paint(WHITE, (SHAPE, NAVY)), SHAPE)


def test_trimming_and_colours(result):
    np.testing.assert_array_equal(result.cutout(trim=True), result.cutout()[50:200, 100:300])
    for color in ("#1ebe3c", GREEN, np.array(GREEN)):
        laid = result.cutout(trim=True, background=color)
        np.testing.assert_array_equal(laid, paint(GREEN, (SHAPE, NAVY))[50:200, 100:300])
    assert gs.detect(scenes.plain()).cutout(trim=True).shape == (300, 400, 4)


def test_an_image_is_a_background_in_any_form(result, tmp_path):
    photo, path = scenes.photo(3, 800, 600), tmp_path / "beach.png"
    Image.fromarray(photo).save(path)
    for given in (photo, photo / 255, Image.fromarray(photo), path, str(path), path.read_bytes()):
        np.testing.assert_array_equal(result.cutout(background=given), paint(photo, (SHAPE, NAVY)))
    first = gs.Result.from_map(
        paint(WHITE, (SHAPE, NAVY)).transpose(2, 0, 1), SHAPE, channel_axis=0
    )
    laid = first.cutout(background=photo.transpose(2, 0, 1))
    np.testing.assert_array_equal(laid.transpose(1, 2, 0), paint(photo, (SHAPE, NAVY)))


def test_an_image_fills_the_cutout_without_being_stretched(result):
    stripes = np.zeros((60, 240, 4), np.uint8)
    stripes[:, :100], stripes[:, 140:] = (*RED, 255), (*GREEN, 255)
    row = result.cutout(background=stripes)[
        400
    ]  # It shows columns 80 to 160, at ten times the size.
    assert row[[0, 180, 220, 580, 620, 799]].tolist() == [
        list(color) for color in (RED, RED, WHITE, WHITE, GREEN, GREEN)
    ]


def test_a_blur_is_the_gaussian_of_the_background_alone():
    ground = paint(GREEN, (X % 160 < 80, WHITE))
    result = gs.Result.from_map(paint(ground, (SHAPE, NAVY)), SHAPE)
    weights = np.dstack([1.0 - SHAPE] * 3)
    sums, totals = (
        ndimage.gaussian_filter(one, (12, 12, 0)) for one in (ground * weights, weights)
    )
    laid = result.cutout(0.5, background="blur")
    assert np.abs(laid[~SHAPE] - sums[~SHAPE] / totals[~SHAPE]).max() < 8
    assert (laid[SHAPE] == NAVY).all()
    trimmed = result.cutout(0.5, trim=True, background="blur")
    np.testing.assert_array_equal(trimmed, laid[50:200, 100:300])


@pytest.mark.parametrize("shape", [(1, 1), (3, 500, 2), (40, 30, 4)])
def test_a_blur_of_any_image_is_rgb(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for level in (0, 1):
        result = gs.Result.from_map(image, np.full((2, 2), level))
        assert result.cutout(background="blur").shape == (*shape[:2], 3)


@pytest.mark.parametrize(
    "given",
    ["no such", "", "#0008", "rgb(300,0,0)", (1, 2), (0, 0, 256), (0.5, 0.5, 0.5), 7, b"no image"],
)
def test_bad_background(result, given):
    with pytest.raises((TypeError, ValueError), match="background"):
        result.cutout(background=given)
