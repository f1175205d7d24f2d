"""The `semantic` method, and the code that downloads, loads and runs its pretrained network."""

from gpu_saliency.methods.semantic.method import Semantic

__all__ = ["Semantic"]
