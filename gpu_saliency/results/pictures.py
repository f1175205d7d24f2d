"""The part of a `Result` that makes mattes, cutouts and crops."""

from functools import cached_property

import numpy as np

from gpu_saliency.backends import get_backend
from gpu_saliency.core import arrays
from gpu_saliency.core.checks import checked_flag
from gpu_saliency.core.images import Images
from gpu_saliency.core.samples import Sample
from gpu_saliency.core.types import Kind
from gpu_saliency.results import crops, mattes
from gpu_saliency.results.drawing import Pixels
from gpu_saliency.results.findings import Findings


class Pictures(Findings[Kind]):
    """Findings, and the pictures that people take away from them."""

    def alpha(self) -> Kind:
        """Work out the subject's opacity: `mask`, with a soft edge that follows the image's.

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
        background: mattes.Color | None = None,
    ) -> Kind:
        """Keep the subject, and make the rest transparent black.

        The edge is as soft as `alpha` says, and the old ground's colour is taken out of it.

        Parameters
        ----------
        threshold : float in [0, 1], optional
            Cut along ``mask(threshold)`` instead, with a hard edge and no colour changed.
        trim : bool
            Cut off the transparent margins. An empty cutout keeps its size.
        background : str or (int, int, int), optional
            Lay the subject on a colour, such as ``"white"``, ``"#f4f1ea"`` or ``(0, 0, 0)``.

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
        cutout = self._host_cutout(threshold)
        if trim:
            cutout = mattes.trimmed(cutout)
        if background is not None:
            cutout = mattes.laid_on(cutout, background)
        return self._like_input(np.ascontiguousarray(_in_layout_of(self._input, cutout)))

    def crop_box(self, aspect: float = 1.0, *, margin: float | None = None) -> crops.Box:
        """Find the best window for a thumbnail: by default, the largest of its shape.

        It centres the subject, and keeps the top of one that is too tall.

        Parameters
        ----------
        aspect : float
            Width / height, such as ``16 / 9``.
        margin : float, optional
            Zoom to the subject, and leave this share of its size on each side, such as 0.1.

        Returns
        -------
        (x0, y0, x1, y1)
            Half-open, and always inside the image. It is centred if nothing is salient.

        Examples
        --------
        >>> x0, y0, x1, y1 = gs.detect(data.coffee()).crop_box(3 / 4)
        >>> x1 - x0, y1 - y0
        (300, 400)
        """
        mask = None if margin is None else self.mask()
        if not arrays.is_on_device(self._input.template):
            host_mask = None if mask is None else arrays.to_host(mask)
            return crops.crop_box(self._host_map(), aspect, margin, host_mask)
        backend = get_backend(self._backend)
        maps = Images([self._map] if mask is None else [self._map, mask]).within_reach(
            backend.device
        )
        with backend.working_on(maps):
            saliency_map, *masks = map(backend.adopt, maps)
            return crops.crop_box(saliency_map, aspect, margin, *masks)

    def crop(
        self, aspect: float = 1.0, *, size: int | None = None, margin: float | None = None
    ) -> Kind:
        """Return the pixels inside `crop_box`.

        Parameters
        ----------
        aspect, margin
            As for `crop_box`.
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
        box = self.crop_box(aspect, margin=margin)
        output_size = None if size is None else crops.output_size(aspect, size)
        window: Kind = window_of(self._input, box, output_size)
        return window

    def _host_cutout(self, threshold: float | None) -> Pixels:
        cut = mattes.soft_cutout if threshold is None else mattes.hard_cutout
        return cut(_host_output(self._input), arrays.to_host(self.mask(threshold)))

    @cached_property
    def _host_image(self) -> Pixels:
        return arrays.to_uint8(arrays.to_host(self._input.pixels))


def _host_output(sample: Sample) -> Pixels:
    return arrays.to_uint8(arrays.to_host(sample.output_pixels), keep_brightness=True)


def window_of(sample: Sample, box: crops.Box, size: crops.Size | None) -> arrays.UserArray:
    """Return a contiguous copy of a window, in the input's layout and kind and on its device."""
    x0, y0, x1, y1 = box
    if size is None:
        window = sample.output_pixels[y0:y1, x0:x1]
    else:  # The whole image decides how 16 bits become 8.
        window = crops.resized(_host_output(sample)[y0:y1, x0:x1], size)
    window = _in_layout_of(sample, window) if sample.has_channel_axis else window[..., 0]
    return arrays.like(arrays.copy(window, "C"), sample.template)


def _in_layout_of(sample: Sample, pixels: arrays.UserArray) -> arrays.UserArray:
    return pixels.swapaxes(0, 2).swapaxes(1, 2) if sample.channels_first else pixels
