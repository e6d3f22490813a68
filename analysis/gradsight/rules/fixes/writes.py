"""Fixes for writes in place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import Edits, append, between, end_of, joined, rename, replace, wrap
from gradsight.rules.editing.modes import under
from gradsight.rules.editing.names import is_imported
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_before
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.fixes.leaves import is_flagged, without_flag
from gradsight.rules.reporting import fix
from gradsight.source.spans import Edit

_VARIABLES = (ast.Name, ast.Attribute)
_WITHOUT_TWIN = ("requires_grad_", "detach_", "copy_", "zero_", "fill_", "normal_", "uniform_")


def _in_place_calls(spot: SyntaxNode) -> list[SyntaxNode]:
    return [call for call in spot.walk(ast.Call) if call.name.endswith("_") and not call.name.endswith("__")]


def _written(statement: SyntaxNode) -> SyntaxNode | None:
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


def _out_of_place(spot: SyntaxNode) -> Iterator[Fix | None]:
    statement = spot.statement
    title = "Compute it out of place"
    if statement.is_a(ast.AugAssign):
        target = statement.part("target")
        if target.is_a(_VARIABLES) and _is_used_afterwards(target):
            yield fix(title, _spelled_out(statement))
    calls = [call for call in _in_place_calls(statement) if call.statement == statement]
    if calls and not any(call.name in _WITHOUT_TWIN for call in calls):
        renamed = joined(*(rename(call, call.name[:-1]) for call in calls))
        tensor = calls[-1].receiver
        if not statement.is_a(ast.Expr) or statement.part("value") not in calls:
            yield fix(title, renamed)
        elif tensor and tensor.is_a(_VARIABLES) and _is_used_afterwards(tensor):
            yield fix(title, wrap(statement, f"{tensor.text} = ", ""), renamed)
    for call in spot.walk(ast.Call) if spot.is_a(ast.expr) else ():
        maker = variables.value_behind(call.part("func"))
        for layer in dict.fromkeys([call, *maker.walk(ast.Call)]):
            keyword = layer.keyword("inplace")
            flags = [keyword.part("value")] if keyword else layer.parts("args")[-1:] * ("LU" in layer.name)
            is_result_used = call.parent is not None and not call.parent.is_a(ast.Expr)
            if flags and flags[0].is_constant(True) and is_result_used:
                yield fix("Pass `inplace=False`", replace(flags[0], "False"))


def _cloning(clues: Clues, statement: SyntaxNode) -> Iterator[Fix | None]:
    tensor = _written(statement)
    if tensor is None or not tensor.is_a(_VARIABLES):
        return
    savers = [
        statement,
        *(one for one in clues.statements((*variables.ASSIGNMENTS, ast.Return)) if one != statement),
    ]
    for saver in savers:
        value = saver.part("value") if saver.node.value else saver
        reads = [
            use
            for use in variables.read(value)
            if use.same_as(tensor) and not (use.parent and use.parent.name in ("shape", "size"))
        ]
        items = [use.parent if use.parent and use.parent.is_a(ast.Subscript) else use for use in reads]
        if items and not (saver == statement and saver.is_a(ast.Expr)):
            yield fix(f"Read a copy of {items[0].quoted}", *(append(item, ".clone()") for item in items))
    if tensor.is_a(ast.Name) and _is_used_afterwards(tensor):
        yield fix(
            f"Write to a copy of {tensor.quoted}",
            insert_before(statement, f"{tensor.text} = {tensor.text}.clone()"),
        )


def inplace_on_saved(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        for spot in (clues.place, *clues.related):
            if not spot.is_call("backward"):
                yield from _out_of_place(spot)
                yield from _cloning(clues, spot.statement)

    return clues.or_error(None), candidates()


def _is_update(statement: SyntaxNode) -> bool:
    """It applies a gradient, or comes after one has been computed."""
    outer = [spot for spot in statement.outwards() if spot.is_a(ast.stmt) and spot.scope == statement.scope]
    follows = any(
        variables.backwards(one) or one.calls("step") for spot in outer if spot.loops for one in spot.earlier
    )
    return follows or any(use.name == "grad" for use in variables.read(statement))


def inplace_on_leaf(clues: Clues) -> Proposal:
    statement, origin = clues.place.statement, clues.cause
    tensor = _written(statement)

    def candidates() -> Iterator[Fix | None]:
        in_forward = getattr(statement.scope.node, "name", "") == "forward"
        is_math = tensor is None or (not _is_update(statement) and _is_computed(statement))
        if is_math and (
            tensor is None or clues.variant == "buffer" or (in_forward and tensor.is_a(ast.Name))
        ):
            # The write belongs in the graph.
            if clues.variant == "buffer" and is_flagged(origin):
                yield fix("Start from a plain tensor", without_flag(origin))
            yield from _out_of_place(clues.place)
            return
        if clues.finding.doubt:
            yield from _out_of_place(clues.place)
        run = [statement]
        for other in statement.later:
            is_alike = _is_update(other) if _is_update(statement) else not any(variables.model_calls(other))
            if _written(other) is None or not is_alike:
                break
            run.append(other)
        # What `forward` computes may need its gradient; a stored mask does not.
        intent = (
            in_forward
            and is_math
            and not all(part.is_a(ast.Attribute) for part in _written_values(statement))
        )
        yield fix("Write under `no_grad`", under(run, "no_grad"), intent=intent)

    return clues.no_error, candidates()


def _written_values(statement: SyntaxNode) -> list[SyntaxNode]:
    value = statement.part("value")
    return value.parts("args") if statement.is_a(ast.Expr) else [value]


def _is_computed(statement: SyntaxNode) -> bool:
    """Whether the written value is made of the program's variables, rather than of constants."""
    return any(not is_imported(use) for part in _written_values(statement) for use in part.walk(ast.Name))


inplace_on_view = inplace_on_saved
