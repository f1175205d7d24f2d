"""The operations on plain backgrounds and bare gradients, on every backend."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.background_scenes import SUBJECTS, as_jpeg, bare, scene
from gpu_saliency.backends import get_backend
from gpu_saliency.core.arrays import to_host
from gpu_saliency.core.images import Images
from tests import crowded
from tests.scenes import awkward_images, letterboxed, noise, photo, plain, with_noise
from tests.simulator import KernelError


def results(backend_name, images):
    """Return each image's trust, its cells where they count, and mid-grey maps painted over."""
    backend = get_backend(backend_name)
    batch = backend.load(Images(images))
    background = backend.find_background(batch, backend.find_pictures(batch))
    maps = [backend.xp.full(batch.pixel_count, 0.4, np.float32)]
    maps.append(backend.xp.full(batch.pixel_count, 102, np.uint8))
    for painted in maps:
        backend.paint_background(batch, background, painted)
    trust = to_host(background.trust)
    tables = np.dstack([to_host(background.cells), to_host(background.scenery)])
    return trust, tables[trust > 0], *map(to_host, maps)


def compare(backend, images):
    found, expected = results(backend, images), results("numpy", images)
    for index in (0, 1, 3):
        np.testing.assert_array_equal(found[index], expected[index], strict=True)
    np.testing.assert_allclose(found[2], expected[2], atol=1e-6)
    np.testing.assert_allclose(found[2] * 255, found[3], atol=0.501)
    return found[0]


def pasted(width, height, seed):
    """A photo's bright parts on a noisy ramp, at a place that may cross the border."""
    random = np.random.default_rng(seed)
    image = np.linspace(*random.uniform(60, 255, (2, 3)), height)[:, None].repeat(width, axis=1)
    x, y = random.integers(0, [width, height])
    part = image[y : y + height // 2, x : x + width // 2]
    subject = photo(seed % 5, width, height)[: len(part), : part.shape[1]]
    part[subject[..., 1] > 70] = subject[subject[..., 1] > 70]
    return with_noise(image, seed % 3, seed)


@functools.cache
def scenes():
    return [np.ascontiguousarray(scene(s, i)[0][::2, ::2]) for i, s in enumerate(SUBJECTS)]


@pytest.mark.unchecked
def test_backends_agree_on_every_kind_of_scene(other_backend):
    assert (compare(other_backend, scenes()) == 255).sum() >= len(SUBJECTS) - 2


def test_backends_agree_on_a_mixed_batch(other_backend):
    clear = np.pad(noise(20, 9)[..., :2], ((5, 5), (9, 3), (0, 0)))
    thin_frame = np.pad(noise(45, 45) // 2, ((3, 3), (3, 3), (0, 0)), constant_values=255)
    barred = letterboxed(with_noise(plain(220, 403, 60), 1), 9)
    barred[30:50, 100:180] = photo(1, 80, 20)
    trust = compare(other_backend, [clear, barred, thin_frame, *awkward_images().values()])
    assert trust[:3].tolist() == [255, 255, 255]
    assert not trust[3:].any()


@given(st.lists(st.tuples(st.integers(1, 230), st.integers(1, 30)), min_size=1, max_size=3))
def test_backends_agree_at_any_size_and_offset(other_backend, sizes):
    compare(other_backend, [pasted(*size, sum(size)) for size in sizes])


def test_alpha_outlines_content_that_has_an_opaque_frame(backend):
    framed = [np.dstack([noise(37, 23), np.full((23, 37), 255, np.uint8)]) for _ in range(2)]
    framed[0][3:12, 20:35, 3] = framed[1][3:8, 20:28, 3] = 0
    assert results(backend, framed)[0].tolist() == [255, 0]


def test_a_winding_gap_is_followed_to_its_end(backend):
    """The gap is in shadow at its far end, so only its tie to the border makes it background."""
    image = plain(250, 120, 120)
    image[20:100, 20:100] = 200, 0, 0
    gap = np.zeros((120, 120), bool)
    for part in np.s_[20:90, 28:38], np.s_[80:90, 28:90], np.s_[30:90, 80:90], np.s_[30:40, 50:90]:
        gap[part] = True
    shade = np.clip(250 - (np.arange(120) - 45) * 2, 200, 250)
    image[gap] = np.broadcast_to(shade[None, :, None], image.shape)[gap]
    image[30:40, 50:90] = 200
    painted = results(backend, [image])[3].reshape(120, 120)
    np.testing.assert_array_equal(painted > 127, image[..., 1] == 0)


def structure(backend, images):
    chosen = get_backend(backend)
    batch = chosen.load(Images(images))
    return to_host(chosen.has_structure(batch, batch.windows)).ravel().tolist()


@functools.cache
def gradients():
    y, x = np.ogrid[-1:1:211j, -1:1:300j]
    shapes = [y + 0 * x, x + y, np.hypot(x, y), np.hypot(x - 0.3, y) ** 2, np.hypot(x, y) ** 4]
    ramps = [(shape - shape.min())[..., None] / np.ptp(shape) for shape in shapes]
    return [with_noise((220, 215, 200) - ramp * (120, 90, 60), 1) for ramp in ramps]


@pytest.mark.unchecked
def test_a_bare_gradient_has_no_structure(backend):
    images = [*gradients(), *map(functools.partial(as_jpeg, quality=75), gradients())]
    images += [scene(bare, seed)[0] for seed in range(2, 5)]
    assert not any(structure(backend, images))


def test_a_speck_or_a_blur_on_a_gradient_is_structure(backend):
    images = []
    for corner in np.s_[:4, :4], np.s_[-4:, -4:], np.s_[70:74, 150:154]:
        images.append(gradients()[0].copy())
        images[-1][corner] = 0
    disc = np.hypot(*np.ogrid[-90:121, -170:130]) < 40
    blur = ndimage.gaussian_filter(disc * 50.0, 25)[..., None]
    faint = with_noise(120 + photo(0, 131, 97) / 16, 0)
    assert all(structure(backend, [*images, with_noise(150 - blur.repeat(3, 2), 1), faint]))


@given(st.integers(1, 90), st.integers(1, 90), st.integers(5, 40))
def test_backends_agree_on_structure_near_the_limits(other_backend, width, height, span):
    ramp = np.linspace(100, 100 + span, height)[:, None, None]
    images = [with_noise(ramp + photo(span, width, height) / scale, 1) for scale in (12, 25, 50)]
    assert structure(other_backend, images) == structure("numpy", images)


@pytest.mark.parametrize("barrier", ["the table is whole", "the scores are whole"])
def test_the_checker_misses_no_lost_barrier(simulate, barrier):
    simulate(edit=lambda source: source.replace(f"__syncthreads();  // {barrier}", ""))
    with pytest.raises(KernelError, match=r"background\w*\.cuh?:\d+"):
        results("cuda", [pasted(60, 40, 3)])


@pytest.mark.unchecked
def test_backends_agree_on_crowded_and_unevenly_lit_pictures(other_backend):
    compare(other_backend, [draw(130, 150)[0] for draw in crowded.SCENES])


def test_backends_agree_while_land_turns_into_a_subject(other_backend):
    images, (y, x) = [plain(250, 90, 64) for _ in range(12)], np.indices((64, 90))
    for step, image in enumerate(images):
        image[y > 40 + abs(x - 45) / 5] = image[12:, 40 - 3 * step : 41 + 3 * step] = 90
    trust = compare(other_backend, images)
    assert (trust[0], trust[-1]) == (0, 255)
    assert (np.diff(trust) >= 0).all()
    assert ((trust > 0) & (trust < 255)).any()


@pytest.mark.parametrize("turns", range(4))
def test_backends_agree_while_a_horizon_bends_into_shoulders(other_backend, turns):
    images, (y, x) = [plain(250, 70, 40) for _ in range(6)], np.indices((40, 70))
    for rise, image in enumerate(images):
        image[y > 34 - x / 20 - rise * (1 - abs(x / 35 - 1))] = image[5:, 15:55] = 90
    trust = compare(other_backend, [np.rot90(image, turns) for image in images])
    assert (trust[0], trust[-1]) == (0, 255)


@given(st.integers(2, 12), st.integers(0, 4))
def test_a_frame_is_left_out_if_it_is_thin_and_even(backend, top, wider):
    left = top + wider
    margins = (top, top), (left, left), (0, 0)
    image = np.pad(photo(1, 120, 90) // 2, margins, constant_values=255)
    chosen = get_backend(backend)
    [window] = to_host(chosen.find_pictures(chosen.load(Images([image])))).tolist()
    height, width = image.shape[:2]
    is_frame = wider <= 2 and 20 * top <= width
    assert window == ([left + 2, top + 2, 116, 86] if is_frame else [0, 0, width, height])
