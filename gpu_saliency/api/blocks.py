"""The building blocks that are useful alone: superpixels, ranking from seeds, and refining."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.api.maps import compute_maps
from gpu_saliency.core.arrays import BAD_VALUES, FLOAT_SLACK, MAX_SIDE, UserArray
from gpu_saliency.core.images import Images
from gpu_saliency.core.types import AnyArray, AnyImage, ArrayOptions, ArrayT, HostImage
from gpu_saliency.engine.execution import Want
from gpu_saliency.engine.loading import ReadOptions, is_one_file, load_one
from gpu_saliency.methods.blocks import SeededRanking, Slic
from gpu_saliency.methods.given import as_floats, as_stretched_map, finite_range
from gpu_saliency.methods.refinement import Refinement

_Arrays = AnyArray | Sequence[AnyArray]


class _SlicOptions(ArrayOptions, total=False):
    compactness: float
    iterations: int


class _RankingOptions(ArrayOptions, total=False):
    features: _Arrays | None
    superpixels: int
    compactness: float
    alpha: float


class _RefineOptions(ArrayOptions, total=False):
    superpixels: int


@overload
def slic(
    images: NDArray[Any], superpixels: int = ..., **options: Unpack[_SlicOptions]
) -> NDArray[np.int32]: ...
@overload
def slic(images: ArrayT, superpixels: int = ..., **options: Unpack[_SlicOptions]) -> ArrayT: ...
@overload
def slic(
    images: Sequence[NDArray[Any]], superpixels: int = ..., **options: Unpack[_SlicOptions]
) -> list[NDArray[np.int32]]: ...
@overload
def slic(
    images: Sequence[ArrayT], superpixels: int = ..., **options: Unpack[_SlicOptions]
) -> list[ArrayT]: ...
def slic(
    images: _Arrays,
    superpixels: int = 300,
    *,
    compactness: float = 25.0,
    iterations: int = 5,
    backend: str = "auto",
    channel_axis: int = -1,
) -> object:
    """Segment images into SLIC superpixels.

    The cluster centres are fitted on a smaller copy, with about 64 pixels per superpixel. Each
    full-size pixel is then assigned to the nearest centre.

    Parameters
    ----------
    images, backend, channel_axis
        As for `saliency`.
    superpixels : int
        The most superpixels in an image, up to 2,048.
    compactness : float
        The Lab distance that counts as much as one superpixel's width. Higher is squarer.
    iterations : int
        The number of k-means iterations.

    Returns
    -------
    array or list of arrays
        int32 labels below `superpixels`, with the shape and device of `saliency`'s maps. Some
        labels may be unused, and a superpixel need not be connected.

    References
    ----------
    R. Achanta et al., "SLIC Superpixels Compared to State-of-the-Art Superpixel Methods", 2012.

    Examples
    --------
    >>> labels = gs.slic(data.coffee(), 150)
    >>> labels.shape, int(labels.max())
    ((400, 600), 149)
    """
    method = Slic(superpixels=superpixels, compactness=compactness, slic_iterations=iterations)
    want = Want("int32", alpha=False)
    return compute_maps(images, Images.checked(images, channel_axis), method, backend, want)


@overload
def manifold_ranking(
    images: NDArray[Any], seeds: _Arrays, **options: Unpack[_RankingOptions]
) -> NDArray[np.float32]: ...
@overload
def manifold_ranking(
    images: ArrayT, seeds: _Arrays, **options: Unpack[_RankingOptions]
) -> ArrayT: ...
@overload
def manifold_ranking(
    images: Sequence[NDArray[Any]], seeds: _Arrays, **options: Unpack[_RankingOptions]
) -> list[NDArray[np.float32]]: ...
@overload
def manifold_ranking(
    images: Sequence[ArrayT], seeds: _Arrays, **options: Unpack[_RankingOptions]
) -> list[ArrayT]: ...
def manifold_ranking(
    images: _Arrays,
    seeds: _Arrays,
    *,
    features: _Arrays | None = None,
    superpixels: int = 300,
    compactness: float = 25.0,
    alpha: float = 0.99,
    backend: str = "auto",
    channel_axis: int = -1,
) -> object:
    """Spread seeds over each image's graph of superpixels, and rank every pixel by relevance.

    Parameters
    ----------
    images, backend, channel_axis
        As for `saliency`.
    seeds : array or list of arrays
        One (H, W) plane for each image: (H, W), (N, H, W) or a list. Bool, uint8, uint16 or floats
        in [0, 1], rounded to 8 bits; 0 is no seed. One pixel, a scribble or a rough mask will do.
    features : array or list of arrays, optional
        One (h, w, C) grid for each image, of any size, depth and range, such as a network's patch
        features. Edges between superpixels are then weighted by features, and not by colour.
    superpixels, compactness
        As for `slic`.
    alpha : float
        How far a seed's rank spreads, from 0 to 0.999.

    Returns
    -------
    array or list of arrays
        float32 ranks stretched to [0, 1], with the shape and device of `saliency`'s maps. An image
        with no seed gives zeros.

    Examples
    --------
    >>> image = np.zeros((120, 160, 3), np.uint8)
    >>> image[30:90, 20:60], image[30:90, 100:140] = (255, 0, 0), (0, 0, 255)
    >>> seeds = np.zeros((120, 160), bool)
    >>> seeds[60, 25:55] = True
    >>> ranks = gs.manifold_ranking(image, seeds)
    >>> bool(ranks[40, 40] > 0.5 > ranks[40, 120])
    True
    """
    method = SeededRanking(superpixels=superpixels, compactness=compactness, alpha=alpha)
    checked = Images.checked(images, channel_axis)
    checked = checked.with_planes(seeds=_seed_planes(seeds, checked))
    if features is not None:
        grids = _per_image_arrays(images, features, "features", _as_feature_grid)
        checked = checked.with_planes(features=grids)
    return compute_maps(images, checked, method, backend, Want(alpha=False))


@overload
def refine(
    images: HostImage, saliency_map: object, **options: Unpack[_RefineOptions]
) -> NDArray[np.float32]: ...
@overload
def refine(images: ArrayT, saliency_map: object, **options: Unpack[_RefineOptions]) -> ArrayT: ...
@overload
def refine(
    images: Sequence[NDArray[Any]], saliency_map: object, **options: Unpack[_RefineOptions]
) -> list[NDArray[np.float32]]: ...
@overload
def refine(
    images: Sequence[ArrayT], saliency_map: object, **options: Unpack[_RefineOptions]
) -> list[ArrayT]: ...
def refine(
    images: AnyImage | Sequence[AnyArray],
    saliency_map: object,
    *,
    superpixels: int = 1200,
    backend: str = "auto",
    channel_axis: int = -1,
) -> object:
    """Fit a coarse map, such as a network's, to the image's edges.

    Parameters
    ----------
    images, backend, channel_axis
        As for `saliency`, or one image file.
    saliency_map : array or list of arrays
        One (h, w) map for each image, of any size and range. The outline is taken to lie halfway
        between its minimum and its maximum.
    superpixels : int
        More of them follow finer detail, up to 2,048.

    Returns
    -------
    array or list of arrays
        float32 in [0, 1] and nearly binary, with the shape and device of `saliency`'s maps.

    Examples
    --------
    >>> image = np.zeros((120, 160, 3), np.uint8)
    >>> image[25:85, 45:125] = 255, 0, 0
    >>> coarse = image[..., 0].reshape(6, 20, 8, 20).mean(axis=(1, 3))
    >>> bool(np.mean((gs.refine(image, coarse) > 0.5) == (image[..., 0] > 0)) > 0.995)
    True
    """
    method = Refinement(superpixels=superpixels)
    if is_one_file(images):
        images, channel_axis = load_one(images, ReadOptions()).pixels, -1
    checked = Images.checked(images, channel_axis)
    maps = _per_image_arrays(images, saliency_map, "saliency_map", as_stretched_map)
    return compute_maps(images, checked.with_planes(map=maps), method, backend, Want())


def _per_image_arrays(
    images: Any, given: Any, name: str, check: Callable[[Any], UserArray]
) -> Images:
    """Check the argument `name`, which holds an array for each image, with `check` for each."""
    is_one = getattr(images, "ndim", 0) in (2, 3)
    try:
        if not is_one and len(given) != len(images):
            raise ValueError(f"there are {len(given)} for {len(images)} images.")
        planes = [check(plane) for plane in ([given] if is_one else given)]
        if len({plane.shape[2] for plane in planes}) > 1:
            raise ValueError("all must have the same depth.")
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    return Images(planes)


def _as_feature_grid(given: Any) -> UserArray:
    shape = tuple(np.shape(given))
    if len(shape) != 3 or not (min(shape) >= 1 and max(shape) <= MAX_SIDE):
        raise ValueError(f"a grid has shape (h, w, C), each 1 to {MAX_SIDE:,}, not {shape}.")
    grid = as_floats(given if hasattr(given, "dtype") else np.asarray(given))
    low, high = finite_range(grid, "a grid")
    return (grid - low) / (high - low or 1)  # In [0, 1], squared distances cannot overflow.


def _seed_planes(seeds: Any, images: Images) -> Images:
    try:
        planes = Images.checked(seeds[..., None] if getattr(seeds, "ndim", 0) == 3 else seeds)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seeds: {error}") from None
    channels = {block.shape[-1] for block in planes.blocks}
    if channels - {1} or not np.array_equal(planes.sizes, images.sizes):
        raise ValueError("seeds must hold one (H, W) plane for each image, of that image's size.")
    for block in planes.blocks:
        is_float = "float" in str(block.dtype) and len(block) > 0
        if is_float and not (block.min() >= -FLOAT_SLACK and block.max() <= 1 + FLOAT_SLACK):
            raise ValueError(f"seeds: {BAD_VALUES}.")
    return planes
