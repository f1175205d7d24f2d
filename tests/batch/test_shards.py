"""WebDataset tar shards, in and out."""

import tarfile

import numpy as np
import pytest

from tests.batch.support import (
    all_lines,
    encoded,
    expected_map,
    files_in,
    make_tar,
    newest_lines,
    pixels_of,
    read_tar,
)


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
    written = read_tar((out / "s.0.tar").read_bytes())
    keys = [f"set/{number:03}" for number in range(40)]
    assert list(written) == [f"{key}.{kind}.png" for key in keys for kind in ("saliency", "mask")]
    for key, line in zip(keys, all_lines(out), strict=True):
        assert line["input"] == f"{shard}::{key}.jpg"
        assert line["shard"] == {
            "input": str(shard),
            "output": "s.0.tar",
            "output_size": (out / "s.0.tar").stat().st_size,
            "saved": ["map", "mask"],
            "complete": key == keys[-1],
        }
        found = pixels_of(written[line["outputs"]["map"]])
        np.testing.assert_array_equal(found, expected_map(members[f"{key}.jpg"]))
    assert files_in(out) == {"s.0.tar"}
    assert "0 images done, 1 already done" in run(photos, "-o", out)


def test_members_names_neither_collide_nor_lead_outside(run, photos, out, tmp_path):
    names = {
        "../x.jpg": "x.saliency.png",
        "/x.jpg": "x.jpg.saliency.png",
        "../../x.jpg": "x.jpg~2.saliency.png",
        "a.b/k.left.jpg": "a.b/k.saliency.png",
        "a.b/k.right.jpg": "a.b/k.right.jpg.saliency.png",
        "caf\udce9.JPG": "caf\udce9.saliency.png",
    }
    run(make_tar(photos / "0.tar", dict.fromkeys(names, encoded(0))), "-o", out)
    assert list(read_tar((out / "0.tar").read_bytes())) == list(names.values())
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
    for _ in range(2):
        said = run(shard, "-o", out, status=1)
        assert "2 images done, 2 failed" in said
    assert "0.tar::2.jpg: the file is empty" in said
    assert list(read_tar((out / "0.tar").read_bytes())) == ["1.saliency.png", "3.saliency.png"]


@pytest.mark.parametrize("past_header", [0, 100, 600])
def test_a_truncated_shard_is_an_error_until_it_is_whole(run, photos, out, past_header):
    shard = make_tar(photos / "0.tar", samples(3))
    whole = shard.read_bytes()
    shard.write_bytes(whole[: whole.index(b"set/002.jpg") + past_header])
    assert "0.tar: the shard is truncated" in run(shard, "-o", out, status=1)
    assert len(read_tar((out / "0.tar").read_bytes())) == 2
    shard.write_bytes(whole)
    assert "3 images done" in run(shard, "-o", out)
    assert {line["status"] for line in newest_lines(out).values()} == {"ok"}
    assert "1 already done" in run(shard, "-o", out)


def test_shards_without_images(run, photos, out):
    make_tar(photos / "text.tar", {"1.txt": b"words"})
    (photos / "empty.tar").touch()
    (photos / "page.tar").write_text("<html>" * 200)
    run(photos, "-o", out, status=1)
    errors = [line["error"] for _, line in sorted(newest_lines(out).items())]
    assert errors == ["cannot read the shard: not a tar file"] * 2 + [None]
    assert files_in(out) == set()
    assert "2 failed, 1 already done" in run(photos, "-o", out, status=1)


def test_a_shard_is_done_again_unless_its_file_and_all_its_lines_are_there(run, photos, out):
    run(make_tar(photos / "0.tar", samples(3)), "-o", out)
    written, manifest = (out / "0.tar").read_bytes(), out / "manifest.jsonl"
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[:2]))
    assert "3 images done" in run(photos, "-o", out)
    (out / "0.tar").unlink()
    assert "3 images done" in run(photos, "-o", out)
    assert (out / "0.tar").read_bytes() == written
    run(photos, "-o", out, "--save", "mask")
    assert len(read_tar((out / "0.tar").read_bytes())) == 6


def test_only_boxes(run, photos, out):
    run(make_tar(photos / "0.tar", samples(2)), "-o", out, "--save", "none")
    assert [len(line["objects"]) for line in all_lines(out)] == [1, 1]
    assert "1 already done" in run(photos, "-o", out, "--save", "none")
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
