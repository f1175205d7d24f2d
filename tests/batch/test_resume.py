"""A rerun does what is left, and never harms what is there."""

import errno
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from gpu_saliency.batch import recorder, rendering
from gpu_saliency.batch.folder import open_folder
from gpu_saliency.datasets.jobs import RunConfig
from gpu_saliency.datasets.settings import Settings
from tests.batch.support import (
    all_lines,
    assert_complete,
    expected_map,
    files_in,
    make,
    newest_lines,
    numbered,
    pixels_of,
    snapshot,
)


def test_a_rerun_does_only_what_failed_changed_or_vanished(run, photos, out):
    numbered(photos, 6)
    (photos / "000.jpg").write_bytes(b"")
    run(photos, "-o", out, status=1)
    make(photos, "000.jpg", "001.jpg", first_seed=20)
    (out / "002.png").unlink()
    os.truncate(out / "003.png", 200)
    os.truncate(out / "004.png", 0)
    untouched = (out / "005.png").stat()
    assert "5 images done, 1 already done" in run(photos, "-o", out)
    assert (out / "005.png").stat().st_ino == untouched.st_ino
    assert_complete(out, 6)
    before = snapshot(out)
    assert "0 images done, 6 already done" in run(photos, "-o", out)
    assert snapshot(out) == before


def test_a_change_that_keeps_the_size_is_noticed(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out)
    os.utime(photos / "1.jpg", ns=(0, 10**18))
    assert "1 image done" in run(photos, "-o", out)


def test_more_kinds_can_be_added_and_none_goes_out_of_date(run, photos, out):
    run(make(photos, "1.png"), "-o", out, "--save", "none")
    run(photos, "-o", out)
    run(photos, "-o", out, "--save", "mask")
    assert "1 already done" in run(photos, "-o", out, "--save", "map,mask")
    run(make(photos, "1.png", first_seed=7), "-o", out, "--save", "none")
    expected = expected_map(photos / "1.png")
    np.testing.assert_array_equal(pixels_of(out / "1.png"), expected)
    np.testing.assert_array_equal(pixels_of(out / "1.mask.png") > 0, expected > 127)


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (["--method", "fusion"], 'method is "fasa" there and "fusion" here'),
        (["--set", "bins=5"], "and 5 here"),
        (["--max-size", "32"], "max_size is null there and 32 here"),
        (["--no-exif"], "exif is true there and false here"),
    ],
)
def test_other_settings_are_refused(run, photos, out, tmp_path, options, difference):
    run(make(photos, "1.jpg"), "-o", out)
    before = snapshot(out)
    assert difference in run(photos, "-o", out, *options, status=2)
    assert difference in run(make(tmp_path / "more", "2.jpg"), "-o", out, *options, status=2)
    assert snapshot(out) == before


def test_a_run_that_made_nothing_does_not_fix_the_settings(run, photos, out):
    run(
        make(photos, "1.jpg"),
        "-o",
        out,
        "--method",
        "fusion",
        "--set",
        "solver_iterations=1",
        status=1,
    )
    run(photos, "-o", out)
    assert_complete(out, 1)


def test_overwrite_replaces_other_settings_and_resumes_too(run, photos, out):
    run(numbered(photos, 3), "-o", out)
    paper = "-o", out, "--method", "fasa-paper"
    run(photos / "000.jpg", *paper, "--overwrite")
    run(photos, *paper, status=2)
    assert "2 images done, 1 already done" in run(photos, *paper, "--overwrite")
    assert "3 already done" in run(photos, *paper)
    assert_complete(out, 3, "fasa-paper")


def test_overwrite_undoes_an_overwrite_that_was_killed_before_its_line(run, photos, out):
    run(make(photos, "1.png"), "-o", out)
    text, first = (out / "manifest.jsonl").read_bytes(), (out / "1.png").read_bytes()
    run(photos, "-o", out, "--no-exif", "--overwrite")
    assert (out / "1.png").stat().st_size == len(first)
    (out / "manifest.jsonl").write_bytes(text)
    run(photos, "-o", out, "--overwrite")
    assert (out / "1.png").read_bytes() == first


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_ground_truth_given_as_the_output_folder_is_left_alone(run, photos, out, options):
    before = snapshot(make(out, "002.png"))
    said = run(numbered(photos, 3), "-o", out, *options, status=2)
    assert "002.png was not written by gpu-saliency" in said
    assert snapshot(out) == before


def test_an_output_that_was_edited_is_left_alone(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out)
    Image.new("L", (64, 48)).save(out / "1.png")
    assert "never replaced" in run(photos, "-o", out, "--overwrite", status=1)
    assert not pixels_of(out / "1.png").any()


def test_a_file_that_appears_during_the_run_is_left_alone(run, photos, out, monkeypatch):
    analyze = rendering.results_of

    def interfere(*arguments, **options):
        (out / "1.png").write_bytes(b"mine")
        return analyze(*arguments, **options)

    monkeypatch.setattr(rendering, "results_of", interfere)
    run(make(photos, "1.jpg"), "-o", out, status=1)
    assert (out / "1.png").read_bytes() == b"mine"


def test_a_broken_link_is_left_alone(run, photos, out):
    out.mkdir()
    (out / "1.png").symlink_to("on another disk")
    assert "broken link" in run(make(photos, "1.jpg"), "-o", out, status=1)
    assert (out / "1.png").is_symlink()


def test_someone_elses_manifest_is_left_alone(run, photos, out):
    out.mkdir()
    theirs = b'{"input": "1.jpg", "version": 7}\n[1]\nno newline'
    (out / "manifest.jsonl").write_bytes(theirs)
    assert "not written by gpu-saliency" in run(make(photos, "1.jpg"), "-o", out, status=2)
    (out / "manifest.jsonl").rename(out / "manifest_train.jsonl")
    run(photos, "-o", out)
    assert (out / "manifest_train.jsonl").read_bytes() == theirs


@pytest.mark.parametrize("kept", [0, 5, 200, -200, -1])
def test_a_torn_or_missing_line_is_made_good(run, photos, out, kept):
    run(numbered(photos, 2), "-o", out)
    file = out / "manifest.jsonl"
    file.write_bytes(file.read_bytes()[:kept])
    run(photos, "-o", out)
    assert len(all_lines(out)) == 2
    assert_complete(out, 2)


def test_without_a_manifest_the_marks_protect_the_outputs(run, photos, out, tmp_path):
    run(make(photos, "1.jpg"), "-o", out)
    (out / "manifest.jsonl").unlink()
    other = make(tmp_path / "other", "1.jpg", first_seed=3)
    assert "with other settings" in run(photos, "-o", out, "--no-exif", status=2)
    assert "from another input" in run(other, "-o", out, status=2)
    run(other, "-o", out, "--overwrite")
    assert_complete(out, 1)


def test_a_moved_output_folder_and_a_reformatted_manifest_still_resume(run, photos, out, tmp_path):
    run(numbered(photos, 2), "-o", out)
    text = "".join(json.dumps(line, sort_keys=True) + "\r\n" for line in all_lines(out))
    (out / "manifest.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert "2 already done" in run(photos, "-o", shutil.move(out, tmp_path / "moved"))


def test_a_newer_format_is_refused(run, photos, out):
    run(make(photos, "1.jpg"), "-o", out)
    (out / "manifest-2.jsonl").write_text('{"format":"gpu-saliency","version":2}\n')
    assert "format version 2" in run(photos, "-o", out, status=2)


def test_the_newest_line_counts_even_if_the_clock_is_behind(run, photos, out, monkeypatch):
    photos.mkdir()
    (photos / "1.jpg").touch()
    run(photos, "-o", out, status=1)
    (out / "manifest.jsonl").rename(out / "manifest_z.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(recorder.time, "time", lambda: 1e9)
        run(make(photos, "1.jpg"), "-o", out)
    assert_complete(out, 1)
    assert "1 already done" in run(photos, "-o", out)


def test_a_full_disk_stops_the_run_and_a_rerun_finishes_it(run, photos, out, monkeypatch):
    replace, room = os.replace, iter(range(5))

    def fill_up(source, target):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fill_up)
        assert "No space left" in run(numbered(photos, 8), "-o", out, status=1)
    assert len(files_in(out)) == 5
    assert {line["status"] for line in all_lines(out)} == {"ok"}
    run(photos, "-o", out)
    assert_complete(out, 8)


def test_parts_share_the_work_even_while_inputs_arrive(run, photos, out):
    numbered(photos, 20)
    make(photos, "004.png", first_seed=30)
    first = {str(path) for path in photos.iterdir()}
    for part in (2, 0, 1):
        run(photos, "-o", out, "--shard", f"{part}/3")
        assert 3 < len((out / f"manifest-{part}-of-3.jsonl").read_text().splitlines()) < 14
        make(photos, f"00{part}-late.jpg")
    assert first <= newest_lines(out).keys()
    assert len(all_lines(out)) == len(newest_lines(out))
    run(photos, "-o", out)
    assert len(all_lines(out)) == 24
    assert_complete(out, 24)


def test_a_part_without_inputs_succeeds(run, photos, out):
    make(photos, "1.jpg")
    said = sorted(run(photos, "-o", out, "--shard", f"{part}/2") for part in (0, 1))
    assert "0 images done" in said[0]
    assert_complete(out, 1)


def test_a_live_run_keeps_out_its_twin_and_other_settings(run, photos, out):
    numbered(photos, 4)
    live = open_folder(RunConfig(Settings(gs.Fasa()), str(out), False, 0), (0, 2), ())
    try:
        assert "Another run" in run(photos, "-o", out, "--shard", "0/2", status=2)
        assert "other settings" in run(photos, "-o", out, "--shard", "1/2", "--no-exif", status=2)
        run(photos, "-o", out, "--shard", "1/2")
        assert os.listdir(live.staging) == []  # noqa: PTH208
    finally:
        live.close()
