"""Score many maps, given one by one or as a folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from gpu_saliency.core.samples import prefixed
from gpu_saliency.io.urls import redact
from gpu_saliency.metrics.folders import list_folder
from gpu_saliency.metrics.masks import checked_ignore
from gpu_saliency.metrics.pairing import open_maps
from gpu_saliency.metrics.scores import ImageScores, Scores, score_image, summarize
from gpu_saliency.metrics.scoring import ScoringOptions, score_folders
from gpu_saliency.results.result import Result

_PATHS = (str, os.PathLike)


def evaluate(
    maps: Iterable[Any] | os.PathLike[str],
    masks: Iterable[Any] | os.PathLike[str],
    *,
    objects: Iterable[Sequence[Any]] | None = None,
    quick: bool = False,
    resize: bool = False,
    ignore: int | None = None,
) -> Scores:
    """Score saliency maps against their ground-truth masks.

    Each map is first stretched to [0, 1], unless it is constant.

    Parameters
    ----------
    maps : iterable of arrays, paths or Results; or a folder
        An array is (H, W) or (1, H, W), so an (N, 1, H, W) tensor will do. It holds uint8, uint16,
        bool, or floats in [0, 1], in NumPy, CuPy or torch. Maps are read one at a time, so a
        generator needs no more memory than one image.
    masks : iterable of arrays or paths; or a folder
        One for each map, of its size. See `as_mask`. Two folders are paired as by ``eval``.
    objects : iterable of sequences, optional
        For each map, its `SalientObject`s or boxes, best first. Gives `Scores.detection_rate`.
        A `Result` brings its own.
    quick : bool
        Leave out the S-measure and weighted F, which take most of the time.
    resize : bool
        Resize a map of another size to its mask's, bilinearly. By default that is an error.
    ignore : int, optional
        A label in the masks whose pixels no measure counts, such as 255. See `as_mask`.

    Returns
    -------
    Scores

    Examples
    --------
    >>> mask = np.zeros((30, 40), bool)
    >>> mask[10:20, 10:30] = True
    >>> scores = gs.metrics.evaluate([np.roll(mask, 2, axis=1)], [mask], quick=True)
    >>> round(scores.max_f, 3), round(scores.mae, 3)
    (0.9, 0.033)
    """
    options = ScoringOptions(quick, resize, None if ignore is None else checked_ignore(ignore))
    if isinstance(maps, _PATHS) and isinstance(masks, _PATHS) and objects is None:
        return summarize(_score_folders(os.fspath(maps), os.fspath(masks), options))
    given = {"maps": _items(maps), "masks": _items(masks)}
    if objects is not None:
        given["objects"] = objects
    return summarize(_score_items(given, options))


def _items(many: Any) -> Iterable[Any]:
    if isinstance(many, (*_PATHS, Result)) or getattr(many, "ndim", None) == 2:
        raise ValueError(
            "evaluate takes many maps and masks, or two folders. "
            "For one, use evaluate([map], [mask])."
        )
    is_stack_of_planes = getattr(many, "ndim", None) == 4 and many.shape[1] == 1
    items: Iterable[Any] = many[:, 0] if is_stack_of_planes else many
    return items


def _score_items(given: dict[str, Iterable[Any]], options: ScoringOptions) -> Iterator[ImageScores]:
    ended = object()
    for index, row in enumerate(zip_longest(*given.values(), fillvalue=ended)):
        for name, item in zip(given, row, strict=True):
            if item is ended:
                raise ValueError(f"There are too few {name}: they end after {index}.")
        saliency, mask, *boxes = row
        found = boxes[0] if boxes else saliency.objects if isinstance(saliency, Result) else None
        try:
            yield score_image(saliency, mask, found, **options._asdict())
        except (TypeError, ValueError) as error:
            paths = " and ".join(repr(redact(one)) for one in row if isinstance(one, _PATHS))
            raise prefixed(error, f"Image {index}" + (paths and f" ({paths})")) from error


def _score_folders(maps: str, masks: str, options: ScoringOptions) -> Iterator[ImageScores]:
    truth = list_folder(masks)
    for row in score_folders([open_maps(maps, truth)], truth, options):
        (outcome,) = row.outcomes
        if isinstance(outcome, str):
            raise ValueError(outcome)
        yield outcome
