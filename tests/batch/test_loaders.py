"""Shards that hold their sources load with each photo under its map, in every loader."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.batch.support import encoded, make_parquet, make_tar, read_tar

# The bad image is among the first five, from which Hugging Face takes the members and their types.
ORIENTATIONS = [1, None, 6, 3, 8, 2, 5, None]
PHOTO_NAMES = {f"{number}.jpg" for number in range(10)}


def photo(seed, orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return b"<html>" if orientation is None else encoded(seed, exif=tags)


def by_webdataset(out, cache):
    webdataset = pytest.importorskip("webdataset")
    with (out / "0.tar").open("rb") as file:
        files = webdataset.tariterators.tar_file_expander([{"url": "0.tar", "stream": file}])
        decode = webdataset.Decoder([webdataset.imagehandler("pil")])
        whole = [
            one for one in webdataset.tariterators.group_by_keys(files) if "saliency.png" in one
        ]
        samples = map(decode, whole)
        return [(sample["jpg"], sample["saliency.png"]) for sample in samples]


def by_datasets(out, cache):
    module = pytest.importorskip("datasets.packaged_modules.webdataset.webdataset")
    builder = module.WebDataset(data_files=str(out / "0.tar"), cache_dir=str(cache))
    builder.download_and_prepare()
    rows = builder.as_dataset("train")
    assert len(rows) == len(read_tar((out / "0.tar").read_bytes()).keys() & PHOTO_NAMES)
    rows = rows.filter(lambda found: found["status"] == "ok", input_columns="saliency.json")
    return [(row["jpg"], row["saliency.png"]) for row in rows]


def table_by_datasets(out, cache):
    rows = pytest.importorskip("datasets").Dataset.from_parquet(
        str(out / "1.parquet"), cache_dir=cache
    )
    rows = rows.filter(lambda status: status == "ok", input_columns="status")
    return [(Image.open(io.BytesIO(row["jpg"])), row["saliency"]) for row in rows]


def by_pandas(out, cache):
    table = pytest.importorskip("pandas").read_parquet(out / "1.parquet").query("status == 'ok'")
    files = zip(table.jpg, (cell["bytes"] for cell in table.saliency), strict=True)
    return [[Image.open(io.BytesIO(file)) for file in pair] for pair in files]


@pytest.mark.parametrize("option", ["--exif", "--no-exif"])
@pytest.mark.parametrize("load", [by_webdataset, by_datasets, table_by_datasets, by_pandas])
def test_each_photo_lies_under_its_map(run, photos, out, tmp_path, load, option):
    contents = [photo(*numbered) for numbered in enumerate(ORIENTATIONS)]
    members = {}
    for number, content in enumerate(contents):
        members |= {f"{number}.jpg": content, f"{number}.txt": b"a caption"}
    make_tar(photos / "0.tar", members)
    make_parquet(photos / "1.parquet", {"jpg": contents})
    run(
        photos,
        "-o",
        out,
        "--save",
        "map,source",
        option,
        status=1,
        method="tests.batch.support:redness",
    )
    pairs = load(out, tmp_path / "cache")
    assert len(pairs) == 6
    for picture, saliency in pairs:
        is_red, is_salient = (
            np.asarray(picture)[..., 1] < 130,
            np.asarray(saliency.convert("L")) > 127,
        )
        assert (is_red & is_salient).sum() > 0.7 * (is_red | is_salient).sum()


@pytest.mark.parametrize(("blanks", "order"), [(4, "0123456"), (5, "0123546"), (7, "0123456")])
def test_a_tar_shows_the_type_of_objects_in_its_first_samples(
    run, photos, out, tmp_path, blanks, order
):
    Image.new("RGB", (64, 48), "white").save(blank := io.BytesIO(), "JPEG")
    make_tar(
        photos / "0.tar",
        {f"{n}.jpg": blank.getvalue() if n < blanks else encoded(n) for n in range(7)},
    )
    run(photos, "-o", out, "--save", "map,source")
    assert len(by_datasets(out, tmp_path / "cache")) == 7
    names = read_tar((out / "0.tar").read_bytes())
    assert "".join(name[0] for name in names if name.endswith(".jpg")) == order
