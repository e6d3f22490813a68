"""Module-level state that other code fills in, such as a table of models that a decorator adds to.

Once any code of the workspace has been left out, what such a table lacks is no longer certain.
"""

from __future__ import annotations

import ast
from typing import Final, NamedTuple

from gradsight.domain.values import (
    ITEMS,
    REST,
    Class,
    Const,
    Dict,
    Instance,
    List,
    PossiblyUnbound,
    Scope,
    Value,
)
from gradsight.interp.context import Context
from gradsight.semantics.host import unknown
from gradsight.semantics.registry import MODULE
from gradsight.source.file import SourceFile, trait
from gradsight.source.usage import statements_of

_ADDING: Final = frozenset({"add", "append", "appendleft", "extend", "insert", "setdefault", "update"})
_DEEPEST_HOLDER: Final = 2  # a table in an object in a class
_REASON: Final = "code that was not run, such as a module imported for its side effects, may have changed it"


class _Writes(NamedTuple):
    grown: set[str]  # the names and attributes whose containers get new entries
    rebound: set[str]  # the names that are declared `global`


@trait
def _writes_in(file: SourceFile) -> _Writes:
    """By its functions."""
    writes = _Writes(set(), set())
    for node, in_function in statements_of(file):
        if type(node) is ast.Global:
            writes.rebound.update(node.names)
        elif in_function and isinstance(node, ast.Assign | ast.Expr | ast.Return):
            owners = [t.value for t in getattr(node, "targets", ()) if type(t) is ast.Subscript]
            called = node.value.func if type(node.value) is ast.Call else None
            if type(called) is ast.Attribute and called.attr in _ADDING:
                owners.append(called.value)
            for owner in owners:
                while type(owner) is ast.Subscript:
                    owner = owner.value
                writes.grown.add(getattr(owner, "id", None) or getattr(owner, "attr", ""))
    return writes


def _open(cx: Context, file: SourceFile, name: object, value: object, depth: int = 0) -> None:
    """The writes bypass the journal, because the code that was left out would have run on every path."""
    if type(value) is Dict and REST not in value.slots:
        if not value.slots or name in _writes_in(file).grown:
            value.slots[REST] = unknown(cx, _REASON)
    elif type(value) is List and (items := value.items).closed:
        if not items.values or name in _writes_in(file).grown:
            more = (*items.values, PossiblyUnbound(unknown(cx, _REASON)))
            value.slots[ITEMS] = items._replace(values=more, closed=False)
    elif depth < _DEEPEST_HOLDER and (type(value) is Class or type(value) is Instance):
        cls = value.cls if isinstance(value, Instance) else value
        if cls.site is not None and (cls is value or MODULE not in cls.ancestors):
            for attribute, held in value.slots.items():
                _open(cx, cls.site.file, attribute, held, depth + 1)


def open_registry(cx: Context, scope: Scope, name: str) -> None:
    """If the name holds a container that is empty or that the file's functions add to, it may hold more."""
    value: Value | None = scope.slots.get(name)
    _open(cx, scope.file, name, value)
    if isinstance(value, Const) and not scope.file.is_installed and name in _writes_in(scope.file).rebound:
        scope.slots[name] = unknown(cx, _REASON)


def open_registries(cx: Context, scope: Scope) -> None:
    for name in list(scope.slots):
        if not name.startswith("__"):
            open_registry(cx, scope, name)


def note_code_left_out(cx: Context) -> None:
    """Opens the registries of the imported modules. Those that run later open their own."""
    if not (cx.program.left_code_out or cx.activation.scope.file.is_installed):
        cx.program.left_code_out = True
        for scope in cx.program.modules.values():
            if scope.file is not cx.program.policy.entry:
                open_registries(cx, scope)
