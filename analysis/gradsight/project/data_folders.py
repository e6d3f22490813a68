"""Remembers where a search found only data, so that the next search of a long-lived process can skip it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

from gradsight.resolve.folders import folders_upward
from gradsight.source.listing import LARGE_FOLDER

_MANY_FOLDERS: Final = 32
_FOLDER_SIZE: Final = 32  # to list a folder takes as long as to read this many more entries


class Listing(NamedTuple):
    folders: frozenset[str]
    programs: tuple[str, ...]
    size: int  # counts every entry


class DataFolders:
    """Folders with no program below them that are large, or that lie beside many such folders."""

    def __init__(self) -> None:
        self._by_parent: dict[str, set[str]] = {}

    def inside(self, folder: str) -> Collection[str]:
        return self._by_parent.get(folder, ())

    def learn(self, searched: Mapping[str, Listing]) -> None:
        """`searched` has each folder before its subfolders. One that was passed over counts as empty."""
        sizes: dict[str, int | None] = {}  # of all below a folder; `None` if there is a program
        for folder, listing in reversed(list(searched.items())):
            inner = {each: sizes.get(each, 0) for each in listing.folders.difference(self.inside(folder))}
            bare = {each: size for each, size in inner.items() if size is not None}
            least = 0 if len(bare) >= _MANY_FOLDERS else LARGE_FOLDER
            if data := [each for each, size in bare.items() if size >= least]:
                self._by_parent.setdefault(folder, set()).update(data)
            is_bare = not listing.programs and len(bare) == len(inner)
            sizes[folder] = _FOLDER_SIZE + listing.size + sum(bare.values()) if is_bare else None

    def notice(self, path: str) -> None:
        """A program, a folder with programs or a `.gitignore` has appeared or changed here."""
        if os.path.basename(path) == ".gitignore":
            path = os.path.dirname(path)
        for place in folders_upward(path):
            self._by_parent.get(os.path.dirname(place), set()).discard(place)
        if os.path.isdir(path):
            inside = os.path.join(path, "")
            for parent in [each for each in self._by_parent if os.path.join(each, "").startswith(inside)]:
                del self._by_parent[parent]
