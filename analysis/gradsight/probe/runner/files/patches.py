"""Replaces a library's functions, now or when it is imported."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Mapping
from typing import Any, Callable

Handler = Callable[..., Any]  # takes the real function, then the caller's arguments
Handlers = Mapping[str, Handler]  # by dotted name within a module


def patch_modules(handlers: Mapping[str, Handlers]) -> None:
    for name, own in handlers.items():
        if name in sys.modules:
            _patch(sys.modules[name], own)
    sys.meta_path.insert(0, _Finder(handlers))


def _patch(module: types.ModuleType, handlers: Handlers) -> None:
    for dotted, handler in handlers.items():
        *owners, name = dotted.split(".")
        # Another version may lack the name or seal its class. The guard then refuses the write.
        with contextlib.suppress(AttributeError, TypeError):
            owner = functools.reduce(getattr, owners, module)
            real = getattr(owner, name)
            setattr(owner, name, (_class if isinstance(real, type) else _function)(handler, real))


def _function(handler: Handler, real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return handler(real, *args, **kwargs)

    return replacement


def _class(handler: Handler, real: type) -> type:
    """Still a class, for `isinstance` and annotations. A compiled one often allows no subclass."""

    class Forwarding(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return handler(real, *args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

    return Forwarding(real.__name__, (), {"__module__": real.__module__})


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, handlers: Mapping[str, Handlers]) -> None:
        self._handlers = handlers

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self._handlers else None
        loader: Any = spec and spec.loader
        if isinstance(loader, importlib.machinery.SourceFileLoader):  # it serves this module alone
            execute = loader.exec_module

            def execute_and_patch(module: types.ModuleType) -> None:
                execute(module)
                _patch(module, self._handlers[name])

            vars(loader)["exec_module"] = execute_and_patch
        return spec
