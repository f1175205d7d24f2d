"""``compare``: a figure of several methods' maps of several images."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.api.detection import detect_all
from gpu_saliency.core import arrays
from gpu_saliency.core.samples import Sample
from gpu_saliency.core.types import AnyImage
from gpu_saliency.engine.loading import ReadOptions, is_one_file, load_one
from gpu_saliency.io.urls import redact
from gpu_saliency.methods import METHODS, Method, MethodLike, get_method
from gpu_saliency.methods.base import parameters_of
from gpu_saliency.methods.functions import Function
from gpu_saliency.results.contact_sheets import Panel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def compare(
    images: AnyImage | Iterable[AnyImage] | Mapping[str, AnyImage],
    methods: MethodLike | Iterable[MethodLike] | Mapping[str, MethodLike] = ("fasa", "fusion"),
    *,
    masks: AnyImage | Iterable[AnyImage] | Mapping[str, AnyImage] | None = None,
    backend: str = "auto",
    channel_axis: int = -1,
    max_size: int | None = None,
    exif: bool = True,
) -> "Figure":
    """Draw a grid with a row per image and a column per method. Needs the ``plot`` extra.

    Parameters
    ----------
    images : one image, an iterable of images, or a mapping from row labels to images
        Each is anything that `detect` takes. A file's row is labelled with its name.
    methods : one method, an iterable of methods, or a mapping from column titles to methods
    masks : ground-truth masks, optional
        Arrays or files, given as the images are. They get a column of their own, and each map is
        titled with its max F and MAE.
    backend, channel_axis, max_size, exif
        As for `detect`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = gs.compare([data.coffee(), data.chelsea()], ["fasa", "fasa-paper"])
    >>> [axes.get_title() for axes in figure.axes[:3]]
    ['image', 'fasa', 'fasa-paper']
    """
    from gpu_saliency.results.matplotlib_figures import draw_figure

    columns = _titled_methods(methods)
    labelled = _labelled_images(images, ReadOptions(channel_axis, max_size, exif))
    if not columns or not labelled:
        raise ValueError("compare needs at least one image and one method.")
    truths = [] if masks is None else _true_masks(masks, images, labelled)
    rows = [[Panel("" if y else "image", _to_host(item))] for y, (_, item) in enumerate(labelled)]
    for y, truth in enumerate(truths):
        rows[y].append(Panel("" if y else "truth", np.asarray(truth, np.float32)))
    for title, method in columns:
        results = detect_all([item.pixels for _, item in labelled], method, backend=backend)
        for y, result in enumerate(results):
            saliency_map = arrays.to_host(result.map)
            lines = [] if y else [title]
            if truths:
                lines.append(_scores(saliency_map, truths[y]))
            rows[y].append(Panel("\n".join(lines), saliency_map))
    return cast("Figure", draw_figure(rows, [label for label, _ in labelled]))


def _true_masks(masks: Any, images: object, labelled: list[tuple[str, Sample]]) -> list[Any]:
    """Read each image's mask, with nearest-neighbour resizing if the image was shrunk."""
    from gpu_saliency.metrics import as_mask, read_mask

    if isinstance(masks, Mapping) and isinstance(images, Mapping):
        masks = [masks[label] for label in images if label in masks]
    given = [masks] if _is_single_image(images) else list(masks)
    if len(given) != len(labelled):
        raise ValueError(
            f"compare needs a mask for each of {len(labelled)} images, not {len(given)}."
        )
    truths = []
    for index, (mask, (_, sample)) in enumerate(zip(given, labelled, strict=True)):
        truth = read_mask(mask) if isinstance(mask, str | os.PathLike) else as_mask(mask)
        if truth.shape[::-1] != sample.full_size:
            raise ValueError(
                f"Mask {index} is {truth.shape[1]}x{truth.shape[0]}, and its image is "
                f"{sample.full_size[0]}x{sample.full_size[1]}."
            )
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(np.intp)
            for old, new in zip(truth.shape, sample.pixels.shape, strict=False)
        )
        truths.append(truth[rows[:, None], columns])
    return truths


def _scores(saliency_map: NDArray[np.float32], truth: NDArray[np.bool_]) -> str:
    from gpu_saliency.metrics import evaluate

    scores = evaluate([saliency_map], [truth])
    return f"max F {scores.max_f:.2f}, MAE {scores.mae:.2f}"


def _is_single_image(images: object) -> bool:
    return is_one_file(images) or getattr(images, "ndim", None) in (2, 3)


def _titled_methods(methods: Any) -> list[tuple[str, Method]]:
    if isinstance(methods, Mapping):
        return [(str(title), get_method(method)) for title, method in methods.items()]
    listed = [methods] if isinstance(methods, str | Method) or callable(methods) else methods
    return [(_title(method), method) for method in map(get_method, listed)]


def _title(method: Method) -> str:
    """Return the closest built-in method's name, and a line for each parameter that differs."""
    if isinstance(method, Function):
        return method.name.rpartition(":")[2].rpartition(".")[2]
    candidates = [
        [name, *(f"{k}={v}" for k, v in parameters_of(method).items() if v != getattr(named, k))]
        for name, named in METHODS.items()
        if type(named) is type(method)
    ]
    lines = min(candidates, key=len) if candidates else [type(method).__name__]
    return "\n".join(lines)


def _labelled_images(images: Any, options: ReadOptions) -> list[tuple[str, Sample]]:
    if _is_single_image(images):
        images = [images]
    if isinstance(images, Mapping):
        pairs: Iterable[tuple[Any, Any]] = images.items()
    else:
        pairs = ((_file_name(image), image) for image in images)
    return [(str(label), load_one(image, options, y)) for y, (label, image) in enumerate(pairs)]


def _file_name(image: Any) -> str:
    return Path(redact(image)).name if isinstance(image, str | os.PathLike) else ""


def _to_host(sample: Sample) -> NDArray[Any]:
    return arrays.to_uint8(arrays.to_host(sample.pixels))
