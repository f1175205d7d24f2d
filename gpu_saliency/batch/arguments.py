"""What each argument of a run is: a folder, a glob, a list or a single file."""

from collections.abc import Iterator, Sequence

from gpu_saliency.batch import listing
from gpu_saliency.batch.listing import EVERYTHING, Patterns
from gpu_saliency.datasets import format_by_name
from gpu_saliency.datasets.jobs import Input
from gpu_saliency.io import storage
from gpu_saliency.io.urls import redact

_LIST_SUFFIXES = (".txt", ".lst", ".list")


def folders_and_files(arguments: Sequence[str]) -> tuple[dict[str, Patterns], list[str]]:
    """Return the folders, each with its globs, and the single files."""
    folders: dict[str, Patterns] = {}
    files, any_found = [], False
    for argument in arguments:
        if not argument:
            raise ValueError("An input's path is empty.")
        paths, is_glob = list(listing.absolute_paths(argument)), listing.WILDCARD.search(argument)
        for path in paths:
            if any_found and len(paths) > 1 and format_by_name(path) and not is_glob:
                files.append(path)  # Checking each shard of a range would take a request each.
            elif storage.at(path).is_folder():
                folders[path] = EVERYTHING
            elif not storage.at(path).is_missing():
                files.append(path)
            elif is_glob:
                folder, patterns = listing.split_glob(path)
                if not (storage.at(folder).is_folder() and next(_below(folder, patterns), None)):
                    raise FileNotFoundError(f"Nothing matches {redact(argument)}.")
                folders[folder] = folders.get(folder, frozenset()) | patterns
            elif format_by_name(path):
                files.append(path)  # It fails alone, like any image that cannot be read.
                continue
            else:
                missing = path if len(paths) > 1 else argument
                raise FileNotFoundError(f"There is no file or folder {redact(missing)}.")
            any_found = True
    if not any_found:
        raise FileNotFoundError(f"There is no file or folder {redact(arguments[0])}.")
    return folders, files


def expand_lists(files: list[str]) -> Iterator[Input]:
    """Yield the single files, with each list replaced by what it names."""
    for file in files:
        if not storage.at(file).naming_path().lower().endswith(_LIST_SUFFIXES):
            yield Input(file, is_explicit=True)
            continue
        shown = redact(file)
        for number, path in listing.listed_paths(file):
            if _is_folder(path):
                yield from (one._replace(list_file=shown, list_line=number) for one in _below(path))
            else:
                yield Input(path, is_explicit=True, list_file=shown, list_line=number)


def _below(folder: str, patterns: Patterns = EVERYTHING) -> Iterator[Input]:
    return (source for files in listing.walk(folder, patterns) for source in files)


def _is_folder(path: str) -> bool:
    """To save a request for each line, a URL with an input's extension is taken for a file."""
    place = storage.at(path)
    try:
        return not (place.is_remote and format_by_name(path)) and place.is_folder()
    except OSError:
        return False  # Reading it as a file fails too, and that is reported by name.
