"""Finds, downloads and identifies a model's files. Nothing here imports PyTorch.

A `model` is a local folder, or "owner/name" or "owner/name@revision" on the Hugging Face hub.
"""

import functools
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from gpu_saliency.core.errors import ModelError
from gpu_saliency.methods.networks.extra import require_package

_PINNED_COMMITS = {
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
}
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?")
_CONFIG, _TENSORS = "config.json", "model.safetensors"


class Architecture(NamedTuple):
    """The kind of model that a method can run."""

    name: str
    model_types: tuple[str, ...]  # the values that "model_type" may have in config.json
    default_model: str


DINOV2 = Architecture(
    "DINOv2", ("dinov2", "dinov2_with_registers"), "facebook/dinov2-with-registers-small"
)
SAM2 = Architecture("SAM 2", ("sam2", "sam2_video"), "facebook/sam2.1-hiera-tiny")


class Weights(NamedTuple):
    folder: Path
    identity: str  # "owner/name@commit", or a folder's "sha256:...". Manifests record it.


def checked_model(parameter: str, model: object) -> str:
    wanted = f'{parameter} must be a hub name, as "owner/name", or a folder, not {model!r}.'
    if not isinstance(model, str | os.PathLike):
        raise TypeError(wanted)
    name = os.fsdecode(model)
    if not ((name and Path(name).is_dir()) or _HUB_NAME.fullmatch(name)):
        raise ValueError(wanted)
    return name


def identify(model: str, architecture: Architecture) -> str:
    """Return `Weights.identity`. For a hub name with a known commit, this needs no files."""
    if not Path(model).is_dir() and _HUB_NAME.fullmatch(model):
        name, revision = _name_and_revision(model)
        if re.fullmatch(r"[0-9a-f]{40}", revision):
            return f"{name}@{revision}"
    return fetch(model, architecture).identity


def fetch(model: str, architecture: Architecture) -> Weights:
    """Find a model's files, and download them only if they are not on this machine."""
    if Path(model).is_dir() or not _HUB_NAME.fullmatch(model):
        return _in_folder(Path(model).resolve(), architecture)
    return downloaded(model, architecture) or _download(model, architecture)


def downloaded(model: str, architecture: Architecture) -> Weights | None:
    """Return a hub model's files if they are in the local cache. This uses no connection."""
    hub = require_package("huggingface_hub")
    name, revision = _name_and_revision(model)
    config, tensors = (
        hub.try_to_load_from_cache(name, file, revision=revision) for file in (_CONFIG, _TENSORS)
    )
    if not (isinstance(config, str) and isinstance(tensors, str)):
        return None
    _check_architecture(Path(config), model, architecture)
    folder = Path(config).parent  # The cache names this folder after the commit.
    return Weights(folder, f"{name}@{folder.name}")


def _name_and_revision(model: str) -> tuple[str, str]:
    name, _, revision = model.partition("@")
    return name, revision or _PINNED_COMMITS.get(name, "main")


def _download(model: str, architecture: Architecture) -> Weights:
    hub = require_package("huggingface_hub")
    name, revision = _name_and_revision(model)
    try:
        # Ask for the size first. Offline, this fails at once, while a download retries for minutes.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(name, _TENSORS, revision=revision)).size
        config = Path(hub.hf_hub_download(name, _CONFIG, revision=revision))
        _check_architecture(config, model, architecture)
        # Say so, because the hub draws its progress bar only in a terminal or a notebook.
        print(f"Downloading {name} ({(size or 0) / 1e6:.0f} MB), once.", file=sys.stderr)
        hub.hf_hub_download(name, _TENSORS, revision=config.parent.name)
    except ModelError:
        raise
    except Exception as error:  # The hub's HTTP client has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"The model {model} is not a folder, and could not be downloaded "
            f"({type(error).__name__}: {cause}). Check its name and the connection. Or run "
            f"`hf download {name} {_CONFIG} {_TENSORS} --revision {revision} --local-dir FOLDER` "
            "on a machine that is online, copy the folder here, and give it as the method's "
            "`model` parameter, or with --set model=FOLDER. For `precise`, the DINOv2 is "
            "`semantic_model`."
        ) from error
    return Weights(config.parent, f"{name}@{config.parent.name}")


def _in_folder(folder: Path, architecture: Architecture) -> Weights:
    tensors = sorted(folder.glob("*.safetensors"))
    if not (tensors and (folder / _CONFIG).is_file()):
        raise ModelError(
            f"{folder} must hold {_CONFIG} and {_TENSORS}, as save_pretrained writes them. "
            "Pickled weights are not read, because they can run code."
        )
    _check_architecture(folder / _CONFIG, str(folder), architecture)
    files = (folder / _CONFIG, *tensors)
    versions = tuple((file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return Weights(folder, f"sha256:{_digest(files, versions)}")


@functools.cache
def _digest(files: tuple[Path, ...], versions: object) -> str:
    """Hash the files. `versions` is only a cache key, so that a changed file is hashed again."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _check_architecture(config: Path, model: str, architecture: Architecture) -> None:
    try:
        kind = json.loads(config.read_bytes())["model_type"]
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError(f"{config} names no model_type ({error}).") from error
    if kind not in architecture.model_types:
        raise ModelError(
            f"{model} is a {kind} model. Use a {architecture.name}, such as "
            f"{architecture.default_model}."
        )
