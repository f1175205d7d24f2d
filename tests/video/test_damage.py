"""A broken clip gives its good frames and a named error."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from tests.clips import (
    av,
    moving_square,
    noisy,
    write_clip,
)
from tests.video.support import cli, contents, frame_counts, lines, read

CONTAINERS = {
    "a.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_every_frame+empty_moov"},
    "a.mkv": {},
    "live.mkv": {"live": "1"},
    "a.avi": {},
    "a.ts": {},
    "a.m2ts": {},
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_whole_files_are_not_called_truncated(tmp_path, name):
    path = write_clip(tmp_path / name, moving_square(5), container=CONTAINERS[name])
    if name == "a.mp4":
        path.write_bytes(path.read_bytes() + b"\x7f\0\0\0a phone's own trailer")
    assert len(read(path)) == 5


@pytest.mark.parametrize("name", sorted(CONTAINERS.keys() - {"live.mkv"}))
def test_a_truncated_video_keeps_its_frames_and_says_where_it_broke(tmp_path, name):
    pictures = noisy(moving_square(16), 12)
    path = write_clip(tmp_path / name, pictures, container=CONTAINERS[name], gop_size=1)
    whole = read(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    result = cli(path, tmp_path / "out")
    count = len(lines(tmp_path / "out"))
    assert result.exit_code == 1
    assert 6 <= count < 16
    assert frame_counts(tmp_path / "out") == (count,) * 3
    where = f"after frame {count - 1}, at {whole[count - 1].time:.3f} s"
    assert f"is truncated: it breaks off {where}" in result.stderr

    frames = gs.detect_video(path, "fasa", backend="numpy")
    for frame, original in zip(itertools.islice(frames, count), whole, strict=False):
        np.testing.assert_array_equal(frame.image, original.pixels)
    with pytest.raises(gs.VideoError, match=where):
        next(frames)


@pytest.mark.parametrize("name", ["a.gif", "a.ogv"])
@pytest.mark.parametrize("share", [0.6, 0.9])
def test_a_truncated_gif_or_ogg_does_not_pass_for_a_shorter_clip(tmp_path, name, share):
    pictures, path = noisy(moving_square(8), 12), tmp_path / name
    if name == "a.gif":
        first, *rest = map(Image.fromarray, pictures)
        first.save(path, save_all=True, append_images=rest, duration=40)
    else:
        write_clip(path, pictures, "libvpx", container={"page_duration": "1"})
    whole, frames = read(path), []
    assert len(whole) == 8
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(gs.VideoError, match="is truncated"):
        frames.extend(gs.detect_video(path, "fasa", backend="numpy"))
    assert frames
    for frame, original in zip(frames, whole, strict=False):
        np.testing.assert_array_equal(frame.image, original.pixels)


def test_frames_after_a_damaged_one_are_done(tmp_path):
    path = write_clip(tmp_path / "a.mp4", moving_square(12), gop_size=1)
    with av.open(path) as container:
        position = list(container.demux())[5].pos
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 16)
    result = cli(path, tmp_path / "out")
    assert result.exit_code == 1
    assert "is damaged after frame 4, at 0.160 s" in result.stderr
    assert [round(line["time"] * 25) for line in lines(tmp_path / "out")] == [
        *range(5),
        *range(6, 12),
    ]


@pytest.mark.parametrize(
    ("name", "content", "status", "message"),
    [
        ("a.mp4", None, 2, "No such file"),
        ("a.mp4", lambda whole: b"", 1, "is empty"),
        ("a.mp4", lambda whole: b"<html>Not found</html>", 1, "cannot be read as a video"),
        ("a.mp4", lambda whole: whole[:500], 1, "is truncated, and the index"),
        ("a.txt", lambda whole: b"some notes\n" * 500, 1, "has no video stream"),
        (
            "a.srt",
            lambda whole: b"1\n00:00:01,000 --> 00:00:02,000\nHi\n",
            1,
            "has no video stream",
        ),
    ],
)
def test_an_unreadable_input_leaves_earlier_outputs(clip, tmp_path, name, content, status, message):
    assert cli(clip, tmp_path / "out").exit_code == 0
    if content:
        (tmp_path / name).write_bytes(content(clip.read_bytes()))
    before = contents(tmp_path)
    result = cli(tmp_path / name, tmp_path / "out")
    assert (result.exit_code, contents(tmp_path)) == (status, before)
    assert message in result.stderr
    assert name in result.stderr


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "fragments.mp4"])
def test_a_cut_in_the_index_for_seeking_loses_nothing(tmp_path, name):
    path = write_clip(tmp_path / name, moving_square(5), container=CONTAINERS[name])
    path.write_bytes(path.read_bytes()[:-5])
    assert len(read(path)) == 5


FINE = {"options": {"qmax": "3"}}
FORMATS = {
    **{name: {"container": options} for name, options in CONTAINERS.items()},
    "index-last.mov": {},
    "a.webm": {"codec": "libvpx"},
    "mpeg4.avi": {"codec": "mpeg4", **FINE},
}
WITH_CHECKSUMS = ("a.mkv", "live.mkv")
DAMAGE = {
    "cut": lambda content, at: content[:at],
    "zero tail": lambda content, at: content[:at].ljust(len(content), b"\0"),
    "zero block": lambda content, at: content[:at] + bytes(512) + content[at + 512 :],
    "wrong byte": lambda content, at: content[:at] + bytes([content[at] ^ 85]) + content[at + 1 :],
}


@pytest.mark.parametrize("name", FORMATS)
def test_damage_anywhere_gives_the_right_frames_or_a_named_error(tmp_path, name):
    pictures, path = noisy(moving_square(8), 10), tmp_path / name
    write_clip(path, pictures, **FORMATS[name])
    content, whole = path.read_bytes(), [frame.pixels.tobytes() for frame in read(path)]
    assert len(whole) == len(pictures)
    places = np.random.default_rng(0).integers(1, len(content), 12).tolist()
    for (kind, damage), at in itertools.product(DAMAGE.items(), places):
        path.write_bytes(damage(content, at))
        try:
            frames, message = [frame.pixels.tobytes() for frame in read(path)], None
        except gs.VideoError as error:
            frames, message = None, str(error)
        # Without a checksum, other bytes inside a frame can be another valid picture.
        can_tell = kind in ("cut", "zero tail") or name in WITH_CHECKSUMS
        assert name in message if message else frames == whole or not can_tell, (kind, at)


OTHER_CONTAINERS = {
    "a.flv": {},
    "a.mpg": {"codec": "mpeg2video", **FINE},
    "a.mxf": {"codec": "mpeg2video", **FINE},
    "a.wmv": {"codec": "wmv2", **FINE},
    "a.ogv": {"codec": "libvpx"},
    "a.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "a.apng": {"codec": "apng", "pix_fmt": "rgb24"},
    "a.webp": None,
}


@pytest.mark.parametrize("name", OTHER_CONTAINERS)
def test_other_containers_are_read_and_damage_raises_only_video_errors(tmp_path, name):
    pictures, path = noisy(moving_square(8), 10), tmp_path / name
    if OTHER_CONTAINERS[name] is None:
        first, *others = map(Image.fromarray, pictures)
        first.save(path, save_all=True, append_images=others)
    else:
        write_clip(path, pictures, **OTHER_CONTAINERS[name])
    assert len(read(path)) == len(pictures)
    content = path.read_bytes()
    for damage in DAMAGE.values():
        path.write_bytes(damage(content, len(content) // 2))
        with suppress(gs.VideoError):
            assert len(read(path)) <= len(pictures)


def test_a_wrong_byte_in_the_codecs_settings_fails_their_checksum(tmp_path):
    path = write_clip(tmp_path / "a.mkv", moving_square(3))
    with av.open(path) as container:
        settings = container.streams.video[0].codec_context.extradata
    content = path.read_bytes()
    for offset in range(len(settings)):
        path.write_bytes(DAMAGE["wrong byte"](content, content.index(settings) + offset))
        with pytest.raises(gs.VideoError):
            read(path)


def test_an_error_among_the_last_frames_is_reported(tmp_path):
    path = write_clip(tmp_path / "a.mp4", noisy(moving_square(12), 10))
    with av.open(path) as container:
        last = [packet for packet in container.demux() if packet.size][-1].pos
    with path.open("r+b") as file:
        file.seek(last)
        file.write(b"\xff" * 4)
    with pytest.raises(gs.VideoError, match="is damaged"):
        read(path)
