"""Deep pixels keep their picture, in files and in arrays alike."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from typer.testing import CliRunner

import gpu_saliency as gs
from gpu_saliency.cli import app
from gpu_saliency.core.arrays import to_uint8
from gpu_saliency.io.images import ImageError, read_image
from tests.io.files import PHOTO, distance, encode, tiff

GREY = data.camera()[::4, ::4]
WIDE, WIDE_GREY = PHOTO.astype(np.uint16), GREY.astype(np.uint16)


def with_first(pixels, value, count=1):
    pixels = pixels.copy()
    pixels.flat[:count] = value
    return pixels


def netpbm(magic, white, values):
    return b"%s\n# note\n%d %d\n%s\n" % (magic, *values.shape[1::-1], white) + values.tobytes()


BIG = {"byteorder": ">", "compression": "zlib"}
LZW = {"compression": "lzw", "predictor": True}
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
TIFFS = {
    "10-bit colour": (PHOTO, WIDE * 4, {}),
    "12-bit colour": (PHOTO, WIDE * 16, LZW),
    "planar 16-bit": (PHOTO, WIDE.transpose(2, 0, 1) * 257, PLANAR),
    "float colour": (PHOTO, PHOTO / np.float32(255), {"photometric": "rgb", **LZW}),
    "planar LZW": (PHOTO, PHOTO.transpose(2, 0, 1), PLANAR | LZW),
    "tiled LZW": (PHOTO, PHOTO, {"tile": (32, 48), **LZW}),
    "half floats": (GREY, (GREY / 255).astype("f2"), {}),
    "big-endian float": (GREY, GREY / np.float32(255), BIG),
    "big-endian signed": (GREY, GREY.astype("i2") * 16, BIG),
    "big-endian BigTIFF": (PHOTO, PHOTO, {"byteorder": ">", "bigtiff": True}),
    "white is zero": (GREY, ~(WIDE_GREY * 257), {"photometric": "miniswhite"}),
    "unsigned 32-bit": (GREY, GREY.astype("u4") * 0x01010101, {}),
    "small floats": (GREY, GREY / np.float32(25_500), {}),
    "kelvin": (GREY, GREY / np.float32(20) + 290, {}),
    "thermal": (GREY, WIDE_GREY * 4 + 29_000, {}),
    "thermal with a dead pixel": (GREY, with_first(WIDE_GREY * 8 + 29_000, 0), {}),
    "hot pixels": (GREY, with_first(WIDE_GREY * 16, 65_535, 20), {}),
    "hot pixels in colour": (PHOTO, with_first(WIDE * 4, 40_000, 20), {}),
    "no-data value": (GREY, with_first(GREY / np.float32(255), -9999), {}),
    "no-data area": (with_first(GREY, 0, 4000), with_first(GREY / 255, -3.4e38, 4000), {}),
    "signed no-data": (with_first(GREY, 0, 999), with_first(GREY * np.int16(4), -32768, 999), {}),
    "infrared band": (PHOTO, np.dstack([PHOTO, ~PHOTO[..., 0]]), {"extrasamples": [0]}),
}


@pytest.mark.parametrize("case", TIFFS)
def test_tiffs_keep_their_picture(case):
    picture, stored, options = TIFFS[case]
    assert distance(read_image(tiff(stored, **options)).pixels, np.atleast_3d(picture)) < 4


WRITERS = {
    "PNG": imagecodecs.png_encode,
    "TIFF": tiff,
    "JPEG 2000": lambda values: imagecodecs.jpeg2k_encode(values, reversible=True),
    "Netpbm": lambda values: netpbm(b"P6", b"65535", values.astype(">u2")),
}


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_deep_colour_file_gives_what_its_array_gives(kind, bits):
    values = np.rint(PHOTO * ((2**bits - 1) / 255)).astype(np.uint16)
    assert distance(to_uint8(values), PHOTO) == 0
    assert distance(read_image(WRITERS[kind](values)).pixels, PHOTO) == 0


def test_a_ten_bit_array_has_its_files_objects():
    of_array, of_file = (
        gs.detect(image, "fasa", backend="numpy") for image in (WIDE * 4, tiff(WIDE * 4))
    )
    assert of_array.objects == of_file.objects != ()


def night():
    """The moon in a dark sky: too few bright pixels to count when the range is estimated."""
    pixels = np.random.default_rng(0).normal(900, 27, (*PHOTO.shape[:2], 3))
    pixels[38:41, 58:61] = 55_000
    return pixels.astype(np.uint16)


ORDINARY = {"night": night(), "underexposed": WIDE * 41, "fog": WIDE * 20 + 40_000}
SUBJECT = np.pad(np.ones((40, 40)), ((20, 20), (40, 40)))


@pytest.mark.parametrize("max_size", [None, 60])
@pytest.mark.parametrize(
    "form", [np.asarray, imagecodecs.png_encode, lambda a: tiff(a / 65_535, photometric="rgb")]
)
@pytest.mark.parametrize("scene", ORDINARY)
def test_crops_and_cutouts_of_a_16_bit_photo_keep_its_brightness(scene, form, max_size):
    deep = ORDINARY[scene]
    shown = np.rint(deep / 257).astype(np.uint8)
    assert distance(to_uint8(deep), shown) > 20  # Analysis does stretch it.
    found, expected = (
        gs.Result.from_map(image, SUBJECT, backend="numpy", max_size=max_size)
        for image in (form(deep), shown)
    )
    crop = found.crop()
    assert distance(np.rint(crop / 257) if crop.dtype == np.uint16 else crop, expected.crop()) < 1
    assert distance(found.crop(size=30), expected.crop(size=30)) < 1
    assert distance(found.cutout(0.5), expected.cutout(0.5)) < 1
    thumbnail = gs.thumbnail(form(deep), (60, 40), "fasa", backend="numpy")
    assert thumbnail.mean() == pytest.approx(shown.mean(), abs=1)


def test_run_saves_a_16_bit_photo_at_its_own_brightness(tmp_path):
    deep = ORDINARY["underexposed"]
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    options = ["--save", "crop,cutout", "--aspect", "3:2", "--method", "fasa", "--backend", "numpy"]
    arguments = ["run", str(tmp_path / "a.png"), "-o", str(tmp_path / "out"), *options]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert distance(read_image(tmp_path / "out/a.crop_3x2.jpg").pixels, deep / 257) < 2
    cutout = read_image(tmp_path / "out/a.cutout.png").pixels
    opaque = cutout[..., 3] == 255
    assert distance(cutout[opaque][:, :3], deep[opaque] / 257) < 1


@pytest.mark.parametrize(
    "image",
    [WIDE * 16, tiff(WIDE * 16), imagecodecs.jpeg2k_encode(WIDE * 64, bitspersample=14)],
    ids=["12-bit array", "12-bit file", "stated as 14-bit"],
)
def test_a_crop_of_a_sensors_bits_is_not_dark(image):
    assert distance(gs.Result.from_map(image, SUBJECT).crop(1.5, size=120), PHOTO) < 2


@given(st.integers(0, 2**32), st.integers(0, 255), st.integers(0, 255), st.integers(1, 4))
def test_eight_bit_and_full_range_data_are_only_rounded(seed, low, high, channels):
    random, shape = np.random.default_rng(seed), (30, 40, channels)
    levels = random.integers(min(low, high), max(low, high), shape, np.uint16, endpoint=True)
    assert distance(to_uint8(levels * 257), levels) == 0
    full = random.integers(0, 65_536, shape, np.uint16)
    assert distance(to_uint8(full), np.rint(full / 257)) == 0


@pytest.mark.parametrize("opaque", [1023, 65_535])
def test_hidden_colours_do_not_set_the_scale(opaque):
    values = np.dstack([WIDE * 4, np.full(PHOTO.shape[:2], opaque, np.uint16)])
    values[:40] = 60_000, 60_000, 60_000, 0
    pixels = to_uint8(values)
    assert distance(pixels[40:, :, :3], PHOTO[40:]) < 1
    assert pixels[[0, -1], 0, 3].tolist() == [0, 255]


@pytest.mark.parametrize(("order", "scale"), [("<f4", b"-1.0"), (">f4", b"1.0")])
def test_colour_pfm(order, scale):
    content = netpbm(b"PF", scale, (PHOTO[::-1] / 255).astype(order))
    assert distance(read_image(content).pixels, PHOTO) == 0


@pytest.mark.parametrize(("marked", "nested"), [(1, 0), (1, 1), (0, 0)])
def test_a_tiffs_preview_is_passed_over(marked, nested):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(PHOTO[::8, ::8], subfiletype=marked, subifds=nested)
        writer.write(PHOTO)
    assert distance(read_image(file.getvalue()).pixels, PHOTO) == 0


def test_a_tiffs_declared_no_data_value_is_transparent():
    content = tiff(with_first(WIDE_GREY * 4, 65_535, 5000), extratags=[(42113, "s", 0, "65535")])
    grey, alpha = read_image(content).pixels.reshape(-1, 2).T
    assert (alpha.argmax(), alpha[5000:].min()) == (5000, 255)
    assert distance(grey[5000:], GREY.ravel()[5000:]) < 1


def test_premultiplied_colours_are_restored():
    content = tiff(np.dstack([PHOTO // 2, np.full_like(PHOTO[..., 0], 128)]), extrasamples=[1])
    assert distance(read_image(content).pixels[..., :3], PHOTO) < 2


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA", "CMYK", "YCbCr"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_eight_bit_tiffs_agree_with_pillow(mode, compression):
    image = Image.fromarray(PHOTO).convert(mode)
    expected = image.convert({"1": "L", "LA": "LA", "RGBA": "RGBA"}.get(mode, "RGB"))
    pixels = read_image(encode(image, "TIFF", compression=compression)).pixels
    assert distance(pixels, np.atleast_3d(expected)) < 1


def test_a_tiff_that_holds_no_picture_is_named():
    with pytest.raises(ImageError, match="unsupported TIFF: 1 channels of 64 bits"):
        read_image(tiff(GREY.astype(np.complex64)))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_from_the_bits_in_use(kind, bits):
    ramp = np.arange(256).reshape(16, 16)
    content = encode(np.rint(ramp * (2**bits - 1) / 255).astype(np.uint16), kind)
    np.testing.assert_array_equal(read_image(content).pixels[..., 0], ramp)


def test_dark_picture_saved_as_sixteen_bit_is_unchanged():
    dark = np.arange(12, dtype=np.uint16).reshape(3, 4)
    np.testing.assert_array_equal(read_image(encode(dark * 257, "PNG")).pixels[..., 0], dark)


def test_noise_on_a_flat_sixteen_bit_image_is_not_stretched():
    noisy = np.random.default_rng(0).integers(3000, 3004, (20, 20), np.uint16)
    assert np.ptp(read_image(encode(noisy, "PNG")).pixels) <= 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.float32([0, 0.2, 0.4]), [[0], [51], [102]]),
        (np.float32([0, 200, 1000]), [[0], [51], [255]]),
        (np.float32([np.nan, 0.2, np.inf]), [[0, 0], [51, 255], [0, 0]]),
        (np.int32([-1024, -205, 3071]), [[0], [51], [255]]),
        (np.int32([0, 200_000, 1_000_000]), [[0], [51], [255]]),
    ],
)
def test_floating_point_and_signed_grey(values, expected):
    assert read_image(encode(values[None], "TIFF")).pixels[0].tolist() == expected
