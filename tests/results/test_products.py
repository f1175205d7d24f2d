"""The table of saved pictures, and the options that choose crops."""

import io
from fractions import Fraction
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

import gpu_saliency as gs
from gpu_saliency.cli.crop_options import parse_crops
from gpu_saliency.results import products
from gpu_saliency.results.products import Crop
from tests import scenes


def saved(key, result):
    return Image.open(io.BytesIO(products.encode(key, result, "a mark")))


@given(
    *[st.integers(1, 10_000)] * 2,
    st.none() | st.integers(1, 16_383),
    st.none() | st.integers(0, 1000).map(lambda hundredths: hundredths / 100),
    st.sampled_from(["jpg", "webp", "png"]),
    st.booleans(),
)
def test_a_key_says_all_about_its_crop(across, down, size, margin, extension, pad):
    [crop] = parse_crops(["crop"], [f"{across}:{down}"], size, margin, extension, pad)
    assert Crop.of(crop.key) == crop == Crop(Fraction(across, down), size, margin, extension, pad)
    assert crop.key.isidentifier()
    assert products.suffix(crop.key).startswith(".crop")
    assert products.suffix(crop.key).endswith(f".{extension}")


def test_equal_shapes_are_saved_once_and_others_apart():
    crops = parse_crops(["crop"], ["16:9", "1920x1080", "9/16", "1"])
    suffixes = [
        products.suffix(key)
        for key in products.sorted_keys({"mask", "map", *(crop.key for crop in crops)})
    ]
    assert suffixes == [".png", ".mask.png", ".crop_16x9.jpg", ".crop_1x1.jpg", ".crop_9x16.jpg"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *(({"aspects": [text]}, "--aspect") for text in ("", "0:1", "1:0", "-1", "wide", "1:2:3")),
        ({"size": 0}, "--crop-size"),
        ({"margin": float("nan")}, "--crop-margin"),
        ({"file_format": "gif"}, "--crop-format"),
        ({"kinds": ["map"], "size": 320}, "--save crop"),
        ({"kinds": ["map"], "pad": True}, "--pad"),
    ],
)
def test_bad_crop_options(options, named):
    with pytest.raises(ValueError, match=named):
        parse_crops(**{"kinds": ["crop"], "aspects": None} | options)


@pytest.mark.parametrize("key", ["crop", "crop_0x1_jpg", "crop_1x1_gif", "crop_1x1_jpg/.."])
def test_an_unknown_key_is_refused(key):
    assert not products.is_key(key)
    with pytest.raises(ValueError, match="names no output"):
        products.suffix(key)


def test_cutouts_and_crops_keep_the_profile_and_the_print_size(tmp_path):
    with Image.open(files(data) / "rocket.jpg") as rocket:  # Its profile is Adobe RGB.
        profile = rocket.info["icc_profile"]
    Image.fromarray(scenes.photo(1)).save(tmp_path / "a.png", icc_profile=profile, dpi=(300, 300))
    result = gs.detect(tmp_path / "a.png")
    for key in ("cutout", "crop_1x1_jpg", "crop_1x1_150px_png"):
        image = saved(key, result)
        assert image.info["icc_profile"] == profile
        assert image.height / image.info["dpi"][1] == pytest.approx(1, abs=0.001)
    assert "icc_profile" not in saved("map", result).info


def test_saved_pictures_are_the_results_own():
    result = gs.detect(scenes.square_on_plain_ground(2)[0])
    np.testing.assert_array_equal(saved("cutout", result), result.cutout())
    zoomed = result.crop(3 / 2, size=90, margin=0.2)
    np.testing.assert_array_equal(saved("crop_3x2_90px_m20_png", result), zoomed)
    padded = result.crop(1 / 5, size=90, pad=True)
    np.testing.assert_array_equal(saved("crop_1x5_90px_pad_png", result), padded)
