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
from itertools import islice

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why, rebound_leaf, untracked_losses
from gradsight.rules.evidence import stepped_tensors
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
)
from gradsight.trace.events import Backward, GradRead, Step
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


def _report(at: ProgramPoint, node: Node, consequence: str, raises: str) -> Violation:
    return Violation(
        at,
        f"`{node.name}` has been replaced by a new tensor, so {consequence}",
        "update the leaf in place, with `-=` under `torch.no_grad()`",
        [(node.at.span, "this makes a new tensor in place of the leaf")],
        raises=raises,
    )


def _replaced_behind_optimizer(trace: Trace) -> Iterator[tuple[Node, Step]]:
    held = {
        t.name: (t, step)
        for t, step in stepped_tensors(trace).items()
        if t.name and "." not in t.name and not t.holder
    }
    for backward in trace.of(Backward) if held else ():
        for node in backward.reach:
            new = node.owner
            if node.is_leaf and new is not None and new.name in held and not (new.optimizers or new.options):
                old, step = held[new.name]
                derives = any(earlier.owner is old for earlier in islice(ancestry([node]), 12))
                if (
                    derives
                    and step.at.time > backward.at.time
                    and all(n.owner is not old for n in backward.reach)
                ):
                    yield node, step


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for read in trace.of(GradRead):
        if read.grad.present is False and not read.guarded and rebound_leaf(read.node):
            yield _report(read.at, read.node, "its `.grad` is None", "NoneType" if read.crash else "")
    for node, step in _replaced_behind_optimizer(trace):
        yield Violation(
            node.at,
            f"`{getattr(node.owner, 'name', node.name)}` is replaced by a new tensor, while the optimizer "
            "goes on stepping the old one",
            "change the leaf in place under `torch.no_grad()`",
            [
                (node.at.span, "this makes a new tensor in place of the leaf"),
                (step.at.span, "this updates the old one"),
            ],
            variant="optimizer",
            claims_absence=True,
        )
    for backward, diagnosis in untracked_losses(trace):
        if diagnosis.why is Why.REBOUND:
            yield _report(backward.at, diagnosis.node, "the loss does not require grad", NO_GRAD_FN)
