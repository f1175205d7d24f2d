"""``explain``: pictures of a method's intermediate steps."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import get_backend
from gpu_saliency.core import arrays
from gpu_saliency.core.images import Images
from gpu_saliency.core.types import AnyImage
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.engine.loading import ReadOptions, load_one
from gpu_saliency.io.named import name_error
from gpu_saliency.methods import DEFAULT_METHOD, MethodLike, get_method
from gpu_saliency.results.contact_sheets import Panel, draw_sheet, to_png, wrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 4
_NOTEBOOK_PANEL_SIZE = (230, 230)


class Explanation(Mapping[str, NDArray[Any]]):
    """A method's intermediate pictures by name, in the order in which it makes them.

    Each is a NumPy array, (H, W) float32 in [0, 1] or (H, W, 3) uint8. A notebook displays
    them as a grid.

    Examples
    --------
    >>> steps = gs.explain(data.coffee(), "fasa")
    >>> {picture.shape[:2] for picture in steps.values()}
    {(400, 600)}
    """

    def __init__(self, image: NDArray[Any], stages: dict[str, NDArray[Any]]) -> None:
        self._image = image
        self._stages = stages

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._stages:
            raise KeyError(f"There is no stage {name!r}. The stages are {', '.join(self)}.")
        return self._stages[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def __repr__(self) -> str:
        return f"Explanation({', '.join(map(repr, self))})"

    def plot(self) -> "Figure":
        """Draw the image and every stage. Needs the ``plot`` extra.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> steps = gs.explain(data.coffee(), "fasa")
        >>> len(steps.plot().axes) == 1 + len(steps)
        True
        """
        from gpu_saliency.results.matplotlib_figures import draw_figure

        return cast("Figure", draw_figure(wrap(self._panels(), _COLUMNS)))

    def _repr_png_(self) -> bytes:
        return to_png(draw_sheet(wrap(self._panels(), _COLUMNS), _NOTEBOOK_PANEL_SIZE))

    def _panels(self) -> list[Panel]:
        stages = (Panel(name.replace("_", " "), pixels) for name, pixels in self.items())
        return [Panel("image", self._image), *stages]


def explain(
    image: AnyImage,
    method: MethodLike = DEFAULT_METHOD,
    *,
    backend: str = "auto",
    channel_axis: int = -1,
    max_size: int | None = None,
    exif: bool = True,
) -> Explanation:
    """Return the pictures of a method's steps, from the same code that makes its map.

    Parameters
    ----------
    image, method, backend, channel_axis, max_size, exif
        As for `detect`.

    Returns
    -------
    Explanation
        A mapping from each step's name to its picture, with a ``plot`` method.

    Examples
    --------
    >>> steps = gs.explain(data.coffee(), "fasa")
    >>> steps["contrast"].shape
    (400, 600)
    """
    parameters = get_method(method)
    chosen = get_backend(backend, like=image)
    sample = load_one(image, ReadOptions(channel_axis, max_size, exif))
    images = Images([arrays.to_host(sample.pixels)])
    outputs = execute(images, parameters, chosen, Want(stages=True))
    if outputs.errors:
        raise name_error(outputs.errors[0], sample.source)
    colors = get_backend("numpy").load(images).image(0)
    stages = {
        name: picture if picture.dtype.kind == "f" else _mean_colors(picture, colors)
        for name, picture in outputs.stages[0].items()
    }
    return Explanation(arrays.to_uint8(images.arrays[0]), stages | {"saliency": outputs.maps[0]})


def _mean_colors(labels: NDArray[np.int32], colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Paint each labelled region, such as a superpixel, in its mean colour."""
    flat = labels.ravel()
    sums = np.column_stack([np.bincount(flat, channel) for channel in colors.reshape(-1, 3).T])
    means = np.rint(sums / np.maximum(np.bincount(flat), 1)[:, None]).astype(np.uint8)
    return np.asarray(means[labels])
