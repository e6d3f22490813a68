"""Describes names in the user's installed packages, without importing any of them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradsight.resolve.cache import load_entry, store_entry
from gradsight.resolve.description import Installed, Lookups
from gradsight.resolve.environment import find_environment, package_folders
from gradsight.resolve.modules import FoundModule, installed_module
from gradsight.resolve.stamps import Stamps, stamp_of
from gradsight.resolve.stored_calls import StoredCall, recall, remember
from gradsight.resolve.versions import installed_version

if TYPE_CHECKING:
    from gradsight.source.file import SourceFile

__all__ = ["Installed", "InstalledTypes"]

Answer = tuple[Installed | None, Stamps]  # with the files that it rests on

_answers: dict[str, Answer] = {}  # shared by every entry file that this process analyses


class InstalledTypes:
    """Safe to use from several threads. With no environment found, every answer is None."""

    def __init__(self, python: str | None, near: str, cache_folder: str | None) -> None:
        self._python = python
        self._near = near
        self._cache_folder = cache_folder
        self._present: dict[str, bool] = {}
        self._described: dict[str, Installed | None] = {}
        self._versions: dict[str, tuple[int, int] | None] = {}
        self._modules: dict[str, FoundModule | None] = {}
        self._sources = Stamps()
        self.steps = 0  # spent in installed code
        self.given_up: set[object] = set()  # calls that were undone, and that no later run tries again

    @property
    def calls_given_up(self) -> tuple[str, ...]:
        """Those that another run would know again."""
        return tuple(sorted(key for key in self.given_up if isinstance(key, str)))

    def is_installed(self, name: str) -> bool:
        """Whether the environment has this top-level package or module."""
        if name not in self._present:
            stems = (os.path.join(folder, name) for folder in self._folders)
            self._present[name] = any(os.path.isdir(stem) or os.path.isfile(f"{stem}.py") for stem in stems)
        return self._present[name]

    def version(self, name: str) -> tuple[int, int] | None:
        """The package's major and minor version, going by its metadata."""
        if name not in self._versions:
            self._versions[name] = installed_version(name, self._folders)
        return self._versions[name]

    def is_older(self, name: str, version: tuple[int, int]) -> bool:
        """Whether the package is installed in a release before that one."""
        return (found := self.version(name)) is not None and found < version

    def describe(self, dotted: str) -> Installed | None:
        """None for what is not found, torch and the standard library. `zoo.Net().head` is an instance's."""
        if dotted not in self._described:
            parts = dotted.replace("().", ".").split(".")
            outside = parts[0] == "torch" or parts[0] in sys.stdlib_module_names
            known = not outside and all(map(str.isidentifier, parts)) and self.is_installed(parts[0])
            known = known and _may_use_torch(parts[0], self._folders)
            self._described[dotted] = self._answer(dotted) if known else None
        return self._described[dotted]

    def module(self, dotted: str) -> FoundModule | None:
        """Found as Python would, though no `__init__.py` on the way is read."""
        if dotted not in self._modules:
            outer = self.module(dotted.rpartition(".")[0]) if "." in dotted else None
            folders = self._folders if "." not in dotted else [outer.folder] if outer and outer.folder else []
            found = (installed_module(folder, dotted) for folder in folders)
            self._modules[dotted] = next(filter(None, found), None)
        return self._modules[dotted]

    def read(self, path: str) -> SourceFile:
        """Raises `UnreadableSource`."""
        from gradsight.resolve.installed_sources import parse_installed  # a cached result needs no parser

        self._sources.is_file(path)
        return parse_installed(path, self._sources[path])

    def summary(self, call: str, summarise: Callable[[InstalledTypes], str]) -> str:
        """Of a call with these versions of the packages. It is made only if none is stored that holds."""
        key = f"{self._packages} {self._folders} {call}"
        stored = recall(key, self._cache_folder)
        if not (stored and Stamps(stored.sources).hold() and self._answers(stored.names) == stored.answers):
            apart = InstalledTypes(self._python, self._near, self._cache_folder)
            summary, names = summarise(apart), list(apart._described)
            stored = StoredCall(summary, apart._sources, names, self._answers(names))
            remember(key, stored, self._cache_folder)
        self._sources.update(stored.sources)
        return stored.summary

    def _answers(self, names: list[str]) -> str:
        return repr(list(map(self.describe, names)))

    def lookups(self) -> Lookups | None:
        """All that has been answered so far. None if nothing needed the environment."""
        if "_folders" not in vars(self):
            return None
        present, described = tuple(self._present.items()), tuple(self._described.items())
        return Lookups(self._packages, present, described, tuple(self._sources.items()))

    def confirms(self, lookups: Lookups) -> bool:
        return (
            lookups.packages == self._packages
            and Stamps(lookups.sources).hold()
            and all(self.is_installed(name) == present for name, present in lookups.present)
            and all(self.describe(dotted) == found for dotted, found in lookups.described)
        )

    @functools.cached_property
    def _packages(self) -> str:
        listing = [(folder, _metadata_folders(folder)) for folder in self._folders]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()[:32]

    @functools.cached_property
    def _folders(self) -> tuple[str, ...]:
        prefix = find_environment(self._python, self._near)
        return package_folders(prefix) if prefix else ()

    def _answer(self, dotted: str) -> Installed | None:
        key = json.dumps([dotted, self._folders])
        answer = _answers.get(key)
        if answer is None or not answer[1].hold():
            answer = self._stored(key)
        if answer is None:
            from gradsight.resolve.inference import infer  # jedi is slow to import

            answer = infer(dotted, self._folders, os.path.dirname(os.path.abspath(self._near)))
            if self._cache_folder:
                store_entry(self._cache_folder, key, json.dumps(answer).encode())
        _answers[key] = answer
        return answer[0]

    def _stored(self, key: str) -> Answer | None:
        body = load_entry(self._cache_folder, key) if self._cache_folder else None
        if body is None:
            return None
        found, stamps = json.loads(body)
        if found is not None:
            kind, name, ancestors, returns, fields, is_under_no_grad = found
            found = Installed(kind, name, tuple(ancestors), tuple(returns), tuple(fields), is_under_no_grad)
        return (found, Stamps(stamps)) if Stamps(stamps).hold() else None


def _may_use_torch(name: str, folders: tuple[str, ...]) -> bool:
    """A package whose metadata never mentions torch has no modules or optimizers to ask jedi about."""
    found = [
        os.path.join(folder, entry, "METADATA")
        for folder in folders
        for entry in _metadata_folders(folder)
        if entry.startswith(f"{name}-") and entry.endswith(".dist-info")
    ]
    return not found or any(_mentions_torch(path, stamp_of(path)) for path in found)


@functools.lru_cache(maxsize=256)
def _mentions_torch(path: str, stamp: str) -> bool:
    with contextlib.suppress(OSError):
        if stamp:
            with open(path, "rb") as stream:
                return b"torch" in stream.read().lower()
    return True


def _metadata_folders(folder: str) -> tuple[str, ...]:
    """Their names hold the packages' versions."""
    return _list_metadata(folder, stamp_of(os.path.join(folder, "")))


@functools.lru_cache(maxsize=256)
def _list_metadata(folder: str, stamp: str) -> tuple[str, ...]:
    try:
        return tuple(sorted(name for name in os.listdir(folder) if name.endswith(("-info", ".egg"))))
    except OSError:
        return ()
