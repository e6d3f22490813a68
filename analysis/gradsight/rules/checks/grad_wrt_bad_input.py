"""`autograd.grad` is asked for the gradient of a tensor that the output does not depend on.

Each input must require grad and must be the very tensor that the output was computed from. A slice, view or
function of it made afterwards is a different tensor.

## Wrong

```python
import torch

x = torch.randn(3, requires_grad=True)
y = x.square().sum()
(slope,) = torch.autograd.grad(y, x[0])
```

## Right

```python
import torch

x = torch.randn(3, requires_grad=True)
y = x.square().sum()
slope = torch.autograd.grad(y, x)[0][0]
```

## Limits

Silent when a path may exist, or when `allow_unused` may be set.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import diagnose
from gradsight.rules.evidence import (
    may_be_ruled_out,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.trace.events import Backward
from gradsight.trace.trace import Trace


@rule(Family.READING, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        if any(root.requires_grad is False for root in backward.roots):
            continue
        for target in backward.targets:
            name = f"`{target.tensor.full_name}`" if target.tensor.name else "an input"
            if target.node.requires_grad is False:
                diagnosis = diagnose(target.node)
                if not may_be_ruled_out(backward.at, diagnosis.node.at.time):
                    yield Violation(
                        backward.at,
                        f"{name} does not require grad, so there is no gradient for it",
                        "set `requires_grad` before computing the output, or leave this input out",
                        diagnosis.causes,
                        raises="does not require grad" if not backward.accumulates else "requires_grad=False",
                        variant="untracked",
                    )
                break
            if target.reached is False and backward.allows_unused is False and not backward.accumulates:
                made = maker(target.node)
                yield Violation(
                    backward.at,
                    f"the output was not computed from {name}",
                    "pass the very tensor that the output was computed from",
                    [(made.at.span, "this tensor has no path to the output")],
                    raises="appears to not have been used in the graph",
                    variant="unused",
                )
                break
