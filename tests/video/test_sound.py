"""The sound of reframed clips and cutouts."""

from fractions import Fraction

import numpy as np
import pytest

from tests.clips import REPEATABLE, av, decode, moving_square, square
from tests.video.support import PORTRAIT, cli


def write_clip_with_a_beep(path, codec, rate, picture_start, sound_start, layout="mono"):
    """One second of picture and sound, with a beep half a second after the first frame."""
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", 25, REPEATABLE, width=96, height=64)
        audio = output.add_stream(codec, rate, layout=layout)
        clock = sound_start + np.arange(rate) / rate
        wave = np.sin(5000 * clock) * (np.abs(clock - picture_start - 0.55) < 0.05) / 2
        sound = av.AudioFrame.from_ndarray(np.float32(wave[None]), "flt", "mono")
        sound.rate, sound.time_base, sound.pts = rate, Fraction(1, rate), round(sound_start * rate)
        output.mux([*audio.encode(sound), *audio.encode(None)])
        for index, picture in enumerate(moving_square(25)):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = round(25 * picture_start) + index, Fraction(1, 25)
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
    return path


def beeps(path):
    """Return the time from the first frame to the start of each beep."""
    with av.open(str(path)) as container:
        loud = [
            frame.time + np.flatnonzero(np.abs(samples) > full_scale / 4) / frame.rate
            for frame in container.decode(audio=0)
            for samples in [frame.to_ndarray()[0]]
            for full_scale in [1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max]
        ]
    times = np.concatenate(loud)
    return times[np.diff(times, prepend=-1) > 0.2] - decode(path)[0].time


@pytest.mark.parametrize(
    ("name", "codec", "rate", "picture_start", "sound_start"),
    [
        ("a.mp4", "aac", 44_100, 0, 0),
        ("a.mkv", "aac", 48_000, 0, 0.3),
        ("a.ts", "aac", 48_000, 2.4, 2),
        ("a.ts", "ac3", 48_000, 1, 1),
        ("a.mkv", "libopus", 48_000, 0.2, 0),
        ("a.mov", "pcm_s16le", 22_050, 0, 0),
        ("a.mkv", "libmp3lame", 11_025, 0, 0),
    ],
)
def test_the_sound_stays_in_step(tmp_path, name, codec, rate, picture_start, sound_start):
    path = write_clip_with_a_beep(tmp_path / name, codec, rate, picture_start, sound_start)
    assert cli(path, tmp_path, *PORTRAIT).exit_code == 0
    assert beeps(path) == pytest.approx([0.5], abs=0.03)
    assert beeps(tmp_path / "crop.mp4") == pytest.approx(beeps(path), abs=0.003)


@pytest.mark.parametrize(
    ("codec", "option", "name"),
    [
        ("aac", "--smoothing=0", "cutout.webm"),
        ("libopus", "--smoothing=0", "cutout.webm"),
        ("aac", "--prores", "cutout.mov"),
    ],
)
def test_a_cutout_has_the_sound_in_step(tmp_path, codec, option, name):
    path = write_clip_with_a_beep(tmp_path / "a.mkv", codec, 48_000, 0.2, 0)
    assert cli(path, tmp_path, "--save", "cutout", option).exit_code == 0
    assert beeps(tmp_path / name) == pytest.approx(beeps(path), abs=0.01)


def test_aac_is_copied_and_carries_on_where_the_clock_restarts(tmp_path):
    def packets(path):
        with av.open(str(path)) as container:
            return [bytes(packet) for packet in container.demux(audio=0) if packet.size]

    path = write_clip_with_a_beep(tmp_path / "a.mp4", "aac", 48_000, 0, 0)
    assert cli(path, tmp_path / "once", *PORTRAIT).exit_code == 0
    assert packets(tmp_path / "once/crop.mp4") == packets(path)

    path = write_clip_with_a_beep(tmp_path / "a.ts", "aac", 48_000, 1, 1)
    path.write_bytes(path.read_bytes() * 2)
    assert cli(path, tmp_path / "twice", *PORTRAIT).exit_code == 0
    assert beeps(tmp_path / "twice/crop.mp4") == pytest.approx([0.5, 1.5], abs=0.06)


@pytest.mark.parametrize(("rate", "layout"), [(32_000, "mono"), (48_000, "stereo")])
def test_the_sound_may_change_its_form_on_the_way(tmp_path, rate, layout):
    first = write_clip_with_a_beep(tmp_path / "a.ts", "mp2", 48_000, 1, 1)
    second = write_clip_with_a_beep(tmp_path / "b.ts", "mp2", rate, 1, 1, layout)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    assert cli(first, tmp_path, *PORTRAIT).exit_code == 0
    assert beeps(tmp_path / "crop.mp4") == pytest.approx([0.5, 1.5], abs=0.06)


def test_the_sound_track_that_a_player_chooses_stays_the_same(tmp_path):
    default = av.stream.Disposition.default
    with av.open(tmp_path / "film.mkv", "w") as container:
        video = container.add_stream("ffv1", 25, width=96, height=64, pix_fmt="yuv420p")
        tracks = [container.add_stream("aac", 48_000, layout="mono") for _ in range(2)]
        tracks[0].metadata["language"], tracks[1].metadata["language"] = "fre", "eng"
        tracks[1].disposition = default
        container.mux(video.encode(av.VideoFrame.from_ndarray(square(9, 9))) + video.encode(None))
        for track in tracks:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.float32), "fltp", "mono")
            sound.rate, sound.pts = 48_000, 0
            container.mux(track.encode(sound) + track.encode(None))
    assert cli(tmp_path / "film.mkv", tmp_path, *PORTRAIT).exit_code == 0
    with av.open(tmp_path / "crop.mp4") as container:
        played = [one.language for one in container.streams.audio if one.disposition & default]
    assert played == ["eng"]
