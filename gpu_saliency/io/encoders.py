"""Encode PNG, JPEG or WebP, with a mark near the start that identifies this program's files."""

import io
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from gpu_saliency.core.samples import Metadata
from gpu_saliency.io.png import encode_png, read_software

_QUALITY = 90
_MOST_DPI = 65_535  # A JPEG has 16 bits for it.
_LONGEST_SIDES = {"jpg": 65_500, "webp": 16_383}
# Each mark follows a header of fixed length, so that no profile can push it far into the file.
_JPEG_HEADER, _WEBP_HEADER = 20, 30
_JPEG_MARK = re.compile(rb"\xff\xd8\xff\xe0.{16}\xff\xfe(..)", re.DOTALL)
_WEBP_MARK = re.compile(rb"RIFF....WEBPVP8X.{14}mark(....)", re.DOTALL)


def encode_picture(
    pixels: NDArray[np.uint8], extension: str, mark: str, metadata: Metadata | None = None
) -> bytes:
    """Encode (H, W) or (H, W, C) pixels as "png", "jpg" or "webp".

    Examples
    --------
    >>> [find_mark(encode_picture(data.camera(), kind, "mine")) for kind in ("jpg", "webp")]
    ['mine', 'mine']
    """
    pixels, (profile, dpi) = np.atleast_3d(pixels), metadata or Metadata()
    height, width, channels = pixels.shape
    if max(width, height) > (longest := _LONGEST_SIDES.get(extension, np.inf)):
        raise ValueError(
            f"a .{extension} file's side is at most {longest:,} pixels, not {width}x{height}"
        )
    if profile and profile[16:20] == b"GRAY" and (channels > 2 or extension == "webp"):
        pixels, profile = _grey_as_srgb(pixels, profile), None  # A colour file cannot carry it.
    if dpi and not 1 <= min(dpi) <= max(dpi) <= _MOST_DPI:
        dpi = None
    return _ENCODERS[extension](pixels, mark, Metadata(profile, dpi))


def find_mark(head: bytes) -> str:
    """Return the mark that `encode_picture` stored, from a file's first bytes, or else ""."""
    if found := _JPEG_MARK.match(head):
        length = int.from_bytes(found[1]) - 2
    elif found := _WEBP_MARK.match(head):
        length = int.from_bytes(found[1], "little")
    else:
        return read_software(head)
    return head[found.end() :][:length].decode("latin-1")


def to_pillow(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _encode_jpeg(pixels: NDArray[np.uint8], mark: str, metadata: Metadata) -> bytes:
    picture = to_pillow(pixels)
    if picture.has_transparency_data:
        picture = _without_alpha(picture)
    file = _saved(picture, "JPEG", icc_profile=metadata.profile, dpi=metadata.dpi or (0, 0))
    comment = b"\xff\xfe" + (len(mark) + 2).to_bytes(2) + mark.encode("latin-1")
    return file[:_JPEG_HEADER] + comment + file[_JPEG_HEADER:]


def _encode_webp(pixels: NDArray[np.uint8], mark: str, metadata: Metadata) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 1  # A tag forces the VP8X header, which the mark needs.
    if metadata.dpi:
        exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = metadata.dpi
        exif[ExifTags.Base.ResolutionUnit] = 2  # inches
    file = _saved(to_pillow(pixels), "WEBP", icc_profile=metadata.profile, exif=exif, method=2)
    text = mark.encode("latin-1")
    chunk = b"mark" + len(text).to_bytes(4, "little") + text + bytes(len(text) % 2)
    body = file[8:_WEBP_HEADER] + chunk + file[_WEBP_HEADER:]
    return b"RIFF" + len(body).to_bytes(4, "little") + body


def _saved(picture: Image.Image, file_format: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, file_format, quality=_QUALITY, **options)
    return buffer.getvalue()


def _without_alpha(picture: Image.Image) -> Image.Image:
    """Composite on white, or on grey if the picture is mostly white itself, as many logos are."""
    colors, alpha = picture.convert(picture.mode[:-1]), picture.getchannel("A")
    lightness = colors.convert("L").histogram(alpha)
    is_mostly_white = 2 * sum(lightness[245:]) > sum(lightness)
    background = Image.new(colors.mode, picture.size, "grey" if is_mostly_white else "white")
    background.paste(colors, mask=alpha)
    return background


def _grey_as_srgb(pixels: NDArray[np.uint8], profile: bytes) -> NDArray[np.uint8]:
    from PIL import ImageCms

    ramp, srgb = Image.frombytes("L", (256, 1), bytes(range(256))), ImageCms.createProfile("sRGB")
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, "L", "RGB")
    except ImageCms.PyCMSError:  # Viewers ignore a broken profile too.
        return pixels
    colors = 3 if pixels.shape[2] > 2 else 1
    levels = np.asarray(transform.apply(ramp))[0, :, 1]
    return np.dstack([levels[pixels[..., :colors]], pixels[..., colors:]])


_ENCODERS: dict[str, Callable[[NDArray[np.uint8], str, Metadata], bytes]] = {
    "png": encode_png,
    "jpg": _encode_jpeg,
    "webp": _encode_webp,
}
