"""``gpu-saliency doctor``: reports what is installed, which backends work, and any fixes."""

import os
import platform
import warnings

import typer

from gpu_saliency.backends import ENVIRONMENT_VARIABLE, get_backend, gpu_count
from gpu_saliency.backends.driver import gpu_is_present
from gpu_saliency.cli.terminal import SOME_FAILED, printable
from gpu_saliency.core.errors import BackendError, ModelError
from gpu_saliency.core.extras import MissingExtraError, install_hint
from gpu_saliency.methods.networks import runtime, weights
from gpu_saliency.methods.networks.extra import extra_to_install

Rows = list[tuple[str, str]]

_REQUIRED = ("numpy", "scipy", "scikit-image", "pillow", "typer", "rich")
_MODELS = {weights.DINOV2: 88, weights.SAM2: 156}  # megabytes
_EXTRAS = {
    "cuda12": ("cupy-cuda12x",),
    "cuda13": ("cupy-cuda13x",),
    "numba": ("numba",),
    "plot": ("matplotlib",),
    "video": ("av",),
    "dask": ("dask", "distributed"),
    "remote": ("fsspec", "s3fs"),
    "heic": ("pillow-heif",),
    "parquet": ("pyarrow",),
    "coco": ("pycocotools",),
    "semantic": ("torch", "transformers"),
}
# Plain "cupy" is a build from source or from conda.
_CUPY_BUILDS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")


def doctor() -> None:
    """Show what is installed, which backend auto takes and why, and how to fix the others."""
    _show("Versions", _versions())
    _show("Extras", _extras())
    _show("Backends", _backends())
    _show("The networks of semantic and precise", _network())
    problems = _cupy_conflicts()
    try:
        _show("Choice", [("auto", _choice())])
    except (BackendError, ValueError) as error:
        setting = os.environ.get(ENVIRONMENT_VARIABLE)
        problems.append(("auto", f"fails, because {ENVIRONMENT_VARIABLE} is {setting!r}. {error}"))
    if problems:
        _show("Problems", problems)
        raise typer.Exit(SOME_FAILED)


def _show(heading: str, rows: Rows) -> None:
    typer.echo(heading)
    for name, text in rows:
        typer.echo(printable(f"  {name:<13} {' '.join(text.split())}"))


def _version(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> Rows:
    return [
        ("gpu-saliency", _version("gpu-saliency") or "not installed; running from a checkout"),
        ("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        *((name, _version(name) or "not installed") for name in _REQUIRED),
    ]


def _extras() -> Rows:
    rows = []
    has_cupy = any(map(_version, _CUPY_BUILDS))
    for extra, names in _EXTRAS.items():
        versions = {name: _version(name) for name in names}
        if all(versions.values()):
            text = ", ".join(f"{name} {version}" for name, version in versions.items())
        elif extra.startswith("cuda") and has_cupy:
            text = "not installed; another CuPy build is, and only one may be"
        else:
            wanted = extra_to_install() if extra == "semantic" else extra
            text = f"not installed: {install_hint(wanted)}"
        rows.append((extra, text))
    return rows


def _backends() -> Rows:
    rows = []
    gpus = [f"cuda:{index}" for index in range(gpu_count())] or ["cuda"]
    for name in [*gpus, "numba", "numpy"]:
        try:
            rows.append((name, f"works: {get_backend(name).description}"))
        except BackendError as error:
            rows.append((name, f"unavailable: {error}"))
    return rows


def _network() -> Rows:
    """Report on the models without downloading them. PyTorch is imported only if there is a GPU."""
    names = {kind: weights.identify(kind.default_model, kind) for kind in _MODELS}
    if not all(map(_version, _EXTRAS["semantic"])):
        return [("model", f"{' and '.join(names.values())} need the semantic extra")]
    rows = []
    try:
        for kind, name in names.items():
            found = weights.downloaded(kind.default_model, kind)
            later = f"will be downloaded on first use ({_MODELS[kind]} MB)"
            state = f"is in {found.folder}" if found else later
            rows.append((kind.name.replace(" ", ""), f"{name} {state}"))
        if not gpu_count():
            device = "the CPU, because there is no GPU"
        elif runtime.torch_runs_on(0):
            device = "the GPU, in half precision"
        else:
            device = "the CPU, because this PyTorch cannot use the GPU. See docs/install.md."
    except (MissingExtraError, ModelError) as error:
        return [*rows, ("model", f"is unavailable: {error}")]
    return [*rows, ("device", device)]


def _choice() -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # The cuda row already shows it.
        backend = get_backend("auto")
    setting = os.environ.get(ENVIRONMENT_VARIABLE) or "auto"
    if setting != "auto":
        reason = f"{ENVIRONMENT_VARIABLE} is {setting!r}"
    elif backend.on_gpu:
        reason = "the GPU ran a test kernel"
    else:
        reason = "the GPU cannot be used" if gpu_is_present() else "there is no NVIDIA GPU"
        if backend.name == "numpy":
            reason += " and numba is unavailable"
        else:
            reason += ", and it is the fastest CPU backend"
    return f"takes {backend.name}, because {reason}"


def _cupy_conflicts() -> Rows:
    builds = [name for name in _CUPY_BUILDS if _version(name)]
    if len(builds) < 2:
        return []
    cause = f"{' and '.join(builds)} are installed together, and overwrite each other's files."
    cure = (
        f"Run pip uninstall {' '.join(builds)}, then install one extra: cuda13 if nvidia-smi "
        "shows CUDA 13, otherwise cuda12."
    )
    return [("cupy", f"{cause} {cure}")]
