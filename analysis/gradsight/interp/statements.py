"""The simple statements that end a path or drop a value."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.events import Discarded
from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import NONE, Bound, External, Unknown, Value
from gradsight.interp.branches import note_dropped_mode
from gradsight.interp.context import Context, Exit, site_of
from gradsight.semantics.host import Arguments
from gradsight.trace.paths import differentiated

_MEANT_TO_BE_CALLED: Final = frozenset({"backward", "step", "zero_grad"})


def _is_uncalled(value: Value) -> bool:
    if type(value) is Bound:
        return type(value.function) is External and value.function.name.startswith("torch.")
    return type(value) is Unknown


def _is_clipped_copy(node: Node) -> bool:
    return node.label.endswith((".clamp", ".clip")) and bool(differentiated([node], node.at.frame.started))


def run_expression(cx: Context, node: ast.Expr) -> bool:
    expression = node.value
    if type(expression) is ast.Constant:
        return True
    cx.dropped = expression
    value = cx.eval(expression)
    if type(value) is Tensor and _is_clipped_copy(value.node) and value.node.at.site.node is expression:
        cx.site = site_of(cx, expression)
        cx.log.add(Discarded(cx.now(), "clamp"))
    note_dropped_mode(cx, expression, value)
    if type(expression) is ast.Attribute and expression.attr in _MEANT_TO_BE_CALLED and _is_uncalled(value):
        # An attribute of something unknown may be read for what a property does, but not among gradients.
        if type(value) is Bound or expression.attr != "step":
            cx.site = site_of(cx, expression)
            cx.log.add(Discarded(cx.now(), expression.attr))
            cx.call(value, Arguments())  # going on as was meant keeps the mistake from showing twice
    return True


def run_return(cx: Context, node: ast.Return) -> bool:
    value = NONE if node.value is None else cx.eval(node.value)
    cx.activation.returns.append(Exit(cx.heap.snapshot(), value))
    return False


def run_break(cx: Context, node: ast.Break) -> bool:
    cx.activation.breaks.append(Exit(cx.heap.snapshot(), NONE))
    return False


def run_continue(cx: Context, node: ast.Continue) -> bool:
    cx.activation.continues.append(Exit(cx.heap.snapshot(), NONE))
    return False
