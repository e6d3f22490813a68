"""`.detach()` is called on a tensor that never requires grad.

It does no harm, but it suggests a graph that is not there.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
with torch.no_grad():
    doubled = w * 2
print(doubled.detach())
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
with torch.no_grad():
    doubled = w * 2
print(doubled)
```

## Limits

Reported only for a tensor that was computed with gradients off, or detached already, in the same function,
and once for each function.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    cut_reason,
)
from gradsight.trace.events import Operation
from gradsight.trace.graph import Cut, Node
from gradsight.trace.trace import Trace


def _is_needless(node: Node) -> bool:
    source = node.inputs[0]
    untracked = source.requires_grad is False and source.cut in (Cut.MODE, Cut.DETACH, Cut.DISCRETE)
    switched_here = source.cut is not Cut.MODE or source.at.mode.since >= node.at.frame.started
    return untracked and switched_here and source.at.frame is node.at.frame


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    hinted = set()
    for events in by_span(event for event in trace.of(Operation) if event.node.operator == "detach"):
        if events[0].at.frame.definition not in hinted and all(_is_needless(event.node) for event in events):
            hinted.add(events[0].at.frame.definition)
            source = events[0].node.inputs[0]
            message = "this tensor does not require grad, so `.detach()` changes nothing"
            yield Violation(
                events[0].at,
                message,
                "remove it",
                [(source.at.span, cut_reason(source))],
                is_hint=True,
                claims_absence=True,
            )
