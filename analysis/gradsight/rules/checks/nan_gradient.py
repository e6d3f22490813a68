"""A guard protects the value of `sqrt`, `log` or a division at zero, but not its gradient.

`torch.where` differentiates both of its branches, and zero times infinity is NaN. The slope of `sqrt` at
zero is infinite, so clamping to exactly zero, or only after the root, does not help either.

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

Values are not tracked, so a form is known only where the program's own test shows that it expects a zero or a
NaN, or where it takes each point's distance to itself. It is a hint when it is not known whether the input
requires grad, and is then reported only in a `forward` or where the code runs backward.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final, NamedTuple

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing.expressions import append
from gradsight.rules.editing.names import is_imported
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import (
    depends_on_caller,
    reached_nodes,
)
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    operator_name,
)
from gradsight.trace.events import Operation
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_SINGULAR: Final = frozenset({"sqrt", "rsqrt", "log", "log2", "log10", "reciprocal"})
_SMALL: Final = 1e-3
_SMALL_BEFORE_ROOT: Final = 0.05  # where curves such as sRGB turn linear
_USES_VALUES: Final = frozenset({"pow", "square", "mul", "mse_loss"})
_FLOORS: Final = frozenset({"max", "maximum", "clamp", "clamp_min"})
_TESTS: Final = frozenset({"gt", "lt", "ge", "le", "ne", "eq"})


class _Hazard(NamedTuple):
    message: str
    advice: str
    causes: list[Cause]
    singular: Node | None = None  # the operation whose input a fix can keep away from zero


def _numbers(node: Node) -> list[float]:
    values = [part[1] if isinstance(part, tuple) else part for part in node.constants]
    return [value for value in values if isinstance(value, int | float)]


def _singular_input(node: Node) -> Node | None:
    if node.operator in _SINGULAR or (node.operator == "pow" and any(power < 1 for power in _numbers(node))):
        return node.inputs[0] if node.inputs else None
    divides = node.label.endswith("__rtruediv__") or (
        node.operator in ("truediv", "div") and len(node.inputs) == 2
    )
    return node.inputs[-1] if divides else None


def _branches(where: Node, watched: set[Node]) -> Iterator[Node]:
    """What `where` differentiates, as far back as the tested values."""
    since = min(node.at.time for node in watched)
    return ancestry([where], lambda _, s, live: live is not False and s not in watched and s.at.time >= since)


def _is_zero_at(node: Node | None, limit: float, watched: set[Node]) -> bool:
    """As `x - 1` and `1 - x**2` are at 1."""
    if node is None or node.operator not in ("sub", "rsub") or _numbers(node) != [limit] or not node.inputs:
        return False
    inner = node.inputs[0]
    return inner in watched or (
        limit == 1 and inner.operator in ("pow", "square") and inner.inputs[0] in watched
    )


def _unguarded_branch(where: Node) -> Node | None:
    test = next(
        (node for node in where.inputs if node.operator in _TESTS and node.requires_grad is False), None
    )
    if test is None or not test.inputs:
        return None
    tested, limits = test.inputs[0], _numbers(test)
    if not limits and tested.operator != "abs":
        return None
    limit = limits[0] if limits else 0  # a size is compared with a tolerance
    watched = {tested, *(tested.inputs[:1] if tested.operator == "abs" else ())}
    for node in _branches(where, watched):
        source = _singular_input(node)
        near_zero = abs(limit) <= (_SMALL_BEFORE_ROOT if node.operator == "pow" else _SMALL)
        if (source in watched and near_zero) or _is_zero_at(source, limit, watched):
            return node
    return None


def _uses_masked_nans(where: Node) -> Node | None:
    """The first operation that multiplies gradients by the very values whose NaNs `where` hides."""
    mask = ancestry(where.inputs[:1], lambda node, *_: node.operator in ("invert", "logical_not"))
    tested = next((n.inputs[0] for n in mask if n.operator in ("isnan", "isfinite") and n.inputs), None)
    if tested is None or tested.requires_grad is not False:
        return None
    for node in _branches(where, {tested}):
        direct = {*node.inputs, *(n for s in node.inputs if s.operator in ("sub", "add") for n in s.inputs)}
        if node.operator in _USES_VALUES and node.requires_grad and tested in direct:
            return node
    return None


def _floored_norm(floor: Node) -> Node | None:
    """The root in `sqrt(sum(x**2)).clamp(min=eps)`: the program expects zeros, and guards too late."""
    node = root = next((source for source in floor.inputs if source.operator == "sqrt"), None)
    is_floor = (
        len(floor.inputs) == 2
        if floor.operator.startswith("max")
        else 0 < min(_numbers(floor), default=0) <= _SMALL
    )
    while node is not None and node.inputs and (node is root or node.operator in ("sum", "mean")):
        node = node.inputs[0]
    return root if is_floor and node is not None and node.operator in ("pow", "square") else None


def _is_self_distance(code: Code, root: Node) -> bool:
    """The root of summed squares of `x[:, None] - x[None]`, whose diagonal is zero."""
    node = root
    for operators in (("sum", "mean"), ("pow", "square"), ("sub",)):
        if not node.inputs or (node := node.inputs[0]).operator not in operators:
            return False
    views = [side for side in node.inputs if side.operator in ("getitem", "unsqueeze") and side.inputs]
    is_outer = all(
        side.operator == "unsqueeze" or any(one.is_constant(None) for one in code.at(side.at.span).walk())
        for side in views
    )
    return len(views) == 2 and is_outer and views[0].inputs[0] is views[1].inputs[0]


def _is_differentiated(trace: Trace, node: Node) -> bool:
    """With no caller in sight, something here must show that gradients are wanted."""
    if node in reached_nodes(trace):
        return True
    return node.at.mode.assumed and (bool(node.requires_grad) or not depends_on_caller(trace, node.at))


def _hazard(code: Code, node: Node) -> _Hazard | None:
    operator, source = node.operator, node.inputs[0]
    if operator == "where" and (branch := _unguarded_branch(node)):
        return _Hazard(
            f"`where` hides the bad values of {operator_name(branch)}, but their gradient is NaN",
            "make the input safe first, for example with `.clamp(min=1e-12)`",
            [(branch.at.span, "this branch is differentiated even where it is not chosen")],
            branch,
        )
    if operator == "where" and (branch := _uses_masked_nans(node)):
        return _Hazard(
            f"`where` hides the NaNs, but {operator_name(branch)} passes them on to the gradient",
            "replace the NaNs before they are used, for example with `nan_to_num`",
            [(branch.at.span, "this is differentiated even where it is not chosen")],
        )
    if operator in _FLOORS and (root := _floored_norm(node)):
        return _Hazard(
            "this guards against a zero norm only after `sqrt`, whose gradient there is already NaN",
            "clamp the sum of squares before the root",
            [(root.at.span, "this is differentiated at zero")],
            root,
        )
    if operator == "sqrt" and _is_self_distance(code, node):
        message = "the distance of each point to itself is zero, where the gradient of `sqrt` is infinite"
        return _Hazard(message, "add a small number before the root, or use `torch.cdist`", [], node)
    if source.operator not in ("clamp", "clamp_min", "clip"):
        return None
    has_maximum = any(isinstance(c, tuple) and c[0] == "max" for c in source.constants[:2])
    if operator == "sqrt" and _numbers(source)[:1] == [0] and not has_maximum:
        message = "the input of `sqrt` is clamped to zero, where its gradient is infinite"
        causes = [(source.at.span, "this lets exact zeros through")]
        return _Hazard(message, "clamp to a small positive number", causes, node)
    if operator in ("acos", "asin") and _numbers(source) == [-1, 1]:
        message = f"the input of `{operator}` is clamped to ±1, where its gradient is infinite"
        causes = [(source.at.span, "this lets exactly ±1 through")]
        return _Hazard(message, "clamp to a slightly smaller range", causes)
    return None


@rule(Family.OTHER, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Operation):
        node = event.node
        if node.inputs and node.requires_grad is not False and _is_differentiated(trace, node):
            if hazard := _hazard(code, node):
                singular, is_masked = hazard.singular, node.operator == "where"
                yield Violation(
                    event.at,
                    hazard.message,
                    hazard.advice,
                    hazard.causes,
                    is_hint=not node.requires_grad,
                    fixes=_fixes(code.at(singular.at.span), is_masked) if singular else (),
                    witness=FreeOf(Fault.NOT_FINITE),
                )


def _fixes(singular: SyntaxNode, is_masked: bool) -> Fixes:
    """In a branch of `where` that is masked anyway, the bound changes no result."""
    operands = []
    if singular.is_call("sqrt", "log", "rsqrt"):
        receiver = singular.receiver
        operands = [receiver] if receiver and not is_imported(receiver) else singular.parts("args")[:1]
    elif singular.is_a(ast.BinOp) and isinstance(singular.node.op, ast.Pow):
        operands = [singular.part("left")]
    for operand in operands:
        edits = append(operand, ".clamp(min=1e-12)")
        yield fix(f"Keep {operand.quoted} away from zero", edits, intent=not is_masked)
