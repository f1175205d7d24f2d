"""Find the salient object in images and video."""

from gpu_saliency.api import saliency
from gpu_saliency.blocks import manifold_ranking, slic
from gpu_saliency.detection import detect, detect_all
from gpu_saliency.errors import BackendError, ConvergenceError
from gpu_saliency.io.formats import ImageError
from gpu_saliency.methods import Fasa, Fusion, Gmr, Rbd
from gpu_saliency.objects import SalientObject
from gpu_saliency.plot import Explanation, compare, explain
from gpu_saliency.result import Result

__all__ = [
    "BackendError",
    "ConvergenceError",
    "Explanation",
    "Fasa",
    "Fusion",
    "Gmr",
    "ImageError",
    "Rbd",
    "Result",
    "SalientObject",
    "compare",
    "detect",
    "detect_all",
    "explain",
    "manifold_ranking",
    "saliency",
    "slic",
]
