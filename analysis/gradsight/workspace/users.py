"""Tells the importers that may use a file's code from those that only share a package with it.

A package's `__init__.py` links all its files. But outside a program a module runs only when a name from it is
used, so a file that has no name which leads to the target cannot find anything there.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from typing import Final

from gradsight.resolve.cache import load_entry, store_entry
from gradsight.source.store import SourceStore

WHOLE: Final = ""  # among the names that are taken from a module: the module itself
_MOST_USERS: Final = 150  # each has to be parsed

Importers = Callable[[str], Iterable[tuple[str, frozenset[str]]]]  # the direct ones, with the names they take


def stem_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix(os.sep + "__init__")


class Users:
    def __init__(self, sources: SourceStore, cache_folder: str | None) -> None:
        self._sources, self._cache_folder = sources, cache_folder

    def _exports(self, path: str, taken: list[str] | None, module: str, given: list[str]) -> set[str]:
        """Stored, so that a check in which nothing has changed needs no parser."""
        folder = None if path in self._sources.unsaved else self._cache_folder
        question, digest = json.dumps(["exports", path, taken, module, given]), self._sources.digest(path)
        if folder and (stored := load_entry(folder, question, digest)):
            return set(json.loads(stored))
        from gradsight.workspace.exports import exports_through, own_exports

        file = self._sources.read(path)
        found = own_exports(file) if taken is None else exports_through(file, taken, module, set(given))
        if folder:
            store_entry(folder, question, json.dumps(sorted(found)).encode(), digest)
        return found

    def of(self, targets: list[str], importers: Importers) -> set[str] | None:
        """With the targets. None if they are too many to tell apart. Raises `UnreadableSource`."""
        exports = {path: self._exports(path, None, "", []) for path in targets}
        pending = sorted(targets)
        for source in pending:
            given, module = exports[source], os.path.basename(stem_of(source))
            for path, taken in sorted(importers(source)):
                leading = taken if WHOLE in given else taken & {WHOLE, "*", *given}
                names = sorted({name or module for name in leading})
                shown = sorted(given if not taken.isdisjoint((WHOLE, "*")) else given & {WHOLE})
                if names and (more := self._exports(path, names, module, shown)):
                    if stem_of(path) == os.path.dirname(stem_of(source)):
                        more.add(module)  # importing it makes it a member of its package
                    if not more <= exports.setdefault(path, set()):
                        exports[path] = exports[path] | more
                        pending.append(path)
                if len(exports) > len(targets) + _MOST_USERS:
                    return None
        return set(exports)
