"""A shard's bad image is a recorded result, unless its cause can pass."""

import pytest

import gpu_saliency as gs
from gpu_saliency.io.decoders import jpeg
from tests.batch.support import FATAL_WIDTH, all_lines, encoded, make_parquet, make_tar


@pytest.mark.parametrize("save", ["map", "none"])
@pytest.mark.parametrize("bad", [None, b"<html>", encoded(1)[:-200]], ids=["null", "page", "cut"])
def test_a_rerun_skips_a_table_with_a_bad_image_and_still_counts_it(run, photos, out, save, bad):
    table = make_parquet(photos / "0.parquet", {"jpg": [encoded(0), bad, encoded(2)]})
    run(table, "-o", out, "--save", save, status=1)
    lines = all_lines(out)
    said = run(table, "-o", out, "--save", save, status=1)
    assert f"Failed: {table}::1: {lines[1]['error']}" in said
    assert "0 images done, 1 failed, 2 already done" in said
    assert all_lines(out) == lines
    make_parquet(table, {"jpg": [encoded(number) for number in range(3)]})
    assert "3 images done." in run(table, "-o", out, "--save", save)


def test_a_lack_of_memory_is_tried_again(run, photos, out, monkeypatch):
    def starved(*_, **__):
        raise MemoryError

    shard = make_tar(photos / "0.tar", {"1.jpg": encoded(0), "2.jpg": b""})
    with monkeypatch.context() as patch:
        patch.setattr(jpeg, "_decompress", starved)
        assert "not enough memory" in run(shard, "-o", out, status=1)
    run(shard, "-o", out, status=1)
    assert [line["status"] for line in gs.read_manifest(out)] == ["ok", "error"]


def test_a_methods_own_error_is_tried_again(run, photos, out):
    shard = make_tar(
        photos / "0.tar", {"1.jpg": encoded(0), "2.jpg": encoded(0, (FATAL_WIDTH, 30))}
    )
    for _ in range(2):
        said = run(shard, "-o", out, method="tests.batch.support:redness", status=1)
        assert "1 image done, 1 failed" in said


def test_an_image_over_the_limit_is_tried_again_under_a_higher_one(run, photos, out):
    shard = make_tar(photos / "0.tar", {"1.jpg": encoded(0), "2.jpg": encoded(0, (100, 100))})
    run(shard, "-o", out, "--max-pixels", 5000, status=1)
    assert "1 already done" in run(shard, "-o", out, "--max-pixels", 5000, status=1)
    assert "2 images done" in run(shard, "-o", out)
