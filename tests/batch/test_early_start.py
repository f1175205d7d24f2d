"""Work starts while the listing goes on, and is as safe as if it had waited."""

import os

import pytest

from gpu_saliency.batch import backlog
from tests.batch.support import assert_complete, files_in, make, snapshot, wait_for

NAMES = ["a/1.jpg", "a/2.jpg", "a/3.jpg", "b/1.jpg", "b/1.png", "b/2.jpg", "b/2.png/3.jpg"]


@pytest.fixture(autouse=True)
def _early(monkeypatch):
    monkeypatch.setattr(backlog, "_JOBS_BEFORE_START", 2)


def test_the_first_map_comes_before_the_last_folder_is_listed(run, photos, out, monkeypatch):
    scandir = os.scandir

    def slow(path):
        if str(path).endswith("photos/b"):
            wait_for((out / "a/1.png").exists, 20)
        return scandir(path)

    make(photos, *NAMES)
    monkeypatch.setattr(os, "scandir", slow)
    run(photos, "-o", out)
    assert files_in(out) >= {"b/1.jpg.png", "b/1.png.png", "b/2.jpg.png", "b/2.png/3.png"}
    assert_complete(out, len(NAMES))


def test_someone_elses_folder_is_checked_whole_first(run, photos, out):
    before = snapshot(make(out, "b/2.png/3.png"))
    assert "never replaced" in run(make(photos, *NAMES), "-o", out, status=2)
    assert snapshot(out) == before


def test_a_file_that_is_found_in_the_way_later_fails_one_input(run, photos, out):
    run(make(photos, "0.jpg"), "-o", out)
    theirs = (make(out, "b/2.png/3.png") / "b/2.png/3.png").read_bytes()
    assert "6 images done, 1 failed" in run(make(photos, *NAMES), "-o", out, status=1)
    assert (out / "b/2.png/3.png").read_bytes() == theirs


def test_a_name_that_comes_later_in_the_listing_is_kept(run, photos, out, tmp_path):
    run(make(photos, "1.jpg"), "-o", out)
    make(tmp_path / "more", "0.jpg", "00.jpg", "1.jpg", first_seed=4)
    run(tmp_path / "more/*.jpg", photos / "1.jpg", "-o", out)
    assert files_in(out) == {"0.png", "00.png", "1.png", "1.jpg.png"}
    assert_complete(out, 4)
