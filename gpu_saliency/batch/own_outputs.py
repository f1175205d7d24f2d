"""Recognises this program's outputs among the listed files, so that they do not become inputs."""

import functools
import posixpath
from contextlib import suppress

from gpu_saliency.datasets.base import DatasetFormat
from gpu_saliency.io import storage
from gpu_saliency.io.manifest import is_manifest_name


class OwnOutputs:
    def __init__(self, out: str) -> None:
        self._out = storage.join(out, "")
        self._is_in_output_folder = functools.lru_cache(1024)(self._resolves_into_output_folder)
        self._is_near_manifest = functools.lru_cache(1024)(self._find_manifest_above)

    def include(self, path: str, dataset_format: DatasetFormat, is_explicit: bool) -> bool:
        """Say whether a file is to be skipped. The user may name another run's output as input."""
        folder, _, name = path.rpartition("/")
        if is_manifest_name(name):
            return self._is_in_output_folder(folder or "/")
        # Opening every file of a large dataset would be slow, so most are ruled out by their paths.
        if not dataset_format.is_named_like_output(name):
            return False
        is_possible = self._is_in_output_folder(folder or "/") or (
            not is_explicit and self._is_near_manifest(folder or "/")
        )
        return is_possible and dataset_format.read_mark(path) is not None

    def _resolves_into_output_folder(self, folder: str) -> bool:
        return storage.join(storage.at(folder).resolve(), "").startswith(self._out)

    def _find_manifest_above(self, folder: str) -> bool:
        """Say whether a folder on a disk has a manifest, or any folder above it has."""
        if (place := storage.at(folder)).is_remote:
            return False
        with suppress(OSError):
            if any(is_manifest_name(entry.name) for entry in place.entries()):
                return True
        parent = posixpath.dirname(folder := place.resolve())
        return parent != folder and self._is_near_manifest(parent)
