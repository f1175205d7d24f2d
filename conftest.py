"""How the examples in the docstrings are run, and what they share with the tests."""

import doctest
import os

import numpy as np
import pytest
from skimage import data

import gpu_saliency as gs
from gpu_saliency.core.extras import MissingExtraError
from tests.network import use_stand_ins

# These import PyTorch.
collect_ignore = [
    f"gpu_saliency/methods/{name}.py"
    for name in ("networks/pretrained", "semantic/dinov2", "precise/sam2", "precise/sam2_video")
]
collect_ignore.append("gpu_saliency/io/storage/web_client.py")  # It needs the remote extra.


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(np=np, gs=gs, data=data)


@pytest.fixture(autouse=True)
def _stand_in_network(request, monkeypatch):
    """Spare all but the tests marked `pytorch` the need for PyTorch and a model."""
    if request.node.get_closest_marker("pytorch") is None:
        use_stand_ins(monkeypatch.setattr)
    elif not os.environ.get("CI"):
        pytest.importorskip("torch")
        pytest.importorskip("transformers")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip an example that needs a missing extra, except in CI, which has them all."""
    try:
        return (yield)
    except doctest.UnexpectedException as failure:
        error = failure.exc_info[1]
        if isinstance(error, MissingExtraError) and not os.environ.get("CI"):
            pytest.skip(str(error))
        raise
