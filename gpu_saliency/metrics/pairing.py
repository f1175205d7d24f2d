"""Find each mask's map: by a run's manifest where there is one, and else by the file's name."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpu_saliency.datasets import FORMATS
from gpu_saliency.datasets.reader import read_stored
from gpu_saliency.datasets.verification import StoredError
from gpu_saliency.io import storage
from gpu_saliency.io.images import image_stem, is_image_name
from gpu_saliency.io.manifest import is_manifest_name, iter_manifest, manifest_files
from gpu_saliency.io.manifest.fields import Line, SettingsFields, format_of, input_file, member_of
from gpu_saliency.io.urls import redact
from gpu_saliency.metrics.folders import DiskIndex, Folder, checked_root, is_png, walk
from gpu_saliency.results.products import KINDS

_OTHER_OUTPUT = re.compile(rf"\.({'|'.join(kind for kind in KINDS if kind != 'map')})(_\w+)?$")


class RecordedMap(NamedTuple):
    """A map that a manifest describes."""

    folder: str
    line: Line
    content: bytes | StoredError | None = None  # Maps in a shard are read in one pass.
    rank: int = 0  # If several maps fit one mask, the highest rank wins.

    def read(self) -> bytes:
        content = self.content or next(read_stored(self.folder, [self.line], "map"))[1]
        if isinstance(content, StoredError):
            raise content
        return content


class MapFolder:
    """One method's maps, indexed by their masks' keys, with a count of those that have no mask."""

    def __init__(self, root: str, masks: Folder) -> None:
        self.root, self._masks = checked_root(root), masks
        self.paired, self.unpaired, self.first_unpaired = 0, 0, ""
        self._unrecorded = Folder(self.root, DiskIndex())
        self._recorded = DiskIndex[RecordedMap]()
        self._newest: dict[str, Line] = {}  # The latest line of each output folder's manifest.
        self._has_photos = False
        names = DiskIndex[None]()
        runs = []  # The arguments of `_add_run`, for each manifest.
        for name in walk(self.root):
            parent, base = posixpath.split(name)
            if is_manifest_name(base):
                runs.append((storage.join(self.root, parent), "", parent and f"{parent}/"))
            elif is_image_name(base):
                names.add(name, None)
        if all(outer for _, _, outer in runs):  # The root itself has no manifest.
            runs += [(folder, inner, "") for folder, inner in _enclosing_run(self.root)]
        covered = tuple(run[2] for run in dict.fromkeys(runs) if self._add_run(*run))
        for name in names:
            if not name.startswith(covered):
                self._add_file(name)

    def find(self, key: str) -> str | RecordedMap:
        """Return the path or the record of a mask's map, or say why there is none."""
        if found := self._recorded.get(key):
            return self._checked_settings(_choose(found))
        path = self._unrecorded.path(key)
        if self._has_photos and not is_png(path):
            raise ValueError(f"{redact(path)} is taken for a photo, and has no PNG beside it")
        return path

    def _add_run(self, folder: str, inner: str, outer: str) -> bool:
        """Index an output folder's manifest, and say whether any of its lines apply.

        Only names that start with `inner` apply, and that prefix is replaced by `outer`. `inner` is
        the path from the output folder down to the root, and `outer` the path from the root down.
        """

        def keys(line: Line) -> list[tuple[str, int]]:
            ranks = FORMATS[format_of(line)].mask_names(line)
            named = ((key, rank) for key, rank in ranks.items() if key.startswith(inner))
            return [(outer + key.removeprefix(inner), rank) for key, rank in named]

        def wanted() -> Iterator[Line]:
            for line in iter_manifest(folder):
                if not (own := keys(line)):
                    continue
                if line["time"] >= self._newest.get(folder, line)["time"]:
                    self._newest[folder] = line
                if self._count([key for key, _ in own]):
                    yield line

        for in_shard, group in itertools.groupby(wanted(), lambda line: bool(line["shard"])):
            lines = iter(group)
            unread = zip(lines, itertools.repeat(None))
            for line, content in read_stored(folder, lines, "map") if in_shard else unread:
                for key, rank in keys(line):
                    if key in self._masks.files:
                        self._recorded.add(key, RecordedMap(folder, line, content, rank))
        return folder in self._newest

    def _add_file(self, name: str) -> None:
        key = image_stem(name)
        if key not in self._masks.files and _OTHER_OUTPUT.search(key):
            return  # It is another kind of output, such as 1.mask.png.
        if key not in self._masks.files:
            key = image_stem(key)  # 1.png.png is the map of 1.png.
        beside = self._unrecorded.files.get(key, [])
        self._has_photos |= any(is_png(other) != is_png(name) for other in beside)
        self._unrecorded.files.add(key, name)
        if not beside:
            self._count([key])

    def _count(self, keys: list[str]) -> bool:
        if any(key in self._masks.files for key in keys):
            self.paired += 1
            return True
        self.unpaired += 1
        self.first_unpaired = self.first_unpaired or keys[0]
        return False

    def _checked_settings(self, found: RecordedMap) -> RecordedMap:
        line, newest = found.line, self._newest[found.folder]
        if _settings_differ(line["settings"], newest["settings"]):
            raise ValueError(
                f"{line['input']}: its map was made with other settings than the newest in "
                f"{redact(found.folder)}. Run it again"
            )
        return found


def open_maps(root: str, masks: Folder) -> MapFolder:
    maps = MapFolder(root, masks)
    if not maps.paired + maps.unpaired:
        raise ValueError(f"{redact(maps.root)} holds no images.")
    if not maps.paired:
        raise ValueError(
            f"No map in {redact(maps.root)} has the relative path and stem of a mask in "
            f"{redact(masks.root)}. The first map is {maps.first_unpaired} "
            f"and the first mask is {next(iter(masks.files))}."
        )
    return maps


def _enclosing_run(root: str) -> Iterator[tuple[str, str]]:
    """Yield the nearest output folder above a local root, and the root's path relative to it."""
    folder = inner = storage.at(root).resolve()
    while not storage.at(root).is_remote and folder != (folder := posixpath.dirname(folder)):
        with suppress(OSError):
            if manifest_files(folder):
                yield folder, posixpath.relpath(inner, folder) + "/"
                return


def _choose(found: list[RecordedMap]) -> RecordedMap:
    """Choose among maps that fit one mask. A dataset that was moved or copied has two for each."""
    best = max(one.rank for one in found)
    found = [one for one in found if one.rank == best]
    lines = [one.line for one in found]
    names = {(posixpath.basename(input_file(x)), member_of(x), x["input_size"]) for x in lines}
    if len(names) > 1 or len({line["input_checksum"] for line in lines} - {None}) > 1:
        found = [one for one in found if not storage.at(input_file(one.line)).is_missing()]
        if len(found) != 1:
            first, second, *_ = (line["input"] for line in lines)
            raise ValueError(f"{first} and {second} both match one mask, so its map is ambiguous")
    return max(found, key=lambda one: one.line["time"])


def _settings_differ(one: SettingsFields, other: SettingsFields) -> bool:
    """A method's revisions have different defaults, so across them compare only what users set."""
    if (one["qualified_name"], one["max_size"]) != (other["qualified_name"], other["max_size"]):
        return True
    ours, theirs = one["parameters"], other["parameters"]
    names = ours.keys() & theirs.keys()
    if one["revision"] != other["revision"]:
        names &= {*one["changed"], *other["changed"]}
    return any(ours[name] != theirs[name] for name in names)
