"""The `semantic` method."""

from gpu_saliency.methods.semantic.method import Semantic

__all__ = ["Semantic"]
