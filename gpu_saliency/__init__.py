"""Find the salient object in images and video."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from gpu_saliency.api.blocks import manifold_ranking, refine, slic
from gpu_saliency.api.comparison import compare
from gpu_saliency.api.detection import detect, detect_all
from gpu_saliency.api.explanation import Explanation, explain
from gpu_saliency.api.maps import saliency
from gpu_saliency.api.reading import read_results
from gpu_saliency.api.sampling import sample_crops, sample_points
from gpu_saliency.api.thumbnails import thumbnail
from gpu_saliency.core.errors import BackendError, ConvergenceError, MethodError, ModelError
from gpu_saliency.core.objects import SalientObject
from gpu_saliency.io.formats import ImageError
from gpu_saliency.io.manifest import read_manifest
from gpu_saliency.io.video import VideoError
from gpu_saliency.methods import Ensemble, Fasa, Fusion, Gmr, Precise, Rbd, Semantic
from gpu_saliency.methods.scene import Scene, SuperpixelMethod
from gpu_saliency.results.result import Result
from gpu_saliency.video.calls import detect_video, reframe
from gpu_saliency.video.frames import FrameResult

__version__ = "0.4.0"
__all__ = [
    "BackendError",
    "ConvergenceError",
    "Ensemble",
    "Explanation",
    "Fasa",
    "FrameResult",
    "Fusion",
    "Gmr",
    "ImageError",
    "MethodError",
    "ModelError",
    "Precise",
    "Rbd",
    "Result",
    "SalientObject",
    "Scene",
    "Semantic",
    "SuperpixelMethod",
    "VideoError",
    "compare",
    "detect",
    "detect_all",
    "detect_video",
    "explain",
    "manifold_ranking",
    "read_manifest",
    "read_results",
    "refine",
    "reframe",
    "saliency",
    "sample_crops",
    "sample_points",
    "slic",
    "thumbnail",
]


if TYPE_CHECKING:  # A checker that saw __getattr__ would accept any name.
    from gpu_saliency import metrics as metrics
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "metrics":  # It needs SciPy, which is slow to import.
            return importlib.import_module("gpu_saliency.metrics")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
