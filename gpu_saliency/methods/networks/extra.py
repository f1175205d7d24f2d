"""The optional packages that a network needs, and the extra that installs them."""

import functools
from typing import Any

from gpu_saliency.core.extras import require


def require_package(name: str) -> Any:
    """Import PyTorch, transformers or the hub's client, or say which extra to install."""
    return require(name, extra_to_install())


@functools.cache
def extra_to_install() -> str:
    """Name the extra whose PyTorch is built for the same CUDA as the installed CuPy, if any.

    Plain `semantic` takes the newest PyTorch, whose dependencies break a CuPy for CUDA 12.
    """
    from importlib import metadata  # This import is slow, and most programs never need it.

    for cuda in ("cuda12", "cuda13"):
        try:
            metadata.version(f"cupy-{cuda}x")
        except metadata.PackageNotFoundError:
            continue
        return f"semantic-{cuda}"
    return "semantic"
