"""The methods, and the table of their names."""

from gpu_saliency.methods.base import Method
from gpu_saliency.methods.ensemble import Ensemble
from gpu_saliency.methods.fasa import FASA_PAPER, Fasa
from gpu_saliency.methods.functions import MapFunction, as_method, import_method
from gpu_saliency.methods.fusion import FUSION_PAPER, Fusion
from gpu_saliency.methods.gmr import Gmr
from gpu_saliency.methods.precise import Precise
from gpu_saliency.methods.rbd import Rbd
from gpu_saliency.methods.semantic import Semantic

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Ensemble",
    "Fasa",
    "Fusion",
    "Gmr",
    "Method",
    "MethodLike",
    "Precise",
    "Rbd",
    "Semantic",
    "get_method",
]

MethodLike = str | Method | MapFunction

DEFAULT_METHOD = "ensemble"
METHODS: dict[str, Method] = {
    "fusion": Fusion(),
    "fasa": Fasa(),
    "ensemble": Ensemble(),
    "semantic": Semantic(),
    "precise": Precise(),
    "gmr": Gmr(),
    "rbd": Rbd(),
    "fusion-paper": FUSION_PAPER,
    "fasa-paper": FASA_PAPER,
}


def get_method(method: MethodLike) -> Method:
    """Return the method for a name, a "module:name", a `Method` or its class, or a function."""
    if isinstance(method, str) and ":" in method:
        return import_method(method)
    found = METHODS.get(method) if isinstance(method, str) else as_method(method)
    if found is not None:
        return found
    choices = (
        f"Use one of {', '.join(METHODS)}, parameters such as Fusion(superpixels=500), "
        "or a function, which the command takes as module:name."
    )
    if isinstance(method, str):
        raise ValueError(f"Unknown method {method!r}. {choices}")
    raise TypeError(f"{method!r} is not a method. {choices}")
