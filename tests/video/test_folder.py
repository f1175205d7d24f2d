"""Which files a run replaces, and which stay."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gpu_saliency.cli.progress import Display
from gpu_saliency.io.video import ColorTags, VideoReader
from gpu_saliency.video.encoders import PREVIEW, Encoder
from tests.clips import (
    lossless,
    moving_square,
    noisy,
    square,
    write_clip,
)
from tests.video.support import QUICK, cli, contents, frame_counts, lines


@pytest.mark.parametrize("name", ["frames.jsonl", "preview.mp4", "crop.mp4", "map.8x8.mkv"])
def test_other_peoples_files_are_never_replaced(clip, tmp_path, name):
    (tmp_path / name).write_bytes(clip.read_bytes())
    before = contents(tmp_path)
    result = cli(clip, tmp_path, "--overwrite")
    assert (result.exit_code, contents(tmp_path)) == (2, before)
    assert f"{name} was not written by gpu-saliency" in result.stderr


def test_a_rerun_replaces_its_own_outputs_but_never_its_input(clip, tmp_path):
    assert cli(clip, tmp_path).exit_code == 0
    before = contents(tmp_path)
    result = cli(tmp_path / "preview.mp4", tmp_path)
    assert (result.exit_code, contents(tmp_path)) == (2, before)
    assert "is the input" in result.stderr
    assert cli(clip, tmp_path, "--save", "none", "--max-size", "48").exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"clip.mp4", "frames.jsonl"}
    assert [line["width"] for line in lines(tmp_path)] == [48] * 6


def test_a_preview_that_h264_cannot_hold_does_not_block_the_next_run(tmp_path):
    path = lossless(tmp_path, [np.zeros((2, 20_000, 3), np.uint8)])
    result = cli(path, tmp_path / "out")
    assert result.exit_code == 1
    assert "preview.mp4 cannot be started at 20000x2" in result.stderr
    assert cli(path, tmp_path / "out", "--save", "map").exit_code == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_leaves_playable_files_and_can_be_rerun(clip, tmp_path, stop):
    path, out = (
        write_clip(tmp_path / "long.mkv", [square(30, 20)] * 1500, "mpeg4"),
        tmp_path / "out",
    )
    command = [sys.executable, "-m", "gpu_saliency", "video", path, "-o", out, *QUICK]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = out / "frames.jsonl"
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 200):
            time.sleep(0.005)
        process.send_signal(getattr(signal, stop))
        errors = process.communicate()[1]
    counts = frame_counts(out)
    assert 0 < min(counts) <= max(counts) < 1500
    if stop == "SIGINT":
        assert (process.returncode, len(set(counts))) == (130, 1)
        assert f"Stopped after frame {counts[0] - 1}" in errors
    assert cli(clip, out, "--overwrite").exit_code == 0


def test_another_clips_results_are_replaced_only_on_request(clip, tmp_path):
    out = tmp_path / "out"
    assert cli(clip, out).exit_code == 0
    before = contents(out)
    assert cli(shutil.copy(clip, tmp_path / "moved.mp4"), out).exit_code == 0
    assert lines(out) == [json.loads(line) for line in before[out / "frames.jsonl"].splitlines()]

    before = contents(out)
    result = cli(write_clip(clip, moving_square(2)), out)
    assert (result.exit_code, contents(out)) == (2, before)
    assert "--overwrite" in result.stderr
    (out / "frames.jsonl").unlink()
    assert cli(clip, out).exit_code == 2
    assert cli(clip, out, "--overwrite").exit_code == 0
    assert frame_counts(out) == (2, 2, 2)
    assert len(list(out.iterdir())) == 3


def test_a_part_never_replaces_the_whole_and_the_whole_replaces_a_part(tmp_path):
    path, out = write_clip(tmp_path / "a.mkv", noisy(moving_square(12)), "ffv1"), tmp_path / "out"
    content, counts = path.read_bytes(), []
    for share, status in [(0.4, 1), (0.7, 1), (1, 0)]:  # A download that is resumed twice.
        path.write_bytes(content[: int(share * len(content))])
        assert cli(path, out).exit_code == status
        counts.append(len(lines(out)))
    assert 0 < counts[0] < counts[1] < counts[2] == 12

    before = contents(out)
    path.write_bytes(content[: len(content) // 2])
    result = cli(path, out, "--overwrite")
    assert (result.exit_code, contents(out)) == (1, before)
    assert "The earlier results" in result.stderr
    assert len(list(out.iterdir())) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_interrupted_rerun_leaves_the_whole_results(clip, tmp_path, monkeypatch):
    assert cli(clip, tmp_path / "out").exit_code == 0
    before = contents(tmp_path)
    monkeypatch.setattr(Display, "update", lambda *_: signal.raise_signal(signal.SIGINT))
    assert (cli(clip, tmp_path / "out").exit_code, contents(tmp_path)) == (130, before)


@pytest.mark.parametrize("room", [0, 100, 500, 2000])
def test_a_full_disk_spoils_nothing_and_does_not_block_the_next_run(clip, tmp_path, room):
    resource = pytest.importorskip("resource")
    limits, out = resource.getrlimit(resource.RLIMIT_FSIZE), tmp_path / "out"

    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            return cli(clip, out).exit_code
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert without_room() != 0
    assert cli(clip, out).exit_code == 0
    before = contents(out)
    assert without_room() != 0
    assert (contents(out), frame_counts(out)) == (before, (6, 6, 6))


@pytest.mark.parametrize("kind", ["crop", "none"])
def test_a_full_disk_leaves_no_empty_file_and_no_claim_to_have_written_one(clip, tmp_path, kind):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        result = cli(clip, tmp_path / "out", "--save", kind)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, contents(tmp_path / "out")) == (1, {})
    assert "Wrote" not in result.stderr


def test_several_clips_get_a_folder_each_and_a_bad_one_stops_no_other(clip, tmp_path):
    (tmp_path / "day 2").mkdir()
    same_name, out = write_clip(tmp_path / "day 2/clip.mp4", moving_square(2)), tmp_path / "out"
    (bad := tmp_path / "bad.mp4").write_text("no video")
    result = cli(bad, out, str(clip), str(same_name), str(clip))
    assert result.exit_code == 1
    assert f"1 of 3 clips failed: {bad}" in result.stderr
    assert (frame_counts(out / "clip"), frame_counts(out / "day 2/clip")) == ((6,) * 3, (2,) * 3)

    before = contents(out)
    for refused in (shutil.copy(clip, tmp_path / "Clip.mov"), tmp_path / "absent.mp4"):
        assert (cli(clip, out, str(refused), "--save=none").exit_code, contents(out)) == (2, before)


def test_what_a_kill_leaves_in_the_first_second_does_not_block_the_next_run(clip, tmp_path):
    with VideoReader(clip) as reader:
        started = Encoder(tmp_path / "preview.mp4", PREVIEW, (96, 64), reader.rate, {}, ColorTags())
    head = (tmp_path / "preview.mp4").read_bytes()
    started.write(started.frame_of(square(0, 0)), 0, 0.04)  # PyAV 18.0 cannot close an empty MP4.
    started.close()
    (tmp_path / "preview.mp4").write_bytes(head)
    assert cli(clip, tmp_path).exit_code == 0


@pytest.fixture
def released(tmp_path):
    """The outputs of `moving_square(3)`, which do not name their clip."""
    return shutil.copytree(Path(__file__).with_name("released"), tmp_path / "out")


def test_the_first_releases_outputs_are_replaced_only_on_request(clip, released):
    line, before = lines(released)[0], contents(released)
    result = cli(clip, released)
    assert (result.exit_code, contents(released)) == (2, before)
    assert "an older version" in result.stderr
    assert "--overwrite" in result.stderr
    assert cli(clip, released, "--overwrite").exit_code == 0
    assert frame_counts(released) == (6, 6, 6)
    assert line.keys() <= lines(released)[0].keys()
    assert line["format"] == lines(released)[0]["format"]


def test_a_partial_run_never_replaces_the_first_releases_outputs(released, tmp_path):
    path = write_clip(tmp_path / "a.mkv", noisy(moving_square(12)), "ffv1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    before = contents(released)
    assert (cli(path, released, "--overwrite").exit_code, contents(released)) == (1, before)


def test_saving_one_more_kind_keeps_the_videos_that_still_match(clip, tmp_path):
    assert cli(clip, tmp_path).exit_code == 0
    assert cli(clip, tmp_path, "--save", "crop").exit_code == 0
    assert frame_counts(tmp_path) == (6, 6, 6)
    result = cli(clip, tmp_path, "--save", "map", "--smoothing", "1")
    assert "Removed the earlier crop.mp4, preview.mp4" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"clip.mp4", "frames.jsonl", "map.mkv"}
