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

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    quoted,
)
from gradsight.trace.events import Discarded
from gradsight.trace.trace import Trace


@rule(Family.MODES, Severity.WARNING, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Discarded):
        if event.what == "mode":
            joined = code.at(event.at.span).inside(ast.BoolOp) is not None
            yield Violation(
                event.at,
                f"{quoted(code, event.at.span, 'this mode')} is never entered, so gradients stay on",
                "separate context managers with a comma, not `and`"
                if joined
                else "use it in a `with` statement, or as a decorator",
                variant="and" if joined else "bare",
            )

        elif event.what == "deferred" and (switch := event.at.mode.span) is not None:
            yield Violation(
                event.at,
                "this generator runs only after `no_grad` has ended, so it builds a graph",
                "make it a list, or `yield` from a function with the `@torch.no_grad()` decorator",
                [(switch, "this holds only while the generator is created")],
                variant="deferred",
            )
