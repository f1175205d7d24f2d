"""A dataset that has moved, or been copied, finds its results again."""

import os
import shutil

import pytest

import gpu_saliency as gs
from gpu_saliency.datasets import files
from gpu_saliency.datasets.reader import read_stored
from tests.batch.support import encoded, files_in, make, make_parquet, make_tar, read_tar, snapshot


@pytest.fixture
def moved(tmp_path):
    return tmp_path / "moved"


@pytest.mark.parametrize("how", ["move", "copy", "copy and delete"])
def test_a_dataset_resumes_at_its_new_place(run, photos, moved, out, how):
    make(photos, "1.jpg", "1.png", "a/2.jpg", "a/3.jpg")
    make_tar(photos / "0.tar", {"1.jpg": encoded(1), "2.jpg": encoded(2)})
    run(photos, "-o", out)
    (out / "a/3.png").unlink()
    shutil.copytree(photos, moved, copy_function=shutil.copy2 if how == "move" else shutil.copy)
    if how != "copy":
        shutil.rmtree(photos)
    assert "1 image done, 5 already done" in run(moved, "-o", out)
    assert files_in(out) == {"0.tar", "1.jpg.png", "1.png.png", "a/2.png", "a/3.png"}
    lines = gs.read_manifest(out)
    assert [line["input"].startswith(f"{moved}/") for line in lines] == [True] * 6
    assert {type(content) for _, content in read_stored(out, lines, "map")} == {bytes}
    before = snapshot(out)
    assert "0 images done, 6 already done" in run(moved, "-o", out)
    assert snapshot(out) == before


def test_a_run_that_was_stopped_before_a_line_resumes_after_a_move(run, photos, moved, out):
    run(make(photos, "1.jpg", "2.jpg"), "-o", out)
    manifest = out / "manifest.jsonl"
    manifest.write_text(manifest.read_text().splitlines(keepends=True)[1])
    assert "1 image done, 1 already done" in run(photos.rename(moved), "-o", out)
    assert files_in(out) == {"1.png", "2.png"}


def test_other_files_under_the_names_of_a_lost_dataset_are_in_doubt(run, photos, moved, out):
    for folder, seed in [(photos, 0), (moved, 1)]:
        folder.mkdir()
        (folder / "1.bmp").write_bytes(encoded(seed, kind="BMP"))
        os.utime(folder / "1.bmp", (0, 0))  # The same size and time prove nothing.
    run(photos, "-o", out)
    shutil.rmtree(photos)
    before = snapshot(out)
    assert "--overwrite renews" in run(moved, "-o", out, status=2)
    assert snapshot(out) == before
    run(moved, "-o", out, "--overwrite")
    assert [line["input"] for line in gs.read_manifest(out)] == [str(moved / "1.bmp")]
    assert files_in(out) == {"1.png"}


def test_a_move_and_other_settings_at_once(run, photos, moved, out):
    run(make(photos, "1.jpg"), "-o", out)
    assert "1 image done" in run(photos.rename(moved), "-o", out, "--overwrite", method="gmr")
    assert files_in(out) == {"1.png"}


def test_the_second_of_two_datasets_with_the_same_names(run, out, tmp_path):
    make(tmp_path / "old/train", "1.jpg")
    make(tmp_path / "old/val", "1.jpg", first_seed=5)
    for split in ("train", "val"):
        run(tmp_path / "old" / split, "-o", out)
    (tmp_path / "old").rename(tmp_path / "new")
    for split in ("val", "train"):
        assert "0 images done, 1 already done" in run(tmp_path / "new" / split, "-o", out)


def large_shard(folder, label):
    """Two of these have the same size, and differ only in a label near the end."""
    members = {"0.jpg": encoded(0), "0.npy": bytes([1]) * 4_500_000, "1.jpg": encoded(1)}
    return make_tar(folder / "train.tar", members | {"1.cls": label})


def test_a_corrected_copy_of_a_shard_does_not_take_over_the_old_results(run, photos, moved, out):
    for folder, label in [(photos, b"3"), (moved, b"7")]:
        assert "2 images done." in run(large_shard(folder, label), "-o", out, "--save", "source")
    labels = {
        line["shard"]["input"]: read_tar((out / line["shard"]["output"]).read_bytes())["1.cls"]
        for line in gs.read_manifest(out)
    }
    assert labels == {f"{photos}/train.tar": b"3", f"{moved}/train.tar": b"7"}


def test_a_large_shard_takes_over_its_results_and_is_stale_once_its_end_changes(
    run, photos, moved, out
):
    run(large_shard(photos, b"3"), "-o", out)
    assert "0 images done, 2 already done" in run(photos.rename(moved), "-o", out)
    large_shard(moved, b"7")
    for _, error in read_stored(out, gs.read_manifest(out), "map"):
        assert "has changed" in str(error)


def test_a_file_that_is_too_large_to_read_ahead_can_move(run, photos, moved, out, monkeypatch):
    monkeypatch.setattr(files, "_READ_AHEAD_BYTES", 10)
    run(make(photos, "1.jpg"), "-o", out)
    assert "0 images done, 1 already done" in run(photos.rename(moved), "-o", out)


def test_a_table_that_points_to_other_images_does_not_take_over(run, photos, moved, out):
    rows = [{"bytes": encoded(0), "path": None}, {"bytes": None, "path": "1.jpg"}]
    run(make_parquet(make(photos, "1.jpg") / "a.parquet", {"image": rows}), "-o", out)
    shutil.copy(photos / "a.parquet", make(moved, "1.jpg", first_seed=5))
    assert "2 images done." in run(moved / "a.parquet", "-o", out)


def test_parts_of_a_run_take_over_their_own_results(run, photos, moved, out):
    run(make(photos, *(f"{n}.{ending}" for n in range(4) for ending in ("jpg", "png"))), "-o", out)
    before = files_in(out)
    photos.rename(moved)
    for part in range(2):
        assert "0 images done" in run(moved, "-o", out, "--shard", f"{part}/2")
    assert [line["input"] for line in gs.read_manifest(out)] == sorted(map(str, moved.iterdir()))
    assert files_in(out) == before
