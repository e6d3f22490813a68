"""`retain_graph=True` keeps a graph that no later backward uses.

The saved tensors then stay in memory for as long as the loss does.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
w.square().sum().backward(retain_graph=True)
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
w.square().sum().backward()
```

## Limits

Reported only in whole programs, and once for each function.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


def _is_reused(trace: Trace, backward: Backward) -> bool:
    kept = {node for node in backward.reach if node.is_leaf is not True}
    later = (other for other in trace.of(Backward) if other.at.time > backward.at.time)
    return any(not kept.isdisjoint(other.reach) for other in later) or not kept.isdisjoint(
        ancestry(trace.escaped_nodes)
    )


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    hinted = set()
    for events in () if trace.partial else by_span(trace.of(Backward)):
        first = events[0].at
        retains = all(one.retains_graph and one.creates_graph is False for one in events)
        is_known = all(root.requires_grad and not one.at.mode.assumed for one in events for root in one.roots)
        if (
            retains
            and is_known
            and first.frame not in hinted
            and not any(_is_reused(trace, one) for one in events)
        ):
            hinted.add(first.frame)
            message = "no later backward uses the graph that this retains"
            yield Violation(first, message, "remove `retain_graph=True`", is_hint=True, claims_absence=True)
