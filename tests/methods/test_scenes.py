"""What every method must do with plain, flat, letterboxed and awkward images."""

import io

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from gpu_saliency.methods import METHODS
from tests.scenes import (
    awkward_images,
    letterboxed,
    overlap,
    photo,
    plain,
    square_on_plain_ground,
    with_noise,
)

DEFAULTS = ["fasa", "fusion", "ensemble"]
ON_SUPERPIXELS = DEFAULTS[1:]


def as_jpeg(image, quality=85):
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=quality)
    return np.asarray(Image.open(encoded))


def missed_squares(method, backend, seeds):
    missed = []
    for seed in seeds:
        image, box = square_on_plain_ground(seed)
        result = gs.detect(image, method, backend=backend)
        inside = np.zeros(image.shape[:2], bool)
        inside[box[1] : box[3], box[0] : box[2]] = True
        lit = result.map[inside].mean() > 0.5 > result.map[~inside].mean()
        if not (lit and result.objects and overlap(result.objects[0].box, box) > 0.5):
            missed.append(seed)
    return missed


@pytest.mark.parametrize("method", DEFAULTS)
def test_a_square_on_a_plain_ground_is_found_in_200_placements(method):
    assert missed_squares(method, "auto", range(200)) == []


def test_jpeg_ringing_does_not_widen_fasas_box():
    for image, box in map(square_on_plain_ground, range(40)):
        np.testing.assert_allclose(gs.detect(as_jpeg(image), "fasa").objects[0].box, box, atol=2)


@pytest.mark.unchecked
@pytest.mark.parametrize("method", DEFAULTS)
def test_every_backend_finds_the_square(backend, method):
    assert missed_squares(method, backend, range(200, 204)) == []


@pytest.mark.unchecked
@pytest.mark.parametrize("method", ON_SUPERPIXELS)
def test_two_squares_give_two_boxes(backend, method):
    image = plain(255)
    image[60:160, 50:150] = image[170:240, 260:330] = 200, 0, 0
    boxes = [found.box for found in gs.detect(image, method, backend=backend).objects]
    np.testing.assert_allclose(boxes, [(50, 60, 150, 160), (260, 170, 330, 240)], atol=3)


@pytest.mark.unchecked
@pytest.mark.parametrize("method", METHODS)
def test_a_flat_image_gives_zeros_and_no_objects(backend, method):
    flat = plain((120, 130, 90), 131, 97)
    images = [flat, with_noise(flat, 1), with_noise(flat, 2), as_jpeg(with_noise(flat, 2), 50)]
    images += [with_noise(plain(0, 9, 40), 1), plain(255, 1, 1)]
    for result in gs.detect_all(images, method, backend=backend):
        assert not result.map.any()
        assert result.objects == ()


@pytest.mark.parametrize("corner", [np.s_[:3, :3], np.s_[-3:, -3:], np.s_[50:53, 60:63]])
def test_a_speck_anywhere_keeps_an_image_from_being_flat(backend, corner):
    image = plain(255, 205, 117)
    image[corner] = 200, 0, 0
    assert gs.saliency(image, "fasa", backend=backend).max() == 1


def test_a_slow_swell_is_not_flat_though_each_part_is(backend):
    swell = 100 + 12 * np.exp(-(np.linspace(-6, 6, 400) ** 2))
    image = np.repeat(swell.astype(np.uint8)[:, None], 300, axis=1)
    assert gs.saliency(image, "fasa", backend=backend).max() == 1


@pytest.mark.unchecked
@pytest.mark.parametrize("method", METHODS)
def test_awkward_images_give_finite_maps_and_boxes_inside_them(backend, method):
    images = [*awkward_images().values(), photo(0, 10_000, 20)]
    for image, result in zip(images, gs.detect_all(images, method, backend=backend), strict=True):
        height, width = image.shape[:2]
        assert result.map.shape == (height, width)
        assert 0 <= result.map.min() <= result.map.max() <= 1
        for found in result.objects:
            x0, y0, x1, y1 = found.box
            assert 0 <= x0 < x1 <= width
            assert 0 <= y0 < y1 <= height
            assert 0 < found.score <= 1


@pytest.mark.parametrize("method", METHODS)
def test_a_map_depends_on_neither_its_batch_nor_the_run(backend, method):
    image = photo(0, 45, 31)
    alone = gs.saliency(image, method, backend=backend)
    _, among = gs.saliency([photo(1, 17, 23), image], method, backend=backend)
    np.testing.assert_array_equal(alone, among)
    assert alone.max() == 1


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"precise"}))  # It takes one thread.
def test_cpu_threads_and_their_pieces_change_no_bit(monkeypatch, method):
    images = np.stack([photo(index, 45, 31) for index in range(37)])
    for backend in {get_backend().name, "numpy"}:
        alone = [gs.saliency(image, method, backend=backend) for image in images]
        for threads in ("1", "3"):
            monkeypatch.setenv("GPU_SALIENCY_THREADS", threads)
            np.testing.assert_array_equal(gs.saliency(images, method, backend=backend), alone)
            np.testing.assert_array_equal(gs.saliency(list(images), method, backend=backend), alone)


def windows(backend, *images):
    chosen = get_backend(backend)
    return to_host(chosen.find_pictures(chosen.load(Images(list(images))))).tolist()


def test_bars_are_found(backend):
    picture = photo(2)
    assert windows(
        backend,
        letterboxed(picture, 36),
        letterboxed(picture, 50, 255, axis=1),
        letterboxed(picture, 30, 16)[:-3],
    ) == [[0, 38, 400, 296], [52, 0, 396, 300], [0, 32, 400, 296]]
    ((left, top, width, height),) = windows(backend, as_jpeg(letterboxed(picture, 37), 60))
    assert (left, width) == (0, 400)
    assert 37 <= top <= 41
    assert 333 <= top + height <= 337


def test_bars_are_found_beside_a_picture_that_is_partly_their_color(backend):
    dark_top, dark_edge = photo(2).copy(), photo(2).copy()
    dark_top[:40, :300] = dark_edge[:, :3] = 0
    found = windows(backend, letterboxed(dark_top, 36), letterboxed(dark_edge, 36))
    assert found == [[0, 38, 400, 296]] * 2


def test_what_only_looks_like_bars_is_left(backend):
    wide_product = plain(255)
    wide_product[80:220, 20:380] = photo(1, 360, 140)
    shirt = plain(255, 400, 400)
    shirt[50:80, 150:250] = shirt[80:170] = shirt[170:350, 80:320] = 20, 60, 160
    images = [
        shirt,
        wide_product,
        with_noise(wide_product, 2),
        letterboxed(letterboxed(photo(2), 40), 40, axis=1),
        letterboxed(photo(2), 36)[:-30],
        letterboxed(photo(2, 400, 60), 120),
        plain(),
        photo(7),
    ]
    assert windows(backend, *images) == [[0, 0, *image.shape[1::-1]] for image in images]


@pytest.mark.unchecked
@pytest.mark.parametrize("method", ON_SUPERPIXELS)
def test_bars_score_zero_and_leave_the_picture_as_it_would_be(backend, method):
    barred = gs.detect(letterboxed(photo(1), 36), method, backend=backend)
    bare = gs.detect(photo(1)[2:-2], method, backend=backend)
    np.testing.assert_array_equal(barred.map, np.pad(bare.map, ((38, 38), (0, 0))))
    assert np.subtract(barred.objects[0].box, bare.objects[0].box).tolist() == [0, 38, 0, 38]
