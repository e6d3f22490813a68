"""Finds and reads the config files of one program. Nothing outside the workspace is opened or listed."""

from __future__ import annotations

import os
from typing import Final

from gradsight.resolve.config_formats import UnreadableConfig
from gradsight.resolve.folders import folders_upward
from gradsight.resolve.launch import Launch
from gradsight.source.store import SourceStore, UnreadableSource

_CONFIG_FOLDERS: Final = frozenset("cfg cfgs conf confs config configs options hparams".split())
_DEEPEST_FOLDER: Final = 2  # below a config folder


class ConfigFiles:
    """Every path that it looks at goes into `looked_for`, which the cache and the watchers depend on."""

    def __init__(self, entry: str, launch: Launch, sources: SourceStore) -> None:
        self.looked_for: set[str] = set()
        self.entry, self.cwd = entry, launch.cwd
        self._sources = sources
        folder = os.path.dirname(entry)
        self._roots = [os.path.join(os.path.realpath(root), "") for root in (*launch.roots, folder)]
        above = list(filter(self._is_inside, folders_upward(folder)))
        self._working_folders = [launch.cwd] if launch.cwd else above
        self._top = above[-1]

    def label(self, path: str) -> str:
        """The path as messages show it."""
        inside = path.startswith(os.path.join(self._top, ""))
        return os.path.relpath(path, self._top).replace(os.sep, "/") if inside else path

    def find(self, path: str) -> str | None:
        """The file that the program opens under this name."""
        return next(filter(self.exists, self._places(path)), None)

    def find_folder(self, path: str) -> str | None:
        return next(filter(self.listing, self._places(path)), None)

    def exists(self, path: str) -> bool:
        if not self._is_inside(path):
            return False
        self.looked_for.add(path)
        return self._sources.exists(path)

    def text(self, path: str) -> str:
        """Of the file that the program opens under this name."""
        found = self.find(path)
        if found is None:
            inside = any(map(self._is_inside, self._places(path)))
            raise UnreadableConfig("it was not found" if inside else "it is outside the workspace")
        try:
            content = self._sources.content(found)
        except UnreadableSource as error:
            raise UnreadableConfig(str(error)) from error
        if not isinstance(content, str):
            raise UnreadableConfig("it is a notebook")
        return content

    def listing(self, folder: str) -> tuple[str, ...]:
        if not self._is_inside(folder):
            return ()
        self.looked_for.add(os.path.join(folder, ""))
        return self._sources.listing(folder)

    def files_in(self, folder: str, suffixes: tuple[str, ...]) -> list[str]:
        return [os.path.join(folder, name) for name in self.listing(folder) if name.endswith(suffixes)]

    def candidates(self, suffixes: tuple[str, ...]) -> list[str]:
        """For a program that is told its config at the start: the files where projects keep theirs."""
        found: list[str] = []
        for folder in self._working_folders:
            beside = self.files_in(folder, suffixes)
            found += [path for path in beside if os.path.basename(path).startswith(("config", "cfg"))]
            for name in self.listing(folder):
                if name in _CONFIG_FOLDERS:
                    found += self._files_below(os.path.join(folder, name), suffixes, _DEEPEST_FOLDER)
        return list(dict.fromkeys(found))

    def _files_below(self, folder: str, suffixes: tuple[str, ...], depth: int) -> list[str]:
        found = self.files_in(folder, suffixes)
        for name in self.listing(folder) if depth else ():
            if not name.startswith((".", "_")) and os.path.isdir(inner := os.path.join(folder, name)):
                found += self._files_below(inner, suffixes, depth - 1)
        return found

    def _places(self, path: str) -> list[str]:
        return [os.path.normpath(os.path.join(folder, path)) for folder in self._working_folders]

    def _is_inside(self, path: str) -> bool:
        """After links are followed, so that a link in a checkout cannot lead out of it."""
        try:
            return os.path.join(os.path.realpath(path), "").startswith(tuple(self._roots))
        except ValueError:  # a null byte, or a lone surrogate
            return False
