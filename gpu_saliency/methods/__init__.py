"""The methods, and the table of their names."""

from gpu_saliency.methods.base import Method
from gpu_saliency.methods.ensemble import Ensemble
from gpu_saliency.methods.fasa import FASA_PAPER, Fasa
from gpu_saliency.methods.fusion import FUSION_PAPER, Fusion
from gpu_saliency.methods.gmr import Gmr
from gpu_saliency.methods.rbd import Rbd

__all__ = ["METHODS", "Ensemble", "Fasa", "Fusion", "Gmr", "Method", "Rbd", "get_method"]

METHODS: dict[str, Method] = {
    "fusion": Fusion(),
    "fasa": Fasa(),
    "ensemble": Ensemble(),
    "gmr": Gmr(),
    "rbd": Rbd(),
    "fusion-paper": FUSION_PAPER,
    "fasa-paper": FASA_PAPER,
}


def get_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    choices = f"Use one of {', '.join(METHODS)}, or parameters such as Fusion(superpixels=500)."
    if not isinstance(method, str):
        raise TypeError(f"{method!r} is not a method. {choices}")
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. {choices}")
    return METHODS[method]
