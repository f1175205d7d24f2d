"""What `mask` keeps and drops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import gpu_saliency as gs
from benchmarks.objects import parts
from gpu_saliency.results import masks
from tests.backends.test_objects import clouds
from tests.scenes import photo, plain, with_noise

Y, X = np.mgrid[:300, :400]


def disc(x, y, radius):
    return np.hypot(X - x, Y - y) <= radius


def words(text, size, place):
    page = Image.new("L", (400, 300))
    ImageDraw.Draw(page).text(place, text, 255, ImageFont.load_default(size))
    return np.asarray(page)


def mask_of(saliency):
    return gs.Result.from_map(plain(), saliency).mask()


def sprinkled(shape, count, side):
    """Turn over small squares, well away from the shape's edges and from each other."""
    far = ndimage.distance_transform_edt(shape) + ndimage.distance_transform_edt(~shape) > 18
    places = np.argwhere(far & (X % 20 == 7) & (Y % 20 == 7))
    dirty = shape.copy()
    for y, x in np.random.default_rng(0).permutation(places)[:count]:
        dirty[y : y + side, x : x + side] ^= True
    return dirty


@pytest.mark.parametrize(("count", "side"), [(12, 1), (200, 2)])
def test_specks_and_pinholes_go_and_holes_and_thin_parts_stay(count, side):
    shape = disc(150, 150, 90) & ~disc(150, 150, 8) | disc(340, 60, 8)
    shape[150, 240:380] = True
    dirty = sprinkled(shape, count, side)
    np.testing.assert_array_equal(mask_of(dirty), shape)
    np.testing.assert_array_equal(gs.Result.from_map(plain(), dirty).mask(0.5), dirty)


@pytest.mark.parametrize("slope", [1, -1, 0.4, 3])
def test_a_slanting_hair_stays_on_its_head(slope):
    page = Image.fromarray(disc(150, 150, 40))
    ImageDraw.Draw(page).line([(150, 150), (290, 150 + 140 * slope)], 1)
    shape = np.array(page.convert("L")) > 0
    mask = mask_of(shape)
    assert mask[shape].all()
    assert parts(mask) == 1
    assert (mask & ~shape).sum() <= (shape & ~disc(150, 150, 40)).sum()


@pytest.mark.parametrize("size", [9, 12, 16, 24])
@pytest.mark.parametrize("lines", [1, 9])
def test_small_words_beside_a_large_badge_stay_whole(size, lines):
    text = words("Good bread; mini jars, Inc.\n" * lines, size, (205, 10))
    mask = mask_of(np.maximum(text, disc(100, 130, 100) * np.uint8(255)))
    eyes = ndimage.binary_fill_holes(text > 127) & (text < 100)
    assert mask[text > 150].all()
    assert size < 16 or mask[eyes].mean() < 0.2


def test_noise_goes_up_to_the_first_gap_in_its_sizes():
    shape, dirt = disc(150, 150, 120), np.zeros((300, 400), bool)
    shape[280:288, 380:389] = True  # 72 pixels, beyond the empty octave from 33 to 64
    for index, length in enumerate([1, 2, 3, 4] * 15 + [8, 9, 32]):
        dirt[10 + 4 * index, 350 : 350 + length] = True
    np.testing.assert_array_equal(mask_of(shape | dirt), shape)


def test_small_words_outlast_the_specks_round_them():
    shape = disc(200, 130, 120) | (words("Established", 16, (150, 260)) > 127)
    mask = mask_of(sprinkled(shape, 40, 2))
    assert mask[shape].mean() > 0.999
    assert not mask[~ndimage.binary_dilation(shape)].any()


@pytest.mark.parametrize("side", [1, 2, 7])
def test_a_lone_tiny_subject_is_no_speck(side):
    saliency = np.where(X < 200, np.float32(0.1), 0)
    saliency[11 : 11 + side, 301 : 301 + side] = 1
    np.testing.assert_array_equal(mask_of(saliency), saliency == 1)


@pytest.mark.parametrize("value", [0, 0.3, 1])
def test_a_constant_map_is_marked_whole_unless_it_is_zero(value):
    assert mask_of(np.full((300, 400), value)).mean() == (value > 0)


@pytest.mark.parametrize("method", ["ensemble", "fusion"])
def test_a_noisy_photo_has_few_pieces_and_holes(method):
    result = gs.detect(with_noise(photo(1, 1200, 800), 8), method)
    assert parts(result.mask(0.5)) > 500
    assert parts(result.mask()) <= 20


@given(st.integers(0, 1000))
def test_cleaning_only_flips_parts_that_are_tiny_beside_the_subject(seed):
    marked = np.kron(clouds(120, 90, seed) > 0.5, np.ones((1, 2), bool))
    marked[20:60, 30:190] = True
    mask = masks.mask(marked * np.uint8(255))
    dropped = np.bincount(ndimage.label(marked & ~mask)[0].ravel())[1:]
    assert dropped.max(initial=0) <= mask.sum() / 250
    assert mask[20:60, 30:190].all()
    assert not mask[~ndimage.binary_dilation(marked, iterations=10)].any()


def test_a_threshold_includes_its_own_level():
    ramp = np.arange(256, dtype=np.uint8)[None]
    for level in range(1, 256):
        assert masks.mask(ramp, level / 255).sum() == 256 - level
        assert masks.mask(ramp / np.float32(255), level / 255).sum() == 256 - level
    assert masks.mask(ramp, 0).sum() == 255


@pytest.mark.parametrize("threshold", [-0.1, 128, float("nan"), "0.5", True])
def test_bad_threshold(threshold):
    with pytest.raises((TypeError, ValueError), match=r"threshold.*\[0, 1\]"):
        gs.detect(plain(width=8, height=8)).mask(threshold)


def test_the_mask_follows_a_map_that_was_replaced(backend):
    result = gs.detect(data.coffee()[::8, ::8], "fasa", backend=backend)
    mask = result.mask()
    result.map = result.map.astype(float)[::-1]
    assert 0.1 < mask.mean() < 0.9
    assert (result.mask() == mask[::-1]).mean() > 0.98


def test_masks_of_an_image_on_a_gpu_are_found_there(simulate):
    cupy, image = simulate(checked=False), photo(1, 96, 64)
    result, on_host = (gs.detect(pixels, "fusion") for pixels in (cupy.asarray(image), image))
    cupy.syncs.clear()
    found = [result.mask(), result.mask(0.5)]
    assert cupy.syncs == []
    on_host.map = result.map.get()
    np.testing.assert_array_equal(found[0].get(), on_host.mask(), strict=True)
    np.testing.assert_array_equal(found[1].get(), on_host.mask(0.5), strict=True)
    assert result.object_mask(0).get().sum() == result.objects[0].area
