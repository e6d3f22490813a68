"""In a real run, an operator's backward turns a finite gradient into NaN or infinity.

One such step ruins every weight that it reaches. The loss is often still finite, as after `sqrt` at zero, or
when `-inf` from a mask is divided by a learned temperature. Only `gradsight run` and `gradsight.watch`
report this. `nan-gradient` finds the common patterns without a run.

## Wrong

```python
import torch

scale = torch.nn.Parameter(torch.ones(()))
x = torch.arange(3.0)
(x * scale).sqrt().sum().backward()
assert scale.grad.isfinite()
```

## Right

```python
import torch

scale = torch.nn.Parameter(torch.ones(()))
x = torch.arange(3.0)
(x * scale + 1e-8).sqrt().sum().backward()
assert scale.grad.isfinite()
```

## Limits

It is silent where a `GradScaler` with float16 may have overflowed, and where the program drops or repairs the
gradient before a step. It does not look inside a reentrant checkpoint, or at `autograd.grad`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import named, operator_name
from gradsight.trace.events import Step
from gradsight.trace.graph import Node
from gradsight.trace.measurements import NonFiniteGradient
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


def _takes_infinity(node: Node) -> bool:
    values = (part[1] if isinstance(part, tuple) else part for part in node.constants)
    return any(isinstance(value, float) and not math.isfinite(value) for value in values)


def _is_applied(trace: Trace, event: NonFiniteGradient) -> bool:
    """Whether a step uses the gradient as the backward left it, or the program takes no steps at all."""
    steps, leaves = trace.of(Step), set(event.leaves)
    return not steps or any(
        tensor in leaves and grad.filled == event.at and grad.scaled is not None and not step.by_scaler
        for step in steps
        for tensor, _, grad in step.grads
    )


@rule(Family.OTHER, Severity.WARNING, needs_run=True)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    # Once the weights are NaN, every operator gives NaN, so only the first counts.
    event = next((event for event in trace.of(NonFiniteGradient) if _is_applied(trace, event)), None)
    if event is None:
        return
    node = event.node
    infinite = next(filter(_takes_infinity, ancestry([node])), None)
    causes = [(infinite.at.span, "this brings in an infinite value")] if infinite else []
    causes += [
        (node.at.span, f"`{event.grad_fn}` gets a finite gradient"),
        (event.at.span, "in this backward"),
    ]
    yield Violation(
        node.at,
        f"the backward of {operator_name(node)} gives NaN or infinity, which reaches {named(event.leaves)}",
        "keep its input away from the points where it has no derivative, and mask with large finite numbers"
        if event.loss_is_finite
        else "the loss is not finite either: check this operator's input, the data and the learning rate",
        causes,
        witness=FreeOf(Fault.NOT_FINITE),
    )
