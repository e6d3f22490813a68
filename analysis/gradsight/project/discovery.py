"""Finds the scripts and notebooks under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator

from gradsight.project.configuration import Configuration, folders_upward, is_repository
from gradsight.project.errors import UsageError
from gradsight.project.patterns import Patterns

SUFFIXES = (".py", ".ipynb")

_SKIPPED_FOLDERS = frozenset(
    {
        *(".git", ".hg", ".svn", ".direnv", ".eggs", ".nox", ".pixi", ".tox", ".venv", "venv"),
        *(".gradsight_cache", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
        *("__MACOSX", "__pycache__", "__pypackages__", "dist-packages", "node_modules", "site-packages"),
    }
)
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


def discover(paths: Iterable[str], configuration: Configuration, exists: Callable[[str], bool]) -> list[str]:
    """Absolute and sorted. A named path is taken whatever would exclude it, unless excludes are forced."""
    found: set[str] = set()
    for given in paths:
        path = os.path.abspath(given)
        is_folder = os.path.isdir(path)
        if not (is_folder or exists(path) or os.path.lexists(path)):
            raise UsageError(f"no such file or folder: {given}")
        settings = configuration.for_folder(path if is_folder else os.path.dirname(path))
        if settings.force_exclude and any(p.verdict(path, is_folder) for p in settings.exclude):
            continue
        found.update(walk(path, configuration) if is_folder else [path])
    return sorted(found)


def walk(top: str, configuration: Configuration, enter: Callable[[str], bool] = bool) -> Iterator[str]:
    """Also gives a folder that cannot be listed. Links to folders are not followed, so there is no loop."""
    inherited = [
        patterns for patterns in _ignores_above(top, configuration) if not patterns.verdict(top, True)
    ]
    overruled = {
        patterns for patterns in configuration.for_folder(top).exclude if patterns.verdict(top, True)
    }
    pending = [(top, inherited)]
    while pending:
        folder, ignores = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            yield folder
            continue
        if folder != top and not _ENVIRONMENT_MARKS.isdisjoint(entries):
            continue
        if ".git" in entries or ".gitignore" in entries:
            ignores = _ignores_in(folder) + ([] if ".git" in entries else ignores)
        excludes = [p for p in configuration.for_folder(folder).exclude if p not in overruled]
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if not (name not in _SKIPPED_FOLDERS if is_folder else _is_program(entry)):
                continue
            verdicts = (patterns.verdict(entry.path, is_folder) for patterns in ignores)
            if next((verdict for verdict in verdicts if verdict is not None), False):
                continue
            if any(patterns.verdict(entry.path, is_folder) for patterns in excludes):
                continue
            if not is_folder:
                yield entry.path
            elif enter(entry.path):
                pending.append((entry.path, ignores))


def _is_program(entry: os.DirEntry[str]) -> bool:
    # macOS leaves `._name` beside a file on foreign disks, and Emacs leaves `.#name`.
    if not entry.name.endswith(SUFFIXES) or entry.name.startswith(("._", ".#")):
        return False
    return not (entry.is_symlink() and os.path.isdir(entry.path))


def _ignores_above(top: str, configuration: Configuration) -> list[Patterns]:
    """The nearest first, up to the repository's root, or the workspace's outside a repository."""
    folders = list(folders_upward(top))
    outermost = next(filter(is_repository, folders), None) or configuration.for_folder(top).root
    return [
        patterns for folder in folders[1 : folders.index(outermost) + 1] for patterns in _ignores_in(folder)
    ]


def _ignores_in(folder: str) -> list[Patterns]:
    found = []
    for path in (os.path.join(folder, ".gitignore"), os.path.join(folder, ".git", "info", "exclude")):
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as stream:
                lines = tuple(
                    line.rstrip("\n") for line in stream if line.strip() and not line.startswith("#")
                )
        except OSError:
            continue
        if lines:
            found.append(Patterns(folder, lines))
    return found
