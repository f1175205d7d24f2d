"""Turns the arguments of a run into inputs, a folder at a time, so that work can start early."""

import functools
import itertools
import pickle
import posixpath
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from gpu_saliency.batch import listing
from gpu_saliency.batch.arguments import expand_lists, folders_and_files
from gpu_saliency.batch.disk_queue import DiskQueue
from gpu_saliency.batch.names import Names, fold
from gpu_saliency.batch.own_outputs import OwnOutputs
from gpu_saliency.datasets import FILES, FORMATS, format_by_name
from gpu_saliency.datasets.jobs import Input, RunConfig
from gpu_saliency.io import storage
from gpu_saliency.io.digests import checksum
from gpu_saliency.io.links import has_links
from gpu_saliency.io.temporary_index import pack, unpack
from gpu_saliency.io.urls import as_file_path, redact, redact_with_whole_query

NOT_IMAGE, OWN_OUTPUT = "not an image", "an output"  # The `format` of a file that is skipped.

_VIDEO_SUFFIXES = (".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm", ".wmv")
_NO_DETAILS = Input("")[1:]


class Inputs:
    """The inputs of a run, each once, in an order that every machine agrees on.

    On the way, it reserves the names of inputs and folders that an output could collide with.
    """

    def __init__(
        self, index: sqlite3.Connection, arguments: Sequence[str], config: RunConfig, names: Names
    ) -> None:
        self._index, self._arguments, self._settings = index, arguments, config.settings
        self._out, self._names = storage.join(config.out, ""), names
        self._own_outputs = OwnOutputs(config.out)
        self._resolve = functools.lru_cache(1024)(lambda folder: storage.at(folder).resolve())
        self.counts: Counter[str] = Counter()  # by format
        self._link_tables: list[Input] = []  # Those in folders. Their links count as listed files.
        index.execute("CREATE TABLE unsorted (stem, location, details)")
        index.execute("CREATE TABLE listed (path BLOB PRIMARY KEY) WITHOUT ROWID")

    def __iter__(self) -> Iterator[tuple[Input, bool]]:
        """Yield each input, and whether another has the same stem, as 1.jpg and 1.png do."""
        folders, files = folders_and_files(self._arguments)
        for folder, prefix in sorted(_output_prefixes(folders).items()):
            yield from self._in_folder(self._resolve(folder), folders[folder], prefix)
        yield from self._single_files(files + sorted(self._link_tables))
        if not self.counts.keys() & FORMATS.keys():
            raise ValueError(
                f"Found no images in {', '.join(map(redact, self._arguments[:3]))}. Files that "
                f"are not images: {self.counts[NOT_IMAGE]:,}. Outputs of gpu-saliency: "
                f"{self.counts[OWN_OUTPUT]:,}. Parquet files count only with the 'parquet' extra."
            )

    def has_listed(self, path: str) -> bool:
        query = "SELECT 1 FROM listed WHERE path = ?"
        return self._index.execute(query, (pack(path),)).fetchone() is not None

    def _in_folder(
        self, top: str, patterns: listing.Patterns, prefix: str
    ) -> Iterator[tuple[Input, bool]]:
        root = storage.join(redact(top), "")
        self._reserve_folders(prefix)
        for files in listing.walk(top, patterns):
            self._store_unsorted(self._without_link_tables(files))
            for name in files.subfolders:
                subfolder = storage.join(redact(files.folder), name)
                self._reserve_folders(f"{prefix}{_relative(root, subfolder)}/")
            yield from self._sorted(root, prefix, files.folder.startswith(self._out[:-1]))

    def _without_link_tables(self, files: Iterable[Input]) -> Iterator[Input]:
        column = self._settings.column
        for source in files:
            if column and has_links(source.location, column):
                self._link_tables.append(source)
            else:
                yield source

    def _single_files(self, files: list[Input]) -> Iterator[tuple[Input, bool]]:
        """Named and listed files are relative to the deepest folder that holds them all."""
        root, folders = None, DiskQueue[str]()

        def finding_root(sources: Iterator[Input]) -> Iterator[Input]:
            nonlocal root
            previous_folder = None
            for source in sources:
                yield source
                path = (file := storage.at(source.location)).naming_path()
                if (folder := path.rpartition("/")[0]) == previous_folder:
                    continue
                is_outside = root is None or not path.startswith(root)
                with suppress(OSError):  # A mistyped path must not change the others' names.
                    is_input = source.is_explicit or format_by_name(path)
                    if is_outside and is_input and not file.is_missing():
                        root = _common_folder([path] if root is None else [root, path])
                if root is not None and path.startswith(root):
                    folders.append(previous_folder := folder)

        self._store_unsorted(finding_root(expand_lists(files, self._settings.column)))
        is_in_out = False
        for folder in folders:
            self._reserve_folders(f"{_relative(root or '', f'{folder}/')}/")
            is_in_out = is_in_out or f"{self._resolve(folder)}/".startswith(self._out)
        return self._sorted(root or "", "", is_in_out, resolve_links=True)

    def _store_unsorted(self, sources: Iterable[Input]) -> None:
        """A folder's first input waits until all its files are stored, so this does little."""
        self._index.execute("DELETE FROM unsorted")
        self._index.executemany("INSERT INTO unsorted VALUES (?, ?, ?)", map(_to_row, sources))

    def _sorted(
        self, root: str, prefix: str, is_in_out: bool, *, resolve_links: bool = False
    ) -> Iterator[tuple[Input, bool]]:
        """Yield the stored inputs. ``is_in_out`` says that some may lie in the output folder."""

        def identify(row: tuple[bytes, bytes, bytes | None]) -> tuple[bytes, Input]:
            stem, location, details = row
            source = Input(unpack(location), *(pickle.loads(details) if details else ()))
            relative = prefix + _relative(root, storage.at(source.location).naming_path())
            return stem, self._identified(source, relative, resolve_links)

        def identified() -> Iterator[tuple[bytes, Input]]:
            rows = self._index.execute("SELECT * FROM unsorted ORDER BY stem, location, rowid")
            return storage.map_paths(identify, rows, lambda row: unpack(row[1]))

        if is_in_out:
            for _, source in identified():
                if source.format in FORMATS and source.path.startswith(self._out):
                    self._names.reserve(source.path.removeprefix(self._out))
        for _, group in itertools.groupby(identified(), lambda pair: pair[0]):
            same_stem = [source for _, source in group]
            if len(same_stem) > 1:
                new = filter(self._count_as_input, _merged(_with_distinct_urls(same_stem, root)))
                yield from _with_namesakes(list(new))
            elif self._count_as_input(same_stem[0]):
                yield same_stem[0], False

    def _identified(self, source: Input, relative: str, resolve_links: bool) -> Input:
        """Fill in a listed file's path, relative path and format."""
        location, stamp, is_explicit, list_file, list_line, error, members, *_ = source
        folder, _, name = location.rpartition("/")
        if resolve_links and (real_folder := self._resolve(folder or "/")) != folder:
            location = storage.join(real_folder, name)
        is_wanted = is_explicit or error  # It is done, or else fails by name.
        dataset_format = format_by_name(relative) or (FILES if is_wanted else None)
        if dataset_format is None:
            kind = NOT_IMAGE
        elif not error and self._own_outputs.include(location, dataset_format, is_explicit):
            kind = OWN_OUTPUT
        elif is_wanted or dataset_format.holds_images(location, self._settings):
            kind = dataset_format.name
        else:
            kind = NOT_IMAGE
        if is_explicit and relative.lower().endswith(_VIDEO_SUFFIXES):
            error = "this is a video. Give it to `gpu-saliency video`"
        path = redact(location)
        return Input(
            location, stamp, is_explicit, list_file, list_line, error, members, path, relative, kind
        )

    def _count_as_input(self, source: Input) -> bool:
        """Count a file, and say whether it is an input that has not been listed before."""
        insertion = "INSERT OR IGNORE INTO listed VALUES (?)"
        is_input = source.format in FORMATS
        if is_input and not self._index.execute(insertion, (pack(source.path),)).rowcount:
            return False
        self.counts[source.format] += 1
        return is_input

    def _reserve_folders(self, relative: str) -> None:
        """Keep outputs from taking the name of a folder, such as "1.png/", that others go into."""
        for folder in itertools.accumulate(relative.split("/")[:-1], storage.join):
            if any(one.is_named_like_output(folder.lower()) for one in FORMATS.values()):
                self._names.reserve(folder)


def _to_row(source: Input) -> tuple[bytes, bytes, bytes | None]:
    """Files that could want the same output name get the same first column."""
    folder, _, name = storage.at(source.location).naming_path().rpartition("/")
    stem = name.rpartition(".")[0] or name
    if "." in stem and (dataset_format := format_by_name(name)):
        stem = dataset_format.stem(name)  # The extension may have two parts, as ".tar.gz" does.
    details = None if source[1:] == _NO_DETAILS else pickle.dumps(source[1:])
    return fold(f"{folder}/{stem}"), pack(source.location), details


def _with_distinct_urls(sources: list[Input], root: str) -> Iterator[Input]:
    """URLs that differ only in their signatures are one input, unless they give different files."""
    urls_by_path: dict[str, set[str]] = {}
    for source in sources:
        urls_by_path.setdefault(source.path, set()).add(source.location)
    distinct = {path for path, urls in urls_by_path.items() if len(urls) > 1 and _differ(urls)}
    for source in sources:
        if source.path in distinct:
            path = redact_with_whole_query(source.location)
            source = source._replace(path=path, relative=_relative(root, as_file_path(path)))
        yield source


def _merged(sources: Iterable[Input]) -> Iterator[Input]:
    """Make one input of a shard whose members were named one by one. Its whole name takes all."""
    by_path: dict[str, list[Input]] = {}
    for source in sources:
        by_path.setdefault(source.path, []).append(source)
    for group in by_path.values():
        chosen = [source.members for source in group if source.members is not None]
        members = frozenset[str]().union(*chosen) if len(chosen) == len(group) else None
        yield group[0]._replace(members=members)


def _differ(urls: set[str]) -> bool:
    checksums = set()
    for url in urls:
        with suppress(OSError):  # One of them may have expired.
            checksums.add(checksum(storage.at(url).blocks()))
        if len(checksums) > 1:
            return True
    return False


def _with_namesakes(sources: list[Input]) -> Iterator[tuple[Input, bool]]:
    """A mistyped path must not change the name of the file that was meant, so it comes last."""

    def stem(source: Input) -> tuple[str, bytes]:
        return source.format, fold(FORMATS[source.format].stem(source.relative))

    present: list[Input] = []
    missing: list[Input] = []
    for source in sources:
        file = storage.at(source.path)
        (present if file.is_remote or file.exists() else missing).append(source)
    counts = Counter(map(stem, present))
    return ((source, counts[stem(source)] > 1) for source in present + missing)


def _output_prefixes(folders: Iterable[str]) -> dict[str, str]:
    """If there are several folders, each gets as much of its path's end as tells it apart."""
    namesakes: dict[bytes, dict[str, str]] = {}
    for folder in folders:
        namesakes.setdefault(fold(posixpath.basename(folder)), {})[folder] = redact(folder)
    prefixes: dict[str, str] = {}
    for group in namesakes.values():
        root = _common_folder(list(group.values()))
        prefixes |= {f: f"{_relative(root, shown)}/".lstrip("/") for f, shown in group.items()}
    return prefixes if len(prefixes) > 1 else dict.fromkeys(prefixes, "")


def _common_folder(paths: list[str]) -> str:
    """Return the deepest folder that holds all the paths, with a "/" at its end, or else ""."""
    return "".join(posixpath.commonprefix(paths).rpartition("/")[:2])


def _relative(root: str, path: str) -> str:
    """Return a path relative to ``root``. An object's key can hold "..", which is left out."""
    parts = path.removeprefix(root).split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))
