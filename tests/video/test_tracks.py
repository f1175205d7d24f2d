"""Tracks, a locked box and the frames between analysed ones, on scenes with known subjects."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import data

import gpu_saliency as gs
from gpu_saliency.backends import host_backend
from gpu_saliency.video.flow import optical_flow
from gpu_saliency.video.tracking import Tracker
from tests.clips import GREY, RED, lossless
from tests.video.support import cli, lines

BLUE = (30, 50, 210)


def scene(*boxes, ground=GREY):
    """Return a picture with a rectangle for each (x0, y0, x1, y1) or (x0, y0, x1, y1, colour)."""
    picture = np.full((64, 160, 3), ground, np.uint8)
    for x0, y0, x1, y1, *color in boxes:
        picture[y0:y1, max(x0, 0) : max(x1, 0)] = color or RED
    return picture


def colourful(image):
    return np.ptp(image, axis=2) > 100


def follow(tmp_path, pictures, method=colourful, **options):
    return list(gs.detect_video(lossless(tmp_path, pictures), method, backend="numpy", **options))


def boxes_by_track(frame):
    return {found.track: found.box for found in frame.objects}


def test_two_subjects_keep_their_tracks_and_their_order_as_they_cross(tmp_path):
    paths = [
        [(10 + 4 * n, 20, 30 + 4 * n, 40), (130 - 4 * n, 30, 148 - 4 * n, 48)] for n in range(30)
    ]
    frames = follow(tmp_path, [scene(*boxes) for boxes in paths])
    assert [[found.track for found in frame.objects] for frame in frames] == [[0, 1]] * 30
    assert boxes_by_track(frames[-1]) == dict(enumerate(paths[-1]))


def test_a_blip_is_left_out_and_a_gap_is_bridged(tmp_path):
    still, walker = (10, 10, 50, 54), [(70 + 2 * n, 8, 86 + 2 * n, 24) for n in range(24)]
    pictures = [scene(still, box) for box in walker]
    pictures[8:10] = scene(still), scene(still)
    pictures[15] = scene(still, walker[15], (130, 44, 146, 60))
    for frame, box in zip(follow(tmp_path, pictures), walker, strict=True):
        assert boxes_by_track(frame) == {0: still, 1: box}
        np.testing.assert_array_equal(frame.mask(), colourful(scene(still, box)))
        np.testing.assert_array_equal(frame.select(1).mask(), colourful(scene(box)))
    alone = follow(tmp_path, pictures, smoothing=0)
    assert [len(alone[index].objects) for index in (7, 8, 15)] == [2, 1, 3]
    assert boxes_by_track(pickle.loads(pickle.dumps(alone[10]))) == {0: still, 1: walker[10]}


def test_a_subject_is_shown_from_its_first_frame_to_its_last(tmp_path):
    pictures = [scene((10, 10, 50, 54), *[(100, 20, 120, 40)] * (5 <= n < 20)) for n in range(26)]
    counts = [len(frame.objects) for frame in follow(tmp_path, pictures)]
    assert counts == [1] * 5 + [2] * 15 + [1] * 6


def test_a_subject_stays_one_object_behind_a_post(tmp_path):
    boxes = [(20 + 3 * n, 20, 60 + 3 * n, 44) for n in range(24)]
    frames = follow(tmp_path, [scene(box, (72, 0, 76, 64, *GREY)) for box in boxes])
    assert {tuple(boxes_by_track(frame)) for frame in frames} == {(0,)}
    assert frames[10].objects[0].box == boxes[10]
    assert frames[10].objects[0].area == frames[10].object_mask(0).sum() == 36 * 24


def test_a_cut_starts_new_tracks_also_in_the_lines(tmp_path):
    pictures = [scene((20, 20, 44, 44))] * 5 + [scene((24, 20, 48, 44), ground=(20, 20, 20))] * 5
    assert cli(lossless(tmp_path, pictures), tmp_path, "--save=none").exit_code == 0
    found = [(line["shot"], *(one["track"] for one in line["objects"])) for line in lines(tmp_path)]
    assert found == [(0, 0)] * 5 + [(1, 1)] * 5


@pytest.mark.parametrize("brightness", [1, 0.1])
def test_cuts_between_photos_are_found_at_any_brightness(tmp_path, brightness):
    photos = (
        np.array(Image.fromarray(f()).resize((160, 64)))
        for f in (data.coffee, data.chelsea, data.rocket)
    )
    pictures = [np.uint8(np.roll(one, n, 1) * brightness) for one in photos for n in range(5)]
    assert [frame.shot for frame in follow(tmp_path, pictures)] == [0] * 5 + [1] * 5 + [2] * 5


@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0.01, 0.04, 3]), st.lists(st.integers(0, 90), max_size=4)),
    ),
    st.booleans(),
)
def test_any_objects_get_distinct_tracks_and_none_is_used_twice(frames, steadies):
    tracker, time, settled = Tracker(itertools.count(), steadies=steadies), 0, []
    for wait, lefts in frames:
        objects = [gs.SalientObject((x, 0, x + 9, 9), (0, 0), (0, 0, 1, 1), 1) for x in lefts]
        settled += tracker.add(time := time + wait, objects, 100)
    for (_, lefts), entries in zip(frames, settled + tracker.finish(), strict=True):
        used = sorted(position for entry in entries for position in entry.parts)
        assert len({entry.track for entry in entries}) == len(entries)
        assert used == sorted(set(used) if steadies else range(len(lefts)))


@pytest.mark.parametrize("options", [{"method": "ensemble"}, {"max_size": 80}, {"analysis_fps": 6}])
def test_a_box_locks_onto_the_lesser_subject_until_the_cut(tmp_path, options):
    chosen = [(20 + 3 * n, 4, 36 + 3 * n, 20, *BLUE) for n in range(30)]
    pictures = [scene((50, 30, 110, 60), box) for box in chosen]
    pictures += [scene((50, 30, 110, 60), ground=(0, 0, 0))] * 3
    *frames, _, _, last = follow(tmp_path, pictures, box=(18, 2, 38, 22), **options)
    scale = 160 / options.get("max_size", 160)
    for frame, box in zip(frames, chosen, strict=True):
        [found] = frame.objects
        assert (found.track, np.multiply(found.box, scale)) == (0, pytest.approx(box[:4], abs=2))
    assert [found.track for found in last.objects] == [1]


def test_a_locked_subject_that_leaves_is_not_replaced(tmp_path):
    pictures = [scene((70, 20, 110, 60), (20 - 3 * n, 4, 36 - 3 * n, 20)) for n in range(20)]
    frames = follow(tmp_path, pictures, box=(18, 2, 38, 22))
    assert [len(frames[index].objects) for index in (0, 8, 13, 19)] == [1, 1, 0, 0]


def test_frames_between_analysed_ones_follow_the_motion_and_stop_at_a_cut(tmp_path):
    lefts, calls = [int(60 + 30 * np.sin(n / 6)) for n in range(23)], []
    pictures = [scene((left, 20, left + 24, 44)) for left in lefts]
    pictures += [scene((120, 10, 150, 40), ground=(0, 0, 0))] * 7
    frames = follow(tmp_path, pictures, lambda x: calls.append(1) or colourful(x), analysis_fps=5)
    assert len(calls) == 6 + 3  # Every fifth frame of each shot, and its last.
    assert [(one.index, one.shot) for one in frames] == [(n, int(n >= 23)) for n in range(30)]
    for frame, picture in zip(frames, pictures, strict=True):
        truth, [found] = colourful(picture), frame.objects
        np.testing.assert_array_equal(frame.image, picture)
        assert (found.track, found.area) == (frame.shot, frame.mask().sum())
        assert (frame.mask() & truth).sum() / (frame.mask() | truth).sum() > 0.85


@pytest.mark.parametrize("shift", [(0, 0), (1.5, -2.25), (-5, 7)])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_the_flow_finds_a_known_shift(shift, backend):
    noise = np.random.default_rng(0).normal(size=(90, 160))
    texture = sum(100 * sigma * ndimage.gaussian_filter(noise, sigma) for sigma in (2, 8))
    now, other = (
        np.float32(one[None]) for one in (texture, ndimage.shift(texture, shift, mode="nearest"))
    )
    found = optical_flow(now, other, host_backend(backend))
    assert np.median(found, axis=(1, 2)) == pytest.approx(shift, abs=0.2)
