"""Frames as a player shows them, on clips made here with known content."""

import os
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from gpu_saliency.io.video import VideoReader
from tests.clips import (
    RED,
    flat_frame,
    lossless,
    moving_square,
    square,
    write_clip,
)
from tests.video.support import cli, detect, frame_counts, lines, read


def test_each_frame_gets_what_detect_gives_it(backend, tmp_path):
    pictures = moving_square(3)
    path = write_clip(tmp_path / "a.mkv", pictures, "ffv1", pix_fmt="bgr0")
    frames = list(gs.detect_video(path, "fasa", backend=backend, smoothing=0))
    assert [(f.index, f.time, f.source) for f in frames] == [(i, i / 25, path) for i in range(3)]
    for frame, picture in zip(frames, pictures, strict=True):
        alone = gs.detect(picture, "fasa", backend=backend)
        np.testing.assert_array_equal(frame.image, picture)
        np.testing.assert_array_equal(frame.map, alone.map)
        np.testing.assert_array_equal(frame.cutout(), alone.cutout())
        assert (frame.objects, frame.confidence) == (alone.objects, alone.confidence)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring(tmp_path, turns, mirrored):
    picture = square(10, 6)
    path = write_clip(tmp_path / "a.mov", [picture], "png", pix_fmt="rgb24", turn=(turns, mirrored))
    shown = np.rot90(picture, turns)
    np.testing.assert_array_equal(read(path)[0].pixels, np.fliplr(shown) if mirrored else shown)


def test_pixels_become_square_before_rotation_and_max_size(tmp_path):
    path = write_clip(
        tmp_path / "a.mp4", [square(30, 20)], turn=(1, False), sample_aspect_ratio=Fraction(2)
    )
    [frame], [small] = detect(path), detect(path, max_size=96)
    red = np.argwhere(frame.image[..., 1] < 90)
    assert (*red.min(axis=0), *red.max(axis=0)) == pytest.approx(
        (192 - 108, 20, 192 - 61, 43), abs=2
    )
    assert (small.map.shape, small.full_size) == ((96, 32), (64, 192))


@pytest.mark.parametrize(
    ("pix_fmt", "colorspace", "weights", "full_range"),
    [
        ("yuv420p", 1, (0.2126, 0.0722), False),
        ("yuv420p", 1, (0.2126, 0.0722), True),
        ("yuv422p", 6, (0.299, 0.114), False),
        ("yuv420p10le", 1, (0.2126, 0.0722), False),
        ("yuv444p10le", 9, (0.2627, 0.0593), False),
    ],
)
def test_colours_follow_the_streams_matrix_range_and_depth(
    tmp_path, pix_fmt, colorspace, weights, full_range
):
    red, green, blue = np.array(RED) / 255
    luma = weights[0] * red + (1 - sum(weights)) * green + weights[1] * blue
    chroma = np.array([(blue - luma) / (2 - 2 * weights[1]), (red - luma) / (2 - 2 * weights[0])])
    codes = (
        [255 * luma, *128 + 255 * chroma] if full_range else [16 + 219 * luma, *128 + 224 * chroma]
    )
    tags = {"colorspace": colorspace, "color_range": 1 + full_range}
    frame = flat_frame(pix_fmt, np.multiply(codes, 4 if "10" in pix_fmt else 1), tags)
    path = write_clip(tmp_path / "a.mkv", [frame], "ffv1", pix_fmt=pix_fmt, **tags)
    assert read(path)[0].pixels[8, 8] == pytest.approx(RED, abs=3)


def hdr10(tmp_path, colors):
    """Return what is read of flat frames, given as red, green and blue in nits."""
    power = (np.array(colors) / 10_000) ** 0.1593017578125
    signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luma = signal @ (0.2627, 0.678, 0.0593)
    yuv = np.stack([luma, (signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746], 1)
    codes = yuv * (876, 896, 896) + (64, 512, 512)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}
    frames = [flat_frame("yuv420p10le", row, tags) for row in codes]
    path = write_clip(tmp_path / "a.mkv", frames, "ffv1", pix_fmt="yuv420p10le", **tags)
    return np.array([frame.pixels[8, 8] for frame in read(path)], int)


def test_hdr10_keeps_its_midtones_its_highlights_and_their_hue(tmp_path):
    nits = np.array([5, 26, 60, 203, 250, 1000, 4000])
    *greys, orange = hdr10(tmp_path, [*np.outer(nits, [1, 1, 1]), (900, 600, 300)])
    levels = np.array(greys)[:, 1]
    assert levels[:3] == pytest.approx(255 * (nits[:3] / 203) ** (1 / 2.4), abs=3)  # BT.1886
    assert levels[3] > 210
    assert np.diff(levels).min() >= 4
    assert orange[0] > orange[1] + 10 > orange[2] + 40


def test_transparent_pixels_score_zero(tmp_path):
    picture = np.dstack([square(50, 20), np.full((64, 96), 255, np.uint8)])
    picture[20:44, 10:34] = 0, 0, 255, 0
    [frame] = detect(write_clip(tmp_path / "a.mov", [picture], "png", pix_fmt="rgba"))
    assert frame.map[20:44, 10:34].max() == 0
    assert frame.map[30, 60] > 0.5


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.avi", "libx264"), ("a.avi", "mpeg4"), ("a.h264", "libx264"), ("a.webm", "libvpx-vp9")],
)
def test_other_containers_give_every_frame_at_its_time(tmp_path, name, codec):
    frames = read(write_clip(tmp_path / name, moving_square(12), codec))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)


def test_bad_arguments_raise_at_the_call(clip):
    with pytest.raises(TypeError, match="seconds"):
        gs.detect_video(clip, smoothing=True)
    with pytest.raises(FileNotFoundError):
        gs.detect_video(clip.with_name("absent.mp4"))


def test_frames_are_read_only_a_little_ahead(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_SALIENCY_THREADS", "2")
    taken, picture = [], VideoReader._frame
    monkeypatch.setattr(VideoReader, "_frame", lambda *args: taken.append(1) or picture(*args))
    threads = set(threading.enumerate())
    path = write_clip(tmp_path / "a.mkv", [square(30, 20)] * 100, "mpeg4")
    frames = gs.detect_video(path, "fasa", backend="numpy")
    next(frames)
    frames.close()
    assert 0 < len(taken) < 20
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_transparent_pixels_of_a_webm_score_zero(tmp_path, codec):
    picture = np.dstack([square(50, 20), np.full((64, 96), 255, np.uint8)])
    picture[16:48, 0:32] = 0, 0, 255, 0
    options = {"pix_fmt": "yuva420p", "options": {"auto-alt-ref": "0"}}
    for frame in detect(write_clip(tmp_path / "a.webm", [picture] * 2, codec, **options)):
        assert frame.map[20:44, 4:28].max() < 0.05
        assert frame.map[30, 60] > 0.5


def test_an_animated_webp_gives_its_frames_at_their_times(tmp_path):
    first, *others = map(Image.fromarray, pictures := moving_square(3))
    options = {"save_all": True, "append_images": others, "lossless": True}
    first.save(tmp_path / "a.webp", duration=[40, 100, 60], **options)
    frames = read(tmp_path / "a.webp")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.14])
    np.testing.assert_array_equal([frame.pixels[..., :3] for frame in frames], pictures)


def test_interlaced_frames_lose_their_combs(tmp_path):
    fields = [square(8 + 6 * index, 16, 32) for index in range(8)]
    woven = [np.array(field) for field in fields[::2]]
    for picture, later in zip(woven, fields[1::2], strict=True):
        picture[1::2] = later[1::2]
    options = {"flags": "+ildct+ilme", "qmax": "2"}
    path = write_clip(tmp_path / "a.ts", woven, "mpeg2video", pix_fmt="yuv422p", options=options)
    frames = read(path)
    assert np.diff([frame.time for frame in frames]) == pytest.approx([0.04] * 3)

    def combing(picture):
        return np.abs(np.diff(picture[20:44, :, 1].astype(int), axis=0)).mean()

    assert max(combing(frame.pixels) for frame in frames[1:3]) < combing(woven[1]) / 5


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    path = write_clip(tmp_path / "a.avi", moving_square(2), "mpeg4")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(read(path)) == 2


def redness(image):
    return image[::2, ::2, 0] > 180


def only_the_first_frames(image):
    if tuple(image[30, 13]) != RED:
        raise RuntimeError("lost it")
    return redness(image)


def test_editing_a_frames_pixels_leaves_the_next_frames_alone(tmp_path):
    pictures = [square(12 + index, 20) for index in range(30)]
    path = write_clip(tmp_path / "a.mov", pictures, "qtrle", pix_fmt="rgb24", gop_size=100)
    for frame, picture in zip(
        gs.detect_video(path, "fasa", backend="numpy"), pictures, strict=True
    ):
        np.testing.assert_array_equal(frame.image, picture)
        frame.image[:] = 0


def test_a_function_is_a_method(tmp_path):
    path = lossless(tmp_path, [square(12 + 4 * index, 20) for index in range(3)])
    boxes = [frame.objects[0].box for frame in gs.detect_video(path, redness, backend="numpy")]
    np.testing.assert_allclose(boxes, [(12 + 4 * n, 20, 36 + 4 * n, 44) for n in range(3)], atol=1)

    result = cli(path, tmp_path / "out", "--method", f"{__name__}:only_the_first_frames")
    assert (result.exit_code, frame_counts(tmp_path / "out")) == (1, (1, 1, 1))
    assert "frame 1: " in result.stderr
    assert "only_the_first_frames raised RuntimeError: lost it" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
@pytest.mark.parametrize(("save", "status"), [("map", 0), ("crop", 2)])
def test_a_pipe_is_read_once(tmp_path, save, status):
    content = write_clip(tmp_path / "a.ts", moving_square(4)).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[content])
    writer.start()
    result = cli(pipe, tmp_path / "out", "--save", save)
    writer.join()
    assert result.exit_code == status
    assert "not a pipe" in result.stderr if status else len(lines(tmp_path / "out")) == 4
