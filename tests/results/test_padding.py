"""Crops that extend the canvas instead of cutting the subject."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gpu_saliency as gs
from tests.results.shapes import GREEN, RED, WHITE, box, paint

BAR = box(50, 250, 750, 350)


@given(st.integers(0, 9999), st.floats(0.2, 5), st.sampled_from([None, 0, 0.3]))
def test_the_window_holds_the_mask_and_is_cropped_as_pillow_does(seed, aspect, margin):
    random = np.random.default_rng(seed)
    height, width = random.integers(8, 60, 2)
    (y0, y1), (x0, x1) = (np.sort(random.choice(n + 1, 2, replace=False)) for n in (height, width))
    mask, image = np.zeros((height, width), bool), np.zeros((height, width), np.uint8)
    mask[y0:y1, x0:x1], image[1:-1, 1:-1] = True, random.integers(1, 256, (height - 2, width - 2))
    result = gs.Result.from_map(image, mask, backend="numpy")
    left, top, right, bottom = window = result.crop_box(aspect, margin=margin, pad=True)
    picture = Image.fromarray(result.mask())
    assert np.sum(picture.crop(window)) == result.mask().sum()
    assert right - left == pytest.approx(aspect * (bottom - top), abs=0.51 * (1 + aspect))
    crop = result.crop(aspect, margin=margin, pad=True)
    np.testing.assert_array_equal(crop, Image.fromarray(image).crop(window))
    plain = result.crop_box(aspect)
    if margin is None and np.sum(picture.crop(plain)) == result.mask().sum():
        assert window == plain
    assert max(result.crop(aspect, size=3, margin=margin, pad=True).shape) == 3


def test_a_margin_is_kept_beyond_the_image():
    corner = box(0, 0, 200, 100)
    result = gs.Result.from_map(paint(GREEN, (corner, RED)), corner)
    assert result.crop_box(1, margin=0.25, pad=True) == (-50, -100, 250, 200)
    expected = paint(GREEN, (box(50, 100, 250, 200), RED))[:300, :300]
    np.testing.assert_array_equal(result.crop(1, margin=0.25, pad=True), expected)


def test_padding_keeps_the_type_the_layout_and_a_transparent_background():
    image = np.dstack([paint(RED), 255 * BAR]).transpose(2, 0, 1).astype(np.float32) / 255
    crop = gs.Result.from_map(image, BAR, channel_axis=-3).crop(1, pad=True)
    assert (crop.shape, crop.dtype, crop[3].sum()) == ((4, 742, 742), np.float32, BAR.sum())


@pytest.mark.parametrize("margin", [None, 0.1])
def test_a_padded_thumbnail_of_a_large_jpeg_shows_the_whole_subject(margin):
    Image.fromarray(paint(WHITE, (BAR, RED))).resize((2400, 1800)).save(
        file := io.BytesIO(), "JPEG"
    )
    thumbnail = gs.thumbnail(file.getvalue(), (120, 200), margin=margin, pad=True)
    x0, y0, x1, y1 = Image.fromarray(thumbnail[..., 1] < 150).getbbox()
    length = 120 / (1.06 if margin is None else 1.2)
    assert (x1 - x0, y1 - y0, x0 + x1, y0 + y1) == pytest.approx(
        (length, length / 7, 120, 200), abs=2
    )
    assert thumbnail[:80].min() > 250


def test_a_vast_canvas_is_refused_unless_it_is_shrunk():
    result = gs.Result.from_map(paint(WHITE, (BAR, RED)), BAR)
    with pytest.raises(ValueError, match="Give it a size"):
        result.crop(1 / 1000, pad=True)
    assert result.crop(1 / 1000, size=2000, pad=True).shape == (2000, 2, 3)
    with pytest.raises(ValueError, match="aspect"):
        result.crop_box(1e-300, pad=True)
    with pytest.raises(TypeError, match="pad"):
        result.crop(pad="white")
