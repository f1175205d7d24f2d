"""The public functions, which gpu_saliency/__init__.py exports."""
