"""``saliency``: arrays of images in, arrays of maps out."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from gpu_saliency.backends import get_backend
from gpu_saliency.core.images import Images, in_form_of
from gpu_saliency.core.types import AnyArray, ArrayOptions, ArrayT
from gpu_saliency.engine.execution import Want, execute
from gpu_saliency.methods import DEFAULT_METHOD, Method, MethodLike, get_method

_Floats = Literal["float32"] | type[np.float32]
_Bytes = Literal["uint8"] | type[np.uint8]


# fmt: off
@overload
def saliency(images: NDArray[Any], method: MethodLike = ..., *, dtype: _Floats = ...,
             **options: Unpack[ArrayOptions]) -> NDArray[np.float32]: ...
@overload
def saliency(images: NDArray[Any], method: MethodLike = ..., *, dtype: _Bytes,
             **options: Unpack[ArrayOptions]) -> NDArray[np.uint8]: ...
@overload
def saliency(images: ArrayT, method: MethodLike = ..., *, dtype: object = ...,
             **options: Unpack[ArrayOptions]) -> ArrayT: ...
@overload
def saliency(images: Sequence[NDArray[Any]], method: MethodLike = ..., *, dtype: object = ...,
             **options: Unpack[ArrayOptions]) -> list[NDArray[Any]]: ...
@overload
def saliency(images: Sequence[ArrayT], method: MethodLike = ..., *, dtype: object = ...,
             **options: Unpack[ArrayOptions]) -> list[ArrayT]: ...
# fmt: on
def saliency(
    images: AnyArray | Sequence[AnyArray],
    method: MethodLike = DEFAULT_METHOD,
    *,
    backend: str = "auto",
    dtype: object = "float32",
    channel_axis: int = -1,
) -> object:
    """Compute saliency maps. This is the high-throughput call: give it many images at once.

    Parameters
    ----------
    images : array or list of arrays
        One image (H, W) or (H, W, C), a batch (N, H, W, C), or a list of images of any sizes, as
        NumPy, CuPy or PyTorch. C is 1 to 4: grey or RGB, with or without alpha. Values are uint8,
        uint16, bool, or floats in [0, 1].
    method : str, Method or function
        A name such as "ensemble", "fusion" or "fasa"; an object such as ``Fusion(alpha=0.9)``; or
        a function from an (H, W, 3) uint8 NumPy image to a map of any size.
    backend : str
        "auto", "cuda", "cuda:N", "numba" or "numpy".
    dtype : {"float32", "uint8"}
        Maps lie in [0, 1] or in 0-255.
    channel_axis : {-1, -3}
        Whether channels come last or first.

    Returns
    -------
    array or list of arrays
        (H, W), (N, H, W) or a list, in the input's array library and on its device.

    Raises
    ------
    BackendError
        If a named backend cannot run.
    ConvergenceError
        If the linear solver does not converge for an image.

    Examples
    --------
    >>> maps = gs.saliency([data.coffee(), data.camera()], "fasa", dtype="uint8")
    >>> [(found.shape, int(found.max())) for found in maps]
    [((400, 600), 255), ((512, 512), 255)]
    """
    chosen, want = get_method(method), Want(_dtype_name(dtype))
    return compute_maps(images, Images.checked(images, channel_axis), chosen, backend, want)


def compute_maps(given: object, images: Images, method: Method, backend: str, want: Want) -> object:
    """Run a method on `images`, the checked form of `given`, and raise the first image's error.

    The maps are one array, a batch or a list, to match `given`.
    """
    chosen = get_backend(backend, like=next(images.on_devices(), None))
    if len(images) == 0:
        return in_form_of(images.room_for_maps(str(want.maps)), given)
    outputs = execute(images, method, chosen, want)
    outputs.raise_first_error()
    return in_form_of(outputs.maps, given)


def _dtype_name(dtype: object) -> str:
    # A PyTorch dtype prints as "torch.uint8".
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in ("float32", "uint8"):
        raise ValueError(f"dtype must be float32 or uint8, not {dtype!r}.")
    return name
