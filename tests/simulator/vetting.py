"""Asks the real CuPy, which imports without a driver, whether it has a name or takes a call."""

import functools
import inspect
import os
import re
import warnings

_UFUNC_KEYWORDS = {"out", "dtype", "casting"}


@functools.cache
def real_cupy():
    """CuPy, or None where it is not installed. CI must have it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the CUDA libraries that it does not find
            import cupy
    except ImportError:
        if os.environ.get("CI") == "true":
            raise
        return None
    return cupy


def vet_name(path):
    """The real object at a dotted path below `cupy`. Raises AttributeError if there is none."""
    cupy = real_cupy()
    return cupy and functools.reduce(getattr, path.split("."), cupy)


@functools.cache
def vet_call(path, positional_count, keywords):
    """Raises TypeError if the real function would refuse these arguments."""
    real = vet_name(path)
    if real is None:
        return
    if isinstance(real, real_cupy().ufunc):
        known = _UFUNC_KEYWORDS
    else:
        try:
            signature = inspect.signature(real)
        except ValueError:
            # Cython puts the signature in the first line of the docstring.
            known = set(re.findall(r"(\w+)\s*[=,)]", (real.__doc__ or "").partition("\n")[0]))
        else:
            signature.bind(*[None] * positional_count, **dict.fromkeys(keywords))
            return
    if unknown := set(keywords) - known:
        raise TypeError(f"cupy.{path} takes no keyword {sorted(unknown)[0]!r}")
