"""A mask is read as it was drawn, or refused with the cause."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data
from typer.testing import CliRunner

from gpu_saliency import metrics
from gpu_saliency.cli import app
from tests.scenes import photo

MASK = np.zeros((48, 64), bool)
MASK[16:32, 16:48] = True
RADIUS = np.hypot(*np.ogrid[-50:50, -75:76])
DISC, OUTLINE = RADIUS < 30, (RADIUS >= 30) & (RADIUS < 33)


def with_palette(colors):
    image = Image.fromarray(MASK * np.uint8(1) + (MASK & (np.arange(64) > 30)))
    image.putpalette(colors)
    return image


def painted(inside, outside, dtype=np.uint8):
    where = MASK[..., None] if np.ndim(inside) else MASK
    return Image.fromarray(np.where(where, inside, outside).astype(dtype))


MASK_FILES = {
    "1-bit.png": Image.fromarray(MASK),
    "0-and-1.png": painted(1, 0),
    "0-and-1-in-16-bits.png": painted(1, 0, np.uint16),
    "0-and-1-in-rgb.png": painted((1, 1, 1), 0),
    "16-bit.png": painted(60000, 9000, np.uint16),
    "float.tif": painted(1, 0, np.float32),
    "votes.png": painted(170, 85),
    "128-is-background.png": painted(129, 128),
    "rgb.png": painted((255, 255, 255), 0),
    "red.png": painted((255, 0, 0), 0),
    "lossy.jpg": painted(255, 0).convert("RGB"),
    "opaque-rgba.png": painted(255, 0).convert("RGBA"),
    "alpha-only.png": painted((0, 0, 0, 255), 0),
    "hidden-white.png": painted((200, 200, 200, 255), (255, 255, 255, 0)),
    "black-on-clear.png": painted((0, 0, 0, 255), (255, 255, 255, 0)),
    "tint-on-clear.png": painted((255, 0, 0, 90), (0, 0, 0, 0)),
    "viewers.png": Image.fromarray(np.maximum(MASK * 255, np.roll(MASK, 16, 0) * 21).astype("u1")),
    "davis.png": with_palette([0, 0, 0, 128, 0, 0, 0, 192, 0]),
    "grey-palette.gif": with_palette([0, 0, 0, 255, 255, 255, 200, 200, 200]),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_masks_of_every_kind_are_read_alike(tmp_path, name):
    MASK_FILES[name].save(tmp_path / name)
    np.testing.assert_array_equal(metrics.read_mask(tmp_path / name), MASK)


def saved(path, pixels, **options):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path, **options)
    return path


SOFT = ndimage.gaussian_filter(DISC * 1.0, 1)
ROUGH = {
    "white.jpg": DISC * 255,
    "red.jpg": DISC[..., None] * [255, 0, 0],
    "alpha-over-photo.png": np.dstack([data.chelsea()[::3, ::3] // 2, SOFT * 255]),
    "alpha-over-grey-photo.png": np.dstack([data.camera()[:300:3, :453:3], DISC * 255]),
    "many-labels.png": DISC * (1 + np.arange(151) // 5),
}


@pytest.mark.parametrize("name", ROUGH)
def test_soft_and_lossy_masks_keep_their_shape(tmp_path, name):
    mask = np.asarray(metrics.read_mask(saved(tmp_path / name, ROUGH[name])))
    assert (mask & DISC).sum() / (mask | DISC).sum() > 0.93


@pytest.mark.parametrize(
    ("label", "stored", "ignore"),
    [
        (1, 255, 255),
        (90, 255, 255),
        (255, 128, 128),
        ([192, 128, 128], [224, 224, 192], None),
        ([192, 128, 128], [224, 224, 192], 255),
    ],
)
def test_an_ignore_label_is_neither_object_nor_background(tmp_path, label, stored, ignore):
    pixels = np.multiply.outer(DISC, label) + np.multiply.outer(OUTLINE, stored)
    mask = metrics.read_mask(saved(tmp_path / "voc.png", pixels), ignore=ignore)
    np.testing.assert_array_equal(np.asarray(mask), DISC)
    np.testing.assert_array_equal(mask.mask, OUTLINE)
    for guess in (DISC, DISC | OUTLINE):
        scores = metrics.evaluate([guess], [mask])
        assert scores == metrics.evaluate([guess], [tmp_path / "voc.png"], ignore=ignore)
        assert (scores.mae, scores.max_f, scores.weighted_f) == (0, 1, 1)
        assert scores.s_measure == pytest.approx(1)


def test_an_ignore_label_may_be_a_palette_index_or_negative(tmp_path):
    image = Image.fromarray((DISC + 2 * OUTLINE).astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(tmp_path / "mask.png")
    for mask in (
        metrics.read_mask(tmp_path / "mask.png", ignore=2),
        metrics.as_mask(image, ignore=2),
        metrics.as_mask(DISC - 100 * OUTLINE, ignore=-100),
    ):
        np.testing.assert_array_equal(np.asarray(mask), DISC)
        np.testing.assert_array_equal(mask.mask, OUTLINE)


def test_255_among_labels_needs_the_option(tmp_path):
    for name, pixels in {"masks": DISC * 15 + OUTLINE * 255, "maps": DISC * 255}.items():
        (tmp_path / name).mkdir()
        saved(tmp_path / name / "1.png", pixels)
    with pytest.raises(ValueError, match="ignore="):
        metrics.read_mask(tmp_path / "masks/1.png")
    assert np.array_equal(metrics.read_mask(tmp_path / "masks/1.png", ignore=-1), OUTLINE)
    assert metrics.evaluate(tmp_path / "maps", tmp_path / "masks", ignore=255).mae == 0

    command = ["eval", str(tmp_path / "maps"), str(tmp_path / "masks"), "--json"]
    refused = CliRunner().invoke(app, command)
    assert (refused.exit_code, "--ignore 255" in refused.stderr) == (2, True)
    for label, is_perfect in (("255", True), ("-1", False)):
        scores = json.loads(CliRunner().invoke(app, [*command, "--ignore", label]).stdout)
        assert (scores["mae"] == 0) == is_perfect


def test_the_16_bit_ignore_label_needs_the_option_too():
    labels = np.where(OUTLINE, 65_535, DISC.astype(int)).astype(np.uint16)
    with pytest.raises(ValueError, match="--ignore 65535"):
        metrics.as_mask(labels)
    np.testing.assert_array_equal(np.asarray(metrics.as_mask(labels, ignore=65_535)), DISC)


def test_a_jpeg_of_labels_is_refused(tmp_path):
    with pytest.raises(ValueError, match="JPEG does not keep labels exact"):
        metrics.read_mask(saved(tmp_path / "mask.jpg", DISC * 128))


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (photo(0), "looks like a photo"),
        (data.coins(), "looks like a photo"),
        (np.select([DISC, OUTLINE], [1, 3], 2), "background is unknown"),
        (np.where(DISC[..., None], [253, 231, 36], [68, 1, 84]), "background is unknown"),
        (np.where(DISC[..., None], [255, 0, 0], 255), "background is unknown"),
        (np.dstack([DISC * 255, (RADIUS < 40) * 255]), "either could be the background"),
    ],
)
def test_what_cannot_be_read_as_a_mask_is_refused(tmp_path, pixels, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.read_mask(saved(tmp_path / "mask.png", pixels))


def test_an_object_that_fills_the_border_is_read(tmp_path):
    for level in (1, 255):
        assert np.array_equal(metrics.read_mask(saved(tmp_path / "a.png", ~DISC * level)), ~DISC)
    assert metrics.as_mask(np.full((8, 8, 3), [255, 0, 0], np.uint8)).all()
    for color in ([0, 0, 0, 0], [255, 255, 255, 0]):
        assert not metrics.as_mask(np.full((8, 8, 4), color, np.uint8)).any()


def test_a_damaged_mask_is_an_error(tmp_path):
    content = saved(path := tmp_path / "mask.jpg", DISC * 255).read_bytes()
    path.write_bytes(content[:-400] + bytes(400))
    with pytest.raises(ValueError, match="truncated or damaged"):
        metrics.read_mask(path)
