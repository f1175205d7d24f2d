"""`--where` and `read_results`."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image

import gpu_saliency as gs
from tests.batch.support import command, copies_of_line, encoded, make, make_parquet, make_tar


@pytest.fixture
def done(run, photos, out):
    for seed, size in enumerate([(64, 48), (48, 64), (90, 48)]):
        make(photos, f"{seed}.jpg", first_seed=seed, size=size)
    (photos / "bad.jpg").touch()
    Image.new("RGB", (40, 40), "grey").save(photos / "flat.png")
    run(photos, "-o", out, status=1)
    return out


def stems(results):
    return " ".join(result.source.rpartition("/")[2].partition(".")[0] for result in results)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (None, "0 1 2 bad flat"),
        ("width / height > 1.2", "0 2"),
        ("subject_share between 0.08 and 0.14 and object_count = 1", "0 1 2"),
        ("subject_share = 0", "flat"),
        ("status = 'error' -- the failures", "bad"),
        ("\"input\" like '%.png' or input = 'say \"no\"'", "flat"),
        ("id % 2 = 0", "1 bad"),
        ("width > (select avg(width) from results)", "0 2"),
        ("json_array_length(objects) = 0", "bad flat"),
    ],
)
def test_a_condition_selects(done, where, expected):
    assert stems(gs.read_results(done, where)) == expected


def test_every_column_of_the_table_can_be_compared_with_its_value(done, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    command("export", done, "-o", tmp_path / "a.parquet")
    row = parquet.read_table(tmp_path / "a.parquet").drop_columns(["objects"]).to_pylist()[1]
    where = " and ".join(
        f"abs({name} - {value}) < 1e-9" if isinstance(value, float) else f"{name} is {value!r}"
        for name, value in row.items()
    )
    assert stems(gs.read_results(done, where.replace("None", "null"))) == "1"


@pytest.mark.parametrize(
    "where",
    ["confidense < 1", '"confidense" < 1', "width >", "", "1; drop table results", "id = ?"],
)
def test_a_wrong_condition_gets_the_columns(done, tmp_path, where):
    with pytest.raises(ValueError, match=r"columns are id, input, .*confidence, .*subject_share"):
        gs.read_results(done, where)
    for name, file in [("export", "a.csv"), ("review", "a.html")]:
        assert "columns are" in command(
            name, done, "-o", tmp_path / file, "--where", where, status=2
        )
        assert not (tmp_path / file).exists()


def test_a_list_of_any_names_is_an_input_of_run(run, photos, out, tmp_path):
    names = ["a b.jpg", "é.jpg", "'q'.jpg", "[1]*.jpg", "{1..3}.jpg", os.fsdecode(b"\xff.jpg")]
    make(make(photos, *names), "wide.jpg", size=(90, 48))
    run(photos, "-o", out)
    command("export", out, "-o", tmp_path / "a.txt", "--where", "width = 64")
    run(tmp_path / "a.txt", "-o", tmp_path / "again")
    arguments = tmp_path / "again", "-o", tmp_path / "a.txt", "--overwrite"
    assert "is an input" in command("export", *arguments, status=2)
    found = [line["input"] for line in gs.read_manifest(tmp_path / "again")]
    assert sorted(found) == sorted(str(photos / name) for name in names)


@pytest.mark.parametrize("method", ["fasa", "ensemble"])
@pytest.mark.parametrize("save", ["map", "map,mask"])
def test_stored_results_are_those_of_detect(run, photos, out, method, save):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    content = encoded(3, (120, 90), exif=tags)
    make_tar(photos / "a.tar", {"0.jpg": content})
    make_parquet(photos / "b.parquet", {"image": [content]})
    (photos / "c.jpg").write_bytes(content)
    run(photos, "-o", out, "--save", save, "--max-size", 100, method=method)
    expected = gs.detect(content, method, backend="numpy", max_size=100)
    results = list(gs.read_results(out))
    assert len(results) == 3
    for result in [*results[::-1], pickle.loads(pickle.dumps(next(gs.read_results(out))))]:
        assert isinstance(result, gs.Result)
        assert result.full_size == expected.full_size == (90, 120)
        assert [found.box for found in result.objects] == [one.box for one in expected.objects]
        assert result.confidence == pytest.approx(expected.confidence, abs=1e-3)
        np.testing.assert_allclose(result.map, expected.map, atol=1 / 255)
        np.testing.assert_array_equal(result.mask(), expected.mask())
        np.testing.assert_array_equal(result.select(0).cutout(), expected.select(0).cutout())
        np.testing.assert_array_equal(result.crop(1), expected.crop(1))


def test_a_file_is_read_only_when_it_is_needed(done, photos):
    (photos / "0.jpg").unlink()
    (done / "1.png").unlink()
    no_photo, no_map, _, failed, _ = gs.read_results(done)
    assert no_photo.mask().sum() == no_photo.objects[0].area
    assert "size=48x64" in repr(no_map)
    for result, cause in [(no_photo, "source"), (no_map, "1.png"), (failed, "empty")]:
        with pytest.raises(ValueError, match=cause):
            result.cutout()
    assert failed.map is None
    assert failed.line["error"] in str(failed.error)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_move_its_parents_place_in_a_shard(run, photos, out):
    noise = np.random.default_rng(0).bytes(20_000)  # Each sample is larger than a file's buffer.
    images = {f"{number}.jpg": encoded(number) + noise for number in range(4)}
    run(make_tar(photos / "a.tar", images), "-o", out)
    first, second, _, last = gs.read_results(out)
    first.read_source()
    if not (child := os.fork()):
        try:
            last.read_source()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert second.read_source().image == images["1.jpg"]


def test_memory_does_not_grow_with_the_manifest(done):
    peaks = []
    for count in (600, 1800):
        copies_of_line(done, [{}] * count)
        tracemalloc.start()
        try:
            assert sum(len(one.objects) for one in gs.read_results(done, "confidence > 0")) == count
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
