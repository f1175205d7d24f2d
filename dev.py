#!/usr/bin/env python3
"""Set up .venv in this checkout, and run something in it.

demo [OPTIONS]   maps, cutouts and crops of scikit-image's photos, on a sheet in demo/
test [OPTIONS]   the test suite; options go to pytest
lint             ruff, mypy and the layers of imports
"""

import os
import runpy
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent
ENVIRONMENT = CHECKOUT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str) -> None:
    if status := subprocess.call([PYTHON, "-m", *arguments], cwd=CHECKOUT):
        sys.exit(status)


def install(*requirements: str) -> None:
    print("Installing", *(name for name in requirements if name[0] != "-"), flush=True)
    command = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check", *requirements]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as pip:
        for line in pip.stdout:  # Hide pip's many "Requirement already satisfied" lines.
            if line.startswith(("Collecting", "Installing", "Successfully")):
                print(" ", line.partition(" (")[0].strip()[:100], flush=True)
    if pip.returncode:
        sys.exit(pip.returncode)


def set_up(extra: str) -> bool:
    """Install the checkout with an extra, and CuPy if there is an NVIDIA driver.

    Return whether CuPy is installed.
    """
    if not PYTHON.exists():
        print(f"Making {ENVIRONMENT.name}", flush=True)
        venv.create(ENVIRONMENT, with_pip=True)
    # The two builds of CuPy overwrite each other, so keep one that is already installed.
    has_cupy = any(ENVIRONMENT.glob("[Ll]ib/**/site-packages/cupy/__init__.py"))
    driver = runpy.run_path(str(CHECKOUT / "gpu_saliency/backends/driver.py"))["driver_version"]()
    if driver and not has_cupy:
        extra += ",cuda13" if driver >= 13_000 else ",cuda12"
    install("--editable", f".[{extra}]")
    return bool(has_cupy or driver)


def demo(*options: str) -> None:
    set_up("numba")
    run("gpu_saliency", "demo", "-o", "demo", *options)


def test(*options: str) -> None:
    if not set_up("test"):
        install("cupy-cuda13x", "nvidia-cuda-nvrtc>=13,<14")  # to compile, with no GPU
    install("--no-deps", "pysodmetrics==1.6.2")  # It pins old versions that it does not need.
    run("pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal", *options)


def lint() -> None:
    set_up("test,lint")
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    if status := subprocess.call([PYTHON.with_name("lint-imports"), "--no-cache"], cwd=CHECKOUT):
        sys.exit(status)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gpu_saliency needs Python 3.11 or later.")
    task = {"demo": demo, "test": test, "lint": lint}.get("".join(sys.argv[1:2]))
    if task is None:
        sys.exit(__doc__)
    task(*sys.argv[2:])
