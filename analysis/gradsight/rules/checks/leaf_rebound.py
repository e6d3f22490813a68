"""An update by hand makes a new tensor in place of the leaf, so training stops after one step.

`w = w - lr * w.grad` binds the name to a new tensor. It has no `.grad`, and under `no_grad` it does not
require grad either.

## Wrong

```python
import torch

w = torch.zeros(3, requires_grad=True)
for _ in range(3):
    (w - 1).square().sum().backward()
    with torch.no_grad():
        w = w - 0.1 * w.grad
    w.grad.zero_()
```

## Right

```python
import torch

w = torch.zeros(3, requires_grad=True)
for _ in range(3):
    (w - 1).square().sum().backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad.zero_()
```

## Limits

Silent when the new tensor is made a leaf again with `requires_grad_()`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import Why, rebound_leaf, untracked_losses
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import append
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.writes import updating_in_place
from gradsight.rules.evidence import stepped_tensors
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
)
from gradsight.trace.events import Backward, GradRead, Step
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_REBOUND: Final = "this makes a new tensor in place of the leaf"


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for read in trace.of(GradRead):
        if read.grad.present is False and not read.guarded and rebound_leaf(read.node):
            found = _replaced(
                code, read.at, read.node, "its `.grad` is None", "NoneType" if read.crash else ""
            )
            yield found._replace(witness=ValueIs(read.at.span, Quality.PRESENT))
    for backward, diagnosis in untracked_losses(trace):
        if diagnosis.why is Why.REBOUND:
            yield _replaced(code, backward.at, diagnosis.node, "the loss does not require grad", NO_GRAD_FN)
    for node, name, step in _replaced_behind_optimizer(trace):
        yield Violation(
            node.at,
            f"`{name}` is replaced by a new tensor, while the optimizer goes on stepping the old one",
            "change the leaf in place under `torch.no_grad()`",
            [(node.at.span, _REBOUND), (step.at.span, "this updates the old one")],
            claims_absence=True,
        )


def _replaced(code: Code, at: ProgramPoint, node: Node, consequence: str, raises: str) -> Violation:
    return Violation(
        at,
        f"`{node.name}` has been replaced by a new tensor, so {consequence}",
        "update the leaf in place, with `-=` under `torch.no_grad()`",
        [(node.at.span, _REBOUND)],
        raises=raises,
        fixes=_fixes(code.at(node.at.span).statement, node),
    )


def _replaced_behind_optimizer(trace: Trace) -> Iterator[tuple[Node, str, Step]]:
    """A backward reaches a new leaf that was made from a stepped one, and has taken over its variable."""
    held = {t.name: (t, step) for t, step in stepped_tensors(trace).items() if t.name and not t.holder}
    for backward in trace.of(Backward) if held else ():
        for node in backward.reach:
            new = node.owner
            if node.is_leaf and new and new.name in held and not (new.optimizers or new.options):
                old, step = held[new.name]
                is_idle = step.at.time > backward.at.time and all(n.owner is not old for n in backward.reach)
                if is_idle and "." not in new.name and any(n.owner is old for n in ancestry([node])):
                    yield node, new.name, step


def _fixes(statement: SyntaxNode, node: Node) -> Fixes:
    is_recorded, old = node.at.mode.records is not False, rebound_leaf(node)
    yield from updating_in_place(statement, is_recorded)
    if is_recorded and old and not old.optimizers:  # an optimizer would keep the old leaf
        for target, value in variables.bindings(statement):
            if not any(variables.assigns(one, target) for one in statement.later):
                yield fix(f"Make {target.quoted} a new leaf", append(value, ".detach().requires_grad_()"))
