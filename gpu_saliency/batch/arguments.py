"""What each argument of a run is: a folder, a glob, a list, a table of links or one image."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_saliency.batch import listing
from gpu_saliency.batch.listing import EVERYTHING, Patterns
from gpu_saliency.datasets import format_by_name
from gpu_saliency.datasets.jobs import Input
from gpu_saliency.io import storage
from gpu_saliency.io.links import TEXT_TABLE, has_links, read_links
from gpu_saliency.io.named import split_member
from gpu_saliency.io.urls import redact

_LIST_SUFFIXES = (".txt", ".lst", ".list")


def folders_and_files(arguments: Sequence[str]) -> tuple[dict[str, Patterns], list[Input]]:
    """Return the folders, each with its globs, and the single files."""
    folders: dict[str, Patterns] = {}
    files, any_found = list[Input](), False
    for argument, member in map(split_member, arguments):
        if not argument:
            raise ValueError("An input's path is empty.")
        paths, is_glob = list(listing.absolute_paths(argument)), listing.WILDCARD.search(argument)
        for path in paths:
            if any_found and len(paths) > 1 and format_by_name(path) and not is_glob:
                # Checking each shard of a range would take a request each.
                files.append(_explicit(path, member))
            elif storage.at(path).is_folder():
                folders[path] = EVERYTHING
            elif not storage.at(path).is_missing():
                files.append(_explicit(path, member))
            elif is_glob:
                folder, patterns = listing.split_glob(path)
                if not (storage.at(folder).is_folder() and next(_below(folder, patterns), None)):
                    raise FileNotFoundError(f"Nothing matches {redact(argument)}.")
                folders[folder] = folders.get(folder, frozenset()) | patterns
            elif format_by_name(path):
                # It fails alone, like any image that cannot be read.
                files.append(_explicit(path, member))
                continue
            else:
                missing = path if len(paths) > 1 else argument
                raise FileNotFoundError(f"There is no file or folder {redact(missing)}.")
            any_found = True
    if not any_found:
        raise FileNotFoundError(f"There is no file or folder {redact(arguments[0])}.")
    return folders, files


def expand_lists(files: list[Input], column: str | None) -> Iterator[Input]:
    """Yield the single files, with each list and each table of links replaced by what it names."""
    # Asking a table on a web server takes its whole download, so one with images answers for all.
    holds_images = False
    for source in files:
        file, name = source.location, storage.at(source.location).naming_path()
        if name.lower().endswith(_LIST_SUFFIXES):
            yield from _listed(file)
        elif TEXT_TABLE.search(name):
            unnamed = source._replace(
                error="this is a table. Name its column of links with --column"
            )
            yield from _linked(file, column) if column else [unnamed]
        elif not column or holds_images or (is_linked := has_links(file, column)) is None:
            yield source
        else:
            holds_images = not is_linked
            yield from _linked(file, column) if is_linked else [source]


def _listed(file: str) -> Iterator[Input]:
    shown = redact(file)
    for number, path, member in listing.listed_paths(file):
        if member is None and _is_folder(path):
            yield from (one._replace(list_file=shown, list_line=number) for one in _below(path))
        else:
            yield _explicit(path, member, shown, number)


def _linked(table: str, column: str) -> Iterator[Input]:
    """Tables are often scraped, so a value is one file, and never a folder or a range."""
    shown, folder = redact(table), posixpath.dirname(storage.at(table).split_query()[0])
    for number, link in read_links(table, column):
        is_absolute = storage.at(link).is_remote or Path(link).is_absolute()
        path = storage.absolute(link if is_absolute else storage.join(folder, link))
        yield _explicit(path, None, shown, number)


def _explicit(
    path: str, member: str | None, list_file: str | None = None, list_line: int | None = None
) -> Input:
    members = None if member is None else frozenset([member])
    return Input(path, None, True, list_file, list_line, None, members)


def _below(folder: str, patterns: Patterns = EVERYTHING) -> Iterator[Input]:
    return (source for files in listing.walk(folder, patterns) for source in files)


def _is_folder(path: str) -> bool:
    """To save a request for each line, a URL with an input's extension is taken for a file."""
    place = storage.at(path)
    try:
        return not (place.is_remote and format_by_name(path)) and place.is_folder()
    except OSError:
        return False  # Reading it as a file fails too, and that is reported by name.
