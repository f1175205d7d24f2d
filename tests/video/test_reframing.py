"""The camera on scenes whose subject is known, and the reframed clip."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

import gpu_saliency as gs
from gpu_saliency.backends import get_backend
from gpu_saliency.backends.objects import MaskRule
from gpu_saliency.engine.execution import Findings
from gpu_saliency.io.video import ColorTags, Frame
from gpu_saliency.results.masks import objects_in
from gpu_saliency.video.analysis import _tracked
from gpu_saliency.video.frames import FrameResult
from gpu_saliency.video.reframing import Reframer, window_size
from gpu_saliency.video.shots import in_shots
from gpu_saliency.video.tracking import Tracker
from tests.clips import GREY, RED, av, decode, lossless, moving_square, square, write_clip
from tests.video.support import PORTRAIT, cli, contents, frame_counts, lines, read

WIDTH, HEIGHT, SIDE = 160, 90, 20
WINDOW = 50
TIMES = np.arange(0, 8, 0.04)


def scene(*lefts, ground=GREY):
    """Return a picture with a red square at each place, and its true map."""
    image = np.array(np.broadcast_to(ground, (HEIGHT, WIDTH, 3)), np.uint8)
    saliency = np.zeros((HEIGHT, WIDTH), np.float32)
    for left in map(round, lefts):
        image[30:50, left : left + SIDE], saliency[30:50, left : left + SIDE] = RED, 1
    return image, saliency


def results(scenes, times):
    """Run the stages of `detect_video` on known maps, and without smoothing them."""
    scenes = list(scenes)
    frames = (
        Frame(image, image.shape[1::-1], index, time, 0.04, ColorTags(), None, None)
        for index, ((image, *_), time) in enumerate(zip(scenes, times, strict=True))
    )

    def analysed(read):
        _, saliency, confidence, *_ = *scenes[read.frame.index], 1.0
        objects = objects_in(saliency, "numpy", MaskRule())
        findings = Findings(saliency, objects, confidence if objects else 0.0)
        return read, FrameResult(None, read.frame, read.shot, findings, "numpy")

    for _, shot in itertools.groupby(
        in_shots(frames, get_backend("numpy")), lambda read: read.shot
    ):
        yield from (one for _, one in _tracked(map(analysed, shot), Tracker(itertools.count())))


def windows(scenes, times=TIMES, aspect=Fraction(9, 16)):
    reframer = Reframer(aspect)
    boxes = [box for result in results(scenes, times) for box in reframer.add(result)]
    return np.array(boxes + reframer.finish())


def starts(scenes, times=TIMES):
    return windows(scenes, times)[:, 0]


def turns(path):
    directions = np.sign(np.diff(path)[np.diff(path) != 0])
    return int((directions[1:] != directions[:-1]).sum())


def assert_in_view(lefts, path):
    assert (path <= np.round(lefts)).all()
    assert (np.round(lefts) + SIDE <= path + WINDOW).all()


def test_it_holds_still_while_the_subject_stays_inside():
    lefts = 70 + 10 * np.sin(3 * TIMES)
    path = starts(map(scene, lefts))
    assert np.ptp(path) == 0
    assert_in_view(lefts, path)


@pytest.mark.parametrize("rate", [8, 60])
@pytest.mark.parametrize("seconds", [1, 3])
def test_it_pans_with_a_subject_that_leaves_and_comes_to_rest_on_it(rate, seconds):
    times = np.arange(0, 8, 1 / rate)
    lefts = np.interp(times, [2.5, 2.5 + seconds], [20, 120])
    path = starts(map(scene, lefts), times)
    assert_in_view(lefts, path)
    assert turns(path) == 0
    assert np.diff(path).max() <= 1.2 * np.diff(lefts).max() + 1
    assert np.ptp(path[times < 1]) == np.ptp(path[times > 4 + seconds]) == 0
    assert path[[0, -1]] + WINDOW / 2 == pytest.approx([30, 130], abs=2)


def test_it_follows_a_subject_to_and_fro_without_a_jolt():
    lefts = 70 + 60 * np.sin(1.5 * TIMES)
    path = starts(map(scene, lefts))
    assert_in_view(lefts, path)
    assert turns(path) == turns(lefts)
    assert np.abs(np.diff(path, 2)).max() <= 2  # Rounding alone allows that.


def test_it_pans_along_the_height_for_a_wide_window():
    tops = np.interp(TIMES, [2, 5], [20, 120])
    upright = [(image.swapaxes(0, 1), saliency.T) for image, saliency in map(scene, tops)]
    boxes = windows(upright, aspect=Fraction(16, 9))
    assert (boxes[:, [0, 2]] == (0, HEIGHT)).all()
    assert_in_view(tops, boxes[:, 1])


@pytest.mark.parametrize("ground", [GREY, (20, 90, 20)])
def test_it_jumps_at_a_cut(ground):
    path = starts([scene(20)] * 90 + [scene(120, ground=ground)] * 110)
    assert path.tolist() == [5] * 90 + [105] * 110


def test_it_jumps_at_a_cut_between_two_fast_pans():
    photos = [photo()[100 : 100 + HEIGHT] for photo in (data.coffee, data.rocket)]
    scenes = [
        scene(20 + 100 * shot, ground=np.roll(photos[shot], 25 * index, axis=1)[:, :WIDTH])
        for shot in (0, 1)
        for index in range(100)
    ]
    assert np.flatnonzero(np.diff(starts(scenes))).tolist() == [99]


def test_it_follows_each_shot_of_a_dim_conversation_whose_confidence_is_zero():
    shots = [(np.uint8(0.15 * image), saliency, 0.0) for image, saliency in map(scene, (20, 120))]
    assert starts([shots[n // 50 % 2] for n in range(200)]).tolist() == ([5] * 50 + [105] * 50) * 2


@pytest.mark.parametrize(("level", "held"), [(0, 0), (255, 0), (0, 30)])
def test_it_changes_sides_while_a_fade_hides_the_picture(level, held):
    hidden = np.interp(np.arange(200), [90.5, 100.5, 100.5 + held, 110.5 + held], [0, 1, 1, 0])
    lefts, noise = np.where(np.arange(200) <= 100, 20, 120), np.random.default_rng(0)
    scenes = [
        (
            np.uint8(image + share * (0.99 * level - image) + noise.uniform(0, 2, image.shape)),
            saliency * (share < 0.9),
        )
        for (image, saliency), share in zip(map(scene, lefts), hidden, strict=True)
    ]
    path = starts(scenes)
    assert_in_view(lefts[hidden < 0.8], path[hidden < 0.8])
    assert set(path[hidden < 0.8]) == {5, 105}


def test_it_keeps_a_companion_who_fits_beside_the_leader():
    image, _ = scene(40, 100)
    saliency = scene(40)[1] + np.float32(0.8) * scene(100)[1]
    boxes = windows([(image, saliency)] * 5, TIMES[:5], Fraction(1))
    assert (boxes[:, 0] <= 40).all()
    assert (boxes[:, 2] >= 120).all()


def test_a_flash_is_no_cut_and_a_glance_moves_nothing():
    scenes = [scene(20)] * 200
    scenes[50] = scene(120, ground=(255, 255, 255))
    scenes[120:126] = [(scene(20)[0], scene(120)[1])] * 6
    assert np.ptp(starts(scenes)) == 0


def test_it_stays_with_one_of_two_equal_subjects():
    image, both = scene(10, 130)
    favours = (
        np.linspace(1 - 0.1 * sign, 1 + 0.1 * sign, WIDTH) for sign in np.sign(np.sin(TIMES + 1))
    )
    path = starts((image, np.float32(0.9 * both * favour)) for favour in favours)
    assert path.tolist() == [WIDTH - WINDOW] * len(TIMES)


def test_it_pans_to_another_subject_within_a_shot():
    image, _ = scene(20, 120)
    path = starts((image, scene(20 if time < 4 else 120)[1]) for time in TIMES)
    assert path[[0, -1]].tolist() == [5, 105]
    assert 0 <= np.diff(path).min() <= np.diff(path).max() <= WINDOW / 10


def test_without_a_subject_it_stays_in_the_middle_or_where_it_was():
    assert starts([scene()] * 200).tolist() == [55] * 200
    wall = [scene(20)] * 20 + [(scene(20)[0], scene(120)[1], 0.01)] * 180
    assert starts(wall).tolist() == [5] * 200
    gone = [scene(20)] * 20 + [(scene(20)[0], scene()[1])] * 380
    assert starts(gone, np.arange(400) / 25).tolist() == [5] * 400


def test_windows_follow_their_frames_by_a_bounded_time():
    reframer, frames = Reframer(Fraction(1)), results([scene(20)] * 300, np.arange(300) / 10)
    given_back = np.cumsum([len(reframer.add(frame)) for frame in frames])
    assert (np.arange(300) - given_back).max() < 70


@given(
    st.lists(
        st.tuples(st.integers(0, 140), st.sampled_from([0, 0.01, 0.04, 0.4, 900])), min_size=1
    ),
    st.fractions(Fraction(1, 200), 200),
)
def test_any_motion_and_timing_give_a_window_inside_each_frame(steps, aspect):
    lefts, waits = zip(*steps, strict=True)
    boxes = windows(map(scene, lefts), np.cumsum(waits), aspect)
    size = window_size(WIDTH, HEIGHT, aspect)
    assert (boxes[:, 2:] - boxes[:, :2]).tolist() == [list(size)] * len(steps)
    assert size[0] % 2 == size[1] % 2 == 0
    assert ((boxes >= 0) & (boxes <= (WIDTH, HEIGHT) * 2)).all()


def test_the_video_shows_each_lines_window_at_the_sources_times(tmp_path):
    times = np.cumsum([2, *[0.04, 0.1, 0.33] * 16])
    ramp = np.linspace(100, 160, 97)[:, None] * np.ones((65, 1, 3))
    pictures = [np.where(square(10 + n, 20, 16, (97, 65)) == RED, RED, ramp) for n in range(49)]
    path = lossless(tmp_path, np.uint8(pictures), times)
    assert cli(path, tmp_path, *PORTRAIT, "--save", "map,preview").exit_code == 0
    frames = decode(tmp_path / "crop.mp4")
    assert frame_counts(tmp_path) == (49, 49, 49)
    assert [frame.time + 2 for frame in frames] == pytest.approx(times)
    assert lines(tmp_path)[-1]["crop"][0] - lines(tmp_path)[0]["crop"][0] > 20
    for picture, frame, line in zip(pictures, frames, lines(tmp_path), strict=True):
        x0, y0, x1, y1 = line["crop"]
        assert (x1 - x0, y1 - y0) == (36, 64)
        assert np.abs(frame.to_ndarray(format="rgb24") - picture[y0:y1, x0:x1]).mean() < 4


def test_a_fixed_size_and_the_sources_colour_tags(tmp_path):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    path = write_clip(tmp_path / "a.mp4", moving_square(2), **tags)
    assert cli(path, tmp_path, *PORTRAIT, "--crop-size", "128").exit_code == 0
    frame = decode(tmp_path / "crop.mp4")[0]
    assert (frame.width, frame.height) == (72, 128)
    assert {name: getattr(frame, name) for name in tags} == tags
    assert read(tmp_path / "crop.mp4")[0].pixels[64, 44].tolist() == pytest.approx(
        read(path)[0].pixels[32, 24].tolist(), abs=5
    )


def test_crops_of_several_shapes_come_from_the_full_size_frames(tmp_path):
    stripes = np.uint8(np.arange(192) % 4 // 2 * 24)[:, None]
    pictures = [square(120, 40, 40, (192, 128)) + stripes] * 3
    path, options = lossless(tmp_path, pictures), ["--aspect", "1:1", "--max-size", "48"]
    assert cli(path, tmp_path, *PORTRAIT, *options).exit_code == 0
    line = lines(tmp_path)[0]
    assert line["crop"] == line["crops"]["crop_9x16.mp4"] == pytest.approx([26, 0, 44, 32], abs=1)
    assert line["crops"]["crop_1x1.mp4"] == [16, 0, 48, 32]
    assert read(tmp_path / "crop_9x16.mp4")[0].pixels.shape == (128, 72, 3)
    for frame in read(tmp_path / "crop_1x1.mp4"):
        assert np.abs(frame.pixels - pictures[0][:, 64:].astype(int)).mean() < 3


def test_reframe_writes_what_the_command_does_and_replaces_only_its_own(clip, tmp_path):
    options, target = {"method": "fasa", "backend": "numpy"}, tmp_path / "new/tall.mp4"
    assert cli(clip, tmp_path / "out", *PORTRAIT).exit_code == 0
    for _ in range(2):
        boxes = gs.reframe(clip, target, aspect=9 / 16, **options)
    assert boxes.tolist() == [line["crop"] for line in lines(tmp_path / "out")]
    assert target.read_bytes() == (tmp_path / "out/crop.mp4").read_bytes()

    other = write_clip(tmp_path / "other.mkv", moving_square(12), "ffv1")
    other.write_bytes(other.read_bytes()[: other.stat().st_size * 2 // 3])
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        gs.reframe(other, target, **options)
    with pytest.raises(FileExistsError, match="is the input"):
        gs.reframe(clip, clip, overwrite=True, **options)
    with pytest.raises(gs.VideoError, match="truncated"):
        gs.reframe(other, target, overwrite=True, **options)
    with pytest.raises(ValueError, match="writes an MP4"):
        gs.reframe(clip, tmp_path / "tall.gif", **options)
    assert contents(tmp_path) == before


def test_a_last_frame_that_is_held_stays_as_long(tmp_path):
    first, *others = map(Image.fromarray, moving_square(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=[50, 50, 2000])
    assert cli(tmp_path / "a.gif", tmp_path, *PORTRAIT, "--save", "preview,map").exit_code == 0
    for name in ("crop.mp4", "preview.mp4", "map.mkv"):
        with av.open(str(tmp_path / name)) as container:
            assert container.duration / av.time_base == pytest.approx(2.1), name


def test_a_truncated_clip_is_reframed_as_far_as_it_goes(tmp_path):
    path = lossless(tmp_path, moving_square(12))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert cli(path, tmp_path, *PORTRAIT).exit_code == 1
    assert 0 < len(decode(tmp_path / "crop.mp4")) == len(lines(tmp_path)) < 12


def test_an_animation_with_transparency_is_reframed(tmp_path):
    alpha = (square(60, 20) == RED).all(axis=2) * np.uint8(255)
    first, second = (Image.fromarray(np.dstack([square(60, 20) + n, alpha])) for n in (0, 1))
    first.save(tmp_path / "a.webp", save_all=True, append_images=[second], lossless=True)
    assert cli(tmp_path / "a.webp", tmp_path, *PORTRAIT).exit_code == 0
    assert read(tmp_path / "crop.mp4")[1].pixels[32, 18].tolist() == pytest.approx(RED, abs=6)


def test_big_buck_bunny_stays_in_view_of_a_calm_camera(shared_data, tmp_path):
    options = ["--method", "ensemble", "--max-size", "320", *PORTRAIT]
    assert cli(shared_data / "video/bigbuckbunny.mp4", tmp_path, *options).exit_code == 0
    boxes = 4 * np.array([line["crop"] for line in lines(tmp_path)])
    assert turns(boxes[:, 0]) <= 4
    assert np.abs(np.diff(boxes[:, 0])).max() <= 8
    left_of_face, right_of_face = 340, 530
    assert (boxes[:, 0] <= left_of_face).all()
    assert (boxes[:, 2] >= right_of_face).all()
