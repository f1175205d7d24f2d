"""Output folders that earlier releases wrote open and resume.

first_release/ and second_release/ hold generated images, and what 8e94777 and 0f3d3d0 made of them
with `--method fusion --set superpixels=100 --max-size 60 --save map,mask`. Their manifests place
the images at /data/photos.
"""

import json
import os
import shutil
import zlib
from pathlib import Path

import pytest

import gpu_saliency as gs
from gpu_saliency.datasets.reader import read_stored
from tests.batch.support import all_lines, encoded, make_tar, pixels_of, snapshot

IMAGES = {"first_release": 4, "second_release": 6}


@pytest.fixture(params=IMAGES)
def release(request, tmp_path, photos):
    """Copy a release's folders, so that the dataset has moved. Return the release's name."""
    if request.param == "second_release":
        pytest.importorskip("pyarrow")
    shutil.copytree(Path(__file__).parent / request.param, tmp_path, dirs_exist_ok=True)
    for path in photos.rglob("*"):
        os.utime(path, ns=(10**18, 10**18))
    return request.param


@pytest.fixture
def in_place(release, photos, out):
    manifest = out / "manifest.jsonl"
    manifest.write_text(manifest.read_text().replace("/data/photos", str(photos)))
    return release


def rewrite(out, lines):
    (out / "manifest.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


@pytest.mark.parametrize("method", [None, "fusion"])
def test_a_folder_resumes_untouched_as_an_older_revision(run, in_place, photos, out, method):
    (photos / "bad.jpg").unlink()
    before, count = snapshot(out), IMAGES[in_place]
    command = photos, "-o", out, "--set", "superpixels=100", "--max-size", 60, "--save", "map,mask"
    said = run(*command, method=method)
    assert f"0 images done, {count} already done" in said
    assert f"{count} images from an older revision" in said
    assert snapshot(out) == before
    assert "superpixels is 100 there" in run(photos, "-o", out, method="fusion", status=2)


def test_a_failed_input_is_done_with_the_folders_settings(run, in_place, photos, out):
    (photos / "bad.jpg").write_bytes(encoded(0))
    assert f"1 image done, {IMAGES[in_place]} already" in run(photos, "-o", out, method=None)
    lines = gs.read_manifest(out)
    assert {line["width"] for line in lines} == {60}
    assert {tuple(line["settings"]["changed"]) for line in lines} == {("superpixels",)}
    assert len({frozenset(line) for line in lines}) == 1


def test_a_folder_opens_whole(release, out):
    lines = gs.read_manifest(out)
    assert [line["key"] for line in lines[:3]] == ["k0", "k1", None]
    assert [line["input"] for line in lines if line["error"]] == ["/data/photos/bad.jpg"]
    assert (lines[0]["confidence"] is None) == (release == "first_release")
    masks = read_stored(out, [line for line in lines if not line["error"]], "mask")
    assert [pixels_of(content).shape for _, content in masks] == [(45, 60)] * IMAGES[release]


def test_only_recorded_checksums_let_a_moved_dataset_resume(run, release, photos, out):
    (photos / "bad.jpg").write_bytes(encoded(0))
    if release == "second_release":
        assert "1 image done, 6 already done" in run(photos, "-o", out, method=None)
    else:
        assert "not known to have the same content" in run(photos, "-o", out, method=None, status=2)
        assert "5 images done" in run(photos, "-o", out, "--overwrite", method=None)
    assert all(line["input"].startswith(str(photos)) for line in gs.read_manifest(out))


def test_a_copy_is_compared_with_the_original_and_then_has_checksums(
    run, in_place, photos, out, tmp_path
):
    (photos / "bad.jpg").unlink()
    copy, done = shutil.copytree(photos, tmp_path / "copy"), f"{IMAGES[in_place]} already done"
    assert done in run(copy, "-o", out, method=None)
    assert done in run(copy.rename(tmp_path / "moved"), "-o", out, method=None)


def test_a_checksum_of_a_shards_start_resumes_in_place_but_proves_no_move(run, photos, out):
    shard = make_tar(photos / "0.tar", {"0.jpg": encoded(0), "0.npy": bytes([1]) * 4_500_000})
    run(photos, "-o", out)
    (line,) = all_lines(out)
    del line["input_checksum_bytes"]
    rewrite(out, [line | {"input_checksum": zlib.crc32(shard.read_bytes()[: 4 << 20])}])
    assert "0 images done, 1 already done" in run(photos, "-o", out)
    shard.touch()
    assert [type(one) for _, one in read_stored(out, gs.read_manifest(out), "map")] == [bytes]
    assert "not known to have" in run(photos.rename(photos.with_name("new")), "-o", out, status=2)


@pytest.mark.parametrize("release", ["first_release"], indirect=True)
def test_the_failures_in_a_shard_of_the_first_release_are_counted(run, in_place, photos, out):
    first, second, *rest = all_lines(out)
    second["shard"]["complete"] = False
    rewrite(out, [first | {"status": "error", "error": "the file is empty"}, second, *rest])
    shard = make_tar(photos / "0.tar", {"k0.jpg": b"", "k1.jpg": b""})
    assert "more of its images fail" in run(shard, "-o", out, method=None, status=1)
    make_tar(shard, {"k0.jpg": b"", "k1.jpg": encoded(0)})
    assert "1 image done, 1 failed" in run(shard, "-o", out, method=None, status=1)


def test_a_line_that_has_lost_a_field_is_named(release, out):
    first, *rest = all_lines(out)
    del first["settings"]
    rewrite(out, [first, *rest])
    with pytest.raises(ValueError, match=r"\.jpg has lost its field settings"):
        gs.read_manifest(out)
