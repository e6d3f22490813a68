"""Edits that detach what a total, a list or an attribute keeps."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping

from gradsight.rules.editing.expressions import append
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import read, target_of, texts
from gradsight.rules.reporting import Fixes, fix
from gradsight.trace.graph import Node


def kept_value(statement: SyntaxNode) -> SyntaxNode | None:
    """What a statement adds to a total or a list, or stores in an attribute or an item."""
    target = target_of(statement)
    if statement.is_a(ast.Expr) and statement.part("value").is_call("append"):
        return next(iter(statement.part("value").parts("args")), None)
    if target is None:
        return None
    value = statement.part("value")
    if statement.is_a(ast.AugAssign):
        return value.parts("elts")[0] if value.is_a(ast.List) and len(value.node.elts) == 1 else value
    sides = [value.part("left"), value.part("right")] if value.is_a(ast.BinOp) else []
    added = [side for side in sides if target.normalised not in texts(read(side))]
    return added[0] if len(added) == 1 else None if target.is_a(ast.Name) else value


def _tracked_items(value: SyntaxNode, kept: Collection[Node]) -> list[SyntaxNode]:
    """The items of a written tuple, list or dict that are among these values with a graph."""
    return _among([*value.parts("elts"), *value.parts("values")], kept)


def _among(items: list[SyntaxNode], kept: Collection[Node]) -> list[SyntaxNode]:
    names, spans = {node.name for node in kept}, {node.at.span for node in kept}
    return [item for item in items if item.span in spans or item.normalised in names]


def detaching_what_is_kept(statement: SyntaxNode, kept: Collection[Node] = ()) -> Fixes:
    """`kept` holds the tracked values that the statement puts aside, where the trace has them."""
    if (value := kept_value(statement)) is None:
        return
    if items := _tracked_items(value, kept):
        title = f"Detach {' and '.join(item.quoted for item in items)}"
        yield fix(title, *(append(item, ".detach()") for item in items))
        return
    first = value
    while first.is_a(ast.BinOp):  # `loss * len(batch)`
        first = first.part("left")
    for node in dict.fromkeys([first, value, *value.parts("elts")]):
        if not node.is_a((ast.Constant, ast.Tuple, ast.List, ast.Dict)):
            yield fix(f"Detach {node.quoted}", append(node, ".detach()"))


def detaching_arguments(calls: Mapping[SyntaxNode, Collection[Node]]) -> Fixes:
    """Each call with the tracked values that it hands over."""
    passed = []
    for call, kept in calls.items():
        given = [*call.parts("args"), *(keyword.part("value") for keyword in call.parts("keywords"))]
        found = _among(given, kept) or [item for one in given for item in _tracked_items(one, kept)]
        if not found:
            return
        passed += found
    title = f"Detach {' and '.join(dict.fromkeys(item.quoted for item in passed))}"
    yield fix(title, *(append(item, ".detach()") for item in passed))
