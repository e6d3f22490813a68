"""A module of the workspace as a value: which one is running, and which names it has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.domain.values import PossiblyUnbound, Scope, Value
from gradsight.interp.context import Context
from gradsight.interp.scopes import has_too_many_stars, module_attribute, scope_of
from gradsight.resolve.modules import FoundModule
from gradsight.semantics.host import Module, as_str
from gradsight.semantics.python.command_line import texts_in
from gradsight.trace.tri import Tri

_MOST_DEFINITIONS: Final = 100  # a module with more is a library, and loading them all would take long


def own_module(cx: Context) -> Module:
    path = cx.activation.scope.file.path
    return Module(FoundModule(as_str(cx.program.modules[path].slots.get("__name__")) or "", path))


def _names(cx: Context, module: Module, seen: set[Scope]) -> Iterator[str]:
    """Lazily, since each star import runs its module. "*" stands for those that are too many."""
    scope = scope_of(cx, module.found)
    if scope is None or scope in seen:
        return
    seen.add(scope)
    if (exported := texts_in(scope.slots.get("__all__"))) is not None:
        yield from exported
        return
    yield from [*scope.slots, *(scope.waiting or ()), *(scope.imports or ())]
    if has_too_many_stars(cx, scope):
        yield "*"
        return
    for star in scope.stars:
        if type(star) is Module:
            yield from _names(cx, star, seen)


def definitions(cx: Context, module: Value) -> dict[str, Value]:
    if type(module) is not Module:
        return {}
    names: set[str] = set()
    for name in _names(cx, module, set()):
        if not name.startswith("_"):
            names.add(name)
        if name == "*" or len(names) > _MOST_DEFINITIONS:
            return {}
    return {name: module_attribute(cx, module, name) for name in sorted(names)}


def has_member(cx: Context, module: Module, name: str) -> Tri:
    """Never False, since code that was not run may have added the name."""
    scope = scope_of(cx, module.found)
    if scope is None or type(scope.slots.get(name)) is PossiblyUnbound:
        return None
    return scope.binds(name) or name in _names(cx, module, set()) or None
