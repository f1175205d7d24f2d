"""A file is whole or it is an error, and one whose pixels are all there is read."""

import io
import struct
import zlib

import numpy as np
import pytest
from imagecodecs import lzw_encode
from PIL import Image, ImageCms, ImageFile, PngImagePlugin
from skimage import data

from gpu_saliency.io.images import ImageError, read_image
from tests.io.files import PHOTO, distance, encode, heic, orientation_tag, png, png_chunk, tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

DEEP = PHOTO.astype(np.uint16) * 16
FRAMES = {"save_all": True, "append_images": [Image.fromarray(~PHOTO)]}
END = b"\xff\xd9"


def run_length_bmp():
    grey = PHOTO[..., 1]
    runs = np.dstack([np.ones_like(grey), grey]).reshape(len(grey), -1)[::-1]
    body = b"\0\0".join(row.tobytes() for row in runs) + b"\0\1"
    plain = encode(grey, "BMP")
    return plain[:30] + struct.pack("<II", 1, len(body)) + plain[38 : -grey.size] + body


def fax(padding=b""):
    """The table of contents comes first here, where a tail of zeros leaves it whole."""
    bits = PHOTO[..., 1] > 100
    with Image.open(io.BytesIO(content := encode(bits, "TIFF", compression="group4"))) as image:
        strip = content[image.tag_v2[273][0] :][: image.tag_v2[279][0]]
    packed = tiff(iter([strip + padding]), shape=bits.shape, dtype="u1", compression="packbits")
    for tag, old, new in ((258, 8, 1), (259, 32773, 4)):
        packed = packed.replace(*(struct.pack("<HHIH", tag, 3, 1, value) for value in (old, new)))
    return packed


# The damage that each format can show, besides truncation and a tail of zeros.
HOLES, BYTES = {"hole"}, {"hole", "byte"}
FILES = {
    "JPEG": (lambda: encode(PHOTO, "JPEG", quality=95), HOLES),
    "JPEG, own tables": (lambda: encode(PHOTO, "JPEG", quality=95, optimize=True), HOLES),
    "JPEG, restarts": (lambda: encode(PHOTO, "JPEG", restart_marker_rows=1), HOLES),
    "JPEG, progressive": (lambda: encode(PHOTO, "JPEG", quality=95, progressive=True), set()),
    "JPEG, CMYK": (lambda: encode(Image.fromarray(PHOTO).convert("CMYK"), "JPEG"), HOLES),
    "MPO": (lambda: encode(PHOTO, "MPO", **FRAMES), HOLES),
    "PNG": (lambda: encode(PHOTO, "PNG"), BYTES),
    "PNG, uncompressed": (lambda: encode(PHOTO, "PNG", compress_level=0), BYTES),
    "PNG, palette": (lambda: encode(Image.fromarray(PHOTO).quantize(), "PNG"), BYTES),
    "PNG, animated": (lambda: encode(PHOTO, "PNG", **FRAMES), BYTES),
    "WebP": (lambda: encode(PHOTO, "WEBP", quality=100), set()),
    "WebP, lossless": (lambda: encode(PHOTO, "WEBP", lossless=True), set()),
    "WebP, alpha": (lambda: encode(np.dstack([PHOTO, PHOTO[..., 0]]), "WEBP"), set()),
    "WebP, animated": (lambda: encode(PHOTO, "WEBP", **FRAMES), set()),
    "AVIF": (lambda: encode(PHOTO, "AVIF", speed=10), HOLES),
    "AVIF, animated": (lambda: encode(PHOTO, "AVIF", speed=10, **FRAMES), HOLES),
    "HEIC": (lambda: pytest.importorskip("pillow_heif") and heic(PHOTO), HOLES),
    "TIFF": (lambda: tiff(PHOTO), set()),
    "TIFF, deflate": (lambda: tiff(DEEP, compression="zlib", tile=(32, 32)), HOLES),
    "TIFF, LZW": (lambda: tiff(PHOTO, compression="lzw", rowsperstrip=16), HOLES),
    "TIFF, PackBits": (lambda: tiff(PHOTO, compression="packbits"), HOLES),
    "TIFF, JPEG": (lambda: tiff(PHOTO, compression="jpeg"), HOLES),
    "TIFF, contents last": (lambda: encode(PHOTO, "TIFF", compression="tiff_lzw"), HOLES),
    "TIFF, fax": (fax, set()),
    "GIF": (lambda: encode(PHOTO, "GIF"), set()),
    "GIF, animated": (lambda: encode(PHOTO, "GIF", **FRAMES), set()),
    "QOI": (lambda: encode(PHOTO[:30, :40], "QOI"), HOLES),
    "BMP": (lambda: encode(PHOTO, "BMP"), set()),
    "BMP, run lengths": (run_length_bmp, set()),
    "Netpbm": (lambda: encode(PHOTO, "PPM"), set()),
    "Netpbm, text": (
        lambda: b"P2 120 9 255\n" + b"%d " * 1080 % (*PHOTO[:9, :, 1].flat,),
        HOLES,
    ),
    "JPEG 2000": (lambda: encode(PHOTO, "JPEG2000"), set()),
    "JPEG 2000, tiles": (lambda: encode(PHOTO, "JPEG2000", tile_size=(64, 64), no_jp2=True), set()),
}
# In these formats zeros are black pixels, so only truncation shows.
UNCOMPRESSED = ("TIFF", "BMP", "Netpbm")
# Within this many bytes of the end, zeros or truncation can decode to other valid pixels.
BLIND_BYTES = {"WebP": 32, "WebP, lossless": 32, "WebP, alpha": 32, "Netpbm, text": 4}
BLIND_BYTES |= {"TIFF, LZW": 3, "TIFF, PackBits": 128, "TIFF, fax": 6}


def damaged(content, kind, at):
    return {
        "cut": content[:at],
        "tail": content[:at].ljust(len(content), b"\0"),
        "hole": (content[:at] + bytes(512) + content[at + 512 :])[: len(content)],
        "byte": content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :],
    }[kind]


@pytest.mark.parametrize("name", FILES)
def test_damage_gives_the_whole_picture_or_an_error(name):
    make, told = FILES[name]
    content = make()
    whole = read_image(content).pixels
    anywhere = np.random.default_rng(0).integers(1, len(content), 24)
    for at in [*anywhere.tolist(), *range(len(content) - 24, len(content), 3)]:
        for kind in ("cut", "tail", "hole", "byte"):
            try:
                pixels = read_image(damaged(content, kind, at), max_pixels=10**6).pixels
            except ImageError:
                continue
            assert (pixels.dtype, pixels.ndim) == (np.uint8, 3)
            if kind == "tail" and name in UNCOMPRESSED:
                continue
            if kind in {"cut", "tail", *told} and len(content) - at > BLIND_BYTES.get(name, 0):
                assert np.array_equal(pixels, whole), f"{kind} at {at} of {len(content)}"


@pytest.mark.parametrize("name", FILES)
def test_half_a_file_is_an_error_even_where_pillow_is_told_to_pad(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = FILES[name][0]()
    for kind in ["cut"] if name in UNCOMPRESSED else ["cut", "tail"]:
        with pytest.raises(ImageError, match="truncated or damaged"):
            read_image(damaged(content, kind, len(content) // 3))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("extra", [bytes(600), b"<!-- served in 2 ms -->"])
def test_bytes_after_the_end_are_ignored(name, extra):
    content = FILES[name][0]()
    assert distance(read_image(content + extra).pixels, read_image(content).pixels) == 0


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF"])
def test_a_large_photo_with_a_tail_of_zeros_is_an_error(kind):
    content = encode(data.chelsea(), kind, quality=100, speed=10)
    zeroed = damaged(content, "tail", len(content) // 2)
    for max_size in (None, 50):
        with pytest.raises(ImageError, match="truncated or damaged"):
            read_image(zeroed, max_size=max_size)


def test_a_jpeg_that_was_cut_and_given_an_end_marker_is_an_error():
    content = encode(PHOTO, "JPEG")
    for spoilt in (content[:1500] + END, content[:1500] + bytes(5000) + END):
        with pytest.raises(ImageError, match="truncated or damaged"):
            read_image(spoilt)
        with pytest.raises(ImageError, match="truncated or damaged"):
            read_image(Image.open(io.BytesIO(spoilt)))


def test_a_progressive_jpeg_cut_between_scans_is_an_error():
    content = encode(PHOTO, "JPEG", progressive=True)
    for marker in (b"\xff\xda", b"\xff\xc4"):
        with pytest.raises(ImageError, match="ends before its last pixel"):
            read_image(content[: content.rindex(marker)])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True, "method": 0, "quality": 0}),
        ("AVIF", {"speed": 10}),
        ("JPEG2000", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("TIFF", {"compression": "packbits"}),
        *((kind, {}) for kind in ("TIFF", "GIF", "QOI", "BMP", "PPM")),
    ],
)
def test_a_photo_with_a_black_margin_is_read(kind, options):
    for margins in [((80, 480), (0, 120)), ((0, 20), (0, 12)), ((4, 4), (4, 4))]:
        picture = np.pad(PHOTO, (*margins, (0, 0)))
        content = encode(picture, kind, **options)
        assert distance(read_image(content).pixels, picture) < 8


def test_a_packbits_tiff_may_code_black_as_zeros():
    content = encode(np.zeros((400, 8), bool), "TIFF", compression="packbits")
    assert bytes(256) in content
    assert not read_image(content).pixels.any()


def test_a_fax_strip_may_be_padded_with_zeros():
    assert distance(read_image(fax(bytes(40))).pixels, read_image(fax()).pixels) == 0


@pytest.mark.parametrize("lossless", [False, True])
def test_a_webps_coded_data_may_be_padded_with_zeros(lossless):
    content = encode(PHOTO, "WEBP", lossless=lossless)
    body = content[20:] + bytes(64)
    chunk = content[8:16] + struct.pack("<I", len(body)) + body
    padded = b"RIFF" + struct.pack("<I", len(chunk)) + chunk
    assert distance(read_image(padded).pixels, read_image(content).pixels) == 0


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *((name, count) for name in FILES if name.startswith("JPEG") for count in (1, 2)),
        ("PNG", 12),
        ("PNG", 5),
        ("GIF", 1),
        ("GIF", 2),
        ("QOI", 8),
    ],
)
def test_the_end_marker_is_not_needed(name, count):
    content = FILES[name][0]()
    assert distance(read_image(content[:-count]).pixels, read_image(content).pixels) == 0


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


@pytest.mark.parametrize(
    "spoil",
    [
        lambda jpeg: jpeg[:2] + segment(0xE2, b"ICC_PROFILE\0") + jpeg[2:],
        lambda jpeg: jpeg[:2] + segment(0xE2, b"ICC_PROFILE\0\2\5part") + jpeg[2:],
        lambda jpeg: jpeg[:2] + segment(0xE2, b"MPF\0broken") + jpeg[2:],
        lambda jpeg: jpeg[:2] + segment(0xE0, b"JFIF") + segment(0xEE, b"Adobe") + jpeg[2:],
        lambda jpeg: jpeg.replace(b"JFIF\0\1", b"JFIF\0\7"),
        lambda jpeg: jpeg.replace(b"\xff\xdb", b"stray\xff\xff\xdb", 1),
        lambda jpeg: jpeg.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0"),
        lambda jpeg: jpeg[:-2] + bytes(4000) + END,
        lambda jpeg: jpeg[:-2] + bytes(4000),
        lambda jpeg: jpeg[:-2] + b"a few stray bytes" + END,
    ],
)
def test_a_jpeg_is_read_whatever_its_metadata_and_padding(spoil):
    content = encode(PHOTO, "JPEG")
    assert spoil(content) != content
    assert distance(read_image(spoil(content)).pixels, read_image(content).pixels) == 0


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"tEXt", b"Title\0text")[:-4] + b"oops",
        png_chunk(b"iCCP", b"name\0\7broken"),
        png_chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(3_000_000))),
        png_chunk(b"pHYs", b"\1"),
        png_chunk(b"eXIf", b"broken"),
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 2_000_000)),
    ],
    ids=lambda chunk: chunk[4:8].decode(),
)
def test_a_png_is_read_whatever_its_metadata(chunk):
    content = encode(PHOTO, "PNG")
    for at in (33, -12):
        assert distance(read_image(content[:at] + chunk + content[at:]).pixels, PHOTO) == 0


def test_a_pngs_orientation_may_stand_in_its_text():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>', zip=True)
    assert distance(read_image(encode(np.rot90(PHOTO), "PNG", pnginfo=notes)).pixels, PHOTO) == 0


def test_a_png_with_too_few_rows_or_a_bad_inner_checksum_is_an_error():
    rows = zlib.compress(b"\0\7")
    unsummed = png(1, 1)[:33] + png_chunk(b"IDAT", rows[:-1] + b"\xff") + png_chunk(b"IEND", b"")
    keyed = png(1, 1, b"\0\7", transparency=b"\0\7")
    for content in (png(4, 4, bytes(10)), unsummed, keyed.replace(b"tRNS\0\7", b"tRNS\0\6")):
        with pytest.raises(ImageError, match="truncated or damaged"):
            read_image(content)


def test_a_webp_cut_within_its_last_metadata_is_read():
    content = encode(PHOTO, "WEBP", lossless=True, xmp=b"<notes/>" * 20)
    assert distance(read_image(content[:-50]).pixels, PHOTO) == 0


def test_an_avif_with_broken_exif_data_is_read_upright():
    exif = orientation_tag(6)
    exif[271] = "Maker"
    content = encode(np.rot90(PHOTO), "AVIF", exif=exif, speed=10)
    assert b"MM\0*" in content
    assert distance(read_image(content.replace(b"MM\0*", b"oops")).pixels, PHOTO) < 8


def test_a_profile_cut_short_is_not_passed_on():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert read_image(encode(PHOTO, "JPEG", icc_profile=profile[:200])).metadata.profile is None


@pytest.mark.parametrize("pixels", [PHOTO[:37], PHOTO[:37, :, 0], PHOTO[:37, :99, 0] > 100])
def test_an_lzw_strip_may_be_padded_with_zeros(pixels):
    rows = np.packbits(pixels, axis=1) if pixels.dtype == bool else pixels
    strips = [lzw_encode(rows[top : top + 16].tobytes()) + bytes(8) for top in range(0, 37, 16)]
    content = tiff(iter(strips), shape=pixels.shape, dtype="u1", compression="lzw", rowsperstrip=16)
    if pixels.dtype == bool:
        content = content.replace(*(struct.pack("<HHIH", 258, 3, 1, bits) for bits in (8, 1)))
        pixels = pixels * 255
    np.testing.assert_array_equal(read_image(content).pixels, np.atleast_3d(pixels))
