"""Finds the scripts and notebooks under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator

from gradsight.project.configuration import Configuration
from gradsight.project.errors import NothingFound, UsageError
from gradsight.project.folder_filter import FolderFilter, SkipReason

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
) -> Iterator[str]:
    """The programs under `top`, and any folder that cannot be listed. Links to folders are not followed."""
    pending = [FolderFilter.at(top, configuration, named=True)]
    while pending:
        here = pending.pop()
        try:
            with os.scandir(here.folder) as listing:
                entries = list(listing)
        except OSError:
            yield here.folder
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if not (is_folder or _is_program(entry)):
                continue
            if why := here.skips(entry.path, is_folder):
                if skipped is not None:
                    skipped[entry.path] = why
            elif not is_folder:
                yield entry.path
            elif enter(entry.path):
                pending.append(here.enter(entry.path))


def _is_program(entry: os.DirEntry[str]) -> bool:
    # macOS leaves `._name` beside a file on foreign disks, and Emacs leaves `.#name`.
    if not entry.name.endswith(SUFFIXES) or entry.name.startswith(("._", ".#")):
        return False
    return not (entry.is_symlink() and os.path.isdir(entry.path))
