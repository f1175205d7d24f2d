"""Everyday pictures on plain, smooth and transparent backgrounds, and the masks that they need."""

from itertools import pairwise

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data
from skimage.filters import threshold_sauvola

import gpu_saliency as gs
from benchmarks import background_scenes as scenes
from benchmarks import backgrounds
from benchmarks.accuracy import open_dataset
from benchmarks.background_scenes import Canvas, as_jpeg, iou, scene
from tests import crowded
from tests.scenes import letterboxed, photo, plain, with_noise

RED, NAVY = (200, 40, 40), (20, 30, 110)
SEEDS = range(len(scenes.BACKGROUNDS))


def mask_of(image):
    return gs.detect(image).mask()


@pytest.mark.parametrize(
    ("subject", "least"),
    [
        (scenes.pale_product, 0.95),
        (scenes.product_with_shadow, 0.9),
        (scenes.white_product, 0.8),
        (scenes.portrait, 0.95),
        (scenes.crossing, 0.9),
        (scenes.ring, 0.85),
        (scenes.cartoon, 0.95),
        (scenes.logo, 0.85),
    ],
)
def test_a_subject_is_found_whole_and_alone_on_every_background(subject, least):
    for seed in SEEDS:
        image, truth = scene(subject, seed)
        assert iou(mask_of(image), truth) > least, seed


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scan_keeps_its_ink_and_loses_its_paper(seed):
    image, ink = scene(scenes.scan, seed)
    mask = mask_of(image)
    assert mask[ink].mean() > 0.95
    assert mask[~ink].mean() < 0.1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_distant_bird_is_found_without_the_sky(seed):
    image, bird = scene(scenes.distant_bird, seed)
    result = gs.detect(image)
    assert iou(result.mask(), bird) > 0.5
    assert result.objects[0].center == pytest.approx(np.argwhere(bird).mean(axis=0)[::-1], abs=3)


@pytest.mark.parametrize("method", ["ensemble", "fasa", "fusion"])
def test_a_bare_background_has_nothing_in_it(method):
    for result in gs.detect_all([scene(scenes.bare, seed)[0] for seed in SEEDS], method):
        assert not result.map.any()
        assert not result.objects


@pytest.mark.parametrize(("disc", "ink"), [((250, 200, 20), (0, 0, 0)), (NAVY, (255, 255, 255))])
def test_a_transparent_logo_keeps_its_words(disc, ink):
    canvas = Canvas(0)
    canvas.draw(canvas.ellipse(-0.25, 0, 0.12, 0.12), disc)
    canvas.draw(canvas.words("Bakery", -0.1, -0.08, 0.12), ink)
    logo = np.dstack([canvas.image, canvas.truth * 255]).astype(np.uint8)
    np.testing.assert_array_equal(gs.saliency(logo), canvas.truth)
    assert iou(mask_of(logo), canvas.truth) > 0.98


@pytest.mark.parametrize("see_through", [False, True])
def test_small_words_beside_a_large_badge_keep_their_dots(backend, see_through):
    page = Image.new("1", (450, 200))
    ImageDraw.Draw(page).ellipse((5, 5, 195, 195), 1)
    ImageDraw.Draw(page).text((210, 80), "mini jars, Inc.", 1, ImageFont.load_default(34))
    ink = np.array(page.convert("L"))
    logo = np.dstack([ink * 0, ink]) if see_through else 255 - ink
    assert gs.detect(logo, backend=backend).mask()[ink > 0].all()


def test_rounded_corners_do_not_make_a_photo_its_own_subject():
    alpha = np.full((300, 400, 1), 255, np.uint8)
    alpha[:12, :12] = alpha[:12, -12:] = alpha[-12:, :12] = alpha[-12:, -12:] = 0
    assert 0.05 < mask_of(np.dstack([photo(1), alpha])).mean() < 0.7


def test_a_highlight_is_no_hole():
    canvas = Canvas(5, "white")
    canvas.draw(canvas.ellipse(0, 0, 0.3, 0.3), RED)
    canvas.shade(np.minimum(1.3 * np.exp(-(canvas.x**2 + canvas.y**2) / 0.003), 1), 255)
    assert gs.saliency(canvas.photograph()[0])[canvas.ellipse(0, 0, 0.2, 0.2) > 0].min() == 1


def test_land_under_a_clear_sky_is_no_subject():
    image = plain((120, 170, 230))
    image[250:] = photo(5, 400, 50)
    image[80:160, 150:270] = RED
    mask = mask_of(image)
    assert mask[80:160, 150:270].all()
    assert mask[250:].mean() < 0.1


def tilted(image, truth, degrees):
    """Tilt a scene about its middle. What enters at the corners continues the nearest edge."""
    return [
        ndimage.rotate(plane, degrees, reshape=False, order=order, mode="nearest")
        for plane, order in ((image, 1), (truth, 0))
    ]


def framed(image, truth, depth, color):
    inside = np.pad(np.ones_like(truth), depth)[..., None]
    padded = np.pad(image, ((depth, depth), (depth, depth), (0, 0)))
    return np.where(inside, padded, color).astype(np.uint8), np.pad(truth, depth)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("draw", crowded.SCENES)
def test_a_crowded_subject_is_found_whole_however_it_is_tilted_turned_or_framed(draw, seed):
    random = np.random.default_rng([seed, crowded.SCENES.index(draw)])
    image, truth = draw(*random.permutation([random.integers(300, 380), random.integers(480, 600)]))
    if seed > 0 and draw not in crowded.TRIMMED:
        image, truth = tilted(image, truth, random.uniform(-8, 8))
    if seed > 1 and draw not in crowded.TRIMMED:
        image, truth = framed(image, truth, random.integers(2, 16), random.integers(0, 80, 3))
    image, truth = (np.rot90(plane, seed) for plane in (image, truth))
    result = gs.detect(image)
    objects = np.any([result.object_mask(index) for index in range(len(result.objects))], axis=0)
    assert iou(objects, truth) > 0.95
    assert result.mask()[~truth].mean() < 0.01


@pytest.mark.parametrize("slope", [0.05, 0.1, 0.3])
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("size", [(300, 390), (480, 270)])
def test_a_portrait_on_a_plain_wall_stays_whole(slope, turns, size):
    image, truth = (np.rot90(plane, turns) for plane in crowded.bust(*size, slope))
    assert iou(mask_of(as_jpeg(np.ascontiguousarray(image), 90)), truth) > 0.97


@pytest.mark.parametrize("method", ["ensemble", "semantic"])
@pytest.mark.parametrize("line", [1, 3, 10, 20])
def test_a_logo_inside_a_border_line_keeps_its_ink_and_loses_its_paper(method, line):
    canvas = Canvas(0, "white")
    canvas.image[:] = 250, 215, 90
    canvas.draw(canvas.ellipse(0, -0.2, 0.18, 0.18) - canvas.ellipse(0, -0.2, 0.12, 0.12), 20)
    canvas.draw(canvas.words("Orchard", -0.35, 0.05, 0.2), 20)
    image, ink = framed(np.rint(canvas.image).astype(np.uint8), canvas.truth, line, 20)
    inside = np.s_[line:-line, line:-line]
    assert iou(gs.detect(image, method).mask()[inside], ink[inside]) > 0.9


@pytest.mark.parametrize(("margin", "line"), [(2, 10), (12, 16), (20, 22), (8, 4)])
def test_a_border_line_inside_a_margin_is_not_taken_for_the_background(backend, margin, line):
    logo = plain(255)
    logo[100:200, 150:250] = NAVY
    image, ink = framed(*framed(logo, logo[..., 0] < 255, line, NAVY), margin, 255)
    inside = np.s_[margin + line : -margin - line, margin + line : -margin - line]
    np.testing.assert_array_equal(gs.detect(image, backend=backend).mask()[inside], ink[inside])


def test_the_step_has_a_switch_and_a_stage():
    image, truth = crowded.over_a_field(400, 300)
    verdicts = gs.explain(image)["plain background"]
    assert (verdicts[truth].mean(), verdicts[:50].max()) == pytest.approx((1, 0), abs=0.02)
    assert (verdicts[270:] == 0.5).all()
    without = gs.explain(image, gs.Ensemble(plain_background=False))
    assert "plain background" not in without
    assert iou(without["saliency"] > 0.5, truth) < 0.9


@pytest.mark.parametrize(("slope", "turns"), [(0, 0), (0.02, 1), (-0.05, 2), (0.1, 3)])
@pytest.mark.parametrize("product", [np.s_[120:240, 40:360], np.s_[15:280, 110:290]])
def test_a_table_under_a_large_product_is_not_taken_for_shoulders(backend, product, slope, turns):
    image, (y, x) = plain(250), np.indices((300, 400))
    image[y > 205 + slope * (x - 200)] = 190, 180, 170
    image[product] = RED
    mask = np.rot90(gs.detect(np.rot90(image, turns), backend=backend).mask(), -turns)
    assert mask[image[..., 0] == 190].mean() < 0.1
    assert mask[product].mean() > 0.95


@pytest.mark.parametrize("depth", [2, 12, 30])
def test_a_photo_in_a_thin_frame_is_not_its_own_subject(depth):
    image, truth = framed(data.coffee(), mask_of(data.coffee()), depth, 255)
    assert iou(mask_of(image), truth) > 0.8


def test_a_page_whose_last_line_is_cut_off_keeps_its_ink_in_the_shade():
    page = data.page()
    ink, mask = page < threshold_sauvola(page, 25), mask_of(page)
    assert mask[:, :100][ink[:, :100]].mean() > 0.9
    assert mask[~ink].mean() < 0.1


def test_a_mottled_background_leaves_no_ring_of_specks():
    cell, *others = gs.detect(data.cell()).objects
    assert sum(other.area for other in others) < cell.area / 100


def test_a_subject_between_bars_is_found_down_to_the_pixel():
    image = plain(240)
    image[101:203, 153:247] = 215
    barred = letterboxed(image, 40)
    np.testing.assert_array_equal(mask_of(barred), barred[..., 0] == 215)


def test_ecssds_subjects_are_cut_from_white(shared_data):
    images, truths = next(open_dataset(shared_data / "ecssd").chunks())
    pasted = [np.where(t[..., None], i, np.uint8(255)) for i, t in zip(images, truths, strict=True)]
    for copies, least in (pasted, 0.985), ([as_jpeg(image, 92) for image in pasted], 0.98):
        assert np.mean(list(map(iou, map(mask_of, copies), truths))) >= least


def test_the_mask_of_a_still_noisy_scene_does_not_flicker():
    still = np.asarray(Image.fromarray(data.rocket()).resize((480, 320)))
    masks = [mask_of(with_noise(still, 3, seed)) for seed in range(12)]
    assert min(iou(*pair) for pair in pairwise(masks)) > 0.8


def test_a_crop_stays_put_when_the_photo_is_shrunk():
    results = [gs.detect(data.rocket(), max_size=size) for size in (128, 256, None)]
    assert np.ptp([result.crop_box(0.6)[0] / result.map.shape[1] for result in results]) < 0.06


def test_the_benchmark_runs(tmp_path, capsys):
    image, truth = scene(scenes.portrait, 0)
    for folder, picture in ("images", image), ("masks", truth):
        (tmp_path / folder).mkdir()
        Image.fromarray(picture).save(tmp_path / folder / "a.png")
    assert backgrounds.main([str(tmp_path), "--seeds", "0"]) == 0
    assert tmp_path.name in capsys.readouterr().out
