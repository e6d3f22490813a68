"""Edits that turn a write in place into a new tensor, and back."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from itertools import takewhile

from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import Edits, append, between, end_of, joined, rename, replace, wrap
from gradsight.rules.editing.modes import under
from gradsight.rules.editing.nodes import VARIABLES, SyntaxNode
from gradsight.rules.editing.statements import insert_after, insert_before
from gradsight.rules.reporting import Fixes, fix
from gradsight.source.spans import Edit
from gradsight.trace.graph import Node

_ACTIVATIONS = ("ReLU", "ReLU6", "LeakyReLU", "RReLU", "ELU", "SELU", "CELU", "SiLU", "Mish", "Hardswish")
_WITHOUT_TWIN = ("requires_grad_", "detach_", "copy_", "zero_", "fill_", "normal_", "uniform_")


def _in_place_calls(syntax: SyntaxNode) -> list[SyntaxNode]:
    return [
        call for call in syntax.walk(ast.Call) if call.name.endswith("_") and not call.name.endswith("__")
    ]


def written(statement: SyntaxNode) -> SyntaxNode | None:
    """The tensor that a statement writes to, without any index."""
    target = variables.target_of(statement)
    if target is None or not (statement.is_a(ast.AugAssign) or target.is_a(ast.Subscript)):
        calls = _in_place_calls(statement) if statement.is_a(ast.Expr) else []
        target = calls[-1].receiver if calls and calls[-1].name != "requires_grad_" else None
    while target is not None and target.is_a(ast.Subscript):
        target = target.part("value")
    return target


def _is_used_afterwards(variable: SyntaxNode) -> bool:
    """If not, the write was for the sake of an alias, which a new tensor would not reach."""
    uses = [use for use in variables.read(variable.scope) if use.same_as(variable)]
    later = (use.statement != variable.statement and variable.precedes(use) for use in uses)
    return variable.is_a(ast.Attribute) or any(later)


def _spelled_out(statement: SyntaxNode) -> Edits:
    """`x += y` to `x = x + y`."""
    target, value = statement.part("target"), statement.part("value")
    gap = between(end_of(target.span), value.span)
    sign, _, opening = statement.source.text_at(gap).partition("=")
    loose = (ast.BinOp, ast.IfExp, ast.BoolOp, ast.Compare)
    binds_tighter = sign.strip() in "+-" and isinstance(
        getattr(value.node, "op", None), ast.Mult | ast.Div | ast.MatMult | ast.Pow
    )
    grouping = wrap(value, "(", ")") if value.is_a(loose) and not binds_tighter and "(" not in opening else []
    return [Edit(gap, f" = {target.text} {sign.strip()} {opening.lstrip()}"), *grouping]


def writes_to_item(statement: SyntaxNode, graph: Iterable[Node]) -> bool:
    """Whether `items[i] += x` changes a tensor in a list or a dict, rather than a part of a tensor."""
    target = variables.target_of(statement) if statement.is_a(ast.AugAssign) else None
    if target is None or not target.is_a(ast.Subscript):
        return False
    own = {node.operator for node in graph if node.at.span in (statement.span, target.span)}
    return bool(own) and own.isdisjoint(("getitem", "setitem"))


def replacing_item(statement: SyntaxNode) -> Fixes:
    if not any(statement.part("target").walk(ast.Call)):  # the edit repeats the target
        yield fix("Compute it out of place", _spelled_out(statement))


def out_of_place(syntax: SyntaxNode) -> Fixes:
    statement = syntax.statement
    title = "Compute it out of place"
    if statement.is_a(ast.AugAssign):
        target = statement.part("target")
        if target.is_a(VARIABLES) and _is_used_afterwards(target):
            yield fix(title, _spelled_out(statement))
    calls = [call for call in _in_place_calls(statement) if call.statement == statement]
    if calls and not any(call.name in _WITHOUT_TWIN for call in calls):
        renamed = joined(*(rename(call, call.name[:-1]) for call in calls))
        tensor = calls[-1].receiver
        if not statement.is_a(ast.Expr) or statement.part("value") not in calls:
            yield fix(title, renamed)
        elif tensor and tensor.is_a(VARIABLES) and _is_used_afterwards(tensor):
            yield fix(title, wrap(statement, f"{tensor.text} = ", ""), renamed)
    for call in syntax.walk(ast.Call) if syntax.is_a(ast.expr) else ():
        maker = variables.value_behind(call.part("func"))
        for layer in dict.fromkeys([call, *maker.walk(ast.Call)]):
            keyword = layer.keyword("inplace")
            by_position = layer.parts("args")[-1:] if layer.name in _ACTIVATIONS else []
            flags = [keyword.part("value")] if keyword else by_position
            is_result_used = call.parent is not None and not call.parent.is_a(ast.Expr)
            if flags and flags[0].is_constant(True) and is_result_used:
                yield fix("Pass `inplace=False`", replace(flags[0], "False"))


def with_copies(write: SyntaxNode, saver: SyntaxNode) -> Fixes:
    """Clones the tensor where `saver` reads it, or else before the write."""
    statement = write.statement
    tensor = written(statement)
    if tensor is None or not tensor.is_a(VARIABLES):
        return
    for reader in dict.fromkeys([statement, saver.statement]):
        if reader.is_a((*variables.ASSIGNMENTS, ast.Return)):
            uses = [(use, use.parent or use) for use in variables.read(reader.part("value"))]
            items = [
                outer if outer.is_a(ast.Subscript) else use
                for use, outer in uses
                if use.same_as(tensor) and outer.name not in ("shape", "size")
            ]
            if items:
                yield fix(f"Read a copy of {items[0].quoted}", *(append(item, ".clone()") for item in items))
    if tensor.is_a(ast.Name) and _is_used_afterwards(tensor):
        copy = f"{tensor.text} = {tensor.text}.clone()"
        yield fix(f"Write to a copy of {tensor.quoted}", insert_before(statement, copy))


def _as_update(statement: SyntaxNode) -> Edits:
    """`w = w - step` to `w -= step`."""
    for target, value in variables.bindings(statement):
        if value.parent == statement and value.is_a(ast.BinOp) and value.part("left").same_as(target):
            sign = {ast.Sub: "-", ast.Add: "+"}.get(type(value.node.op))
            gap = between(end_of(target.span), value.part("right").span)
            before, _, after = statement.source.text_at(gap).rpartition(sign or "=")
            if sign and "(" not in before.replace(target.text, ""):
                return [Edit(gap, f" {sign}= {after.lstrip()}")]
    return None


def updating_in_place(statement: SyntaxNode, is_recorded: bool) -> Fixes:
    """Rewrites `w = w - step`, and the gradient steps next to it. `is_recorded`: gradients are on there."""

    def is_step(other: SyntaxNode) -> bool:
        return _as_update(other) is not None and any(use.name == "grad" for use in variables.read(other))

    if _as_update(statement) is None:
        return
    before = list(takewhile(is_step, reversed(statement.earlier)))
    run = [*reversed(before), statement, *takewhile(is_step, statement.later)]
    edits = joined(under(run, "no_grad") if is_recorded else [], *map(_as_update, run))
    yield fix("Update it in place", edits)
    if not statement.scope.calls("zero_", "zero_grad"):
        clearing = [f"{target.text}.grad = None" for target in map(variables.target_of, run) if target]
        yield fix("Update it in place and clear its gradient", edits, insert_after(run[-1], *clearing))
