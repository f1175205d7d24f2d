"""`Result`, and the functions that make results from samples."""

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Self, SupportsIndex, Unpack, cast, overload

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import Backend, get_backend
from gpu_saliency.core import arrays, instances
from gpu_saliency.core.checks import checked_flag
from gpu_saliency.core.images import Images
from gpu_saliency.core.instances import OUTLINE_LEVEL, Instance
from gpu_saliency.core.samples import Sample
from gpu_saliency.core.types import AnyImage, ArrayT, DetectOptions, HostImage, Kind
from gpu_saliency.engine.execution import Findings
from gpu_saliency.engine.loading import ReadOptions, load_one
from gpu_saliency.io.named import name_error
from gpu_saliency.io.urls import redact
from gpu_saliency.methods import Method
from gpu_saliency.methods.given import GivenMap, as_map
from gpu_saliency.results import crops, masks, mattes, padding
from gpu_saliency.results.analysis import analyse
from gpu_saliency.results.attention import attended_window
from gpu_saliency.results.backgrounds import Background, BackgroundLike
from gpu_saliency.results.contact_sheets import Panel, draw_sheet, to_png
from gpu_saliency.results.drawing import Pixels

_NOTEBOOK_PANEL_SIZE = (300, 300)


class Result(Generic[Kind]):
    """The map and the objects of one image, and pictures made from them.

    Arrays come back in the input's library (NumPy, CuPy or torch) and on the input's device, and
    as NumPy for files. A result keeps its own copy of the image, so the input may be changed or
    reused. A notebook displays it as the image, the map and the boxes.

    Attributes
    ----------
    source : path, int or None
        The path as it was given. For any other input, its position in ``detect_all``, or None.
    map : (H, W) float32 array
        Saliency in [0, 1]. None if ``error`` is set.
    objects : tuple of SalientObject
        Best first, in the map's coordinates.
    confidence : float
        From 0 to 1: how clearly the image has a subject. It is 0 without objects.
    full_size : (int, int)
        The input's width and height, which exceed the map's only if ``max_size`` shrank it. None if
        ``error`` is set.
    error : Exception or None
        Why this input failed, under ``errors="yield"``. Every method then raises it.

    Examples
    --------
    >>> image = np.full((120, 160, 3), 255, np.uint8)
    >>> image[40:80, 60:100] = (200, 0, 0)
    >>> result = gs.detect(image, "fasa")
    >>> result.map.shape, len(result.objects)
    ((120, 160), 1)
    """

    _attention: NDArray[np.float32] | None = None

    def __init__(
        self, sample: Sample, findings: Findings | None = None, backend: str = "auto"
    ) -> None:
        self.sample, self._backend = sample, backend
        self.source, self.error = sample.source, sample.error
        self.full_size = None if sample.error else sample.full_size
        self._adopt(findings or Findings())

    def _adopt(self, findings: Findings) -> None:
        self.map = cast(Kind, None) if findings.map is None else self._like_input(findings.map)
        self.objects, self.confidence = findings.objects, findings.confidence
        self._mask_rule, self.instances = findings.mask_rule, findings.instances
        self._attention = findings.attention

    @overload
    @staticmethod
    def from_map(
        image: HostImage, saliency_map: object, **options: Unpack[DetectOptions]
    ) -> "Result": ...
    @overload
    @staticmethod
    def from_map(
        image: ArrayT, saliency_map: object, **options: Unpack[DetectOptions]
    ) -> "Result[ArrayT]": ...
    @staticmethod
    def from_map(
        image: AnyImage,
        saliency_map: object,
        *,
        backend: str = "auto",
        channel_axis: int = -1,
        max_size: int | None = None,
        exif: bool = True,
    ) -> "Result[Any]":
        """Make a result of another program's map, for its objects, cutouts and crops.

        Parameters
        ----------
        image, backend, channel_axis, max_size, exif
            As for `detect`.
        saliency_map : array or Pillow image
            (H, W) of any size, which is resized to the image's. uint8 is divided by 255 and
            uint16 by 65,535. Values well below 0 are logits, whose outline is at 0. Others are kept
            if they lie in [0, 1], and else rescaled to it. A soft matte becomes the cutout's alpha.

        Returns
        -------
        Result

        Examples
        --------
        >>> coarse = np.zeros((4, 6))
        >>> coarse[1:3, 2:4] = 1
        >>> len(gs.Result.from_map(data.coffee(), coarse).objects)
        1
        """
        sample = load_one(image, ReadOptions(channel_axis, max_size, exif))
        plane, kind = as_map(saliency_map)
        planes = {"map": Images([plane])}
        return result_of(sample, GivenMap(kind=kind), get_backend(backend, like=image), planes)

    def mask(self, threshold: float | None = None) -> Kind:
        """Return a binary mask of the salient pixels.

        Parameters
        ----------
        threshold : float in [0, 1], optional
            Keep exactly the non-zero pixels that are at least this salient. By default a threshold
            is chosen from the map's histogram, specks are removed, and pinholes are filled.

        Returns
        -------
        (H, W) bool array

        Examples
        --------
        >>> result = gs.detect(data.coffee(), "fasa")
        >>> bool(result.mask(0.9).sum() < result.mask(0.1).sum())
        True
        """
        if threshold is None and self.instances is not None:
            threshold = OUTLINE_LEVEL
        return self._like_input(masks.mask(self._map, threshold, self._backend, self._mask_rule))

    def object_mask(self, index: int) -> Kind:
        """Return a binary mask of one object, which is a subset of the default `mask`.

        Parameters
        ----------
        index : int
            The object's position in `objects`.

        Returns
        -------
        (H, W) bool array

        Examples
        --------
        >>> result = gs.detect(data.coffee(), "fasa")
        >>> int(result.object_mask(0).sum()) == result.objects[0].area
        True
        """
        saliency_map, position = self._map, self._position(index)
        if self.instances is not None:
            return self._like_input(instances.union([self.instances[position]], self._size[::-1]))
        found = self.objects[position]
        return self._like_input(
            masks.object_mask(saliency_map, found, self._backend, self._mask_rule)
        )

    def select(self, indices: SupportsIndex | Iterable[SupportsIndex]) -> Self:
        """Return a result with only some of the objects, for their own mask, cutout and crops.

        Parameters
        ----------
        indices : int or iterable of int
            Positions in `objects`.

        Returns
        -------
        Result
            Its objects are those, in the given order. Its map is 0 outside them.

        Examples
        --------
        >>> image = np.full((120, 160, 3), 255, np.uint8)
        >>> image[40:80, 20:70] = image[50:80, 100:130] = (200, 0, 0)
        >>> gs.detect(image).select(1).cutout(trim=True).shape
        (30, 30, 4)
        """
        saliency_map = self._host_map()
        is_many = isinstance(indices, Iterable) and getattr(indices, "ndim", 1) > 0
        given = cast(Iterable[SupportsIndex], indices if is_many else [indices])
        chosen = [self._instance(at) for at in dict.fromkeys(map(self._position, given))]
        mask = instances.union(chosen, saliency_map.shape)
        kept = instances.conformed(saliency_map * mask, mask)
        selection = copy.copy(self)
        selection._adopt(Findings.of_instances(kept, chosen, self.confidence, self._attention))
        return selection

    def alpha(self) -> Kind:
        """Return the subject's alpha matte: `mask`, with a soft edge estimated from the image.

        Returns
        -------
        (H, W) float32 array
            In [0, 1], and never above the input's own alpha. It is the alpha of `cutout`.

        Examples
        --------
        >>> alpha = gs.detect(data.coffee()).alpha()
        >>> bool(0 < ((alpha > 0) & (alpha < 1)).mean() < 0.1)
        True
        """
        return self._like_input(self._host_cutout(None)[..., 3] / np.float32(255))

    def cutout(
        self,
        threshold: float | None = None,
        *,
        trim: bool = False,
        background: BackgroundLike | None = None,
    ) -> Kind:
        """Keep the subject, and make the rest transparent black.

        The opacity is `alpha`. The old background's colour is removed from the edge's pixels.

        Parameters
        ----------
        threshold : float in [0, 1], optional
            Cut along ``mask(threshold)`` instead, with a hard edge and no colour changed.
        trim : bool
            Cut off the transparent margins. An empty cutout keeps its size.
        background : colour, image or "blur", optional
            Composite the subject on a colour, such as ``"white"``, ``"#f4f1ea"`` or ``(0, 0, 0)``;
            on an image, as `detect` takes one, which is scaled and cropped to fill the result; or
            on its own background, blurred.

        Returns
        -------
        (H, W, 4) uint8 array
            RGBA, or RGB with a background. The channels come first for an array given with
            ``channel_axis=-3``.

        Examples
        --------
        >>> result = gs.detect(data.coffee())
        >>> result.cutout().shape, result.cutout(background="white").shape
        ((400, 600, 4), (400, 600, 3))
        """
        checked_flag("trim", trim)
        if not (background is None or isinstance(background, Background)):
            background = Background(background, -3 if self._input.channels_first else -1)
        cutout = self._host_cutout(threshold)
        height, width, _ = cutout.shape
        x0, y0, x1, y1 = window = mattes.visible_box(cutout) if trim else (0, 0, width, height)
        if background is None:
            cutout = cutout[y0:y1, x0:x1]
        else:
            cutout = background.composite(cutout, crops.host_output(self._input), window)
        return self._like_input(np.ascontiguousarray(crops.in_input_layout(self._input, cutout)))

    def crop_box(
        self, aspect: float = 1.0, *, margin: float | None = None, pad: bool = False
    ) -> crops.Box:
        """Find the best crop window with an aspect ratio: by default, the largest that fits.

        It centres the subject. If the subject is too tall for it, it keeps the subject's top.

        Parameters
        ----------
        aspect : float
            Width / height, such as ``16 / 9``.
        margin : float, optional
            Zoom to the subject, and leave this fraction of its size on each side, such as 0.1.
        pad : bool
            Hold all of `mask`, and its margin, even if the window must reach beyond the image.

        Returns
        -------
        (x0, y0, x1, y1)
            Half-open, and inside the image without `pad`. It is centred if nothing is salient.

        Examples
        --------
        >>> x0, y0, x1, y1 = gs.detect(data.coffee()).crop_box(3 / 4)
        >>> x1 - x0, y1 - y0
        (300, 400)
        """
        needs_mask = checked_flag("pad", pad) or margin is not None
        mask = self.mask() if needs_mask else None
        window = self._window_inside(aspect, margin, None if margin is None else mask)
        if self._attention is not None and not pad:
            window = attended_window(window, self._attention, self._host_map(), self.objects)
        return padding.enclosing_window(window, mask, float(aspect), margin) if pad else window

    def _window_inside(self, aspect: float, margin: float | None, mask: Any) -> crops.Box:
        if not arrays.is_on_device(self._input.template):
            host_mask = None if mask is None else arrays.to_host(mask)
            return crops.crop_box(self._host_map(), aspect, margin, host_mask)
        backend = get_backend(self._backend)
        maps = Images([self._map] if mask is None else [self._map, mask]).within_reach(
            backend.device
        )
        with backend.working_on(maps):
            saliency_map, *optional_mask = map(backend.adopt, maps)
            return crops.crop_box(saliency_map, aspect, margin, *optional_mask)

    def crop(
        self,
        aspect: float = 1.0,
        *,
        size: int | None = None,
        margin: float | None = None,
        pad: bool = False,
    ) -> Kind:
        """Return the pixels inside `crop_box`.

        Parameters
        ----------
        aspect, margin, pad
            As for `crop_box`. The padding has the median colour of the image's border.
        size : int, optional
            Shrink or enlarge the window so that its longer side is this.

        Returns
        -------
        array
            A new array with the input's channels and dtype. It is uint8 for a file, and for an
            array that ``size`` or ``max_size`` resized.

        Examples
        --------
        >>> result = gs.detect(data.coffee())
        >>> result.crop(1).shape, result.crop(16 / 9, size=320, margin=0.1).shape
        ((400, 400, 3), (180, 320, 3))
        """
        box = self.crop_box(aspect, margin=margin, pad=pad)
        output_size = None if size is None else crops.output_size(aspect, size)
        window: Kind = crops.extract_window(self._input, box, output_size, self._backend)
        return window

    def plot(self) -> Any:
        """Draw the image, the map and the boxes side by side. Needs the ``plot`` extra.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = gs.detect(data.coffee(), "fasa").plot()
        >>> len(figure.axes)
        3
        """
        from gpu_saliency.results.matplotlib_figures import draw_figure

        return draw_figure([self._panels()])

    def __repr__(self) -> str:
        shown = redact(self.source) if isinstance(self.source, str) else self.source
        source = "" if shown is None else f"source={shown!r}, "
        if self.error is not None:
            return f"Result({source}error={self.error!r})"
        width, height = self._size
        return f"Result({source}size={width}x{height}, boxes={[o.box for o in self.objects]})"

    def _repr_png_(self) -> bytes | None:
        if self.error is not None:
            return None
        return to_png(draw_sheet([self._panels()], _NOTEBOOK_PANEL_SIZE))

    def _position(self, index: SupportsIndex) -> int:
        count = len(self.objects)
        if isinstance(index, bool | np.bool_):
            raise TypeError("Objects are chosen by their positions, not by true and false.")
        if not -count <= operator.index(index) < count:
            raise IndexError(f"There is no object {index}: this result has {count}.")
        return operator.index(index) % count

    def _instance(self, position: int) -> Instance:
        if self.instances is not None:
            return self.instances[position]
        x0, y0, x1, y1 = self.objects[position].box
        mask = arrays.to_host(self.object_mask(position))
        return Instance(self.objects[position], mask[y0:y1, x0:x1].copy())

    def _panels(self) -> list[Panel]:
        count = len(self.objects)
        title = {0: "no objects", 1: "1 object"}.get(count, f"{count} objects")
        return [
            Panel("image", self._host_image),
            Panel("map", self._host_map()),
            Panel(title, self._host_image, self.objects),
        ]

    def _host_cutout(self, threshold: float | None) -> Pixels:
        if threshold is None and self._mask_rule.is_matte:
            matte = masks.levels(self._host_map())
            return mattes.matte_cutout(crops.host_output(self._input), matte)
        cut = mattes.soft_cutout if threshold is None else mattes.hard_cutout
        return cut(crops.host_output(self._input), arrays.to_host(self.mask(threshold)))

    @cached_property
    def _host_image(self) -> Pixels:
        return arrays.to_uint8(arrays.to_host(self._input.pixels))

    @property
    def _size(self) -> tuple[int, int]:
        return self.sample.size

    @property
    def _input(self) -> Sample:
        """The sample. For a failed input, this and `_map` raise its error."""
        if self.error is not None:
            raise self.error
        return self.sample

    @property
    def _map(self) -> Kind:
        if self.error is not None:
            raise self.error
        return self.map

    def _host_map(self) -> NDArray[Any]:
        """This is not cached, so that a caller's edits to `map` show in later pictures."""
        return arrays.to_host(self._map)

    def _like_input(self, array: Any) -> Kind:
        return cast(Kind, arrays.like(array, self.sample.template))


def results_of(
    samples: Sequence[Sample],
    method: Method,
    backend: Backend,
    maps: str | None = "float32",
    planes: Mapping[str, Images] | None = None,
) -> list[Result[Any]]:
    """Analyse one batch on this thread. A sample that fails gets a result with `error` set.

    `maps` is the maps' dtype, or None for objects without maps. `planes` are extra per-image inputs
    of the method, by name.
    """
    loaded = [sample for sample in samples if sample.error is None]
    answers = iter(analyse(loaded, method, backend, maps, planes))
    return [
        Result(sample) if sample.error else _result_from(sample, next(answers), backend)
        for sample in samples
    ]


def result_of(
    sample: Sample, method: Method, backend: Backend, planes: Mapping[str, Images] | None = None
) -> Result[Any]:
    """Analyse one sample, or raise its error."""
    [result] = results_of([sample], method, backend, planes=planes)
    if result.error is not None:
        raise result.error
    return result


def _result_from(sample: Sample, answer: Findings | Exception, backend: Backend) -> Result[Any]:
    if isinstance(answer, Exception):
        return Result(Sample(sample.source, error=name_error(answer, sample.source)))
    return Result(sample, answer, backend.name)
