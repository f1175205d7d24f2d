"""Mattes and cutouts, against pictures that were mixed with a known opacity."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

import gpu_saliency as gs
from gpu_saliency.results import mattes
from tests import scenes
from tests.results.shapes import GREEN, RED, WHITE, X, Y, box, paint

DEPTH = 150 - np.hypot(X - 400, Y - 300)


def disc(softness):
    return np.clip(DEPTH / softness + 0.5, 0, 1)


def on_white(cutout):
    return paint(WHITE, (cutout[..., 3] / 255, cutout[..., :3]))


@pytest.mark.parametrize("softness", [1, 4])
def test_a_soft_edge_on_green_leaves_no_green_rim(softness):
    coverage = disc(softness)
    result = gs.detect(paint(GREEN, (coverage, RED)))
    cutout, alpha = result.cutout(), result.alpha()
    np.testing.assert_array_equal(alpha, cutout[..., 3] / np.float32(255), strict=True)
    assert np.abs(alpha - coverage).max() < 0.1
    assert (alpha[DEPTH > 5] == 1).all()
    assert not cutout[DEPTH < -5].any()
    laid = result.cutout(background="white").astype(int)
    assert np.abs(laid - paint(WHITE, (coverage, RED))).max() < 20


@pytest.mark.parametrize("softness", [12, 16, 32])
def test_an_edge_out_of_focus_leaves_no_green_rim(softness):
    # Only the left of the disc is blurred, as by a shallow depth of field.
    coverage = disc(np.interp(X, (300, 500), (softness, 1)))
    result = gs.detect(scenes.with_noise(paint(GREEN, (coverage, RED)), 2))
    error = np.abs(on_white(result.cutout()) - paint(WHITE, (coverage, RED)).astype(int)).max(2)
    assert (error[(coverage > 0) & (coverage < 1)] > 40).mean() < 0.05
    assert error[X > 500].max() < 40


@pytest.mark.parametrize("form", [np.asarray, lambda matte: special.logit(matte.clip(1e-9, 0.999))])
def test_a_given_matte_is_the_alpha_and_its_background_is_removed(form):
    matte = np.maximum(disc(3), 0.4 * box(500, 150, 700, 450))
    image = paint(paint(GREEN, (X > 250, WHITE)), (matte, RED))
    for result in (gs.Result.from_map(image, form(matte)), gs.detect(image, lambda _: form(matte))):
        assert np.abs(result.alpha() - matte).max() < 0.003
        error = np.abs(on_white(result.cutout()) - paint(WHITE, (matte, RED)).astype(int))
        assert error[abs(X - 250) > 12].max() <= 2


def test_a_given_matte_of_a_translucent_image_changes_no_colour_inside_it():
    image = np.dstack([scenes.photo(1, 800, 600), np.full(X.shape, 100, np.uint8)])
    cutout = gs.Result.from_map(image, disc(9)).cutout()
    np.testing.assert_array_equal(cutout[DEPTH > 5], image[DEPTH > 5])
    assert np.abs(cutout[..., 3] - 100 * disc(9)).max() <= 0.51


@pytest.mark.parametrize("given", [disc(12)[4::8, 4::8], np.exp(-((150 - DEPTH) ** 2) / 180**2)])
def test_a_coarse_map_or_a_heat_map_is_no_matte(given):
    result = gs.Result.from_map(image := paint(GREEN, (disc(1), RED)), given)
    np.testing.assert_array_equal(result.cutout(), mattes.soft_cutout(image, result.mask()))


@pytest.mark.parametrize("shift", [-2, 2])
def test_the_matte_finds_the_edge_that_a_mask_misses(shift):
    image = scenes.with_noise(paint(GREEN, (disc(2), RED)), 3)
    alpha = mattes.soft_cutout(image, shift < DEPTH)[..., 3] / 255
    assert np.abs(alpha - disc(2))[abs(DEPTH) < 4].mean() < 0.03


def test_a_photo_on_a_photo_comes_apart_better_than_by_its_mask():
    subject, coverage, edge = scenes.photo(2, 800, 600), disc(3), abs(DEPTH) < 6
    image = paint(scenes.photo(3, 800, 600), (coverage, subject))
    truth = paint(WHITE, (coverage, subject))[edge].astype(int)
    soft, hard = (
        np.abs(on_white(cut(image, DEPTH > 0))[edge] - truth).mean()
        for cut in (mattes.soft_cutout, mattes.hard_cutout)
    )
    assert soft < hard / 3


def test_wires_and_outlines_of_another_colour_stay_solid():
    body, wire = box(300, 200, 500, 400), box(400, 100, 401, 200)
    outline = box(297, 197, 503, 403) & ~body
    for extra, background, color in [(wire, WHITE, RED), (outline, (190, 225, 245), WHITE)]:
        image = paint(background, (body, color), (extra, (0, 0, 0)))
        cutout = mattes.soft_cutout(image, body | extra)
        assert cutout[extra, 3].mean() > 225
        assert cutout[extra, :3].mean() < 15
        assert cutout[~(body | extra), 3].max() < 40


def test_a_threshold_gives_a_hard_edge_and_the_images_own_colours():
    image = paint(GREEN, (disc(4), RED))
    result = gs.detect(image)
    mask, cutout = result.mask(0.5), result.cutout(0.5)
    np.testing.assert_array_equal(cutout, np.dstack([image, 255 * mask]) * mask[..., None])


def test_a_cutout_of_a_cutout_keeps_its_rim_and_its_glow():
    opacity = np.maximum(disc(2), 0.3 * disc(80))
    logo = np.dstack([paint(RED), np.rint(255 * opacity).astype(np.uint8)])
    hidden = logo[..., 3] == 0
    logo[hidden, :3] = GREEN
    np.testing.assert_array_equal(gs.detect(logo).cutout(), logo * ~hidden[..., None])


def test_a_subject_inside_a_partly_transparent_picture_is_still_cut_out():
    card = ndimage.gaussian_filter(box(100, 50, 700, 550) * 255.0, 1).round().astype(np.uint8)
    cutout = mattes.soft_cutout(np.dstack([paint(GREEN, (disc(2), RED)), card]), DEPTH > 0)
    assert np.abs(cutout[..., 3] / 255 - disc(2)).max() < 0.1


@given(*[st.integers(1, 60)] * 2, st.integers(1, 4), st.integers(0, 99))
def test_only_pixels_near_the_edge_change(height, width, channels, seed):
    random = np.random.default_rng(seed)
    image = random.integers(0, 256, (width, height, channels), np.uint8).swapaxes(0, 1)
    if channels in (2, 4):
        image[..., -1] = 200
    before, mask = image.copy(), ndimage.gaussian_filter(random.normal(size=(height, width)), 8) > 0
    soft, hard = mattes.soft_cutout(image, mask), mattes.hard_cutout(image, mask)
    opacity = image[..., -1] if channels in (2, 4) else np.full(mask.shape, 255)
    colors = np.broadcast_to(image[..., : 3 if channels > 2 else 1], (height, width, 3))
    np.testing.assert_array_equal(hard, np.dstack([colors, opacity]) * mask[..., None])
    far = ndimage.minimum_filter(mask, 9) == ndimage.maximum_filter(mask, 9)
    np.testing.assert_array_equal(soft[far], hard[far])
    assert (soft[..., 3] <= opacity).all()
    assert not soft[soft[..., 3] == 0].any()
    np.testing.assert_array_equal(image, before)
