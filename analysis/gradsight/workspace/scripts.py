"""Picks, among files, the scripts that are worth running to reach a finding."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Final

from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore

_MOST_SCRIPTS: Final = 2
_TRAINING: Final = frozenset({"backward", "fit", "train", "step"})


def _starts_work(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))) | ast.For() | ast.While():
            return True
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) as call):
            return name in _TRAINING or (isinstance(call.func, ast.Name) and name != "print")
    return False


def likely_scripts(paths: Iterable[str], sources: SourceStore) -> tuple[str, ...]:
    """Those whose top level starts some work. One that trains goes first."""
    trains: dict[str, bool] = {}
    for path in paths:
        try:
            tree = sources.read(path).tree
        except UnreadableSource:
            continue
        if any(map(_starts_work, tree.body)):
            trains[path] = any(getattr(node, "attr", None) in _TRAINING for node in ast.walk(tree))
    return tuple(sorted(trains, key=lambda path: not trains[path])[:_MOST_SCRIPTS])
