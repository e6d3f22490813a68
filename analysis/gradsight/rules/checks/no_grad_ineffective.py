"""`torch.no_grad()` is created and never entered, so gradients stay on.

It acts only in a `with` statement or as a decorator. `with a and b:` enters `b` alone. A generator
expression does its work when it is used, which may be after the block has ended.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
torch.no_grad()
y = w * 2
assert not y.requires_grad
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
with torch.no_grad():
    y = w * 2
assert not y.requires_grad
```

## Limits

`model.eval()` does not switch gradients off either; `needless-graph` hints at that.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.model.events import (
    Discarded,
    Facts,
)
from gradsight.model.findings import Severity
from gradsight.rules.reporting import Family, Report, rule
from gradsight.rules.wording import (
    quoted,
)


@rule(Family.MODES, Severity.WARNING, once_per_cause=False)
def check(facts: Facts) -> Iterator[Report]:
    for event in facts.of(Discarded):
        if event.what == "mode":
            joined = " and " in event.at.site.file.lines[event.at.site.node.lineno - 1]
            yield Report(
                event.at,
                f"{quoted(event.at.site, 'this mode')} is never entered, so gradients stay on",
                "separate context managers with a comma, not `and`"
                if joined
                else "use it in a `with` statement, or as a decorator",
                variant="and" if joined else "bare",
            )

        elif event.what == "deferred" and (switch := event.at.mode.site) is not None:
            yield Report(
                event.at,
                "this generator runs only after `no_grad` has ended, so it builds a graph",
                "make it a list, or `yield` from a function with the `@torch.no_grad()` decorator",
                [(switch, "this holds only while the generator is created")],
                variant="deferred",
            )
