"""Parquet files in and out, read back by the libraries that people train with."""

import hashlib
import random

import numpy as np
import pytest

import gpu_saliency as gs
from benchmarks.runs import write_dataset
from gpu_saliency.datasets import parquet as parquet_format
from gpu_saliency.datasets.reader import read_stored
from tests.batch.support import encoded, expected_map, files_in, make, make_parquet, pixels_of

pq = pytest.importorskip("pyarrow.parquet")


def test_a_hub_dataset_with_a_bad_image_in_the_middle(run, photos, out, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(parquet_format, "GROUP_ROWS", 3)
    contents = [encoded(0), encoded(1), b"broken", encoded(3), encoded(4)]
    columns = {
        "image": [{"bytes": one, "path": f"{n}.jpg"} for n, one in enumerate(contents)],
        "label": [0, 1, 0, 1, 0],
        "width": list("abcde"),
    }
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    features = datasets.Features(features | {"width": datasets.Value("string")})
    photos.mkdir()
    datasets.Dataset.from_dict(columns, features).to_parquet(photos / "train.parquet", batch_size=2)
    said = run(photos, "-o", out, "--save", "map,source", status=1)
    assert "train.parquet::2: not an image" in said

    table = pq.read_table(out / "train.parquet")
    assert table.select(list(columns)).to_pydict() == columns
    written = datasets.Dataset.from_parquet(
        str(out / "train.parquet"), cache_dir=tmp_path / "cache"
    )
    assert written.features["label"].names == ["cat", "dog"]
    for number, row in enumerate(written.remove_columns("image")):
        assert row["key"] == str(number)
        if number == 2:
            assert (row["saliency"], row["status"]) == (None, "error")
            assert "not an image" in row["error"]
            continue
        np.testing.assert_array_equal(row["saliency"], expected_map(contents[number]))
        result = gs.detect(contents[number], "fasa", backend="numpy")
        assert (row["confidence"], row["saliency_width"]) == (result.confidence, 64)
        assert row["objects"][0]["box"] == list(result.objects[0].box)


def test_a_column_of_bytes_resumes_and_opens_in_pandas(run, photos, out):
    pandas = pytest.importorskip("pandas")
    contents = [encoded(number) for number in range(20)]
    make_parquet(photos / "a.parquet", {"id": range(20), "data": contents}, row_group_size=7)
    run(photos, "-o", out, "--save", "map,mask")
    assert "0 images done, 20 already done" in run(photos, "-o", out)
    assert list(pandas.read_parquet(out / "a.parquet")["status"]) == ["ok"] * 20
    lines = gs.read_manifest(out)
    assert list(pandas.DataFrame(lines)["row"]) == list(range(20))
    for line, content in read_stored(out, [*lines[5::3], lines[0]], "map"):
        np.testing.assert_array_equal(pixels_of(content), expected_map(contents[line["row"]]))


def test_the_column_is_named_where_several_could_be_meant(run, photos, out):
    table = make_parquet(photos / "a.parquet", {"left": [encoded(0)], "right": [encoded(1)]})
    assert "Choose one with --column" in run(table, "-o", out, status=1)
    assert "Its columns are left, right" in run(table, "-o", out, "--column", "top", status=1)
    run(table, "-o", out, "--column", "right")
    (row,) = pq.read_table(out / "a.parquet").to_pylist()
    np.testing.assert_array_equal(pixels_of(row["saliency"]["bytes"]), expected_map(encoded(1)))


def test_rows_with_only_a_path_or_with_nothing(run, photos, out):
    make(photos, "files/1.jpg")
    rows = [{"bytes": None, "path": "files/1.jpg"}, None, {"bytes": encoded(0), "path": None}]
    run(make_parquet(photos / "a.parquet", {"image": rows}), "-o", out, status=1)
    errors = pq.read_table(out / "a.parquet")["error"].to_pylist()
    assert errors == [None, "the row has no image", None]


def test_a_table_of_captions_is_skipped_unless_it_is_named(run, photos, out):
    table = make_parquet(make(photos, "1.jpg") / "metadata.parquet", {"caption": ["a square"]})
    assert "1 image done, 1 non-image file skipped" in run(photos, "-o", out)
    assert "no column of bytes" in run(table, "-o", out, status=1)


def test_outputs_beside_their_inputs(run, photos):
    original = make_parquet(photos / "a.parquet", {"image": [encoded(0)]}).read_bytes()
    run(photos, "-o", photos)
    assert "0 images done, 1 already done" in run(photos, "-o", photos)
    assert files_in(photos) == {"a.parquet", "a.parquet.parquet"}
    assert (photos / "a.parquet").read_bytes() == original


def test_a_damaged_table_gives_the_whole_result_or_a_named_error(run, photos, out):
    columns = {"image": [encoded(number) for number in range(6)]}
    table = make_parquet(photos / "a.parquet", columns, row_group_size=2, write_page_checksum=True)
    run(table, "-o", out)
    whole, written, chance = table.read_bytes(), (out / "a.parquet").read_bytes(), random.Random(0)
    for point in chance.sample(range(len(whole)), 12):
        flipped = whole[:point] + bytes([whole[point] ^ 16]) + whole[point + 1 :]
        for damaged in (whole[:point], whole[:point].ljust(len(whole), b"\0"), flipped):
            table.write_bytes(damaged)
            said = run(table, "-o", out, status=None if damaged is flipped else 1)
            assert "6 images done." in said or f"Failed: {table}: " in said
            assert (out / "a.parquet").read_bytes() == written


def test_the_benchmark_gives_each_format_the_same_images(run, tmp_path, out):
    samples = [make(tmp_path, "1.jpg") / "1.jpg"]
    datasets = [write_dataset(samples, tmp_path / name, 3) for name in ("a", "b.tar", "c.parquet")]
    assert "9 images done." in run(*datasets, "-o", out)


def test_no_table_of_images_is_passed_over(run, photos, out):
    arrow = pytest.importorskip("pyarrow")
    make_parquet(photos / "a.parquet", {"image": arrow.array([encoded(0)]).dictionary_encode()})
    make_parquet(photos / "b.parquet", {"images": [[{"bytes": encoded(1), "path": "1.jpg"}]]})
    said = run(photos, "-o", out, status=1)
    assert "b.parquet: its images are in lists" in said
    (row,) = pq.read_table(out / "a.parquet").to_pylist()
    np.testing.assert_array_equal(pixels_of(row["saliency"]["bytes"]), expected_map(encoded(0)))


def test_a_linked_file_that_changes_or_appears_redoes_its_table(run, photos, out):
    """With no bytes in any row, pyarrow gives that field the type null."""
    rows = [{"bytes": None, "path": f"../{name}.jpg"} for name in "ab"]
    make_parquet(make(photos, "a.jpg") / "tables" / "t.parquet", {"image": rows})

    def rerun(status):
        return run(photos / "tables", "-o", out, "--save", "map,source", status=status)

    assert "1 image done, 1 failed." in rerun(1)
    assert "0 images done, 1 failed, 1 already done" in rerun(1)
    make(photos, "b.jpg")
    assert "2 images done" in rerun(0)
    make(photos, "a.jpg", size=(80, 40))
    with pytest.raises(ValueError, match="points to has changed"):
        next(gs.read_results(out)).read_source()
    assert "2 images done" in rerun(0)
    assert [line["width"] for line in gs.read_manifest(out)] == [80, 64]
    copies = [cell["bytes"] for cell in pq.read_table(out / "t.parquet")["image"].to_pylist()]
    assert copies == [(photos / f"{name}.jpg").read_bytes() for name in "ab"]


def test_checksums_are_not_taken_for_images(run, photos, out):
    checksums = {"sha256": [hashlib.sha256(b"").digest()] * 2}
    make_parquet(make(photos, "a.jpg") / "metadata.parquet", checksums)
    make_parquet(photos / "t.parquet", checksums | {"data": [None, encoded(0)]})
    assert "2 images done, 1 failed, 1 non-image" in run(photos, "-o", out, status=1)


def test_pandas_reads_the_output_of_a_table_with_numbered_columns(run, tmp_path, out):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame([(encoded(0), 1), (encoded(1), 2)]).to_parquet(tmp_path / "t.parquet")
    run(tmp_path / "t.parquet", "-o", out, "--save", "map,source")
    assert list(pandas.read_parquet(out / "t.parquet")["1"]) == [1, 2]
