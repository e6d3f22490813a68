"""`torch.autograd.Variable` is obsolete.

Tensors carry `requires_grad` themselves. Wrapping one that is part of a graph also detaches it.

## Wrong

```python
import torch

x = torch.autograd.Variable(torch.ones(3), requires_grad=True)
```

## Right

```python
import torch

x = torch.ones(3, requires_grad=True)
```

## Limits

Reported once for each file.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.model.events import (
    Facts,
    Operation,
)
from gradsight.model.findings import Severity
from gradsight.model.moments import Site
from gradsight.rules.reporting import Family, Report, rule


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(facts: Facts) -> Iterator[Report]:
    for event in facts.of(Operation):
        if event.node.label == "torch.autograd.Variable" and _is_first_use(event.at.site):
            yield Report(
                event.at,
                "`Variable` is obsolete",
                "use the tensor itself, with `requires_grad_()` if it needs a gradient",
                is_hint=True,
            )


def _is_first_use(site: Site) -> bool:
    before = site.file.lines[: site.node.lineno - 1]
    return not any("Variable(" in line.partition("#")[0] for line in before)
