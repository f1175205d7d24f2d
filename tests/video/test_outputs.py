"""The files that the command writes."""

import ctypes
import functools
import os
import platform
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from skimage import data
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.cli import app
from gpu_saliency.io.video import ColorTags
from gpu_saliency.video import encoders
from gpu_saliency.video.writers import LosslessWriter
from tests.clips import (
    GREY,
    RED,
    av,
    decode,
    lossless,
    moving_square,
    noisy,
    square,
    write_clip,
)
from tests.video.support import QUICK, cli, detect, frame_counts, lines


@pytest.mark.parametrize("size", [(97, 65), (1, 1)])
def test_outputs_keep_uneven_times_odd_sizes_and_every_level(tmp_path, size):
    times = [2, 2.04, 2.05, 2.5, 2.533, 4]
    photo = np.array(Image.fromarray(data.coffee()).resize(size))
    pictures = [np.roll(photo, index, axis=1) for index in range(6)]
    path = write_clip(tmp_path / "a.mkv", pictures, "ffv1", times, pix_fmt="bgr0")
    assert cli(path, tmp_path / "out", "--smoothing", "0").exit_code == 0

    maps, preview = decode(tmp_path / "out/map.mkv"), decode(tmp_path / "out/preview.mp4")
    assert [line["time"] for line in lines(tmp_path / "out")] == pytest.approx(times)
    assert [frame.time for frame in maps] == pytest.approx(times)
    assert [frame.time + 2 for frame in preview] == pytest.approx(times)
    assert (preview[0].width, preview[0].height) == (size[0] + 1, size[1] + 1)
    for picture, frame, line in zip(pictures, maps, lines(tmp_path / "out"), strict=True):
        expected = gs.saliency(picture, "fasa", backend="numpy", dtype="uint8")
        np.testing.assert_array_equal(frame.to_ndarray(format="gray"), expected)
        assert (line["width"], line["height"]) == size


def test_the_preview_is_plain_h264_with_true_colours_and_the_box(tmp_path):
    path = write_clip(tmp_path / "a.mp4", [square(150, 70, 200, (640, 360))] * 2)
    assert cli(path, tmp_path / "out").exit_code == 0
    with av.open(tmp_path / "out/preview.mp4") as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, stream.frames) == ("h264", "yuv420p", 2)
        assert stream.duration * stream.time_base == Fraction(2, 25)
        picture = next(container.decode(stream)).to_ndarray(format="rgb24").astype(int)
    assert lines(tmp_path / "out")[0]["objects"][0]["box"] == pytest.approx(
        [150, 70, 350, 270], abs=1
    )
    assert picture[170, 250] == pytest.approx(RED, abs=6)
    assert picture[20, 20] == pytest.approx(GREY, abs=6)
    assert picture[71, 250, 1] - picture[71, 250, 0] > 100


def test_a_change_of_size_and_a_restarted_clock(tmp_path):
    first = write_clip(tmp_path / "1.ts", moving_square(4))
    second = write_clip(tmp_path / "2.ts", [square(20, 50, 24, (64, 128))] * 3)
    path, out = tmp_path / "both.ts", tmp_path / "out"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    assert cli(path, out, "--save", "preview,map,crop").exit_code == 0
    assert [(frame.width, frame.height) for frame in decode(out / "crop.mp4")] == [(64, 64)] * 7
    assert lines(out)[4]["crop"] == pytest.approx([0, 30, 64, 94], abs=2)
    assert [(row["width"], row["height"]) for row in lines(out)] == [(96, 64)] * 4 + [(64, 128)] * 3
    assert np.diff([row["time"] for row in lines(out)]) == pytest.approx(0.04)
    assert lines(out)[4]["objects"][0]["box"] == pytest.approx([20, 50, 44, 74], abs=1)
    assert frame_counts(out) == (7, 7, 7)
    fitted = decode(out / "map.mkv")[4].to_ndarray()
    assert np.argwhere(fitted > 128).mean(axis=0) == pytest.approx((30.5, 47.5), abs=1)
    exact = [frame.to_ndarray() for frame in decode(out / "map.64x128.mkv")]
    maps = [frame.map for frame in detect(path, smoothing=0.3)[4:]]
    np.testing.assert_array_equal(exact, np.floor(np.multiply(maps, 255) + 0.5))


@pytest.mark.parametrize(
    "option",
    [
        "--smoothing=-1",
        "--smoothing=nan",
        "--max-size=0",
        "--save=matte",
        "--prores",
        "--background=white",
        "--save=cutout --background=whit",
        "--box=1,2,3",
        "--box=1,2,3,x",
        "--box=10,10,500,20",
        "--analysis-fps=0",
        "--aspect=1:1",
        "--save=crop --aspect=0:1",
        "--set=x=1",
        "--backend=x",
    ],
)
def test_bad_options_are_refused_before_anything_is_written(clip, tmp_path, option):
    assert cli(clip, tmp_path / "out", *option.split()).exit_code == 2
    assert not (tmp_path / "out").exists()


def test_the_mask_video_is_exact(tmp_path):
    path = lossless(tmp_path, [square(12 + 3 * n, 21, 23, (97, 65)) for n in range(3)])
    assert cli(path, tmp_path, "--save", "mask,overlay").exit_code == 0
    masks = [frame.to_ndarray(format="gray") for frame in decode(tmp_path / "mask.mkv")]
    np.testing.assert_array_equal(
        masks, [255 * (one.image[..., 0] == RED[0]) for one in detect(path)]
    )
    assert len(decode(tmp_path / "overlay.mp4")) == 3


@pytest.mark.parametrize(
    ("options", "name", "decoder", "around"),
    [
        ("--max-size=49", "cutout.webm", "libvpx-vp9", (0, 0, 0, 0)),
        ("--prores", "cutout.mov", "prores", (0, 0, 0, 0)),
        ("--background=#0040ff", "cutout.mp4", "h264", (0, 64, 255, 255)),
    ],
)
def test_ffmpeg_reads_the_cutout_at_full_size(tmp_path, options, name, decoder, around):
    pictures = [square(12 + 4 * n, 20, 24, (97, 65)) for n in range(3)]
    for _ in range(2):  # The second run must know the file as its own.
        assert cli(lossless(tmp_path, pictures), tmp_path, "--save=cutout", options).exit_code == 0
    with av.open(tmp_path / name) as container:
        codec, stream = av.CodecContext.create(decoder, "r"), container.streams.video[0]
        codec = codec if name == "cutout.webm" else stream.codec_context
        frames = [frame for packet in container.demux(stream) for frame in codec.decode(packet)]
    for picture, frame in zip(pictures, frames, strict=True):
        subject, pixels = picture[..., :1] == RED[0], frame.to_ndarray(format="rgba")[:65, :97]
        errors = np.abs(pixels - np.where(subject, (*RED, 255), around)).max(axis=2)
        assert np.median(errors[subject[..., 0]]) <= 6
        assert (errors > 80).mean() < 0.02


def test_a_name_with_a_colon_is_a_file(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli(clip.rename("take:1 %d é.mp4"), "cut:2").exit_code == 0
    assert frame_counts(tmp_path / "cut:2") == (6, 6, 6)


def test_big_buck_bunny(shared_data, tmp_path):
    path = shared_data / "video/bigbuckbunny.mp4"
    assert cli(path, tmp_path, "--max-size", "128").exit_code == 0
    times = [frame.time for frame in decode(path)]
    assert len(times) == 132
    assert [line["time"] for line in lines(tmp_path)] == times
    for name in ("map.mkv", "preview.mp4"):
        assert [frame.time for frame in decode(tmp_path / name)] == pytest.approx(times)


def test_the_benchmark_prints_the_share_of_the_ceiling_and_the_flicker(capsys, clip):
    from benchmarks import video

    video.main([str(clip), *QUICK, "--size", "480p", "--frames", "2", "--rounds", "1"])
    *_, row = capsys.readouterr().out.splitlines()
    outputs, ceiling, share = (float(cell.strip(" %")) for cell in row.split("|")[5:8])
    assert share == pytest.approx(100 * outputs / ceiling, rel=0.02, abs=1)

    video.main([str(clip), *QUICK, "--steadiness"])
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_the_benchmark_scores_masks_against_true_ones(tmp_path):
    from benchmarks import davis

    path = write_clip(tmp_path / "a.mp4", [square(30, 20)] * 2, options={"qp": "0"})
    (folder := tmp_path / "masks/a").mkdir(parents=True)
    for index, left in enumerate((30, 42)):  # The second true mask overlaps by a third.
        Image.fromarray(square(left, 20)[..., 0] == RED[0]).save(folder / f"{index}.png")
    overlap, changes, _ = davis.score(path, "fasa", box=False, backend="numpy")
    assert (overlap, changes) == (pytest.approx(2 / 3, abs=0.05), 0)


@pytest.mark.parametrize("option", ["--out", "--output"])
def test_lines_hold_what_python_gives(tmp_path, option):
    clip = lossless(tmp_path, moving_square(3))
    arguments = ["video", str(clip), option, str(tmp_path), "--save", "none", *QUICK]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    for line, frame in zip(lines(tmp_path), detect(clip), strict=True):
        assert line["confidence"] == frame.confidence > 0
        assert line["objects"][0]["area"] == frame.objects[0].area == 24**2


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's mallopt")
@pytest.mark.parametrize("encoding", [encoders.PREVIEW, encoders.HIGH_QUALITY])
def test_the_same_frames_give_the_same_file_whatever_the_heap_held(tmp_path, encoding):
    fill_new_memory_with, files = functools.partial(ctypes.CDLL(None).mallopt, -6), set()
    settings = encoding, (36, 64), Fraction(25), {}, ColorTags()
    try:
        for byte in range(256):
            fill_new_memory_with(byte)
            with closing(encoders.Encoder(path := tmp_path / f"{byte}.mp4", *settings)) as encoder:
                for index, picture in enumerate(moving_square(6)):
                    encoder.write(encoder.frame_of(picture[:, 14:50]), index / 25, 1 / 25)
            files.add(path.read_bytes())
    finally:
        fill_new_memory_with(int(os.environ.get("MALLOC_PERTURB_", "0")))
    assert len(files) == 1


@pytest.mark.parametrize(
    ("method", "backend", "has_alpha"),
    [("ensemble", "numpy", False), ("ensemble", "auto", False), ("fasa", "numpy", True)],
)
def test_the_command_gets_the_levels_and_objects_of_python(tmp_path, method, backend, has_alpha):
    photo = np.array(Image.fromarray(data.astronaut()).resize((340, 200)))
    pictures = noisy(np.array([np.roll(photo, 2 * at, 1) for at in range(6)]), 3)
    if has_alpha:
        ramp = np.broadcast_to(np.linspace(60, 255, 340).astype(np.uint8), (200, 340))
        pictures = [np.dstack([picture, ramp]) for picture in pictures]
    path = write_clip(tmp_path / "a.mov", pictures, "png", pix_fmt="rgba" if has_alpha else "rgb24")
    arguments = "video", str(path), "-o", str(tmp_path / "out"), "--backend", backend
    assert CliRunner().invoke(app, [*arguments, "--method", method]).exit_code == 0
    frames = list(gs.detect_video(path, method, backend=backend))
    with av.open(str(tmp_path / "out/map.mkv")) as container:
        stored = [picture.to_ndarray() for picture in container.decode(video=0)]
    np.testing.assert_array_equal(stored, [np.rint(frame.map * 255) for frame in frames])
    for line, frame in zip(lines(tmp_path / "out"), frames, strict=True):
        assert line["confidence"] == frame.confidence
        found = [(tuple(one["box"]), one["score"]) for one in line["objects"]]
        assert found == [(one.box, one.score) for one in frame.objects] != []


def test_a_writer_that_fails_gets_no_later_frame(tmp_path, monkeypatch):
    write, tried = LosslessWriter.write, []

    def fail_once(writer, frame, result):
        tried.append(frame.index)
        if frame.index == 5:
            raise MemoryError
        write(writer, frame, result)

    monkeypatch.setattr(LosslessWriter, "write", fail_once)
    assert cli(lossless(tmp_path, moving_square(12)), tmp_path / "out").exit_code == 1
    assert tried == [0, 1, 2, 3, 4, 5]
