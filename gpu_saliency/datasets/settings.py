"""What decides a result, and whether a run may continue from results of other settings."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass

from gpu_saliency.io.digests import settings_digest
from gpu_saliency.io.manifest.fields import SettingsFields
from gpu_saliency.methods import METHODS, Method
from gpu_saliency.methods.base import as_json, parameters_of, qualified_name

_OPTIONS = ("max_size", "exif", "member", "column", "boxes")


@dataclass(frozen=True)
class Settings:
    """Everything that decides a result. One output folder holds results of one such set."""

    method: Method
    max_size: int | None = None
    exif: bool = True
    member: str | None = None  # What follows the key in the name of a tar sample's image.
    column: str | None = None
    boxes: bool = False  # The objects answer the boxes of a COCO file.

    @functools.cached_property
    def recorded(self) -> SettingsFields:
        """The settings as the manifest has them."""
        spec = self.method.spec()
        name, changed = _nearest_preset(spec.name, spec.parameters)
        recorded: SettingsFields = {
            "method": name,
            "qualified_name": spec.name,
            "revision": spec.revision,
            "weights": spec.weights,
            "parameters": spec.parameters,
            "changed": changed,
            "max_size": self.max_size,
            "exif": self.exif,
            "member": self.member,
            "column": self.column,
        }
        if self.boxes:  # A key that was always there would change the digest of every old folder.
            recorded["boxes"] = True
        return recorded

    @functools.cached_property
    def digest(self) -> str:
        return settings_digest(self.recorded)

    def continues(self, old: SettingsFields) -> bool:
        """Say whether ``old`` came from the same command, with this or an older method revision."""
        if not (differing := self._differing(old).keys()):
            return True
        revisions = old["revision"], self.recorded["revision"]
        is_not_newer = all(isinstance(r, int) for r in revisions) and revisions[0] <= revisions[1]
        if not is_not_newer or differing & {"method", "weights", *_OPTIONS}:
            return False
        if differing == {"revision"}:
            return True
        if (changes := recorded_changes(old)) is None:
            return False
        # Defaults may have changed since. So each parameter must have either its old value, or the
        # value that the old command would give it today.
        today = _defaults(old["method"]) | changes
        return all(
            item in old["parameters"].items() or item in today.items()
            for item in self.recorded["parameters"].items()
        )

    def differences(self, old: SettingsFields) -> str:
        """Describe for the user how ``old`` differs, or return "" if it does not."""
        return "; ".join(
            f"{name} is {json.dumps(there)} there and {json.dumps(here)} here"
            for name, (there, here) in self._differing(old).items()
        )

    def _differing(self, old: SettingsFields) -> dict[str, tuple[object, object]]:
        if old["qualified_name"] != self.recorded["qualified_name"]:
            return {"method": (old["method"], self.recorded["method"])}
        there, here = (
            {f"the parameter {name}": value for name, value in one["parameters"].items()}
            | {name: one.get(name) for name in ("revision", "weights", *_OPTIONS)}
            for one in (old, self.recorded)
        )
        return {n: (there.get(n), here.get(n)) for n in there | here if there.get(n) != here.get(n)}


def recorded_changes(recorded: SettingsFields) -> dict[str, object] | None:
    """Return the parameters that the user set, and that the built-in method still has.

    A user's own method gives None, because a manifest alone must not make code be imported.
    """
    if recorded["method"] not in METHODS:
        return None
    names = _defaults(recorded["method"]).keys() & recorded["changed"]
    return {name: value for name, value in recorded["parameters"].items() if name in names}


def _defaults(preset: str) -> dict[str, object]:
    return as_json(parameters_of(METHODS[preset]))


def _nearest_preset(method: str, parameters: Mapping[str, object]) -> tuple[str, list[str]]:
    """Return the --method whose defaults are nearest, and the parameters that differ from them."""
    changes = {
        name: [n for n, value in parameters.items() if _defaults(name).get(n) != value]
        for name, preset in METHODS.items()
        if qualified_name(preset) == method
    }
    return min(changes.items(), key=lambda item: len(item[1]), default=(method, []))
