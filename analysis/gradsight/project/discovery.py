"""Finds the scripts and notebooks under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from gradsight.project.configuration import Configuration
from gradsight.project.data_folders import DataFolders, Listing
from gradsight.project.errors import NothingFound, UsageError
from gradsight.project.folder_filter import FolderFilter, SkipReason
from gradsight.source.listing import FolderReader

SUFFIXES = (".py", ".ipynb")


def discover(paths: Iterable[str], configuration: Configuration, exists: Callable[[str], bool]) -> list[str]:
    """The files to check, absolute and sorted. Excludes apply to a named path only if they are forced.

    Raises `NothingFound` if folders were searched and there is no file at all.
    """
    found: set[str] = set()
    searched = []
    skipped: dict[str, SkipReason] = {}
    for given in paths:
        path = os.path.abspath(given)
        is_folder = os.path.isdir(path)
        if not (is_folder or exists(path) or os.path.lexists(path)):
            raise UsageError(f"no such file or folder: {given}")
        if is_forced_out(path, is_folder, configuration):
            continue
        if is_folder:
            searched.append(given)
        found.update(walk(path, configuration, skipped=skipped) if is_folder else [path])
    if searched and not found:
        causes = sorted(
            path for path, why in skipped.items() if why in (SkipReason.EXCLUDED, SkipReason.IGNORED)
        )
        examples = [
            f"{path.removeprefix(os.getcwd() + os.sep)} is {skipped[path].value}" for path in causes[:3]
        ]
        raise NothingFound("; ".join([f"found no scripts or notebooks in {', '.join(searched)}", *examples]))
    return sorted(found)


def is_forced_out(path: str, is_folder: bool, configuration: Configuration) -> bool:
    settings = configuration.for_folder(path if is_folder else os.path.dirname(path))
    return settings.force_exclude and any(patterns.covers(path, is_folder) for patterns in settings.exclude)


def walk(
    top: str,
    configuration: Configuration,
    enter: Callable[[str], bool] = bool,
    skipped: dict[str, SkipReason] | None = None,
    data: DataFolders | None = None,
) -> Iterator[str]:
    """The programs under `top`, and any folder that cannot be listed. Links to folders are not followed.

    The folders in `data` are passed over, and a search that runs to its end adds to them.
    """

    def is_wanted(path: str, is_folder: bool, here: FolderFilter) -> bool:
        why = here.skips(path, is_folder)
        if why and skipped is not None:
            skipped[path] = why
        return why is None

    searched: dict[str, Listing] = {}
    pending = [(top, FolderFilter.at(top, configuration, named=True))]
    while pending:
        folder, here = pending.pop()
        try:
            listing = searched[folder] = _listing_of(folder)
        except OSError:
            yield folder
            continue
        # Most folders of a data set have nothing to filter, and entering one takes several system calls.
        if folder != top and (listing.folders or listing.programs):
            here = here.enter(folder)
        yield from (path for path in listing.programs if is_wanted(path, False, here))
        inner = sorted(listing.folders.difference(data.inside(folder) if data else ()))
        pending += ((path, here) for path in inner if is_wanted(path, True, here) and enter(path))
    if data:
        data.learn(searched)


@FolderReader
def _listing_of(entries: Sequence[os.DirEntry[str]]) -> Listing:
    folders = frozenset(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
    named = [entry for entry in entries if entry.name.endswith(SUFFIXES) and entry.path not in folders]
    return Listing(folders, tuple(entry.path for entry in named if _is_program(entry)), len(entries))


def _is_program(entry: os.DirEntry[str]) -> bool:
    # macOS leaves `._name` beside a file on foreign disks, and Emacs leaves `.#name`.
    if entry.name.startswith(("._", ".#")):
        return False
    return not (entry.is_symlink() and os.path.isdir(entry.path))
