"""A guard protects the value of `sqrt`, `log` or a division at zero, but not its gradient.

`torch.where` differentiates both of its branches, and zero times infinity is NaN. The slope of `sqrt` at
zero is infinite, so clamping to exactly zero does not help either.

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

Values are not tracked, so only these forms are known: the program's own test shows that it expects a zero.
It is a hint when it is not known whether the input requires grad.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.model.events import (
    Facts,
    Operation,
)
from gradsight.model.findings import Severity
from gradsight.model.graph import Node
from gradsight.model.tracing import ancestry
from gradsight.rules.evidence import (
    reached_nodes,
)
from gradsight.rules.reporting import Family, Report, rule
from gradsight.rules.wording import (
    operator_name,
)

_SINGULAR: Final = frozenset({"sqrt", "rsqrt", "log", "log2", "log10", "reciprocal"})
_TESTS: Final = frozenset({"gt", "lt", "ge", "le", "ne", "eq"})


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


def _unguarded_branch(where: Node) -> Node | None:
    tests = [node for node in where.inputs if node.operator in _TESTS and node.requires_grad is False]
    if not tests or not any(abs(limit) <= 1e-3 for limit in _numbers(tests[0])):
        return None
    tested = tests[0].inputs[0]
    watched = {tested, *(tested.inputs[:1] if tested.operator == "abs" else ())}
    branches = ancestry([where], lambda _, source, live: live is not False and source not in watched)
    return next((node for node in islice(branches, 8) if _singular_input(node) in watched), None)


@rule(Family.OTHER, Severity.WARNING)
def check(facts: Facts) -> Iterator[Report]:
    for event in facts.of(Operation):
        node = event.node
        if not node.inputs:
            continue
        if node.requires_grad is False or not (node in reached_nodes(facts) or node.at.mode.assumed):
            continue
        if node.operator == "where" and (branch := _unguarded_branch(node)) is not None:
            yield Report(
                event.at,
                f"`where` hides the value of {operator_name(branch)} at zero, but its gradient there is NaN",
                "make the input safe first, for example with `.clamp(min=1e-12)`",
                [(branch.at.site, "this branch is differentiated even where it is not chosen")],
                variant="where",
                is_hint=not node.requires_grad,
            )
        elif node.operator == "sqrt" and (source := node.inputs[0]).operator in (
            "clamp",
            "clamp_min",
            "clip",
        ):
            if _numbers(source)[:1] == [0] and not any(
                isinstance(c, tuple) and c[0] == "max" for c in source.constants[:2]
            ):
                yield Report(
                    event.at,
                    "the input of `sqrt` is clamped to zero, where its gradient is infinite",
                    "clamp to a small positive number",
                    [(source.at.site, "this lets exact zeros through")],
                    variant="clamp",
                    is_hint=not node.requires_grad,
                )
        elif node.operator in ("acos", "asin") and node.inputs[0].operator in ("clamp", "clip"):
            if _numbers(node.inputs[0]) == [-1, 1]:
                yield Report(
                    event.at,
                    f"the input of `{node.operator}` is clamped to ±1, where its gradient is infinite",
                    "clamp to a slightly smaller range",
                    [(node.inputs[0].at.site, "this lets exactly ±1 through")],
                    variant="angle",
                    is_hint=not node.requires_grad,
                )
