"""Read ground-truth masks. `as_mask` states the rule."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_saliency.core.checks import checked_number
from gpu_saliency.io.formats import recognize
from gpu_saliency.io.images import open_source, read_palette_indices, read_values
from gpu_saliency.metrics.arrays import Mask, as_picture, brightness_and_chroma, sample_pixels

# These levels are on the scale of 0 to 255.
_THRESHOLD = 128
_MOST_GREY_CHROMA = 32  # Compression moves a grey pixel's channels less than this far apart.
_DARKEST_COLOR = 64  # No label in the palette of PASCAL VOC and DAVIS is darker.
_VOC_IGNORE_COLOR = (224, 224, 192)
# PASCAL VOC's classes end at 20. In PASCAL-S, 21 is an object that one of 12 viewers chose.
_HIGHEST_CLASS = 20
_LEAST_JPEG_WHITE = 192
_FEWEST_PHOTO_LEVELS = 64


def as_mask(mask: Any, *, ignore: int | None = None) -> Mask:
    """Say which pixels of a ground-truth mask are the object.

    - In grey, levels above 128 of 255 are the object. If there are none, the values are labels,
      and all but 0 are the object.
    - In colour, everything but black is the object. PASCAL VOC's outline colour is ignored.
    - If the alpha channel varies, it is the mask.

    Parameters
    ----------
    mask : array of shape (H, W), (H, W, C) or (1, H, W), or Pillow image
    ignore : int, optional
        A grey value or palette index that is neither object nor background, such as 255.

    Returns
    -------
    bool array of shape (H, W)
        If any pixels are ignored, it is a ``numpy.ma.MaskedArray`` in which they are False and
        masked. No measure counts them.

    Raises
    ------
    ValueError
        If the mask has no background, or has 255 among labels of up to 20 and `ignore` is not
        given. Pass ``ignore=-1`` to read that 255 as the object.

    Examples
    --------
    >>> gs.metrics.as_mask(np.array([[0, 85, 170, 255]], np.uint8))
    array([[False, False,  True,  True]])
    >>> gs.metrics.as_mask(np.array([[0, 1, 2, 255]]), ignore=255).tolist()
    [[False, True, True, None]]
    """
    values, ignored = as_picture(mask, "mask"), None
    if isinstance(mask, np.ma.MaskedArray):
        ignored = as_picture(np.ma.getmaskarray(mask), "mask")[..., 0]
    elif isinstance(mask, Image.Image):
        ignored = _has_palette_index(mask, ignore)
    return _binarize(values, ignore, ignored)


def read_mask(path: str | os.PathLike[str] | bytes, *, ignore: int | None = None) -> Mask:
    """Read a ground-truth mask from an image file of any mode, by the rule of `as_mask`.

    Parameters
    ----------
    path : str or path, or a file's bytes
    ignore : int, optional
        As for `as_mask`.

    Returns
    -------
    bool array of shape (H, W)

    Raises
    ------
    ValueError
        As `as_mask` does, and if the file is damaged, is a photo, or is a JPEG of labels.

    Examples
    --------
    >>> from importlib.resources import files
    >>> mask = gs.metrics.read_mask(files(data) / "chessboard_GRAY.png")
    >>> mask.shape, mask.dtype
    ((200, 200), dtype('bool'))
    """
    with open_source(path) as file:
        content = file.read()
    values = read_values(content)
    if not _alpha_is_mask(values):
        _refuse_photo(values)
    is_grey_jpeg = recognize(content).name == "JPEG" and (values == values[..., :1]).all()
    if is_grey_jpeg and 0 < values.max() < _LEAST_JPEG_WHITE:
        raise ValueError(
            "It is a JPEG with no white, and JPEG does not keep labels exact. "
            "Save it as PNG, or in white on black."
        )
    return _binarize(values, ignore, _has_palette_index(content, ignore))


def _has_palette_index(source: bytes | Image.Image, index: int | None) -> Mask | None:
    indices = None if index is None else read_palette_indices(source)
    return None if indices is None else np.asarray(indices == index)


def _binarize(values: NDArray[Any], ignore: int | None, ignored: Mask | None) -> Mask:
    """Apply the rule to (H, W, C) values. `ignored` marks pixels that are known to be ignored."""
    if values.dtype == bool and values.shape[2] == 1 and ignored is None:
        return values[..., 0]
    color = values[..., : 3 if values.shape[2] > 2 else 1]
    if ignored is None:
        ignored = np.zeros(values.shape[:2], bool)
    if ignore is not None:
        ignored = ignored | (color == checked_ignore(ignore)).all(axis=2)
    if has_ignored := ignored.any():
        color = np.where(ignored[..., None], color.dtype.type(0), color)
    peak = color.max().item()
    if not np.isfinite(peak) or color.min() < 0:
        raise ValueError(
            "A mask cannot hold NaN or infinity, nor a negative value unless --ignore or "
            "ignore= names it."
        )
    level = (1 if peak <= 1 else 255 if peak <= 255 else 65_535) / 255
    brightness, chroma = brightness_and_chroma(color)
    if _alpha_is_mask(values):
        mask = _opaque_part(values)
    elif chroma.max() > _MOST_GREY_CHROMA * level:
        ignored = ignored | (color == np.multiply(_VOC_IGNORE_COLOR, level)).all(axis=2)
        mask, has_ignored = brightness >= _DARKEST_COLOR * level, ignored.any()
        _require_background(brightness < _DARKEST_COLOR / 2 * level, color, ignored)
    elif peak > _THRESHOLD * level:
        mask = brightness > _THRESHOLD * level
        if ignore is None and peak in (255, 65_535):
            _refuse_possible_ignore_label(brightness, int(peak))
    else:
        mask = brightness > 0
        _require_background(~mask, color, ignored)
    return np.ma.MaskedArray(mask & ~ignored, ignored, fill_value=False) if has_ignored else mask


def checked_ignore(ignore: object) -> int:
    return checked_number("ignore", ignore, int, -(2**31))


def _alpha_is_mask(values: NDArray[Any]) -> bool:
    if values.shape[2] % 2:
        return False
    alpha = values[..., -1]
    is_empty_layer = not alpha.any() and (values == values[0, 0]).all()
    return bool(alpha.min() < alpha.max() or is_empty_layer)


def _opaque_part(values: NDArray[Any]) -> Mask:
    opaque = np.asarray(values[..., -1] > values[..., -1].max() / 2)
    colors = np.unique(sample_pixels(values)[sample_pixels(opaque)[:, 0], :-1], axis=0)
    if len(colors) == 2 and not colors[0].any():
        raise ValueError(
            "It is partly transparent and partly black, and either could be the background. "
            "Save it in white on black."
        )
    return opaque


def _require_background(is_black: Mask, color: NDArray[Any], ignored: Mask) -> None:
    """Refuse several labels of which none is 0. A single one is an object that fills the image."""
    if not (is_black & ~ignored).any() and ((labels := color[~ignored]) != labels[:1]).any():
        raise ValueError(
            "None of its labels is 0 or black, so its background is unknown. Save it in white on "
            "black. --ignore or ignore= can leave out a label, but not make it the background."
        )


def _refuse_possible_ignore_label(grey: NDArray[Any], white: int) -> None:
    highest_other = (grey * (grey < white)).max()
    if 0 < highest_other <= _HIGHEST_CLASS:
        raise ValueError(
            f"It holds labels up to {highest_other:g}, and {white}, which may be the object or a "
            f"label to ignore. Give --ignore {white} to leave those pixels out, or --ignore -1 to "
            "take them for the object. In Python, give ignore= to evaluate, read_mask or as_mask."
        )


def _refuse_photo(values: NDArray[Any]) -> None:
    """Catch a photo that was given in place of a mask. Most of a mask's pixels equal the next."""
    rows = values[:: 1 + len(values) // 16]
    is_flat = 2 * (rows[:, 1:] == rows[:, :-1]).all(axis=2).sum() >= rows[:, 1:, 0].size
    if not is_flat and len(np.unique(rows)) > _FEWEST_PHOTO_LEVELS:
        raise ValueError("This looks like a photo, not a mask: little of it is flat.")
