"""The options that say which crops to save, and how to save cutouts."""

import re
from collections.abc import Collection
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gpu_saliency.results.products import Crop, Cutout

AspectOption = Annotated[
    list[str] | None,
    typer.Option(
        "--aspect", metavar="W:H", help="A crop's shape, such as 16:9. The default is 1:1."
    ),
]
CropSizeOption = Annotated[
    int | None,
    typer.Option("--crop-size", metavar="PIXELS", help="Resize crops to this longer side."),
]
CropMarginOption = Annotated[
    float | None,
    typer.Option(
        "--crop-margin",
        metavar="FRACTION",
        help="Zoom to the subject, and leave this fraction of its size around it, such as 0.1.",
    ),
]
CropFormatOption = Annotated[
    str | None, typer.Option("--crop-format", help="jpeg (the default), webp or png.")
]
PadOption = Annotated[
    bool, typer.Option("--pad", help="Extend a crop's canvas instead of cutting its subject.")
]
BackgroundOption = Annotated[
    str | None,
    typer.Option(
        "--background",
        metavar="COLOUR|IMAGE|blur",
        help="Put cutouts on a colour such as white or '#f4f1ea', on an image, or on their own "
        "background, blurred.",
    ),
]
TrimOption = Annotated[bool, typer.Option("--trim", help="Cut off the cutouts' empty margins.")]

_EXTENSIONS = {"jpeg": "jpg", "jpg": "jpg", "webp": "webp", "png": "png"}
_SIDE = r"([0-9]{1,5}(?:\.[0-9]{1,4})?)"
_ASPECT = re.compile(rf"{_SIDE}(?:[:x/]{_SIDE})?")


def parse_aspect(text: str) -> Fraction:
    """Parse an aspect ratio, and return width / height.

    Examples
    --------
    >>> [str(parse_aspect(text)) for text in ("16:9", "1080x1920", "1.91:1", "1.5")]
    ['16/9', '9/16', '191/100', '3/2']
    """
    found = _ASPECT.fullmatch(text.strip().lower())
    width, height = map(Fraction, found.groups("1") if found else (0, 0))
    if not (width and height):
        raise ValueError(f"--aspect takes a width and a height, such as 16:9, not {text!r}.")
    return width / height


def parse_crops(
    kinds: Collection[str],
    aspects: list[str] | None,
    size: int | None = None,
    margin: float | None = None,
    file_format: str | None = None,
    pad: bool = False,
) -> tuple["Crop", ...]:
    """Return the crops that the options ask for. `kinds` are the values of ``--save``."""
    from gpu_saliency.core.checks import checked_number
    from gpu_saliency.results import crops
    from gpu_saliency.results.products import Crop

    if "crop" not in kinds:
        if aspects or pad or (size, margin, file_format) != (None, None, None):
            raise ValueError(
                f"--{'pad' if pad else 'aspect'} and the --crop options need --save crop."
            )
        return ()
    extension = _EXTENSIONS.get("jpeg" if file_format is None else file_format.lower())
    if extension is None:
        raise ValueError(f"--crop-format is jpeg, webp or png, not {file_format!r}.")
    if size is not None:
        checked_number("--crop-size", size, int, 1, crops.MAX_OUTPUT_SIDE)
    if margin is not None:
        margin = round(checked_number("--crop-margin", margin, float, 0, crops.MAX_MARGIN), 2)
    shapes = dict.fromkeys(map(parse_aspect, aspects or ["1:1"]))
    return tuple(Crop(aspect, size, margin, extension, pad) for aspect in shapes)


def parse_cutout(kinds: Collection[str], background: str | None, trim: bool = False) -> "Cutout":
    """Return the cutout that the options ask for. `kinds` are the values of ``--save``."""
    from gpu_saliency.results.products import Cutout

    if "cutout" not in kinds and (trim or background is not None):
        raise ValueError(f"{'--trim' if trim else '--background'} needs --save cutout.")
    return Cutout.checked(background, trim)
