"""`run --boxes`: a COCO file's boxes become masks, and `export` gives them back."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.cli import app
from gpu_saliency.core import run_lengths
from gpu_saliency.methods.precise import network
from tests.batch.support import make_parquet, make_tar, pixels_of
from tests.methods.precise.test_steps import blocks
from tests.network import StandInSegmenter

mask_tools = pytest.importorskip("pycocotools.mask")
# pycocotools 2.0.11 calls NumPy in a way that NumPy 2 has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

CATEGORIES = [{"id": 3, "name": "left"}, {"id": 9, "name": "right"}, {"id": 12, "name": "unused"}]
RED = np.zeros((60, 100), bool)
RED[20:40, 20:70] = True


def red(image):
    return image[..., 1] < 100


def photo():
    pixels = np.where(RED[..., None], [200, 30, 20], 235).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def coco_file(folder, **changes):
    """In a.png, two boxes overlap on the red bar, and one holds nothing. c.png has no box."""
    images = [
        {"id": number, "file_name": f"{name}.png", "width": 100, "height": 60, "license": 4}
        for number, name in [(70, "a"), (50, "b"), (60, "c"), (80, "absent")]
    ]
    boxes = [
        (70, 9, [2, 2, 8, 0]),
        (70, 3, [15, 15, 35, 30]),
        (70, 9, [40, 15, 75, 30]),
        (50, 3, [15, 15, 60, 30]),
    ]
    annotations = [
        {
            "id": 900 - n,
            "image_id": image,
            "category_id": category,
            "bbox": box,
            "segmentation": [[0] * 6],
        }
        for n, (image, category, box) in enumerate(boxes)
    ]
    content = {"images": images, "annotations": annotations, "categories": CATEGORIES} | changes
    (folder / "in.json").write_text(json.dumps(content))
    return content


@pytest.fixture
def boxes(run, photos, out, tmp_path):
    photos.mkdir()
    for name in "abcd":
        (photos / f"{name}.png").write_bytes(photo())

    def call(*options, source=photos, method="tests.batch.test_boxes:red", status=0):
        given = "--boxes", tmp_path / "in.json"
        return run(source, "-o", out, *given, *options, method=method, status=status)

    return call


def exported(out, *options, status=0):
    target = out.parent / "out.json"
    arguments = ["export", str(out), "-o", str(target), "--overwrite", *options]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output if status else json.loads(target.read_text())


def part(start, end):
    return RED & (np.arange(100) >= start) & (np.arange(100) < end)


@pytest.mark.parametrize("kind", ["files", "tar", "parquet"])
@pytest.mark.parametrize("save", ["mask", "none"])
def test_boxes_come_back_as_masks_with_their_ids(boxes, photos, out, tmp_path, kind, save):
    given, source = coco_file(tmp_path), photos
    if kind == "tar":
        source = make_tar(tmp_path / "0.tar", {f"x/{name}.png": photo() for name in "dabc"})
    elif kind == "parquet":
        rows = [{"bytes": photo(), "path": f"{name}.png"} for name in "dabc"]
        source = make_parquet(tmp_path / "0.parquet", {"image": rows})
    said = boxes("--save", save, source=source)
    assert "3 images done" in said
    assert "Skipped 1 image that the COCO file does not list" in said
    assert "also lists 1 image" in said
    assert "0 images done, 3 already done" in boxes("--save", save, source=source)

    (tmp_path / "in.json").unlink()
    coco = exported(out)
    assert coco["categories"] == CATEGORIES
    assert all(
        one.items() > old.items()
        for one, old in zip(coco["images"], given["images"][:3], strict=True)
    )
    masks = [None, part(0, 50), part(40, 100), RED]
    for new, old, mask in zip(coco["annotations"], given["annotations"], masks, strict=True):
        assert all(new[field] == old[field] for field in ("id", "image_id", "category_id", "bbox"))
        runs = mask_tools.merge(mask_tools.frPyObjects(new["segmentation"], 60, 100))
        if mask is None:
            assert new["score"] == 0
        else:
            np.testing.assert_array_equal(mask_tools.decode(runs), mask)
            assert new["area"] == mask.sum()

    first, _, empty = gs.read_results(out)
    np.testing.assert_array_equal([first.object_mask(0), first.object_mask(1)], masks[1:3])
    np.testing.assert_array_equal(first.mask(), RED)
    assert empty.objects == ()
    if save == "mask":
        np.testing.assert_array_equal(pixels_of(first.picture("mask")) > 0, RED)
        np.testing.assert_array_equal(first.select(1).mask(), masks[2])
        assert not empty.mask().any()


@pytest.mark.parametrize("method", ["fasa", "fusion", "ensemble", "gmr", "rbd", "semantic"])
def test_every_method_takes_boxes(boxes, out, tmp_path, method):
    coco_file(tmp_path)
    boxes("--save", "cutout,crop,overlay", "--max-size", 50, method=method)
    x, y, width, height = mask_tools.toBbox(
        exported(out, "--rle")["annotations"][3]["segmentation"]
    )
    np.testing.assert_allclose([x, y, width, height], [20, 20, 50, 20], atol=6)


def test_precise_encodes_an_image_once_for_its_boxes(boxes, photos, out, tmp_path, monkeypatch):
    Image.fromarray(pixels_of(photo()) - 1).save(photos / "b.png")  # A twin would be remembered.
    segmenter = StandInSegmenter()
    monkeypatch.setattr(network, "load_segmenter", lambda *_: segmenter)
    coco_file(tmp_path)
    boxes("--save", "mask", method="precise")
    assert (sum(segmenter.encoded), sum(segmenter.decoded)) == (2, 4)
    areas = [one["area"] for one in exported(out)["annotations"][1::2]]
    np.testing.assert_allclose(areas, [600, 1000], rtol=0.1)


@pytest.mark.parametrize("kind", ["files", "parquet"])
def test_objects_of_precise_that_touch_are_stored_apart(run, photos, out, kind):
    photos.mkdir()
    Image.fromarray(blocks()).save(source := photos / "1.png")
    if kind == "parquet":
        source = make_parquet(photos / "1.parquet", {"image": [source.read_bytes()]})
    run(source, "-o", out, "--save", "cutout", "--set", "size=256", method="precise")
    expected = gs.detect(blocks(), gs.Precise(size=256), backend="numpy")
    (stored,) = gs.read_results(out)
    annotations = exported(out, "--rle")["annotations"]
    assert len(annotations) == len(expected.objects) > ndimage.label(expected.mask())[1]
    for index, annotation in enumerate(annotations):
        for mask in (mask_tools.decode(annotation["segmentation"]), stored.object_mask(index)):
            np.testing.assert_array_equal(mask, expected.object_mask(index))


def test_changed_boxes_redo_their_image_only(boxes, run, photos, out, tmp_path):
    annotations = coco_file(tmp_path)["annotations"]
    boxes()
    annotations[3]["bbox"] = [15, 15, 15, 30]
    annotations[0]["segmentation"] = []
    coco_file(tmp_path, annotations=annotations, categories=[{"id": 3, "name": "renamed"}])
    assert "1 image done, 2 already done" in boxes()
    coco = exported(out)
    assert coco["annotations"][3]["area"] == part(0, 30).sum()
    assert [one["name"] for one in coco["categories"]] == ["renamed", "right", "unused"]
    said = run(photos, "-o", out, method="tests.batch.test_boxes:red", status=2)
    assert "boxes is true there" in said


def test_boxes_that_were_drawn_on_another_image_fail_it(boxes, out, tmp_path):
    content = coco_file(tmp_path)
    content["images"][0] |= {"width": 60, "height": 100}
    content["annotations"][3]["bbox"] = [101, 0, 5, 5]
    coco_file(tmp_path, **content)
    said = boxes(status=1)
    assert "a.png: it is 100x60, and the COCO file says 60x100. --exif or --no-exif" in said
    assert "b.png: its box [101.0, 0.0, 5.0, 5.0] lies outside" in said


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["x/a.png", "y/a.png"], [0, 1]),
        (["C:\\labels\\y\\a.png", "./x/a.png"], [1, 0]),
        (["../media/y/a.png"], [0]),
        (["a.png"], "could be"),
        (["old/x/a.png", "new/x/a.png"], "could be the image"),
        (["z/a.png"], "No input's path ends"),
    ],
)
def test_an_image_is_found_by_the_end_of_its_path(boxes, out, tmp_path, names, expected):
    for folder in "xy":
        (tmp_path / "set" / folder).mkdir(parents=True)
        (tmp_path / "set" / folder / "a.png").write_bytes(photo())
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    coco_file(tmp_path, images=images)
    if isinstance(expected, str):
        assert expected in boxes(source=tmp_path / "set", status=2)
        assert not out.exists()
        return
    boxes(source=tmp_path / "set")
    assert [line["boxes"]["image"]["id"] for line in gs.read_manifest(out)] == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": None}, "has the lists"),
        ({"images": [{"id": 1}]}, "each image needs"),
        ({"images": [{"id": 1, "file_name": name} for name in "ab"]}, "two images have the id 1"),
        ({"annotations": [{"image_id": 1, "caption": "a bar"}]}, "each annotation needs"),
        ({"annotations": [{"id": 4, "image_id": 1, "bbox": [1, 2]}]}, "annotation 4 is not"),
        ({"annotations": [{"id": 4, "image_id": 1, "bbox": [1] * 4}] * 2}, "have the id 4"),
        ({"categories": ["cat"]}, "each category needs"),
    ],
)
def test_a_file_that_is_not_coco_is_refused(boxes, out, tmp_path, changes, message):
    coco_file(tmp_path, **changes)
    assert message in boxes(status=2)
    assert not out.exists()


def test_two_files_with_the_same_ids_are_not_exported_as_one(boxes, out, tmp_path):
    for name in ("a.png", "b.png"):
        coco_file(tmp_path, images=[{"id": 70, "file_name": name}])
        boxes()
    assert "is taken" in exported(out, status=2)


def test_run_lengths_are_those_of_pycocotools():
    chance = np.random.default_rng(0)
    for _ in range(300):
        width, height = chance.integers(1, chance.choice([5, 200]), 2).tolist()
        left, top = (
            int(chance.integers(side)) * int(chance.integers(2)) for side in (width, height)
        )
        patch = chance.random((height - top, chance.integers(width - left) + 1)) < chance.choice(
            [0, 0.01, 0.5, 1]
        )
        whole = np.zeros((height, width), np.uint8, order="F")
        whole[top:, left : left + patch.shape[1]] = patch
        counts = run_lengths.encode(patch, left, top, (width, height))
        assert counts == mask_tools.encode(whole)["counts"].decode()
        np.testing.assert_array_equal(run_lengths.decode(counts, (width, height)), whole)
