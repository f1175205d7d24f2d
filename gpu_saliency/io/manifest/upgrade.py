"""Adds today's fields to the lines of earlier releases, as they are read. No file is rewritten."""

from typing import Any, cast

from gpu_saliency.io.digests import settings_digest
from gpu_saliency.io.manifest.fields import Line, input_file, member_of, shard_version
from gpu_saliency.io.marks import Mark
from gpu_saliency.io.shards import sample_key
from gpu_saliency.io.urls import redact

# A checksum that does not state its length covers at most this many bytes of its file.
_OLD_CHECKSUM_BYTES = 4 << 20
_UNKNOWN_BEFORE_0_4 = dict.fromkeys(
    ("boxes", "boxes_digest", "cutout", "linked_files", "max_pixels", "subset_row")
)

# The default parameters of 0.1.0, whose lines do not say which of them the user changed.
_GRAPH = {
    "superpixels": 300, "compactness": 25, "slic_iterations": 5, "working_pixels": 19200,
    "ignore_bars": True, "solver_iterations": 1000,
}  # fmt: skip
_GMR = _GRAPH | {"alpha": 0.99, "falloff": 10, "damping": 0.015}
_FIRST_DEFAULTS = {
    "fusion": _GMR | {
        "typical_background": True, "intersect": True, "normalize_geodesics": True,
        "geodesic_scale": 0.5,
    },
    "fasa": {
        "bins": 8, "sigma": 16, "adaptive_sigma": True, "coverage": 1, "heavy_tails": True,
        "probability_floor": 0.002, "object_threshold": 0.5, "group_objects": True,
    },
    "ensemble": _GRAPH | {
        "superpixels": 400, "compactness": 20, "working_pixels": 40000, "texture_weight": 10,
        "falloff": 3, "walk_weight": 1.5, "border_weight": 0.5, "spread_weight": 2.5,
        "centering_rounds": 2, "smoothing": 20, "threshold": 0.6, "steepness": 8,
    },
    "gmr": _GMR,
    "rbd": _GRAPH | {
        "geodesic_sigma": 7, "contrast_sigma": 0.4, "smoothness_sigma": 10, "background_weight": 5,
    },
}  # fmt: skip


class LineUpgrader:
    """Takes a manifest's lines in their stored order. A line that lacks a field raises KeyError."""

    def __init__(self) -> None:
        self._settings, self._digest = None, ""  # Of the previous line, to hash them only once.
        self._shard, self._failed_members = ("", ""), set[str]()

    def upgrade(self, line: Any) -> Line:
        if "input_checksum_bytes" not in line:
            line = self._with_fields_of_0_3(line)
        return _with_redacted_names(line if "finished" in line else _with_fields_of_0_4(line))

    def _with_fields_of_0_3(self, line: Any) -> Any:
        if "mark" not in line:
            line = self._with_fields_of_0_2(line)
        # A later release may have copied a line of 0.1.0 for a moved input, with these still null.
        if line["settings"]["changed"] is None:
            line["settings"]["changed"] = _changed_parameters(line["settings"])
        if line["shard"] and line["row"] is None and member_of(line):
            line["shard"]["failed"] = self._failures_so_far(line)
        covered = min(line["input_size"] or 0, _OLD_CHECKSUM_BYTES)
        line["input_checksum_bytes"] = None if line["input_checksum"] is None else covered
        return line

    def _with_fields_of_0_2(self, line: Any) -> Any:
        settings, shard = line["settings"], line["shard"]
        file, member = input_file(line), member_of(line)
        if settings != self._settings:
            self._settings, self._digest = settings, settings_digest(settings)
        line = line | dict.fromkeys(
            ("key", "row", "confidence", "list", "list_line", "moved_from", "input_checksum")
        )
        line["mark"] = str(Mark.of(file, self._digest))
        line["objects"] = [{"area": None} | found for found in line["objects"]]
        class_name = settings["method"].removesuffix("-paper").capitalize()
        line["settings"] = settings | dict.fromkeys(("weights", "changed", "member", "column"))
        line["settings"] |= {"qualified_name": f"gpu_saliency:{class_name}", "revision": 1}
        if shard:
            failed = 0 if shard["complete"] else None
            line["shard"] = shard | {"format": "tar", "failed": failed}
            line["key"] = sample_key(member) if member else None
        return line

    def _failures_so_far(self, line: Line) -> int:
        """Count a shard's failed images up to this line. A rerun reads the last line's count."""
        if (shard := (input_file(line), shard_version(line))) != self._shard:
            self._shard, self._failed_members = shard, set()
        if line["status"] != "ok":
            self._failed_members.add(line["input"])
        return len(self._failed_members)


def _with_redacted_names(line: Any) -> Line:
    """Earlier releases left some secrets in. A file that was read from a disk keeps its name."""
    file = input_file(line)
    if ("://" in file or line["input_size"] is None) and (name := redact(file)) != file:
        line["input"] = name + line["input"].removeprefix(file)
        line["error"] = line["error"] and line["error"].replace(file, name)
        line["shard"] = line["shard"] and line["shard"] | {"input": name}
    for field in ("list", "moved_from"):
        if "://" in (line[field] or ""):
            line[field] = redact(line[field])
    return cast(Line, line)


def _with_fields_of_0_4(line: Any) -> Any:
    """Earlier releases did not say whether a failure can pass, so it is tried once more."""
    finished = line["shard"]["complete"] if line["shard"] else line["status"] == "ok"
    return line | _UNKNOWN_BEFORE_0_4 | {"crops": {}, "finished": finished}


def _changed_parameters(settings: Any) -> list[str]:
    # 0.1.0 recorded "fasa-paper" or "fusion-paper" only if no parameter was changed.
    defaults = _FIRST_DEFAULTS.get(settings["method"], settings["parameters"])
    return [name for name, value in settings["parameters"].items() if defaults.get(name) != value]
