"""`export`, read back with pandas and pycocotools."""

import csv
import io
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpu_saliency as gs
from tests.batch.support import command, encoded, make, make_tar, pixels_of, snapshot

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")
COCO = pytest.importorskip("pycocotools.coco").COCO

Y, X = np.mgrid[:120, :160]
RADIUS = np.hypot(X - 70, Y - 60)
# The square is inside the ring's box, so boxes alone cannot tell their masks apart.
RING, SQUARE = (RADIUS > 32) & (RADIUS < 46), (abs(X - 70) < 12) & (abs(Y - 60) < 12)
BOTH = np.where((RING | SQUARE)[..., None], (200, 30, 20), (235, 235, 235)).astype(np.uint8)


def export(*arguments, status=0):
    return command("export", *arguments, status=status)


def annotated(path):
    """Return each image's file name, with its record and its annotations' boxes and masks."""
    coco = COCO(path)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools' own
        masks = {number: coco.annToMask(a) for number, a in coco.anns.items() if a["segmentation"]}
    return {
        image["file_name"]: (image, [(a, masks.get(a["id"])) for a in coco.imgToAnns[number]])
        for number, image in coco.imgs.items()
    }


@pytest.fixture
def mixed(photos):
    make(photos, "a.jpg")
    (photos / "b.jpg").write_bytes(encoded(1)[:300])
    Image.fromarray(BOTH).save(photos / "c.png")
    Image.new("RGB", (40, 30), "grey").save(photos / "d.png")
    return photos


@pytest.mark.parametrize("options", [[], ["--rle"]], ids=["polygons", "run lengths"])
def test_coco_and_parquet_have_each_objects_own_mask(run, mixed, out, tmp_path, options):
    run(mixed, "-o", out, "--save", "mask", "--method", "ensemble", status=1)
    assert "3 images" in export(out, "-o", tmp_path / "coco.json", "--relative-to", mixed, *options)
    images = annotated(tmp_path / "coco.json")
    assert list(images) == ["a.jpg", "c.png", "d.png"]
    assert images["d.png"][1] == []

    export(out, "-o", tmp_path / "table.parquet")
    objects = pd.read_parquet(tmp_path / "table.parquet")["objects"][2]
    result = gs.detect(BOTH, "ensemble", backend="numpy")
    for index, ((annotation, mask), shape) in enumerate(
        zip(images["c.png"][1], (RING, SQUARE), strict=True)
    ):
        x0, y0, x1, y1 = result.objects[index].box
        assert annotation["bbox"] == [x0, y0, x1 - x0, y1 - y0]
        assert annotation["area"] == mask.sum() == result.objects[index].area
        assert (mask != shape).sum() < 0.05 * shape.sum()
        np.testing.assert_array_equal(mask, result.object_mask(index))
        np.testing.assert_array_equal(pixels_of(objects[index]["mask"]), mask)


@pytest.mark.pytorch
def test_transformers_reads_the_polygons_with_their_holes(run, mixed, out, tmp_path):
    detr = pytest.importorskip("transformers.models.detr.image_processing_pil_detr")
    run(mixed / "c.png", "-o", out, "--method", "ensemble")
    export(out, "-o", tmp_path / "coco.json")
    target = json.loads((tmp_path / "coco.json").read_text()) | {"image_id": 1}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools' own
        read = detr.prepare_coco_detection_annotation(BOTH, target, return_segmentation_masks=True)
    result = gs.detect(BOTH, "ensemble", backend="numpy")
    np.testing.assert_array_equal(read["masks"], [result.object_mask(0), result.object_mask(1)])


@pytest.mark.parametrize("save", ["mask", "map", "none"])
def test_coco_describes_the_full_size_images(run, photos, out, tmp_path, save):
    photos.mkdir()
    Image.fromarray(np.where(SQUARE[..., None], BOTH, np.uint8(235))).save(photos / "a.png")
    run(photos, "-o", out, "--save", save, "--max-size", "80")
    export(out, "-o", tmp_path / "coco.json")
    image, [(annotation, mask)] = annotated(tmp_path / "coco.json")[str(photos / "a.png")]
    assert (image["width"], image["height"]) == (160, 120)
    assert annotation["bbox"] == pytest.approx([59, 49, 23, 23], abs=3)
    assert annotation["area"] == pytest.approx(23**2, rel=0.3)
    assert mask is None if save == "none" else mask.shape == SQUARE.shape and mask[60, 70]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_table_has_each_inputs_newest_result(run, mixed, out, tmp_path, extension):
    for _ in range(2):
        run(mixed, "-o", out, status=1)
    export(out, "-o", path := tmp_path / f"new/table.{extension}")
    table, lines = getattr(pd, f"read_{extension}")(path), gs.read_manifest(out)
    assert table["input"].tolist() == sorted(map(str, mixed.iterdir()))
    assert table["status"].tolist() == ["ok", "error", "ok", "ok"]
    assert table["error"][1] == lines[1]["error"]
    assert table["confidence"][0] == pytest.approx(lines[0]["confidence"])
    assert table.loc[0, ["x0", "y0", "x1", "y1"]].tolist() == lines[0]["objects"][0]["box"]
    assert (table["map"][0], table["object_count"][3]) == ("a.png", 0)
    objects = json.loads(table["objects"][0]) if extension == "csv" else table["objects"][0]
    assert list(objects[0]["box"]) == lines[0]["objects"][0]["box"]


@pytest.mark.parametrize("extension", ["csv", "parquet", "json"])
def test_the_confidence_filter(run, mixed, out, tmp_path, extension):
    def names(path):
        if extension == "json":
            return list(annotated(path))
        return getattr(pd, f"read_{extension}")(path)["input"].tolist()

    run(mixed, "-o", out, status=1)
    sure = [line for line in gs.read_manifest(out) if line["objects"]]
    least, path = min(line["confidence"] for line in sure), tmp_path / f"sure.{extension}"
    said = export(out, "-o", path, "--min-confidence", least)
    assert names(path) == [line["input"] for line in sure]
    assert "2 images" in said
    assert "1 left out for a confidence" in said
    assert "1 left out that failed" in said


@pytest.mark.parametrize("name", ["a.tar", "a.parquet"])
def test_shards_give_their_masks_around_a_bad_sample(run, photos, out, tmp_path, name):
    contents = {"000.jpg": encoded(0), "001.jpg": b"broken", "002.jpg": encoded(2)}
    make_tar(photos / "a.tar", contents)
    structs = [{"bytes": content, "path": path} for path, content in contents.items()]
    pd.DataFrame({"image": structs}).to_parquet(photos / "a.parquet")
    run(photos / name, "-o", out, "--save", "mask", status=1)
    export(out, "-o", tmp_path / "coco.json")
    images = annotated(tmp_path / "coco.json").values()
    assert [image["key"] for image, _ in images] == ["000", "002"]
    for image, annotations in images:
        expected = gs.detect(contents[f"{image['key']}.jpg"], "fasa", backend="numpy")
        np.testing.assert_array_equal(annotations[0][1], expected.object_mask(0))

    before = snapshot(tmp_path)
    for kept, cause in [(photos, "an input"), (out, "an output")] * (name == "a.parquet"):
        assert cause in export(out, "-o", kept / name, "--overwrite", status=2)
    assert snapshot(tmp_path) == before


def test_names_stay_text(run, photos, out, tmp_path):
    names = ["+1.jpg", '=HYPERLINK("x"),1.jpg', "@a\nb.jpg", "é;猫.jpg", os.fsdecode(b"\xff.jpg")]
    run(make(photos, *names), "-o", out)
    for extension in ("csv", "parquet", "json"):
        export(out, "-o", tmp_path / f"a.{extension}", "--relative-to", photos)
    text = (tmp_path / "a.csv").read_bytes().decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))]
    shown = {*names[:4], "\\udcff.jpg"}
    assert {row["input"].removeprefix("'") for row in rows} == shown
    assert set(pd.read_parquet(tmp_path / "a.parquet")["input"]) == shown
    assert annotated(tmp_path / "a.json").keys() == set(names)


def test_the_inputs_folder_may_be_named_through_a_link(run, photos, out, tmp_path):
    (link := tmp_path / "link").symlink_to(make(photos, "a.jpg"))
    run(link, "-o", out)
    export(out, "-o", tmp_path / "a.csv", "--relative-to", link)
    assert pd.read_csv(tmp_path / "a.csv")["input"].tolist() == ["a.jpg"]


def test_a_lost_mask_is_named(run, photos, out, tmp_path):
    run(make(photos, "a.jpg", "b.jpg"), "-o", out, "--save", "mask")
    (out / "a.mask.png").unlink()
    assert f"No mask for {photos / 'a.jpg'}" in export(out, "-o", tmp_path / "a.json", status=1)
    masks = [found[0][1] for _, found in annotated(tmp_path / "a.json").values()]
    assert [mask is None for mask in masks] == [True, False]


def test_a_mask_over_pillows_limit_is_read(run, photos, out, tmp_path, monkeypatch):
    """`run` takes 256 megapixels and Pillow 179. Here its limit is lowered, to save memory."""
    run(make(photos, "a.jpg"), "-o", out, "--save", "mask")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for name, *options in [("a.json",), ("b.json", "--rle"), ("a.parquet",)]:
        export(out, "-o", tmp_path / name, *options)
    [(_, [(annotation, mask)])] = annotated(tmp_path / "a.json").values()
    assert mask.sum() == annotation["area"] > 100


def test_no_file_is_replaced_unasked_and_a_refusal_leaves_nothing(run, photos, out, tmp_path):
    run(make(photos, "a.jpg"), "-o", out)
    (mine := tmp_path / "mine.csv").write_text("my labels")
    before = snapshot(tmp_path)
    for message, *arguments in [
        ("--overwrite", out, "-o", mine),
        ("has no manifest", photos, "-o", mine, "--overwrite"),
        ("not above", out, "-o", tmp_path / "new/a.csv", "--relative-to", out),
        (".parquet, .csv or .json", out, "-o", tmp_path / "a.xlsx"),
        ("from 0 to 1", out, "-o", tmp_path / "a.csv", "--min-confidence", "50"),
    ]:
        assert message in export(*arguments, status=2)
    assert snapshot(tmp_path) == before
    export(out, "-o", mine, "--overwrite")
    assert len(pd.read_csv(mine)) == 1


def test_a_folder_of_the_first_release_opens_with_its_shard(tmp_path):
    out = Path(__file__).parent / "first_release/out"
    export(out, "-o", tmp_path / "a.json")
    images = annotated(tmp_path / "a.json").values()
    assert [image["key"] for image, _ in images] == ["k0", "k1", None, None]
    for image, [(annotation, mask)] in images:
        assert mask.shape == (image["height"], image["width"]) == (48, 64)
        assert mask.sum() == pytest.approx(np.prod(annotation["bbox"][2:]), rel=0.15)
    export(out, "-o", tmp_path / "a.parquet")
    assert pd.read_parquet(tmp_path / "a.parquet")["object_count"].tolist()[:4] == [1] * 4
    refusal = export(out, "-o", tmp_path / "a.csv", "--min-confidence", "0.5", status=2)
    assert "made without a confidence" in refusal
