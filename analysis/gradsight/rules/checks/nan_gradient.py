"""An operator is differentiated where its derivative is infinite, so the gradients become NaN.

The slope of `log`, a root or a division is infinite at zero, and that of `acos` at ±1. A clamp to exactly
that point, or a guard after the operator, protects the value but not the gradient. `torch.where`
differentiates both of its branches, and zero times infinity is NaN. So is the gradient of a factor that
scales a `-inf`.

## Wrong

```python
import torch

x = torch.zeros(1, requires_grad=True)
torch.where(x > 0, x.sqrt(), 0.0).sum().backward()
assert x.grad.isfinite().all()
```

## Right

```python
import torch

x = torch.zeros(1, requires_grad=True)
x.clamp(min=1e-12).sqrt().sum().backward()
assert x.grad.isfinite().all()
```

## Limits

Data is not known, so the program itself must show that the point is reached: by a clamp, a test, a mask, a
fill, a cosine, or each point's distance to itself. Since torch 2.14 `clamp` passes no gradient at its limits,
and is then safe. It is a hint when it is not known whether the input requires grad, and is then reported only
in a `forward` or where the code runs backward.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing.expressions import append
from gradsight.rules.editing.names import is_imported
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import depends_on_caller, reached_nodes
from gradsight.rules.exact_values import TESTS, Values, exact_values, numbers
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.stop_gradients import producers
from gradsight.rules.syntax import Code
from gradsight.rules.wording import operator_name
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_ZERO: Final = (0.0,)
# The inputs at which each operator's derivative is infinite.
_POLES: Final = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "reciprocal"), _ZERO),
    **dict.fromkeys(("acos", "asin", "arccos", "arcsin", "atanh", "arctanh"), (-1.0, 1.0)),
    **dict.fromkeys(("acosh", "arccosh"), (1.0,)),
    "log1p": (-1.0,),
    "logit": (0.0, 1.0),
}
_SMALL: Final = 1e-3
_SMALL_BEFORE_ROOT: Final = 0.05  # where curves such as sRGB turn linear
_USES_VALUES: Final = frozenset({"pow", "square", "mul", "mse_loss"})
_MASKS: Final = frozenset({"where", "masked_fill", "nan_to_num"})
_GUARDS: Final = frozenset({"max", "maximum", "clamp", "clamp_min", "add"})
_MASKED: Final = "this is differentiated even where it is not chosen"


class _Hazard(NamedTuple):
    message: str
    advice: str
    causes: list[Cause]
    singular: Node | None = None  # the operation whose input a fix can keep away from zero


@rule(Family.OTHER, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    results = [*(root for backward in trace.of(Backward) for root in backward.roots), *trace.escaped_nodes]
    nodes = sorted(ancestry(results), key=lambda node: node.at.time)
    values = exact_values(trace, code, nodes)
    for node in nodes:
        if node.inputs and node.requires_grad is not False:
            has_values = not values.keys().isdisjoint(node.inputs)
            hazard = (_at_a_pole(node, values) or _scaled_infinity(node, values)) if has_values else None
            if hazard is None and node.operator in _MASKS:
                hazard = _masked(node)
            elif hazard is None and node.operator in _GUARDS:
                hazard = _late_guard(node)
            if hazard and _is_differentiated(trace, node):
                singular, is_masked = hazard.singular, node.operator in ("where", "masked_fill")
                yield Violation(
                    node.at,
                    hazard.message,
                    hazard.advice,
                    hazard.causes,
                    is_hint=not node.requires_grad,
                    fixes=_fixes(code.at(singular.at.span), is_masked) if singular else (),
                    witness=FreeOf(Fault.NOT_FINITE),
                )


def _is_differentiated(trace: Trace, node: Node) -> bool:
    """With no known caller, the code itself must show that gradients are wanted."""
    if node in reached_nodes(trace):
        return True
    return node.at.mode.assumed and (bool(node.requires_grad) or not depends_on_caller(trace, node.at))


def _poles(node: Node) -> tuple[Node | None, tuple[float, ...]]:
    """The input for which the operation's derivative can be infinite, and the values at which it is."""
    name, is_reflected = node.operator, node.label.endswith(("__rtruediv__", "__rpow__"))
    if name in ("truediv", "div") and (is_reflected or len(node.inputs) == 2):
        return node.inputs[0 if is_reflected else 1], _ZERO
    if name == "pow" and not is_reflected and node.constants[:1] == (None,):
        is_root = any(0 != power < 1 for power in numbers(node))
        return (node.inputs[0], _ZERO) if is_root else (None, ())
    is_guarded = name == "logit" and (len(node.constants) > 1 or "eps" in node.keywords)
    return (node.inputs[0], _POLES[name]) if name in _POLES and node.inputs and not is_guarded else (None, ())


def _at_a_pole(node: Node, values: Mapping[Node, Values]) -> _Hazard | None:
    source, poles = _poles(node)
    for pole in poles:
        exact = values.get(source, {}).get(pole) if source else None
        has_numerator = any(one is not source and live for one, live in node.edges())
        if exact and (has_numerator or not exact.absorbs):
            return _Hazard(
                f"the input of {operator_name(node)} reaches {pole:g}, where its gradient is infinite",
                f"keep the input a little away from {pole:g}, with a clamp or an added number",
                [(exact.origin.at.span, f"this {exact.reason}")],
                node if pole == 0 else None,
            )
    return None


def _scaled_infinity(node: Node, values: Mapping[Node, Values]) -> _Hazard | None:
    """As in `scores.masked_fill(mask, -inf) / temperature`, with a temperature that is learned."""
    if node.operator in ("mul", "truediv", "div") and len(node.inputs) == 2:
        for filled, live in zip(
            node.inputs[: 2 if node.operator == "mul" else 1], node.live[::-1], strict=False
        ):
            fills = [exact for value, exact in values.get(filled, {}).items() if math.isinf(value)]
            if fills and live:
                return _Hazard(
                    "an infinite value is scaled by a tensor that is trained, whose gradient is then NaN",
                    "scale first and fill afterwards, or fill with a large finite number",
                    [(fills[0].origin.at.span, f"this {fills[0].reason}")],
                )
    return None


def _masked(node: Node) -> _Hazard | None:
    """An operation that replaces bad values. Their gradient is still computed, and zero times NaN is NaN."""
    name = operator_name(node)
    if branch := _unguarded_branch(node) or _cleaned_result(node):
        message = f"{name} hides the bad values of {operator_name(branch)}, but their gradient is NaN"
        advice = "make the input safe first, for example with `.clamp(min=1e-12)`"
        return _Hazard(message, advice, [(branch.at.span, _MASKED)], branch)
    if branch := _uses_masked_nans(node):
        message = f"{name} hides the NaNs, but {operator_name(branch)} passes them on to the gradient"
        advice = "replace the NaNs before they are used, for example with `nan_to_num`"
        return _Hazard(message, advice, [(branch.at.span, _MASKED)])
    return None


def _branches(where: Node, watched: set[Node]) -> Iterator[Node]:
    """What `where` differentiates, as far back as the tested values."""
    since = min(node.at.time for node in watched)
    return ancestry([where], lambda _, s, live: live is not False and s not in watched and s.at.time >= since)


def _is_zero_at(node: Node | None, limit: float, watched: set[Node]) -> bool:
    """As `x - 1` and `1 - x**2` are at 1."""
    if node is None or node.operator not in ("sub", "rsub") or numbers(node) != [limit] or not node.inputs:
        return False
    inner = node.inputs[0]
    return inner in watched or (
        limit == 1 and inner.operator in ("pow", "square") and inner.inputs[0] in watched
    )


def _unguarded_branch(where: Node) -> Node | None:
    test = next(
        (node for node in where.inputs if node.operator in TESTS and node.requires_grad is False), None
    )
    if test is None or not test.inputs:
        return None
    tested, limits = test.inputs[0], numbers(test)
    if not limits and tested.operator != "abs":
        return None
    limit = limits[0] if limits else 0  # a size is compared with a tolerance
    watched = {tested, *(tested.inputs[:1] if tested.operator == "abs" else ())}
    for node in _branches(where, watched):
        source, poles = _poles(node)
        near_zero = abs(limit) <= (_SMALL_BEFORE_ROOT if node.operator == "pow" else _SMALL)
        is_at_pole = source in watched and (near_zero if poles == _ZERO else limit in poles)
        if is_at_pole or (poles == _ZERO and _is_zero_at(source, limit, watched)):
            return node
    return None


def _tested_for_nans(where: Node) -> Node | None:
    masks = (one for one in where.inputs if one.requires_grad is False)
    tests = ancestry(masks, lambda node, *_: node.operator in ("invert", "logical_not"))
    return next((n.inputs[0] for n in tests if n.operator in ("isnan", "isfinite") and n.inputs), None)


def _cleaned_result(node: Node) -> Node | None:
    """The root or the quotient of tracked values whose NaNs this operation replaces."""
    result = node.inputs[0] if node.operator == "nan_to_num" else _tested_for_nans(node)
    is_singular = result and result.operator in ("sqrt", "truediv", "div") and _poles(result)[0]
    return result if is_singular and result in node.inputs and result and result.requires_grad else None


def _uses_masked_nans(where: Node) -> Node | None:
    """The first operation that multiplies gradients by the very values whose NaNs `where` hides."""
    tested = _tested_for_nans(where)
    if tested is None or tested.requires_grad is not False:
        return None
    for node in _branches(where, {tested}):
        direct = {*node.inputs, *(n for s in node.inputs if s.operator in ("sub", "add") for n in s.inputs)}
        if node.operator in _USES_VALUES and node.requires_grad and tested in direct:
            return node
    return None


def _keeps_from_zero(guard: Node) -> bool:
    if guard.operator in ("max", "maximum"):
        return len(guard.inputs) == 2
    return 0 < min(numbers(guard), default=0) <= _SMALL


def _late_guard(guard: Node) -> _Hazard | None:
    """As in `x.square().sum().sqrt().clamp(min=eps)`: the program expects zeros, and guards too late."""
    for root in guard.inputs:
        is_root = root.operator == "sqrt" or (root.operator == "pow" and numbers(root) == [0.5])
        if is_root and _keeps_from_zero(guard):
            squares = list(producers(root.inputs[0], also=("sum", "mean"))) if root.inputs else []
            if squares and all(
                one.operator in ("square", "var") or (one.operator == "pow" and numbers(one) == [2])
                for one in squares
            ):
                return _Hazard(
                    "this guards against zero only after the root, whose gradient there is already NaN",
                    "move the guard under the root, or use `norm` or `std`, whose gradient at zero is zero",
                    [(root.at.span, "this is differentiated at zero")],
                    root,
                )
    return None


def _fixes(singular: SyntaxNode, is_masked: bool) -> Fixes:
    """In a branch of `where` that is masked anyway, the bound changes no result. Under a root, hardly any."""
    is_root = singular.is_call("sqrt") or getattr(getattr(singular.node, "right", None), "value", 0) == 0.5
    operands = []
    if singular.is_call("sqrt", "log", "rsqrt"):
        receiver = singular.receiver
        operands = [receiver] if receiver and not is_imported(receiver) else singular.parts("args")[:1]
    elif singular.is_a(ast.BinOp) and isinstance(singular.node.op, ast.Pow):
        operands = [singular.part("left")]
    for operand in operands:
        edits = append(operand, ".clamp(min=1e-12)")
        yield fix(f"Keep {operand.quoted} away from zero", edits, intent=not (is_masked or is_root))
