"""`export` to shards and to Parquet with images, read back by webdataset, datasets and pandas."""

import io
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from gpu_saliency.batch.export import samples
from tests.batch.support import (
    CHECKOUT,
    command,
    encoded,
    make,
    make_parquet,
    make_tar,
    numbered,
    read_tar,
    snapshot,
)

REDNESS = "tests.batch.support:redness"


def export(*arguments, status=0):
    return command("export", *arguments, status=status)


def photo(seed, orientation=1, kind="JPEG"):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return encoded(seed, kind=kind, exif=tags)


def members_in(folder):
    shards = sorted(folder.glob("*.tar"))
    return [read_tar(shard.read_bytes()) for shard in shards]


def by_webdataset(folder):
    webdataset = pytest.importorskip("webdataset")
    decode, found = webdataset.Decoder([webdataset.imagehandler("pil")]), []
    for shard in sorted(folder.glob("*.tar")):
        stream = {"url": shard.name, "stream": io.BytesIO(shard.read_bytes())}
        files = webdataset.tariterators.tar_file_expander([stream])
        found += map(decode, webdataset.tariterators.group_by_keys(files))
    return [(one["jpg"], one["saliency.png"], one["txt"]) for one in found]


def by_datasets(folder):
    module = pytest.importorskip("datasets.packaged_modules.webdataset.webdataset")
    builder = module.WebDataset(data_files=f"{folder}/*.tar", cache_dir=f"{folder}/cache")
    builder.download_and_prepare()
    return [(row["jpg"], row["saliency.png"], row["txt"]) for row in builder.as_dataset("train")]


def table_by_datasets(folder):
    files = sorted(map(str, folder.glob("*.parquet")))
    rows = pytest.importorskip("datasets").Dataset.from_parquet(files, cache_dir=f"{folder}/cache")
    return [(row["image"], row["saliency"], row["txt"] or row["caption"]) for row in rows]


def by_pandas(folder):
    table = pytest.importorskip("pandas").read_parquet(folder)
    pictures = (
        [Image.open(io.BytesIO(cell["bytes"])) for cell in table[name]]
        for name in ("image", "saliency")
    )
    return list(zip(*pictures, table.txt.fillna(table.caption).fillna(""), strict=True))


@pytest.mark.parametrize("option", ["--exif", "--no-exif"])
@pytest.mark.parametrize(
    ("load", "name"),
    [
        (by_webdataset, "a.tar"),
        (by_datasets, "a.tar"),
        (table_by_datasets, "a.parquet"),
        (by_pandas, "a.parquet"),
    ],
)
def test_files_shards_and_tables_become_one_aligned_dataset(
    run, photos, out, tmp_path, load, name, option
):
    """The inputs differ in format, orientation and captions, and the first have no objects."""
    photos.mkdir()
    for number in range(5):
        Image.new("RGB", (64, 48), "white").save(photos / f"0{number}.jpg")
    files = {
        "1.v2.jpg": photo(0, 6),
        "1.v2.txt": "filé".encode("utf-16"),
        "2.png": photo(1, 3, "PNG"),
        "3.jpg": b"",
    }
    for file, content in files.items():
        (photos / file).write_bytes(content)
    for shard in "ab":
        make_tar(photos / f"{shard}.tar", {"0.jpg": photo(2, 8), "0.txt": shard.encode()})
    make_parquet(photos / "c.parquet", {"image": [photo(3, 5), b"bad"], "caption": ["row", "bad"]})
    run(photos, "-o", out, option, status=1, method=REDNESS)

    said = export(out, "-o", tmp_path / "new" / name, "--images", "--shard-size", 9)
    assert "10 images to 2 shards" in said
    assert "2 left out that failed" in said
    found = load(tmp_path / "new")
    assert sorted(text or "" for *_, text in found) == [""] * 6 + ["a", "b", "filé", "row"]
    for picture, saliency, _ in found:
        is_red = np.asarray(picture)[..., 1] < 130
        is_salient = np.asarray(saliency.convert("L")) > 127
        assert (is_red & is_salient).sum() >= 0.7 * (is_red | is_salient).sum()


@pytest.mark.parametrize("is_input_kept", [True, False])
def test_a_sample_keeps_its_key_and_its_members(run, photos, out, tmp_path, is_input_kept):
    members = {}
    for number, size in enumerate([(64, 48), (48, 64), (80, 48)]):
        members[f"set/{number}.jpg"] = encoded(number, size)
        members[f"set/{number}.mask.png"] = encoded(number, kind="PNG")
        members[f"set/{number}.cls"] = str(number).encode()
    run(make_tar(photos / "a.tar", members), "-o", out, "--save", "mask,crop,source")
    stored = read_tar((out / "a.tar").read_bytes())
    if not is_input_kept:
        shutil.rmtree(photos)

    said = export(out, "-o", tmp_path / "new/a.tar", "--where", "width > height")
    assert "2 images" in said
    assert "3 that only go along" in said
    [found] = members_in(tmp_path / "new")
    endings = ["jpg", "cls", "mask.png", "jpg.mask.png", "crop_1x1.jpg"]
    names = [f"set/{number}.{ending}" for number in (0, 2) for ending in endings]
    assert json.loads(found.pop("set/2.saliency.json"))["input"] == f"{photos}/a.tar::set/2.jpg"
    assert json.loads(found.pop("set/0.saliency.json"))["width"] == 64
    assert found == {name: stored[name] for name in names}


@pytest.mark.parametrize("is_input_kept", [True, False])
def test_a_tables_columns_keep_their_types(run, photos, out, tmp_path, is_input_kept):
    datasets = pytest.importorskip("datasets")
    features = {"scan": datasets.Value("binary"), "label": datasets.ClassLabel(names=["a", "b"])}
    rows = {"scan": [encoded(0), encoded(1)], "label": [0, 1], "width": ["wide", None]}
    features = datasets.Features(features | {"width": datasets.Value("string")})
    datasets.Dataset.from_dict(rows, features).to_parquet(photos / "a.parquet")
    run(photos, "-o", out, "--save", "map,source")
    if not is_input_kept:
        shutil.rmtree(photos)
    export(out, "-o", tmp_path / "a.parquet", "--images", "--where", "key = 1")
    table = datasets.Dataset.from_parquet(str(tmp_path / "a.parquet"), cache_dir=tmp_path / "cache")
    [row] = table.cast_column("image", datasets.Image(decode=False))
    assert table.features["label"].names == ["a", "b"]
    assert (row["label"], row["width"], row["saliency_width"]) == (1, None, 64)
    assert row["image"]["bytes"] == encoded(1)

    export(out, "-o", tmp_path / "new/a.tar")
    assert json.loads(members_in(tmp_path / "new")[0]["0.json"]) == {"label": 0, "width": "wide"}


def test_what_only_a_late_sample_has_is_not_lost(run, photos, out, tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.setattr(samples, "_OPENING_SAMPLES", 1)
    (make(photos, "1.jpg", "2.jpg") / "2.txt").write_text("läte", "utf-16")
    (photos / "1.txt").mkdir()
    make_parquet(photos / "3.parquet", {"image": [encoded(0)], "label": [7]})
    run(photos, "-o", out)
    export(out, "-o", tmp_path / "a.parquet", "--images")
    assert [list(cell) for cell in pandas.read_parquet(tmp_path / "a.parquet").others] == [
        [],
        [{"name": "txt", "content": "läte".encode()}],
        [{"name": "json", "content": b'{"label": 7}'}],
    ]


def test_shards_of_a_size_in_bytes_replace_all_the_earlier_ones(run, photos, out, tmp_path):
    run(numbered(photos, 12, (200, 150)), "-o", out)
    export(out, "-o", (new := tmp_path / "new") / "a.tar", "--shard-size", 1)
    assert "--overwrite" in export(out, "-o", new / "a.tar", status=2)
    export(out, "-o", new / "a.tar", "--shard-size", "30KB", "--overwrite")
    sizes = [shard.stat().st_size for shard in sorted(new.iterdir())]
    assert sum(map(len, members_in(new))) == 3 * 12
    assert all(15_000 < size < 30_000 + 10_240 for size in sizes[:-1])  # Tar pads to that many.
    assert 1 < len(sizes) < 12


def test_a_sample_that_has_lost_a_file_is_named_and_left_out(run, photos, out, tmp_path):
    run(numbered(photos, 4), "-o", out)
    (photos / "000.jpg").unlink()
    (out / "001.png").unlink()
    make(photos, "002.jpg", first_seed=9, size=(50, 50))
    said = export(out, "-o", tmp_path / "new/a.tar", status=1)
    assert [f"Left out {photos}/00{number}.jpg" in said for number in range(4)] == [1, 1, 1, 0]
    assert list(members_in(tmp_path / "new")[0]) == [
        "003.jpg",
        "003.saliency.png",
        "003.saliency.json",
    ]


def test_a_refused_dataset_leaves_everything_as_it_was(run, photos, out, tmp_path):
    make_tar(photos / "a-000000.tar", {"1.jpg": encoded(0)})
    run(photos, "-o", out)
    export(out, "-o", tmp_path / "old.tar")
    before = snapshot(tmp_path)
    for message, *arguments in [
        ("an input", photos / "a.tar"),
        ("an output", out / "a.tar"),
        ("No image is left", tmp_path / "old.tar", "--where", "width < 0"),
        ("such as 500MB", tmp_path / "b.tar", "--shard-size", "0"),
        ("with --images", tmp_path / "b.parquet", "--shard-size", "5"),
        ("for COCO", tmp_path / "b.tar", "--rle"),
    ]:
        assert message in export(out, "--overwrite", "-o", *arguments, status=2)
    assert snapshot(tmp_path) == before


# The command stalls after its first shard, so that the signal cannot come too late. Its sleeps
# are short, because Python handles a signal that comes just before a sleep only after that sleep.
STALLED = """
import time, gpu_saliency.cli, gpu_saliency.batch.export.datasets as module
write = module.TarDataset.write
def write_and_stall(*arguments, **options):
    write(*arguments, **options)
    print(flush=True)
    for _ in range(1200):
        time.sleep(0.05)
module.TarDataset.write = write_and_stall
gpu_saliency.cli.main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_stopped_export_leaves_no_draft(run, photos, out, tmp_path, number):
    run(numbered(photos, 2), "-o", out)
    (new := tmp_path / "new").mkdir()
    arguments = [str(out), "-o", f"{new}/a.tar", "--shard-size", "1"]
    program = [sys.executable, "-c", STALLED, "export", *arguments]
    with subprocess.Popen(program, cwd=CHECKOUT, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert [path.name[:8] for path in new.iterdir()] == [".partial"] * (number == signal.SIGKILL)
    export(*arguments)
    assert sorted(path.name for path in new.iterdir()) == ["a-000000.tar", "a-000001.tar"]
