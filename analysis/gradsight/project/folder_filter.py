"""Which entries of a folder are not the project's own code, and why."""

from __future__ import annotations

import os
from enum import Enum
from typing import NamedTuple

from gradsight.project.configuration import Configuration
from gradsight.project.git import ignore_files, is_tracked
from gradsight.project.patterns import Patterns
from gradsight.resolve.folders import folders_upward, is_repository, repository_of

PACKAGE_FOLDERS = frozenset({"__pypackages__", "dist-packages", "site-packages"})

_ENVIRONMENT_FOLDERS = PACKAGE_FOLDERS | {".direnv", ".eggs", ".nox", ".pixi", ".tox", ".venv", "venv"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_TOOL_FOLDERS = frozenset(
    {
        *(".git", ".hg", ".svn", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
        *("__MACOSX", "__pycache__", "node_modules"),
    }
)


class SkipReason(Enum):
    """Each value completes "it is …"."""

    EXCLUDED = "excluded"
    IGNORED = "ignored by git"
    INSTALLED = "in an environment"
    TOOL = "in a tool's own folder"
    OUTSIDE = "outside the workspace"


class FolderFilter(NamedTuple):
    """What applies to the entries of one folder."""

    configuration: Configuration
    folder: str
    repository: str | None = None
    ignores: tuple[Patterns, ...] = ()  # the nearest first
    in_ignored_folder: bool = False  # here only tracked files count, whatever a `!` line says
    overruled: frozenset[Patterns] = frozenset()  # excludes that match the folder which the user named

    @classmethod
    def at(cls, top: str, configuration: Configuration, *, named: bool) -> FolderFilter:
        """The filter for `top`. If the user `named` it, the patterns that would skip it are set aside."""
        folders = list(folders_upward(top))
        settings = configuration.for_folder(top)
        outermost = repository_of(top) or settings.root
        here = cls(configuration, outermost).enter(outermost)
        for folder in reversed(folders[: folders.index(outermost)]):
            while named and (patterns := here._ignoring(folder, True)):
                here = here._replace(ignores=tuple(other for other in here.ignores if other != patterns))
            here = here.enter(folder)
        return here._replace(
            overruled=frozenset(p for p in settings.exclude if named and p.covers(top, True))
        )

    def enter(self, folder: str) -> FolderFilter:
        if is_repository(folder):
            ignores = ignore_files(folder)
            return self._replace(folder=folder, repository=folder, ignores=ignores, in_ignored_folder=False)
        ignored = self.in_ignored_folder or self._ignoring(folder, True) is not None
        ignores = ignore_files(folder) + self.ignores
        return self._replace(folder=folder, ignores=ignores, in_ignored_folder=ignored)

    def skips(self, path: str, is_folder: bool) -> SkipReason | None:
        """Why an entry of this folder is skipped, if it is."""
        if is_folder:
            name = os.path.basename(path)
            if name in _TOOL_FOLDERS:
                return SkipReason.TOOL
            marks = (os.path.join(path, mark) for mark in _ENVIRONMENT_MARKS)
            if name in _ENVIRONMENT_FOLDERS or any(map(os.path.lexists, marks)):
                return SkipReason.INSTALLED
        excludes = self.configuration.for_folder(self.folder).exclude
        if any(patterns.verdict(path, is_folder) for patterns in excludes if patterns not in self.overruled):
            return SkipReason.EXCLUDED
        if self.in_ignored_folder or self._ignoring(path, is_folder):
            if self.repository is None or not is_tracked(path, self.repository):
                return SkipReason.IGNORED
        return None

    def _ignoring(self, path: str, is_folder: bool) -> Patterns | None:
        for patterns in self.ignores:
            if (verdict := patterns.verdict(path, is_folder)) is not None:
                return patterns if verdict else None
        return None
