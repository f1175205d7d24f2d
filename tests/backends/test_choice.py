"""Which backend a call gets, and what it is told when it cannot have one."""

import functools
import os
import subprocess
import sys
import types

import pytest

from gpu_saliency import BackendError, backends
from gpu_saliency.backends import driver, get_backend
from tests.simulator import simulated_cupy


@pytest.fixture
def machine(monkeypatch):
    """Stand in for the driver and CuPy: takes cuInit's answer, and a CuPy or None."""

    def install(init, cupy=None, version=13_000):
        def answering(number):
            def answer(reference):
                reference._obj.value = number
                return 0

            return answer

        library = types.SimpleNamespace(
            cuInit=lambda flags: init,
            cuDeviceGetCount=answering(2),
            cuDriverGetVersion=answering(version),
        )
        monkeypatch.setattr(driver, "_library", lambda: None if init is None else library)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.delenv("GPU_SALIENCY_BACKEND", raising=False)
        for name in ("_open", "_fastest", "_fastest_on_host"):
            monkeypatch.setattr(
                backends, name, functools.cache(getattr(backends, name).__wrapped__)
            )

    return install


@pytest.mark.parametrize(("init", "words"), [(None, "no NVIDIA driver"), (100, "sees 0 GPUs")])
def test_without_a_gpu_auto_is_quiet_and_cuda_refuses(machine, init, words):
    machine(init)
    assert not get_backend().on_gpu
    with pytest.raises(BackendError, match=words):
        get_backend("cuda")


def test_auto_takes_a_gpu_that_has_run_a_kernel(machine):
    cupy = simulated_cupy()
    machine(0, cupy)
    assert get_backend().name == "cuda:0"
    assert cupy.launches == ["probe"]
    assert get_backend("cuda:1").name == "cuda:1"
    with pytest.raises(BackendError, match=r"sees 2 GPUs.*CUDA_VISIBLE_DEVICES"):
        get_backend("cuda:2")


def test_a_cupy_that_fails_to_import_in_any_way_is_a_backend_error(machine, tmp_path, monkeypatch):
    """CuPy for CUDA 12 raises this beside the bindings of CUDA 13, which PyTorch may bring."""
    machine(0, version=12_080)
    (tmp_path / "cupy.py").write_text("raise TypeError('cudaMemAdvise has wrong signature')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")
    with pytest.raises(BackendError, match=r"wrong signature.*cuda12.*PyTorch"):
        get_backend("cuda")


def without_compiler(source):
    raise RuntimeError("libnvrtc.so.13: cannot open shared object file")


@pytest.mark.parametrize(
    ("init", "edit", "version", "words"),
    [
        (0, None, 12_080, r"CuPy does not load.*\[cuda12\]"),
        (0, without_compiler, 13_000, r"libnvrtc.*\[cuda13\]"),
        (0, lambda source: source.replace("*total = sum", "*total = 1"), 13_000, "wrong answer"),
        (3, None, 13_000, "forked.*spawn"),
        (803, None, 13_000, "error 803.*nvidia-smi"),
    ],
)
def test_an_unusable_gpu_warns_once_with_the_same_words(machine, init, edit, version, words):
    machine(init, edit and simulated_cupy(edit=edit), version)
    with pytest.raises(BackendError, match=words):
        get_backend("cuda")
    with pytest.warns(RuntimeWarning, match=words):
        assert not get_backend().on_gpu
    assert not get_backend().on_gpu


def test_a_forked_child_does_not_get_its_parents_gpu(machine, monkeypatch):
    machine(0, simulated_cupy())
    get_backend("cuda")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    monkeypatch.setattr(driver._library(), "cuInit", lambda flags: 3)
    with pytest.raises(BackendError, match="spawn"):
        get_backend("cuda")


def test_the_environment_steers_auto_alone(machine, monkeypatch):
    machine(0, simulated_cupy())
    monkeypatch.setenv("GPU_SALIENCY_BACKEND", "numpy")
    assert (get_backend().name, get_backend("cuda").name) == ("numpy", "cuda:0")
    monkeypatch.setenv("GPU_SALIENCY_BACKEND", "nmupy")
    with pytest.raises(ValueError, match=r"'nmupy'.*GPU_SALIENCY_BACKEND"):
        get_backend()


def test_without_numba_auto_is_numpy_and_numba_names_its_extra(machine, monkeypatch):
    machine(None)
    monkeypatch.setitem(sys.modules, "gpu_saliency.backends.numba", None)
    assert get_backend().name == "numpy"
    with pytest.raises(BackendError, match=r"\[numba\]"):
        get_backend("numba")


def test_importing_loads_nothing_heavy():
    heavy = "cupy", "numba", "scipy", "skimage", "torch", "matplotlib", "av", "dask", "fsspec"
    code = f"import sys, gpu_saliency.cli; print(set({heavy}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
