"""Temporal smoothing of a video's maps."""

from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from skimage import data

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.io.video import Frame
from gpu_saliency.methods import METHODS
from gpu_saliency.video.motion import SmallFrame
from gpu_saliency.video.shots import ShotFrame
from gpu_saliency.video.smoothing import Smoother
from tests.clips import RED, lossless, moving_square, noisy, square, write_clip

HOST = get_backend("numpy")


def detect(path, smoothing):
    return list(gs.detect_video(path, "fasa", backend="numpy", smoothing=smoothing))


def shot_frame(image, time):
    frame = Frame(image, image.shape[1::-1], 0, time, 0.04, None, None, None)
    return ShotFrame(frame, SmallFrame.of(image, HOST), 0, ends_shot=False)


def test_smoothing_calms_flicker_and_resets_at_a_cut(tmp_path):
    coffee, cat = (Image.fromarray(f()).resize((192, 128)) for f in (data.coffee, data.chelsea))
    path = lossless(tmp_path, noisy(np.array([coffee] * 10 + [cat] * 2), 2))
    raw, calm = (np.array([f.map for f in detect(path, smoothing=s)]) for s in (0, 0.3))
    flicker = [np.abs(np.diff(maps[:10], axis=0)).mean() for maps in (raw, calm)]
    assert flicker[1] < flicker[0] / 2
    np.testing.assert_array_equal(calm[[0, 10]], raw[[0, 10]])
    assert not np.array_equal(calm[11], raw[11])


def test_smoothing_counts_seconds_and_not_frames(tmp_path):
    coffee = Image.fromarray(data.coffee()).resize((96, 64))
    path = lossless(tmp_path, noisy(np.array([coffee] * 3), 2), [0, 0.04, 10])
    raw, calm = (np.array([f.map for f in detect(path, smoothing=s)]) for s in (0, 0.3))
    assert np.abs(calm[1] - raw[1]).max() > 0.01
    np.testing.assert_allclose(calm[2], np.rint(raw[2] * 255) / 255, atol=1e-6)


def test_smoothing_leaves_no_trail_and_boxes_what_the_map_shows(tmp_path):
    for frame in detect(lossless(tmp_path, noisy(moving_square(8), 2)), smoothing=2):
        rows, columns = np.nonzero(frame.map > 0.5)
        shown = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        left = 12 + 3 * frame.index
        assert [found.box for found in frame.objects] == [shown] == [(left, 20, left + 24, 44)]


def test_the_mask_of_a_still_scene_does_not_flicker_by_default(tmp_path):
    scene = np.asarray(Image.fromarray(data.rocket()).resize((480, 320)))
    path = lossless(tmp_path, noisy(np.array([scene] * 12), 3))
    masks = [frame.mask() for frame in gs.detect_video(path)]
    assert len(masks) == 12
    assert min((one & other).sum() / (one | other).sum() for one, other in pairwise(masks)) > 0.8


def test_a_slow_drift_leaves_no_trail():
    smoother = Smoother(2, HOST)
    for left in range(200, 260):
        image = square(left, 100, 200, (1280, 400))
        saliency = (image[..., 0] == RED[0]).astype(np.float32)
        smoother.step(shot_frame(image, left / 25), saliency)
    columns = np.flatnonzero(saliency[200] > 0.5)
    assert (columns[0], columns[-1]) == pytest.approx((259, 458), abs=2)


def test_smoothing_keeps_a_half_transparent_pixels_score(tmp_path):
    picture = np.dstack([square(50, 20), np.full((64, 96), 255, np.uint8)])
    picture[20:32, 50:74, 3] = 128
    path = write_clip(tmp_path / "a.mov", [picture] * 2, "png", pix_fmt="rgba")
    raw, calm = (detect(path, smoothing=seconds)[1] for seconds in (0, 0.3))
    np.testing.assert_allclose(calm.map, np.rint(raw.map * 255) / 255, atol=1e-6)
    np.testing.assert_array_equal(calm.image, picture)
    assert calm.confidence == raw.confidence


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"semantic", "precise"}))
def test_smoothing_makes_no_methods_boxes_jumpier(tmp_path, method):
    photo = np.asarray(Image.fromarray(data.astronaut()).resize((96, 96)))
    path = lossless(tmp_path, noisy(np.array([photo] * 8), 3))

    def jumps(**options):
        frames = gs.detect_video(path, method, backend="numpy", **options)
        return np.abs(np.diff([frame.objects[0].box for frame in frames], axis=0)).sum()

    assert jumps() <= jumps(smoothing=0)


def test_editing_a_frames_map_leaves_the_next_as_it_is(tmp_path):
    path = lossless(tmp_path, noisy(moving_square(3), 2))
    frames = gs.detect_video(path, "fasa", backend="numpy")
    for frame, untouched in zip(frames, detect(path, 0.3), strict=True):
        np.testing.assert_array_equal(frame.map, untouched.map)
        frame.map[:] = 1


def test_a_map_that_dims_for_a_frame_keeps_its_moving_edges():
    smoother = Smoother(0.3, HOST)
    for index, (image, level) in enumerate(zip(moving_square(3), (1, 1, 0.3), strict=True)):
        saliency = np.float32(level) * (image[..., 0] == RED[0])
        smoother.step(shot_frame(image, index / 25), saliency)
    np.testing.assert_array_equal(saliency > 0.5, image[..., 0] == RED[0])
