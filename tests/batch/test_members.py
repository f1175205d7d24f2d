"""SHARD::MEMBER and TABLE::ROW as inputs of a run."""

import random

import numpy as np
import pytest

import gpu_saliency as gs
from gpu_saliency.datasets import tar as tar_format
from gpu_saliency.datasets.reader import read_stored
from tests.batch.support import (
    encoded,
    expected_map,
    make,
    make_parquet,
    make_tar,
    pixels_of,
    read_tar,
)

CONTENTS = [encoded(number) for number in range(8)]


@pytest.fixture(params=["tar", "parquet"])
def names(request, photos):
    if request.param == "parquet":
        columns = {"image": CONTENTS, "label": range(8)}
        table = make_parquet(photos / "0.parquet", columns, row_group_size=3)
        return [f"{table}::{number}" for number in range(8)]
    members = {}
    for number, content in enumerate(CONTENTS):
        members |= {f"./{{a,b}}/{number}.jpg": content, f"./{{a,b}}/{number}.cls": b"%d" % number}
    shard = make_tar(photos / "0.tar", members)
    return [f"{shard}::{name}" for name in members if name.endswith("jpg")]


def assert_has(out, names, numbers):
    lines = [line for line in gs.read_manifest(out) if line["status"] == "ok"]
    assert [(line["input"], line["row"]) for line in lines] == [(names[n], n) for n in numbers]
    for line, content in read_stored(out, lines, "map"):
        np.testing.assert_array_equal(pixels_of(content), expected_map(CONTENTS[line["row"]]))


def test_an_output_has_every_member_that_any_run_has_named(run, names, out, tmp_path):
    chance, seen = random.Random(1), set()
    for _ in range(6):
        chosen = chance.sample(range(8), 2)
        (tmp_path / "list.txt").write_text("\n".join(names[number] for number in chosen))
        said = run(tmp_path / "list.txt", "-o", out, "--save", "map,source")
        assert ("0 images done, 2 already done" in said) == (seen >= set(chosen))
        seen |= set(chosen)
        assert_has(out, names, sorted(seen))
    assert len(seen) < 8
    assert "8 images done" in run(names[0].partition("::")[0], names[1], "-o", out)
    assert "0 images done, 1 already done" in run(names[3], "-o", out)
    run(names[3], "-o", out, "--save", "mask")
    assert_has(out, names, range(8))


def test_a_missing_member_fails_alone_and_is_not_asked_for_again(run, names, out):
    run(names[5], "-o", out)
    said = run(names[2], f"{names[2]}9", "-o", out, status=1)
    assert f"{names[2]}9: the shard has no such image" in said
    run(names[7], "-o", out)
    assert_has(out, names, [2, 5, 7])


def test_members_outlast_a_run_that_cannot_find_their_shard(run, names, photos, out, tmp_path):
    run(names[5], "-o", out)
    (tmp_path / "list.txt").write_text(names[1])
    photos.rename(tmp_path / "away")
    run(tmp_path / "list.txt", "-o", out, status=1)
    (tmp_path / "away").rename(photos)
    run(tmp_path / "list.txt", "-o", out)
    assert_has(out, names, [1, 5])


def test_a_shuffled_list_opens_each_shard_once_and_keeps_captions(run, photos, out, monkeypatch):
    opened, real = [], tar_format.Shard
    monkeypatch.setattr(tar_format, "Shard", lambda *given: opened.append(1) or real(*given))
    members = {f"{n}.{ending}": CONTENTS[n] for n in range(3) for ending in ("jpg", "txt")}
    for shard in "ab":
        make_tar(make(photos, "c.jpg") / f"{shard}.tar", members)
    (photos / "list.txt").write_text("a.tar::2.jpg\nb.tar::1.jpg\na.tar::0.jpg\na.tar::2.jpg")
    assert "3 images done." in run(photos / "list.txt", "-o", out, "--save", "source")
    assert len(opened) == 2
    written = read_tar((out / "a.tar").read_bytes())
    assert list(written) == [f"{n}.{end}" for n in "02" for end in ("jpg", "txt", "saliency.json")]
