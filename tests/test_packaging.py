"""The package works outside the checkout, installed from a wheel or from a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("hatchling")

CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-index")


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    junk = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "gpu_saliency", source / "gpu_saliency", ignore=junk)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    return source


def assert_works_when_installed(requirement, tmp_path):
    site = tmp_path / "site"
    pip("install", "--target", site, requirement)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    run(site / "bin/gpu-saliency", "demo", "-o", "demo", "--backend", "numpy", **elsewhere)
    assert len(list((tmp_path / "demo").glob("*.png"))) >= 4
    code = (
        "import gpu_saliency.backends.cuda.launcher as l; print(l.__file__, l.read_source('paint'))"
    )
    printed = run(sys.executable, "-c", code, **elsewhere)
    assert printed.startswith(str(site))
    assert "struct Candidates" in printed


def test_from_a_wheel(source, tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    kernels = {path.relative_to(source).as_posix() for path in source.rglob("*.cu*")}
    with zipfile.ZipFile(wheel) as archive:
        assert kernels and kernels <= set(archive.namelist())  # noqa: PT018
    assert_works_when_installed(wheel, tmp_path)


def test_from_a_git_url(source, tmp_path):
    if shutil.which("git") is None:
        pytest.skip("needs git")
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *identity, *command, cwd=source)
    assert_works_when_installed(f"git+{source.as_uri()}", tmp_path)
