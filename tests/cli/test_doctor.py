"""The doctor command, on this machine and on made-up ones."""

import importlib
import sys
import tomllib
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from gpu_saliency import BackendError, Semantic
from gpu_saliency.backends import get_backend
from gpu_saliency.cli import app
from gpu_saliency.methods.networks.extra import extra_to_install, require_package
from gpu_saliency.methods.networks.weights import Weights

doctor = importlib.import_module("gpu_saliency.cli.doctor")


@pytest.fixture(autouse=True)
def _no_setting(monkeypatch):
    monkeypatch.delenv("GPU_SALIENCY_BACKEND", raising=False)


@pytest.fixture(autouse=True)
def _no_remembered_extra():
    extra_to_install.cache_clear()
    yield
    extra_to_install.cache_clear()


def report():
    """Return the exit status, and each row's text by its name."""
    outcome = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    rows = [line.split(maxsplit=1) for line in outcome.stdout.splitlines() if line[0] == " "]
    return outcome.exit_code, dict(rows)


def pretend_installed(monkeypatch, *names):
    def version(name):
        if name not in names:
            raise metadata.PackageNotFoundError(name)
        return "1.2.3"

    monkeypatch.setattr(metadata, "version", version)


def pretend_backends(monkeypatch, gpus, working):
    def get(name):
        name = working[0] if name == "auto" else name
        if name not in working:
            raise BackendError(f"Cause of {name}.\nCure of {name}.")
        return SimpleNamespace(name=name, description=f"the {name}", on_gpu="cuda" in name)

    monkeypatch.setattr(doctor, "get_backend", get)
    monkeypatch.setattr(doctor, "gpu_count", lambda: gpus)
    monkeypatch.setattr(doctor, "gpu_is_present", lambda: gpus > 0)


def test_this_machine():
    outcome = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    assert outcome.exit_code == 0
    assert np.__version__ in outcome.stdout
    assert f"works: {get_backend('numpy').description}" in outcome.stdout
    assert f"takes {get_backend('auto').name}, because" in outcome.stdout


@pytest.mark.parametrize(
    ("gpus", "working", "choice"),
    [
        (2, ["cuda:0", "numpy"], "takes cuda:0, because the GPU ran a test kernel"),
        (1, ["numba", "numpy"], "takes numba, because the GPU cannot be used"),
        (0, ["numpy"], "takes numpy, because there is no NVIDIA GPU and numba is unavailable"),
    ],
)
def test_each_backends_state_and_the_reason_for_the_choice(monkeypatch, gpus, working, choice):
    pretend_backends(monkeypatch, gpus, working)
    status, rows = report()
    assert status == 0
    assert rows["auto"].startswith(choice)
    for name in [*([f"cuda:{n}" for n in range(gpus)] or ["cuda"]), "numba", "numpy"]:
        broken = f"unavailable: Cause of {name}. Cure of {name}."
        assert rows[name] == (f"works: the {name}" if name in working else broken)


def test_the_environment_variable_is_the_reason(monkeypatch):
    monkeypatch.setenv("GPU_SALIENCY_BACKEND", "numpy")
    assert report()[1]["auto"] == "takes numpy, because GPU_SALIENCY_BACKEND is 'numpy'"


@pytest.mark.parametrize("setting", ["gpu", "cuda:99"])
def test_a_setting_that_cannot_work_is_a_problem(monkeypatch, setting):
    monkeypatch.setenv("GPU_SALIENCY_BACKEND", setting)
    status, rows = report()
    assert status == 1
    assert rows["auto"].startswith(f"fails, because GPU_SALIENCY_BACKEND is {setting!r}.")


def test_extras(monkeypatch):
    pretend_backends(monkeypatch, 0, ["numpy"])
    pretend_installed(monkeypatch, "av", "fsspec", "cupy-cuda12x")
    status, rows = report()
    assert (status, rows["video"], rows["cuda12"]) == (0, "av 1.2.3", "cupy-cuda12x 1.2.3")
    assert 'pip install ".[remote]"' in rows["remote"]
    assert "pip install" not in rows["cuda13"]


@pytest.mark.parametrize(
    ("cupy", "extra"),
    [("", "semantic"), ("cupy-cuda12x", "semantic-cuda12"), ("cupy-cuda13x", "semantic-cuda13")],
)
def test_the_advised_pytorch_is_for_the_cuda_of_the_installed_cupy(monkeypatch, cupy, extra):
    pretend_backends(monkeypatch, 0, ["numpy"])
    pretend_installed(monkeypatch, cupy)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert f'pip install ".[{extra}]"' in report()[1]["semantic"]
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        require_package("torch")


def test_two_cupy_builds(monkeypatch):
    pretend_backends(monkeypatch, 0, ["numpy"])
    pretend_installed(monkeypatch, "cupy-cuda12x", "cupy-cuda13x")
    status, rows = report()
    assert status == 1
    assert "pip uninstall cupy-cuda12x cupy-cuda13x" in rows["cupy"]


def test_every_extra_of_the_package_is_listed(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    unlisted = {"test", "lint", "semantic-cuda12", "semantic-cuda13"}
    assert set(doctor._EXTRAS) == set(project["optional-dependencies"]) - unlisted


@pytest.mark.parametrize("folder", [None, "/cache/model"])
def test_the_model_is_reported_without_a_download_or_pytorch(monkeypatch, folder):
    pretend_backends(monkeypatch, 0, ["numpy"])
    pretend_installed(monkeypatch, "torch", "transformers")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(doctor.weights, "downloaded", lambda *_: folder and Weights(folder, ""))
    status, rows = report()
    state = f"is in {folder}" if folder else "will be downloaded on first use (88 MB)"
    assert (status, rows["DINOv2"]) == (0, f"{Semantic().spec().weights} {state}")
    assert rows["SAM2"].startswith("facebook/sam2.1-hiera-tiny@")
    assert rows["device"] == "the CPU, because there is no GPU"


def test_the_model_needs_its_extra(monkeypatch):
    pretend_backends(monkeypatch, 0, ["numpy"])
    pretend_installed(monkeypatch, "torch")
    assert report()[1]["model"].endswith("need the semantic extra")


@pytest.mark.parametrize(("usable", "words"), [(True, "the GPU, in half"), (False, "cannot use")])
def test_whether_pytorch_can_use_the_gpu(monkeypatch, usable, words):
    pretend_backends(monkeypatch, 1, ["cuda:0", "numpy"])
    pretend_installed(monkeypatch, "torch", "transformers")
    monkeypatch.setattr(doctor.runtime, "torch_runs_on", lambda device: usable)
    monkeypatch.setattr(doctor.weights, "downloaded", lambda *_: None)
    assert words in report()[1]["device"]
