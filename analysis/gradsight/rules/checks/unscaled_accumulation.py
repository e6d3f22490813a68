"""Gradients are summed over several batches, and the loss is not divided by their number.

The step is then as many times larger than for one large batch. That may be meant, or made up for in the
learning rate.

## Wrong

```python
import torch

w = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for index, x in enumerate(torch.randn(8, 4)):
    (w - x).square().mean().backward()
    if index % 4 == 3:
        optimizer.step()
        optimizer.zero_grad()
```

## Right

```python
import torch

w = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.1)
for index, x in enumerate(torch.randn(8, 4)):
    ((w - x).square().mean() / 4).backward()
    if index % 4 == 3:
        optimizer.step()
        optimizer.zero_grad()
```

## Limits

Reported only for a loss that is a mean, with a step behind a `%` test in the same loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import between
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import is_periodic
from gradsight.trace.events import Backward, Step
from gradsight.trace.trace import Trace


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for step in trace.of(Step):
        loop = step.at.loop
        guards = (
            [guard for guard in step.at.conditions_since(loop.started) if guard.frame is step.at.frame]
            if loop
            else []
        )
        if loop is None or not any(is_periodic(code, guard) for guard in guards):
            continue
        for backward in between(trace.of(Backward), loop.started, guards[-1].time):
            every_pass = backward.at.loop is loop and backward.accumulates
            root = backward.roots[0]
            is_mean = root.operator == "mean" or root.operator.lower().endswith(("loss", "entropy"))
            if every_pass and is_mean and any(grad.filled == backward.at for _, _, grad in step.grads):
                message = (
                    "this mean loss accumulates over several batches without being divided by their number"
                )
                causes = [(step.at.span, "the step runs only every few batches")]
                yield Violation(
                    backward.at,
                    message,
                    "divide the loss by the number of batches per step",
                    causes,
                    is_hint=True,
                )
