"""Every name in a manifest is an input of `detect`."""

import io
import random

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import gpu_saliency as gs
from gpu_saliency.io import named, shards
from gpu_saliency.io.images import read_image
from gpu_saliency.io.upright import without_orientation
from tests.batch.support import encoded, make, make_parquet, make_tar, pixels_of


def test_members_and_rows_are_inputs_of_detect(tmp_path):
    contents = [encoded(seed) for seed in range(3)]
    tar = make_tar(
        tmp_path / "a::b.tar.gz", {"./0.jpg": contents[0], "x::1.jpg": contents[1]}, "w:gz"
    )
    make(tmp_path, "2.jpg", first_seed=2)
    table = make_parquet(tmp_path / "t.parquet", {"image": [{"bytes": None, "path": "2.jpg"}]})
    names = [f"{tar}::./0.jpg", f"{tar}::x::1.jpg", f"{table}::0"]
    results = gs.detect_all(names, "fasa", backend="numpy")
    for name, content, result in zip(names, contents, results, strict=True):
        assert result.source == name
        np.testing.assert_array_equal(result.map, gs.detect(content, "fasa", backend="numpy").map)
    for name in (f"{tar}::2.jpg", f"{table}::1", f"{table}::x", f"{tmp_path}/no.tar::1.jpg"):
        with pytest.raises(FileNotFoundError, match=r"::.*(no such image|No such file)"):
            gs.detect(name)


def test_a_shard_is_opened_once_until_it_changes(tmp_path, monkeypatch):
    opened, real = [], shards.Shard
    monkeypatch.setattr(shards, "Shard", lambda file: opened.append(file) or real(file))
    tar = make_tar(tmp_path / "0.tar", {f"{n}.jpg": bytes([n]) for n in range(5)})
    assert [named.fetch(f"{tar}::{n}.jpg") for n in (3, 0, 4)] == [b"\3", b"\0", b"\4"]
    assert len(opened) == 1
    make_tar(tar, {"3.jpg": b"new" * 9999})
    assert named.fetch(f"{tar}::3.jpg") == b"new" * 9999


def test_rows_can_be_fetched_in_any_order(tmp_path):
    contents = [str(number).encode() for number in range(500)]
    table = make_parquet(tmp_path / "t.parquet", {"image": contents}, row_group_size=170)
    chance, row = random.Random(0), 0
    for _ in range(300):
        row = (row + chance.choice([0, 1, 1, 3, -2, -64, -65, 70, 200])) % 500
        assert named.fetch(f"{table}::{row}") == contents[row]


def test_a_file_that_is_named_like_a_member_is_a_file(tmp_path):
    assert gs.detect(make(tmp_path, "0.tar::1.jpg") / "0.tar::1.jpg", "fasa").objects


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [True, False])
def test_a_copy_lies_as_it_was_analysed_in_any_loader(kind, exif):
    for orientation in range(1, 9):
        tags = Image.Exif()
        tags.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Artist: "me"})
        original = encoded(1, kind=kind, exif=tags)
        copy = without_orientation(original, exif)
        assert (copy == original) == (orientation == 1)
        analysed, opened = read_image(original, exif=exif).pixels, Image.open(io.BytesIO(copy))
        for seen in (pixels_of(copy), np.asarray(ImageOps.exif_transpose(opened))):
            assert np.abs(seen.astype(int) - analysed).mean() < 2
        assert (opened.format, opened.getexif()[ExifTags.Base.Artist]) == (kind, "me")
    assert without_orientation(original[:-200], exif) == original[:-200]
