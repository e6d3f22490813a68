"""Fixes for custom Functions and for gradients that are not finite."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import append, replace, wrap
from gradsight.rules.editing.names import is_imported
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.reporting import fix


def _padding(function: SyntaxNode) -> Fix | None:
    """`backward` returns a gradient for each argument of `forward`."""
    methods = {getattr(method.node, "name", ""): method for method in function.parts("body")}
    if "forward" not in methods or "backward" not in methods:
        return None
    wanted = len(methods["forward"].node.args.args) - ("setup_context" not in methods)
    values = [one.part("value") for one in methods["backward"].walk(ast.Return) if one.node.value]
    edits = []
    for value in values:
        items = value.parts("elts") if value.is_a(ast.Tuple) else [value]
        edits += wrap(items[-1], "", ", None" * (wanted - len(items))) if items else []
    return fix("Return `None` for the other arguments", edits)


def custom_function(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        for owner in dict.fromkeys(filter(None, (spot.inside(ast.ClassDef) for spot in clues.spots))):
            yield _padding(owner)
        if clues.place.is_a(ast.Call):
            callee = clues.place.part("func")
            made = variables.value_behind(callee)
            if clues.variant == "direct" and clues.place.receiver and clues.place.node.args:
                operands = ", ".join(operand.text for operand in clues.place.parts("args")[1:])
                yield fix(
                    "Call `apply`", replace(clues.place, f"{clues.place.receiver.text}.apply({operands})")
                )
            if made.is_a(ast.Call) and not made.node.args and not made.node.keywords:
                yield fix("Call `apply`", replace(callee, f"{made.part('func').text}.apply"))

    return clues.or_error(None), candidates()


def _kept_from_zero(operand: SyntaxNode, intent: bool) -> Fix | None:
    return fix(f"Keep {operand.quoted} away from zero", append(operand, ".clamp(min=1e-12)"), intent=intent)


def nan_gradient(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        calls = [
            call for spot in clues.spots if spot.is_a(ast.expr) for call in spot.calls("sqrt", "log", "rsqrt")
        ]
        for call in calls[:1]:
            is_function = call.receiver is None or is_imported(call.receiver)
            operand = next(iter(call.parts("args")), None) if is_function else call.receiver
            # In a branch of `where` that is masked anyway, the bound changes no result.
            is_masked = clues.variant == "where" or any(spot.is_call("where") for spot in call.outwards())
            yield _kept_from_zero(operand, intent=not is_masked) if operand else None
        power = clues.cause
        if clues.variant == "where" and power.is_a(ast.BinOp) and isinstance(power.node.op, ast.Pow):
            yield _kept_from_zero(power.part("left"), intent=False)

    return clues.or_error(FreeOf(Fault.NOT_FINITE)), candidates()
