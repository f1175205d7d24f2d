"""How this backend's functions are compiled and cached.

A kernel is compiled once for each set of argument types, so its caller passes contiguous arrays of
fixed types, and scalars as `int` or `float`. Kernels allocate nothing: without Numba's reference
counting they compile sooner, and a slice costs no atomic operation.
"""

import contextlib
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.typing import DTypeLike

from gpu_saliency.backends.tables import Batch
from gpu_saliency.core.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])

_CACHE_LINE = 64  # bytes

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

# Sums may be reordered so that they vectorise. The flags that assume away NaN stay off.
_OPTIONS = {
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def _fingerprint() -> str:
    """Digest all that ends up in compiled code. Numba itself watches only a function's own file."""
    backends = Path(__file__).parent.parent
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for pattern in ("*.py", "numpy/*.py", "numba/*.py"):
        for source in sorted(backends.glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


_FINGERPRINT = _fingerprint()


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base method first initialises Numba's whole compiler, which dominates start-up time.
        try:
            return self._load_overload(signature, context)
        except Exception:  # Unpickling what a crash or a full disk left can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next process a compile
            super().save_overload(signature, compiled)


def cache_is_empty() -> bool:
    """Say whether the cache on disk holds nothing of this version of the code."""
    try:
        folder = Path(_Cache(cache_is_empty).cache_path)
    except RuntimeError:  # Numba raises this where no folder is writable.
        return True
    return not any(folder.glob(f"*_{_FINGERPRINT}*"))


def _cached(function: F, nogil: bool, **options: object) -> F:
    function.__qualname__ += f"_{_FINGERPRINT}"  # which names the cache's files
    dispatcher = numba.njit(nogil=nogil, **_OPTIONS | options)(function)
    with contextlib.suppress(RuntimeError):  # raised where no folder is writable
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def kernel(function: F) -> F:
    """Compile a function on its first call from Python, to run without the GIL."""
    return _cached(function, nogil=True)


def exact_kernel(function: F) -> F:
    """Compile a kernel that rounds alike for all argument types. `inlined` helpers may not."""
    return _cached(function, nogil=True, fastmath=False)


def brief_kernel(function: F) -> F:
    """Compile a function that keeps the GIL, because releasing it would cost more than the call."""
    return _cached(function, nogil=False)


def inlined(function: F) -> F:
    """Compile a function into the kernels that call it."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an empty array that starts a cache line. A vector across two takes twice as long."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, _to_next_line(room))


@brief_kernel
def _to_next_line(room: Array) -> int:
    return int(-np.intp(room.ctypes.data) % _CACHE_LINE)  # In Python, this takes a microsecond.


def floats(table: Array) -> Array:
    return np.ascontiguousarray(table, np.float32)


def rows_of(batch: Batch, index: int) -> Array:
    return as_rows(batch.image(index))


def as_rows(image: Array) -> Array:
    """Return RGB pixels as (H, 3 W) bytes: read-only, as a caller's own pixels may be."""
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    rows.setflags(write=False)
    return rows
