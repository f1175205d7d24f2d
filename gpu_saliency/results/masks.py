"""Masks and objects of a finished saliency map, computed on the device that holds the map."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import Backend, get_backend, host_backend
from gpu_saliency.backends.numpy.objects import levels
from gpu_saliency.backends.objects import Maps, MaskRule, read_components
from gpu_saliency.core import arrays
from gpu_saliency.core.arrays import UserArray
from gpu_saliency.core.images import Images
from gpu_saliency.core.objects import Component, SalientObject, as_objects

__all__ = ["levels", "mask", "object_mask", "objects_in", "rounded_to_levels"]

_DEFAULT_RULE = MaskRule()


def mask(
    saliency_map: UserArray,
    threshold: float | None = None,
    backend: str = "auto",
    rule: MaskRule = _DEFAULT_RULE,
) -> UserArray:
    """Threshold a map, as `Result.mask` describes. `backend` names the one that made the map.

    Examples
    --------
    >>> mask(np.array([[0, 20, 200, 255]], np.uint8))
    array([[False, False,  True,  True]])
    """
    _check_threshold(threshold)
    with _on_backend(saliency_map, backend) as (chosen, maps):
        if threshold is None:
            flat = chosen.draw_masks(maps, rule, None)
        else:
            flat = _apply_threshold(maps.values, threshold)
        return arrays.like(maps.planes(flat)[0], saliency_map)


def rounded_to_levels(saliency_map: NDArray[Any]) -> NDArray[np.float32]:
    """Return a map's levels over 255, which are the same whether it is uint8 or float32."""
    values: NDArray[np.float32] = np.divide(levels(saliency_map), 255, dtype=np.float32)
    return values


def objects_in(saliency_map: UserArray, backend: str, rule: MaskRule) -> tuple[SalientObject, ...]:
    with _on_backend(saliency_map, backend) as (chosen, maps):
        return as_objects(_components(chosen, maps, rule))


def object_mask(
    saliency_map: UserArray, found: SalientObject, backend: str, rule: MaskRule
) -> UserArray:
    """Return the mask of the connected components that make up an object.

    An object may match no components, as after an edit to the map. It then gets all of the mask
    that lies inside its box.
    """
    with _on_backend(saliency_map, backend) as (chosen, maps):
        ranks = {(one.area, *one.box): one.ranks for one in _components(chosen, maps, rule)}
        [marked] = maps.planes(chosen.draw_masks(maps, rule, ranks.get((found.area, *found.box))))
        x0, y0, x1, y1 = found.box
        marked[:y0] = marked[y1:] = marked[:, :x0] = marked[:, x1:] = False
        return arrays.like(marked, saliency_map)


def _components(backend: Backend, maps: Maps, rule: MaskRule) -> list[Component]:
    [records] = arrays.to_host(backend.find_components(maps, rule).records)
    return rule.group(read_components(records))


@contextmanager
def _on_backend(saliency_map: UserArray, name: str) -> Iterator[tuple[Backend, Maps]]:
    """Yield a backend on the map's device, and the map as that backend's batch of one.

    `name` is only a preference, since a caller may have replaced the map by one on another device.
    """
    device = arrays.device_index(saliency_map)
    if device is not None and name.startswith("cuda"):
        backend = get_backend(f"cuda:{device}")
    else:
        backend = host_backend(name)
    with backend.working_on(Images([saliency_map[:, :, None]])):
        plane = backend.adopt(saliency_map)
        dtype = np.uint8 if plane.dtype == np.uint8 else np.float32
        layout = np.array([[0, plane.shape[1], plane.shape[0]]], np.int64)
        values = backend.xp.ascontiguousarray(plane, dtype).reshape(-1)
        yield backend, Maps(values, backend.adopt(layout), layout)


def _check_threshold(threshold: object) -> None:
    if threshold is None:
        return
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real):
        raise TypeError(f"threshold is a number in [0, 1], or None, not {threshold!r}.")
    if not 0 <= float(threshold) <= 1:
        raise ValueError(
            f"threshold must be in [0, 1], not {threshold}. Divide a 0-255 level by 255."
        )


def _apply_threshold(values: UserArray, threshold: float) -> UserArray:
    if threshold == 0:
        return values > 0
    if values.dtype == np.uint8:
        # The tolerance lets the value k pass a threshold of k / 255, however that was rounded.
        return values >= max(1, int(np.ceil(threshold * 255 - 1e-4)))
    return values >= np.float32(threshold)
