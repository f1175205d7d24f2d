"""What the examples in the docstrings may use without importing it."""

import numpy as np
import pytest
from skimage import data

import gpu_saliency as gs


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(np=np, gs=gs, data=data)
