"""The result of `parameters()` is used a second time, when it is empty.

`parameters()`, `filter` and `chain` give iterators, which can be walked only once. The second use sees
nothing, so clipping or freezing silently does nothing.

## Wrong

```python
import torch
from torch import nn

model = nn.Linear(4, 1)
parameters = model.parameters()
optimizer = torch.optim.SGD(parameters, lr=0.1)
model(torch.ones(4)).sum().backward()
assert nn.utils.clip_grad_norm_(parameters, 1.0) > 0
```

## Right

```python
import torch
from torch import nn

model = nn.Linear(4, 1)
parameters = list(model.parameters())
optimizer = torch.optim.SGD(parameters, lr=0.1)
model(torch.ones(4)).sum().backward()
assert nn.utils.clip_grad_norm_(parameters, 1.0) > 0
```

## Limits

An iterator that was only partly used is not reported.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Family, Report, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Exhausted
from gradsight.trace.trace import Trace


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Report]:
    for event in trace.of(Exhausted):
        yield Report(
            event.at,
            "this iterator over parameters has been used up, so it gives nothing here",
            "keep the parameters in a `list(...)`",
            [
                (event.created.span, "this can be iterated only once"),
                (event.consumed.span, "it is used up here"),
            ],
        )
