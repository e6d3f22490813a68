"""Imports installed libraries in the parent of the runs, so that each run need not."""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import sys
import threading
import types
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from .loggers import logger_of
from .paths import is_installed


class _Unsuitable(BaseException):
    """An import does what only a run may do. No library's handler should catch it."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _Unsuitable


class _InstalledOnly(importlib.abc.MetaPathFinder):
    """The parent has no guard, so it runs nothing of the user's, as `PYTHONPATH` or an editable may offer."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.has_location and not is_installed(spec.origin or ""):
            _refuse()
        return spec


class Preloaded:
    """A run replaces functions such as `open`, which these libraries may have bound by then."""

    def __init__(self) -> None:
        self._earlier = set(sys.modules)
        # Each callable that several modules hold, with all its places and those in the libraries.
        self._shared: list[
            tuple[Any, list[tuple[dict[str, Any], str]], list[tuple[dict[str, Any], str]]]
        ] = []

    def load(self, imports: Sequence[Sequence[str]]) -> list[str] | None:
        """Takes modules, each with a name to import from it or "". Returns all the packages that came in.

        After None, this process is no longer fit to be a parent.
        """
        finder, compile_model = _InstalledOnly(), torch.compile
        sys.meta_path.insert(0, finder)
        torch.compile = _refuse  # a run has a stand-in for it
        try:
            for module, name in imports:
                with contextlib.suppress(ImportError):  # the run will meet that itself
                    importlib.__import__(module, fromlist=[name] if name else [])
        except BaseException:
            return None
        finally:
            sys.meta_path.remove(finder)
            torch.compile = compile_model
        new = sys.modules.keys() - self._earlier
        if threading.active_count() > 1 or any(map(logger_of, new)):
            return None
        self._index(new)
        return sorted(name for name in new if "." not in name)

    def _index(self, new: set[str]) -> None:
        found: dict[int, Any] = {}
        for module_name, module in list(sys.modules.items()):
            names = vars(module) if issubclass(type(module), types.ModuleType) else {}
            for name, value in list(names.items()):
                if callable(value):
                    _, places, borrowed = found.setdefault(id(value), (value, [], []))
                    places.append((names, name))
                    if module_name in new and str(names.get("__file__")).endswith(".py"):
                        borrowed.append((names, name))
        self._shared = [entry for entry in found.values() if entry[2] and len(entry[1]) > 1]

    def rebind(self) -> None:
        """In a run: gives the libraries the replacements that they would have imported."""
        for value, places, borrowed in self._shared:
            for names, name in places:
                if (replacement := names.get(name, value)) is not value:
                    for own, alias in borrowed:
                        if own.get(alias) is value:
                            own[alias] = replacement
                    break
