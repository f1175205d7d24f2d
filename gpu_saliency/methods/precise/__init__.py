"""The `precise` method, in which SAM 2.1 outlines what `semantic` or the user points out."""

from gpu_saliency.methods.precise.method import Precise

__all__ = ["Precise"]
