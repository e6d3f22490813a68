"""A term of the loss has no history, so it changes the printed value and trains nothing.

A regulariser that passes through `.item()`, `.data`, `.detach()`, `torch.tensor(...)` or `no_grad` is a
constant to backward.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
penalty = w.square().sum().item()
loss = w.sum() + 0.5 * penalty
loss.backward()
assert w.grad[0] == 2
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
penalty = w.square().sum()
loss = w.sum() + 0.5 * penalty
loss.backward()
assert w.grad[0] == 2
```

## Limits

Only whole scalar terms at the top of the loss count. A term that is trained by a backward of its own, or
that an earlier pass left behind as a baseline, is silent.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why
from gradsight.rules.loss_terms import dead_terms
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.graph import Cut
from gradsight.trace.trace import Trace


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, total, diagnosis in dead_terms(trace, code):
        if diagnosis.why not in (Why.GRADIENT, Why.CHECKPOINT):
            report = Violation(
                total.at,
                "a term of this loss is cut from the graph, so it trains nothing",
                "compute the term from the tracked tensors, and detach only a copy for logging",
                [*diagnosis.causes, (backward.at.span, "this backward treats the term as a constant")],
                variant=(diagnosis.node.cut or Cut.MODE).value,
            )
            yield diagnosis.attach(report)
