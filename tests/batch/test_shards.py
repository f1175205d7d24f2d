"""WebDataset tar shards, in and out."""

import gc
import json
import tarfile
import warnings

import numpy as np
import pytest

import gpu_saliency as gs
from tests.batch.support import (
    all_lines,
    encoded,
    expected_map,
    files_in,
    make,
    make_tar,
    newest_lines,
    pictures_in,
    pixels_of,
)

ADDED_BY_THE_LOADER = {"__url__", "__local_path__"}


def samples(count):
    members = {}
    for number in range(count):
        members |= {f"set/{number:03}.jpg": encoded(number), f"set/{number:03}.cls": b"7"}
    return members


@pytest.mark.parametrize(("name", "mode"), [("s.0.tar", "w"), ("s.0.tar.gz", "w:gz")])
def test_a_shard_gives_a_shard_in_the_same_order(run, photos, out, name, mode):
    members = samples(40)
    shard = make_tar(photos / name, members, mode)
    assert "40 images done, 40 non-image" in run(shard, "-o", out, "--save", "map,mask")
    written = pictures_in((out / "s.0.tar").read_bytes())
    keys = [f"set/{number:03}" for number in range(40)]
    assert list(written) == [f"{key}.{kind}.png" for key in keys for kind in ("saliency", "mask")]
    for key, line in zip(keys, all_lines(out), strict=True):
        assert line["input"] == f"{shard}::{key}.jpg"
        assert line["shard"] == {
            "input": str(shard),
            "format": "tar",
            "failed": 0,
            "output": "s.0.tar",
            "output_size": (out / "s.0.tar").stat().st_size,
            "saved": ["map", "mask"],
            "complete": key == keys[-1],
        }
        found = pixels_of(written[line["outputs"]["map"]])
        np.testing.assert_array_equal(found, expected_map(members[f"{key}.jpg"]))
    assert files_in(out) == {"s.0.tar"}
    assert "0 images done, 40 already done" in run(photos, "-o", out)


def test_members_names_neither_collide_nor_lead_outside(run, photos, out, tmp_path):
    names = {
        "../x.jpg": "x.saliency.png",
        "/x.jpg": "x~2.saliency.png",
        "../../x.jpg": "x~3.saliency.png",
        "a.b/k.left.jpg": "a.b/k.saliency.png",
        "a.b/k.right.jpg": "a.b/k.right.jpg.saliency.png",
        "caf\udce9.JPG": "caf\udce9.saliency.png",
    }
    run(make_tar(photos / "0.tar", dict.fromkeys(names, encoded(0))), "-o", out)
    assert list(pictures_in((out / "0.tar").read_bytes())) == list(names.values())
    assert files_in(tmp_path) == {"photos/0.tar", "out/0.tar"}


def test_links_and_bad_members(run, photos, out):
    shard = make_tar(photos / "0.tar", {"1.jpg": encoded(1), "2.jpg": b"", "._1.jpg": b"x"})
    with tarfile.open(shard, "a") as archive:
        for name, kind, target in [
            ("3.jpg", tarfile.LNKTYPE, "1.jpg"),
            ("4.jpg", tarfile.SYMTYPE, "absent.jpg"),
        ]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    for counts in ("2 images done, 2 failed", "0 images done, 2 failed, 2 already done"):
        said = run(shard, "-o", out, status=1)
        assert counts in said
        assert "0.tar::2.jpg: the file is empty" in said
    assert list(pictures_in((out / "0.tar").read_bytes())) == ["1.saliency.png", "3.saliency.png"]


@pytest.mark.parametrize("past_header", [0, 100, 600])
def test_a_truncated_shard_is_an_error_until_it_is_whole(run, photos, out, past_header):
    shard = make_tar(photos / "0.tar", samples(3))
    whole = shard.read_bytes()
    shard.write_bytes(whole[: whole.index(b"set/002.jpg") + past_header])
    assert "0.tar: the shard is truncated" in run(shard, "-o", out, status=1)
    assert len(pictures_in((out / "0.tar").read_bytes())) == 2
    shard.write_bytes(whole)
    assert "3 images done" in run(shard, "-o", out)
    assert {line["status"] for line in newest_lines(out).values()} == {"ok"}
    assert "3 already done" in run(shard, "-o", out)


def test_shards_without_images(run, photos, out):
    make_tar(photos / "text.tar", {"1.txt": b"words"})
    (photos / "empty.tar").touch()
    (photos / "page.tar").write_text("<html>" * 200)
    run(photos, "-o", out, status=1)
    errors = [line["error"] for _, line in sorted(newest_lines(out).items())]
    assert errors == ["cannot read the shard: not a tar file"] * 2 + [None]
    assert files_in(out) == set()
    assert "0 images done, 2 failed" in run(photos, "-o", out, status=1)


def test_a_shard_is_done_again_unless_its_file_and_all_its_lines_are_there(run, photos, out):
    run(make_tar(photos / "0.tar", samples(3)), "-o", out)
    written, manifest = (out / "0.tar").read_bytes(), out / "manifest.jsonl"
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[:2]))
    assert "3 images done" in run(photos, "-o", out)
    (out / "0.tar").unlink()
    assert "3 images done" in run(photos, "-o", out)
    assert (out / "0.tar").read_bytes() == written
    run(photos, "-o", out, "--save", "mask")
    assert len(pictures_in((out / "0.tar").read_bytes())) == 6


def test_only_boxes(run, photos, out):
    run(make_tar(photos / "0.tar", samples(2)), "-o", out, "--save", "none")
    assert [len(line["objects"]) for line in all_lines(out)] == [1, 1]
    assert "2 already done" in run(photos, "-o", out, "--save", "none")
    assert files_in(out) == set()


def test_shards_that_are_not_ours_are_never_replaced(run, photos, out):
    original = make_tar(photos / "0.tar", samples(1)).read_bytes()
    make_tar(out / "0.tar", samples(1))
    run(photos, "-o", out, "--overwrite", status=2)
    run(photos, "-o", photos)
    assert "0 images done, 1 already done" in run(photos, "-o", photos)
    assert files_in(photos) == {"0.tar", "0.tar.tar"}
    assert (photos / "0.tar").read_bytes() == (out / "0.tar").read_bytes() == original


def test_parts_get_equal_numbers_of_shards(run, photos, out):
    for number in range(6):
        make_tar(photos / f"{number}.tar", samples(1))
    for part in range(3):
        assert "2 images done" in run(photos, "-o", out, "--shard", f"{part}/3")
    assert len(files_in(out)) == 6


def test_a_training_set_keeps_every_sample_in_its_place(run, photos, out):
    webdataset = pytest.importorskip("webdataset")
    members = samples(5) | {"set/002.jpg": b"broken", "set/002.mask.png": encoded(9, kind="PNG")}
    del members["set/003.jpg"]
    members["README"] = b"no sample"
    make_tar(photos / "train-0.tar", dict(sorted(members.items())))
    make_tar(photos / "train-1.tar", {"lost.jpg": b"", "lost.cls": b"1"})
    run(photos / "train-{0..1}.tar", "-o", out, "--save", "map,mask,source", status=1)

    def read(folder):
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            shards = f"{folder}/train-{{0..1}}.tar"
            found = list(webdataset.WebDataset(shards, shardshuffle=False))
            gc.collect()  # It leaves its files open.
        return found

    statuses = []
    for before, after in zip(read(photos), read(out), strict=True):
        assert all(after[name] == before[name] for name in before.keys() - ADDED_BY_THE_LOADER)
        findings = json.loads(after["saliency.json"])
        statuses.append(findings["status"])
        assert ("saliency.png" in after) == (findings["status"] == "ok")
        if findings["status"] == "ok":
            result = gs.detect(before["jpg"], "fasa", backend="numpy")
            assert findings["confidence"] == result.confidence
            assert findings["objects"][0]["box"] == list(result.objects[0].box)
    assert statuses == ["ok", "ok", "error", "skipped", "ok", "error"]
    keys = [line["key"] for line in gs.read_manifest(out)]
    assert keys == ["set/000", "set/001", "set/002", "set/002", "set/004", "lost"]


@pytest.mark.parametrize(
    ("photo", "other"),
    [("jpg", "depth.png"), ("jpg", "png"), ("png", "depth.jpg"), ("rgb.png", "a.png")],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_photo_gets_the_samples_map(run, photos, out, photo, other, order):
    members = {f"0.{other}": encoded(0), "1.jpg": encoded(1), f"0.{photo}": encoded(2)}
    shard = make_tar(photos / "0.tar", dict(list(members.items())[::order]))
    run(shard, "-o", out)
    written = pictures_in((out / "0.tar").read_bytes())
    assert list(written) == ["0.saliency.png", f"0.{other}.saliency.png", "1.saliency.png"]
    np.testing.assert_array_equal(pixels_of(written["0.saliency.png"]), expected_map(encoded(2)))

    assert "member is null there" in run(shard, "-o", out, "--member", other, status=2)
    said = run(shard, "-o", out, "--member", f".{other}", "--overwrite", status=1)
    assert f"0.tar::1.{other}: the sample has no such member" in said
    (found,) = pictures_in((out / "0.tar").read_bytes()).values()
    np.testing.assert_array_equal(pixels_of(found), expected_map(encoded(0)))


def test_joined_shards_are_read_to_the_end(run, photos, out):
    shard = make_tar(photos / "0.tar", samples(2))
    shard.write_bytes(shard.read_bytes() * 2)
    assert "4 images done" in run(shard, "-o", out)
    keys = [line["key"] for line in gs.read_manifest(out)]
    assert keys == ["set/000", "set/001", "set/000~2", "set/001~2"]


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
@pytest.mark.parametrize("damage", ["cut", "zeros", "no manifest"])
def test_a_partial_result_never_replaces_a_whole_one(run, photos, out, damage, options):
    shard = make_tar(photos / "0.tar", samples(20))
    run(shard, "-o", out)
    whole, written = shard.read_bytes(), (out / "0.tar").read_bytes()
    shard.write_bytes(whole[:20_000].ljust(len(whole) if damage == "zeros" else 0, b"\0"))
    if damage == "no manifest":
        (out / "manifest.jsonl").unlink()
    for _ in range(2):
        assert "the shard is truncated" in run(shard, "-o", out, *options, status=1)
        assert (out / "0.tar").read_bytes() == written
    assert [line["status"] for line in gs.read_manifest(out)] == ["error"]


def test_more_failures_replace_a_shard_only_when_asked(run, photos, out):
    run(make_tar(photos / "0.tar", samples(3)), "-o", out)
    written = (out / "0.tar").read_bytes()
    make_tar(photos / "0.tar", samples(3) | {"set/001.jpg": b""})
    for _ in range(2):
        assert "set/001.jpg (the file is empty)" in run(photos, "-o", out, status=1)
        assert (out / "0.tar").read_bytes() == written
    run(photos, "-o", out, "--overwrite", status=1)
    assert [line["status"] for line in gs.read_manifest(out)] == ["ok", "error", "ok"]


def test_members_that_a_shard_has_lost_leave_the_table(run, photos, out):
    for count in (4, 2):
        run(make_tar(photos / "0.tar", samples(count)), "-o", out)
    assert [line["key"] for line in gs.read_manifest(out)] == ["set/000", "set/001"]


def test_a_named_shard_without_images_says_how_to_choose_them(run, photos, out):
    shard = make_tar(photos / "0.tar", {"1.bin": encoded(0)})
    assert "--member" in run(shard, "-o", out, status=1)
    assert "1 image done" in run(shard, "-o", out, "--member", "bin")


def test_only_shards_have_a_source_to_copy(run, photos, out):
    assert "is neither" in run(make(photos, "1.jpg"), "-o", out, "--save", "source", status=2)


def test_a_small_shard_that_is_zeroed_whole_is_no_empty_one(run, photos, out):
    shard = make_tar(photos / "0.tar", {"1.jpg": encoded(0)})
    run(photos, "-o", out)
    written = (out / "0.tar").read_bytes()
    shard.write_bytes(bytes(shard.stat().st_size))
    for _ in range(2):
        assert "it has lost its images" in run(photos, "-o", out, status=1)
    assert (out / "0.tar").read_bytes() == written
