"""One fixture that runs the same test on every backend, and the data that tests share."""

import functools
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpu_saliency import backends
from gpu_saliency.backends.cuda import CudaBackend
from tests.simulator import simulated_cupy

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

_OTHERS = ["numba", "simulator", *(["cuda"] if backends.gpu_count() else [])]


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the datasets in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def simulate(monkeypatch):
    """Make "cuda:N" mean a simulated GPU. Takes the simulator's options, and returns its CuPy."""

    def install(**options):
        cupy, real_open = simulated_cupy(**options), backends._open

        @functools.cache
        def open_simulated(name, process):
            if name.startswith("cuda:"):
                return CudaBackend(cupy, int(name.removeprefix("cuda:")))
            return real_open(name, process)

        monkeypatch.setattr(backends, "_open", open_simulated)
        monkeypatch.setattr(backends, "_fastest", functools.cache(backends._fastest.__wrapped__))
        return cupy

    return install


def _backend_name(request):
    if request.param == "numba" and not os.environ.get("CI"):
        pytest.importorskip("numba")
    if request.param == "simulator":
        checked = request.node.get_closest_marker("unchecked") is None
        request.getfixturevalue("simulate")(checked=checked, seed=2)
        return "cuda"
    return request.param


@pytest.fixture(params=["numpy", *_OTHERS])
def backend(request):
    """The name of each backend in turn, the simulator and any real GPU included."""
    return _backend_name(request)


@pytest.fixture(params=_OTHERS)
def other_backend(request):
    """As `backend`, for tests that compare with NumPy."""
    return _backend_name(request)


@pytest.fixture(params=_OTHERS[1:])
def gpu(request):
    """The simulated CUDA backend, and the real one if there is a GPU."""
    return backends.get_backend(_backend_name(request))
