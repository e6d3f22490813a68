"""An optimizer changes parameters between a forward pass and its backward.

`step()` updates the weights in place, and a graph that was built before it still needs the old ones. It is
common in GANs that compute both losses first.

## Wrong

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
first, second = net(torch.ones(2)).sum(), net(torch.zeros(2)).sum()
first.backward()
optimizer.step()
second.backward()
```

## Right

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
first, second = net(torch.ones(2)).sum(), net(torch.zeros(2)).sum()
first.backward()
second.backward()
optimizer.step()
```

## Limits

A fused optimizer hides the error, and is not reported.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    MODIFIED,
)
from gradsight.trace.events import Backward
from gradsight.trace.trace import Trace


@rule(Family.IN_PLACE, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        if (broken := backward.modified) is not None and broken.stamp.label == "step":
            weight = broken.saved.owner if broken.saved else None
            name = f"`{weight.full_name}`" if weight and weight.name else "a parameter"
            yield Violation(
                backward.at,
                f"{name} has been updated since the forward pass that this backward belongs to",
                "run the forward pass again after the step, or take the step after this backward",
                [
                    (broken.stamp.at.span, "the step changes it in place"),
                    (broken.node.at.span, "the forward pass saved it here"),
                ],
                raises=MODIFIED,
            )
