"""The steps of `precise`, around a stand-in for SAM that grows regions of one colour."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.core import instances
from gpu_saliency.core.hints import Hints
from gpu_saliency.methods.precise import grids, hinted, network, painting, prompting, recent
from gpu_saliency.methods.precise.grids import iou
from gpu_saliency.results.result import results_of
from tests.network import StandInSegmenter
from tests.scenes import photo

RED, BLUE, GREEN = (30, 30, 80, 100), (80, 40, 115, 100), (130, 20, 155, 45)
SMALL = gs.Precise(size=256)


def marked(*boxes):
    mask = np.zeros((128, 176), bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    return mask


def blocks():
    """Two blocks that touch, and one that stands apart."""
    image = np.full((128, 176, 3), 200, np.uint8)
    for box, color in ((RED, (220, 0, 0)), (BLUE, (0, 0, 220)), (GREEN, (0, 130, 0))):
        image[marked(box)] = color
    return image


@pytest.fixture
def segmenter(request, monkeypatch):
    shared = getattr(request, "param", StandInSegmenter)()
    monkeypatch.setattr(network, "load_segmenter", lambda *arguments: shared)
    return shared


def test_things_that_touch_are_separate_objects_that_make_up_the_mask(backend):
    result = gs.detect(blocks(), SMALL, backend=backend)
    masks = [result.object_mask(index) for index in range(len(result.objects))]
    overlaps = [iou(mask, marked(box)) for mask, box in zip(masks, (RED, BLUE, GREEN), strict=True)]
    assert min(overlaps) > 0.9
    assert np.array_equal(np.sum(masks, axis=0), result.mask())
    assert [found.area for found in result.objects] == [mask.sum() for mask in masks]
    assert np.array_equal(result.select(1).mask(), masks[1])


def test_more_objects_than_clicks_all_stay():
    image = np.full((200, 250, 3), 240, np.uint8)
    for y in range(20, 180, 45):
        for x in range(20, 230, 45):
            image[y : y + 25, x : x + 25] = (180, 20, 20)
    assert [found.area for found in gs.detect(image, SMALL).objects] == [625] * 20


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ({"points": [(100, 70)]}, [BLUE]),
        ({"points": [(100, 70), (140, 30)]}, [BLUE, GREEN]),
        ({"box": (125, 15, 160, 50)}, [GREEN]),
        ({"box": (30, 30, 60, 100)}, [(30, 30, 60, 100)]),
        ({"box": (20, 20, 120, 110), "points": [(100, 70)]}, [BLUE]),
        ({"background_points": [(50, 60)]}, [BLUE, GREEN]),
        ({"points": [(100, 70)], "max_size": 88}, None),
    ],
)
def test_hints_choose_the_subject(hints, expected):
    mask = gs.detect(blocks(), SMALL, **hints).mask()
    assert iou(mask, marked(*expected) if expected else marked(BLUE)[::2, ::2]) > 0.75


class Deaf(StandInSegmenter):
    """Heeds only a prompt's box or its first point, as SAM often does."""

    def _answer(self, colors, prompt, tolerance):
        heeded = prompt._replace(points=() if prompt.box else prompt.points[:1])
        return super()._answer(colors, heeded, tolerance)


@pytest.mark.parametrize("segmenter", [Deaf], indirect=True)
@pytest.mark.parametrize(
    "hints", [{"points": [(50, 60), (140, 30)]}, {"box": RED, "points": [(140, 30)]}]
)
def test_a_point_on_a_separate_thing_adds_all_of_it(segmenter, hints):
    assert iou(gs.detect(blocks(), SMALL, **hints).mask(), marked(RED, GREEN)) > 0.9


def test_every_point_ends_up_on_its_side_of_the_outline():
    rng = np.random.default_rng(0)
    for trial in range(12):
        # These crowd round a corner of one block, or lie anywhere.
        spread, corner = ((12, 12), (74, 34)) if trial % 2 else ((176, 128), (0, 0))
        places = rng.choice(np.prod(spread), 6, replace=False)
        points = np.transpose(np.unravel_index(places, spread)) + corner
        on, off = np.split(points, [trial % 3 * 2])
        box = RED if trial > 8 else None
        result = gs.detect(blocks(), SMALL, box=box, points=on, background_points=off)
        mask = result.mask()
        assert mask[on[:, 1], on[:, 0]].all()
        assert not mask[off[:, 1], off[:, 0]].any()
        assert sum(found.area for found in result.objects) == mask.sum()


def test_a_background_point_changes_only_what_it_lies_on(backend):
    detect = functools.partial(gs.detect, blocks(), SMALL, backend=backend)
    unaided, outside = detect(), detect(background_points=[(3, 3)])
    assert np.array_equal(outside.map, unaided.map)
    assert outside.confidence == unaided.confidence
    # The plain background gives exact outlines, and must not bring the block back.
    assert np.array_equal(detect(background_points=[(140, 30)]).mask(), marked(RED, BLUE))
    assert np.array_equal(detect().map, unaided.map)


@pytest.mark.parametrize("box", [(0, 0, 176, 128), (0, 0, 175, 127), (4, 3, 170, 124)])
def test_a_box_round_the_whole_image_gives_its_subject(box):
    result = gs.detect(blocks(), SMALL, box=box)
    assert np.array_equal(result.object_mask(0), marked(RED, BLUE, GREEN))


def test_a_box_too_small_for_an_answer_is_filled(segmenter, monkeypatch):
    nothing = network.Answer(np.full((64, 64), -5, np.float32), 0.1)
    monkeypatch.setattr(segmenter, "_answer", lambda *arguments: nothing)
    assert np.array_equal(gs.detect(blocks(), SMALL, box=(5, 6, 7, 9)).mask(), marked((5, 6, 7, 9)))


def test_a_group_that_was_taken_for_one_thing_is_split_but_a_hidden_thing_is_not():
    def logits(*spans):
        grid = np.full((40, 40), -5, np.float32)
        for start, stop in spans:
            grid[10:20, start:stop] = 5
        return grid

    row, hidden = logits((0, 8), (12, 20), (24, 32)), logits((0, 14), (18, 30))
    assert len(prompting.owners(prompting.Subject(row, [row, logits((12, 20))]))) == 3
    assert len(prompting.owners(prompting.Subject(hidden, [hidden]))) == 1


def test_a_background_point_takes_its_scraps_too_but_not_the_whole_subject():
    def logits(*spans):
        grid = np.full((60, 60), -5, np.float32)
        for start, stop in spans:
            grid[:, start:stop] = 5
        return grid

    removal = hinted.remove_from(prompting.Subject(logits((0, 60)), []), [(10, 10)])
    next(removal)
    nearly_all, half = logits((4, 56)), logits((2, 30))
    with pytest.raises(StopIteration) as end:
        removal.send([[network.Answer(nearly_all, 0.9), network.Answer(half, 0.9)]])
    assert np.array_equal(end.value.value[0].logits > 0, logits((30, 60)) > 0)


def test_more_components_than_are_asked_about_stay_in_the_mask(segmenter):
    coarse = np.kron(np.ones((6, 6)), np.pad(np.ones((4, 4)), 3)).astype(np.float32)
    procedure = np.dstack([255 * coarse] * 3), prompting.find_subject(coarse)
    [subject] = prompting.run_together(segmenter, get_backend("numpy"), [procedure])
    assert np.array_equal(subject.logits > 0, coarse > 0)


def test_the_image_that_is_being_clicked_on_stays_remembered(segmenter):
    for other in range(recent.MOST_IMAGES + 1):
        gs.detect(blocks(), SMALL, points=[(50, 60)])
        gs.detect(photo(other, 32, 32), SMALL, points=[(5, 5)])
    assert len(segmenter.encoded) == 1 + recent.MOST_IMAGES + 1


def test_a_point_outside_the_image_is_refused():
    with pytest.raises(ValueError, match=r"point \(176, 5\) lies outside the image"):
        gs.detect(blocks(), SMALL, background_points=[(176, 5)])


def test_further_hints_run_no_encoder_but_a_changed_image_does(segmenter, monkeypatch):
    image, hints = (
        blocks(),
        [{"points": [(50, 60)]}, {"box": RED}, {"background_points": [(50, 60)]}],
    )
    gs.detect(image, SMALL)
    with monkeypatch.context() as patch:
        patch.setattr(gs.Semantic, "estimate", None)
        quick = [gs.detect(image.copy(), SMALL, **each).map for each in hints]
    assert segmenter.encoded == [1]
    for each, remembered in zip(hints, quick, strict=True):
        image[0, 0] -= 9
        assert np.abs(gs.detect(image, SMALL, **each).map - remembered).mean() < 1e-3
    assert segmenter.encoded == [1] * 4


def test_a_batch_shares_passes_and_each_image_gets_what_it_gets_alone(segmenter, gpu):
    kinds = [Hints(), Hints((BLUE, GREEN, RED)), Hints(background_points=((50, 60),))] * 2
    sample = gs.detect(blocks()).sample
    samples = [dataclasses.replace(sample, hints=hints) for hints in kinds]
    together = results_of(samples, SMALL, gpu, "uint8")
    assert segmenter.encoded[:2] == [2, 2]
    assert segmenter.decoded[0] == 4  # two images, of two components each
    assert [one.box_index for one in together[1].instances] == [0, 1, 2]
    for one, found in zip(samples[:3], together[3:], strict=True):
        [alone] = results_of([one], SMALL, get_backend("numpy"))
        assert iou(alone.mask(), found.mask()) > 0.99
        assert len(alone.objects) == len(found.objects)


def test_a_hinted_object_leaves_out_what_is_transparent():
    image = np.dstack([blocks(), np.full((128, 176), 255, np.uint8)])
    image[60:70, 40:50, 3] = 0
    result = gs.detect(image, SMALL, box=RED)
    assert not result.object_mask(0)[60:70, 40:50].any()
    assert result.objects[0].area == result.mask().sum() > 3000


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"size": 500}, "multiple of 32"), ({"semantic_model": "no such"}, "semantic_model must")],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        gs.Precise(**parameters)


def test_a_run_records_the_commits_of_both_networks():
    assert [name.split("@")[1][:7] for name in gs.Precise().spec().weights.split()] == [
        "de431c4",
        "0d9846e",
    ]


def smooth_noise(seed, count):
    noise = np.random.default_rng(seed).standard_normal((count, 24, 24), np.float32)
    return 30 * ndimage.gaussian_filter(noise, (0, 2, 2)) - 3


@given(st.integers(0, 2**32 - 1), st.integers(1, 150), st.integers(1, 150))
def test_painting_in_windows_equals_resizing_whole_grids(seed, width, height):
    logits, *things = smooth_noise(seed, 4)
    painted = np.zeros((height, width), np.float32)
    saliency = np.clip(0.5 + logits / 4, 0, 1)
    painting.paint(saliency, painted)
    whole = np.asarray(Image.fromarray(saliency).resize((width, height), Image.Resampling.BICUBIC))
    if min(width, height) >= len(logits):
        assert np.allclose(painted, np.clip(whole, 0, 1), atol=1e-4)
    mask, covered = painted >= 0.5, np.zeros(painted.shape, int)
    for patch in painting.divide(mask, prompting.owners(prompting.Subject(logits, things))):
        covered[patch.window] += patch.mask
    assert np.array_equal(covered, instances.marked(painted))


@given(st.integers(0, 2**32 - 1))
def test_weak_islands_go_as_in_hysteresis_thresholding(seed):
    from skimage.filters import apply_hysteresis_threshold

    [logits] = smooth_noise(seed, 1)
    logits[0, 0], logits[-1, -1] = 5, -5
    islands = apply_hysteresis_threshold(logits, 0, 2)
    holes = apply_hysteresis_threshold(np.where(islands, -logits, abs(logits)), 0, 2)
    assert np.array_equal(grids.without_weak_islands(logits, 2) > 0, ~holes)


def test_edges_are_fitted_as_by_opencvs_guided_filter():
    cv2 = pytest.importorskip("cv2")
    square, [logits] = photo(1, 96, 96), smooth_noise(1, 1) + 3
    guide = np.asarray(Image.fromarray(square).convert("L").reduce(2))
    values = np.clip(Image.fromarray(logits).resize((48, 48), Image.Resampling.BICUBIC), -1, 1)
    expected = np.clip(0.5 + cv2.ximgproc.guidedFilter(guide, values, 2, 100) / 2, 0, 1)
    assert np.allclose(painting.EdgeFitter(square).saliency(logits), expected, atol=0.003)
