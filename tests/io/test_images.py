"""The image reader, against OpenCV, tifffile and pictures whose pixels are known."""

import io
import os
import pickle
import struct
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms
from skimage import data

from gpu_saliency.io.images import ImageError, is_image_name, read_image, read_values, shrink
from tests.io.files import PHOTO, distance, encode, heic, orientation_tag, png

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
LOSSLESS = ["PNG", "TIFF", "BMP", "PPM", "QOI", "JPEG2000"]
ALL_FORMATS = [*LOSSLESS, "JPEG", "WEBP", "GIF", "AVIF"]


def rgba(pixels):
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    alpha = pixels[..., -1] if channels % 2 == 0 else np.full(pixels.shape[:2], 255)
    return np.dstack([pixels[..., [0, 1, 2] if channels > 2 else [0, 0, 0]], alpha]).astype(int)


@pytest.mark.parametrize("kind", ALL_FORMATS)
def test_content_decides_the_format(kind, tmp_path):
    content = encode(PHOTO, kind)
    (tmp_path / "photo.JPG").write_bytes(content)
    with Image.open(io.BytesIO(content)) as opened:
        sources = [tmp_path / "photo.JPG", str(tmp_path / "photo.JPG"), bytearray(content), opened]
        for source in sources:
            decoded = read_image(source)
            assert decoded.full_size == (120, 80)
            assert decoded.pixels.flags.c_contiguous
            assert distance(decoded.pixels, PHOTO) <= (0 if kind in LOSSLESS else 8)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_jpeg_pixels_are_exactly_pillows(height, width, progressive):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    content = encode(noise, "JPEG", progressive=progressive)
    expected = np.asarray(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(read_image(content).pixels, expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation(kind, orientation):
    stored = np.ascontiguousarray(STORED[orientation](PHOTO))
    content = encode(stored, kind, exif=orientation_tag(orientation))
    for source in (lambda: content, lambda: Image.open(io.BytesIO(content))):
        assert distance(read_image(source()).pixels, PHOTO) < 8
        assert distance(read_values(source()), PHOTO) < 8
        as_stored = read_image(source(), exif=False)
        assert distance(as_stored.pixels, stored) < 8
        assert as_stored.full_size == stored.shape[1::-1]
        small = read_image(source(), max_size=30)
        assert small.full_size == (120, 80)
        assert distance(small.pixels, PHOTO.reshape(20, 4, 30, 4, 3).mean((1, 3))) < 8


@pytest.mark.parametrize("exif", [b"Exif\0\0broken!!", orientation_tag(0), orientation_tag(9)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_broken_orientation_is_ignored(kind, exif):
    assert distance(read_image(encode(PHOTO, kind, exif=exif)).pixels, PHOTO) < 8


@pytest.mark.parametrize(
    ("mode", "kind", "channels"),
    [
        ("1", "PNG", 1),
        ("L", "JPEG", 1),
        ("LA", "PNG", 2),
        ("P", "PNG", 3),
        ("RGBA", "PNG", 4),
        ("CMYK", "JPEG", 3),
        ("CMYK", "TIFF", 3),
        ("LAB", "TIFF", 3),
    ],
)
def test_modes(mode, kind, channels):
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:, 16:] = 255 if channels < 3 else (255, 0, 0)
    decoded = read_image(encode(Image.fromarray(pixels).convert(mode), kind)).pixels
    assert decoded.shape == (16, 32, channels)
    assert distance(rgba(decoded), rgba(pixels)) < 2


def test_cmyk_goes_through_its_profile():
    """In this made-up press, every ink but black is invisible."""
    ramp, identity = bytes(range(256)), (65536, 0, 0, 0, 65536, 0, 0, 0, 65536)
    lab = bytes([255, 128, 128, 0, 128, 128]) * 8  # Black ink varies fastest.
    table = b"mft1" + struct.pack(">4x3Bx9i", 4, 3, 2, *identity) + ramp * 4 + lab + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    cyan_and_black = Image.frombytes("CMYK", (2, 1), bytes([255, 0, 0, 0, 0, 0, 0, 255]))
    decoded = read_image(encode(cyan_and_black, "TIFF", icc_profile=profile))
    pixels, metadata = decoded.pixels, decoded.metadata
    assert distance(pixels[0], np.array([[255] * 3, [0] * 3])) < 2
    assert metadata.profile is None


@pytest.mark.parametrize("profile", [b"junk", "sRGB"])
def test_cmyk_with_an_unusable_profile_is_still_read(profile):
    if profile == "sRGB":
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = encode(Image.fromarray(PHOTO).convert("CMYK"), "TIFF", icc_profile=profile)
    np.testing.assert_array_equal(read_image(content).pixels, PHOTO)


@pytest.mark.parametrize(
    ("depth", "color", "row", "key"),
    [
        (1, 0, b"\x80", b"\0\1"),
        (2, 0, b"\x90", b"\0\2"),
        (4, 0, b"\x73", b"\0\7"),
        (8, 0, b"\x07\x03", b"\0\7"),
        (16, 0, b"\x10\x01\x10\x02", b"\x10\x01"),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\3"),
        (16, 2, b"\1\7\2\7\3\7\1\7\2\7\4\7", b"\1\7\2\7\3\7"),
    ],
)
def test_a_colour_marked_transparent_becomes_alpha(depth, color, row, key):
    pixels = read_image(png(2, 1, b"\0" + row, depth, color, key)).pixels
    assert pixels.shape[2] == color + 2
    assert pixels[0, :, -1].tolist() == [0, 255]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_first_frame_of_several(kind):
    red, blue = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    pixels = read_image(encode(red, kind, save_all=True, append_images=[blue])).pixels
    assert distance(pixels[..., :3], np.asarray(red)) < 3


def test_an_animations_first_frame_lies_on_its_canvas():
    first = np.zeros((80, 120, 4), np.uint8)
    first[20:60, 30:70] = 200, 0, 0, 255
    later = [Image.fromarray(np.roll(first, 9, 1))]
    content = encode(first, "WEBP", lossless=True, save_all=True, append_images=later)
    assert distance(read_image(content).pixels, first) == 0


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("max_size", [7, 33])
def test_shrinking_does_not_leak_hidden_colours(channels, max_size):
    random = np.random.default_rng(0)
    clean = random.integers(0, 256, (60, 80, channels), np.uint8)
    hidden = random.random((60, 80)) < 0.5
    clean[hidden] = 0
    dirty = clean.copy()
    dirty[hidden, :-1] = 255
    small = read_image(encode(dirty, "PNG"), max_size=max_size).pixels
    np.testing.assert_array_equal(small, shrink(clean, max_size))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(1, 300), st.integers(1, 300), st.integers(1, 320), st.sampled_from(["JPEG", "PNG"])
)
def test_max_size_bounds_the_longer_side_and_never_enlarges(height, width, max_size, kind):
    decoded = read_image(encode(np.zeros((height, width, 3), np.uint8), kind), max_size=max_size)
    scale = min(1, max_size / max(height, width))
    assert max(decoded.pixels.shape[:2]) == min(max_size, max(height, width))
    assert decoded.pixels.shape[:2] == pytest.approx((height * scale, width * scale), abs=1)
    assert decoded.full_size == (width, height)


def test_reduced_jpeg_lines_up_with_the_full_one():
    content = encode(data.coffee()[:393, :593], "JPEG", quality=95)
    reference = shrink(read_image(content).pixels, 60)
    assert distance(read_image(content, max_size=60).pixels, reference) < 2


@pytest.mark.parametrize(
    ("orientation", "min_size", "max_size", "shape"),
    [
        (1, (30, 10), None, (20, 30)),
        (1, (31, 10), None, (40, 60)),
        (6, (30, 10), None, (20, 30)),
        (1, (15, 10), 90, (10, 15)),
        (1, (100, 70), 30, (20, 30)),
        (1, (500, 500), None, (80, 120)),
    ],
)
def test_min_size_lets_the_decoder_shrink(orientation, min_size, max_size, shape):
    content = encode(STORED[orientation](PHOTO), "JPEG", exif=orientation_tag(orientation))
    decoded = read_image(content, min_size=min_size, max_size=max_size)
    assert (decoded.pixels.shape[:2], decoded.full_size) == (shape, (120, 80))
    assert distance(decoded.pixels, shrink(PHOTO, shape[1])) < 8


def test_a_jpeg_with_rare_subsampling():
    """One unit of 4x2 blocks of brightness and two of colour, all at their middle level."""
    plain = encode(np.zeros((16, 32, 3), np.uint8), "JPEG")
    header = plain[: plain.index(b"\xff\xda") + 14].replace(b"\3\1\x22", b"\3\1\x42")
    content = header + int("001010" * 8 + "0000" * 2, 2).to_bytes(7) + b"\xff\xd9"
    assert distance(read_image(content, max_size=8).pixels, np.full((4, 8, 3), 128)) == 0
    with pytest.raises(ImageError, match="truncated or damaged"):
        read_image(content[:-6] + bytes(50))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_the_profile_and_resolution_describe_the_decoded_pixels(kind):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = encode(PHOTO, kind, icc_profile=profile, dpi=(300, 100), exif=orientation_tag(6))
    metadata = read_image(content, max_size=60).metadata
    assert metadata == (profile, pytest.approx((50, 150), abs=0.1))
    assert read_image(encode(PHOTO[..., 0], kind, icc_profile=profile)).metadata == (None, None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_resolution_that_only_the_exif_states(kind):
    exif = Image.Exif()
    exif.update({282: 100.0, 283: 50.0, 296: 3})  # Across and down, per centimetre.
    assert read_image(encode(PHOTO, kind, exif=exif)).metadata.dpi == pytest.approx((254, 127))


def test_an_opened_grey_tiff_is_upright_on_every_page(tmp_path):
    first, second = (Image.fromarray(np.rot90(PHOTO[..., index])) for index in (0, 1))
    first.save(tmp_path / "a.tif", exif=orientation_tag(6), save_all=True, append_images=[second])
    with Image.open(tmp_path / "a.tif") as image:
        for page in (0, 1):
            image.seek(page)
            assert distance(read_image(image).pixels[..., 0], PHOTO[..., page]) == 0


def test_a_callers_pillow_image_is_not_shrunk():
    with Image.open(io.BytesIO(encode(PHOTO, "JPEG"))) as image:
        read_image(image, max_size=10)
        assert image.size == (120, 80)


def test_closed_pillow_image():
    with Image.open(io.BytesIO(encode(PHOTO, "JPEG"))) as image:
        pass
    with pytest.raises(ImageError, match="closed"):
        read_image(image)


@pytest.mark.parametrize("kind", ALL_FORMATS)
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.95])
def test_truncated_file(kind, kept):
    content = encode(PHOTO, kind)
    with pytest.raises(ImageError, match="truncated or damaged"):
        read_image(content[: int(len(content) * kept)])


def test_files_that_are_no_images(tmp_path):
    with pytest.raises(ImageError, match="empty"):
        read_image(b"")
    with pytest.raises(ImageError, match=r"not an image.*<html>"):
        read_image(b"<html>404 Not Found</html>")
    with pytest.raises(ImageError, match="cannot open"):
        read_image(tmp_path)
    with pytest.raises(FileNotFoundError, match="No such file") as caught:
        read_image(tmp_path / "absent.jpg")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ImageError)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd")
def test_pipe():
    reader, writer = os.pipe()
    os.write(writer, encode(PHOTO[:8, :8], "PNG"))
    os.close(writer)
    np.testing.assert_array_equal(read_image(f"/dev/fd/{reader}").pixels, PHOTO[:8, :8])
    os.close(reader)


def test_a_huge_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.write(png(20_000, 20_000))
        file.truncate(1 << 40)
    with pytest.raises(ImageError, match="too large"):
        read_image(tmp_path / "huge.png")


def test_size_is_refused_from_the_header():
    with pytest.raises(ImageError, match=r"too large: 16001x16000.*256,000,000"):
        read_image(png(16001, 16000))
    with pytest.raises(ImageError, match="a side is at most 65,535"):
        read_image(png(65536, 1))
    assert read_image(png(65535, 1, bytes(65536))).full_size == (65535, 1)
    assert read_image(png(16000, 16000, bytes(2001 * 16000), 1), max_size=8).pixels.size == 64


@pytest.mark.parametrize("kind", ALL_FORMATS)
def test_pillows_own_limit_neither_applies_nor_changes(kind, monkeypatch):
    content = encode(PHOTO, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(content, max_pixels=9600).full_size == (120, 80)
    assert Image.MAX_IMAGE_PIXELS == 100
    with pytest.raises(ImageError, match="too large"):
        read_image(content, max_pixels=9599)


def test_heic():
    pytest.importorskip("pillow_heif")
    content = heic(np.rot90(PHOTO), quality=90, exif=orientation_tag(6).tobytes())
    assert distance(read_image(content).pixels, PHOTO) < 8


def test_heic_without_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="'heic' extra"):
        read_image(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_names():
    images = ["1.JPG", "a/b.c.Jpeg", "x.HEIC", ".hidden.png", "._dir/1.png"]
    others = [".DS_Store", "a/._1.jpg", "jpg", ".jpg", "1.jpg.txt", "a.png/notes", "Thumbs.db"]
    assert list(filter(is_image_name, images + others)) == images


UNSUPPORTED = {"testorig12.jpg": "unsupported JPEG: 12 bits"}
# Where OpenCV ignores the orientation, the transparent grey or the bits in use: the correction.
CORRECTIONS = {
    "hopper_orientation_6.webp": lambda a: np.rot90(a, -1),
    "rgb32f_color.tiff": lambda a: np.interp(a, np.sort(a, None)[[6, -7]], (0, 255)).round(),
    "rot1mir0.avif": lambda a: a.swapaxes(0, 1),
    "tbbn0g04.png": lambda a: np.dstack([a, (a != 255) * 255]),
    "tbwn0g16.png": lambda a: np.dstack([a >> 8, (a != 65535) * 255]),
    "16bit.cropped.tif": lambda a: a >> 2,
    "16bit.MM.cropped.tif": lambda a: a >> 2,
}


def test_the_format_collection_matches_opencv(shared_data):
    cv2 = pytest.importorskip("cv2")
    paths = sorted(filter(is_image_name, (shared_data / "formats").glob("*/*")))
    assert len(paths) == 209
    for path in paths:
        if path.name in UNSUPPORTED:
            with pytest.raises(ImageError, match=UNSUPPORTED[path.name]):
                read_image(path)
            continue
        if not cv2.haveImageReader(str(path)):
            assert path.suffix == ".avif"  # Older OpenCV wheels have no such decoder.
            continue
        flag = cv2.IMREAD_COLOR if path.suffix == ".jpg" else cv2.IMREAD_UNCHANGED
        expected = cv2.imread(str(path), flag)
        if expected is None:
            assert path.name == "hpredict_cmyk.tiff"  # OpenCV refuses CMYK with alpha.
            continue
        if path.name in CORRECTIONS:
            expected = CORRECTIONS[path.name](expected)
        elif expected.dtype == np.uint16:
            expected = expected >> 8
        expected = rgba(expected)[..., [2, 1, 0, 3]]
        assert np.abs(rgba(read_image(path).pixels) - expected).max() <= 2, path.name
