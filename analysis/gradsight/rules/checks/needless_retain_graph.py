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

Reported only in whole programs.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.model.events import (
    Backward,
    Facts,
)
from gradsight.model.findings import Severity
from gradsight.model.tracing import ancestry
from gradsight.rules.evidence import (
    by_site,
)
from gradsight.rules.reporting import Family, Report, rule


def _is_reused(facts: Facts, backward: Backward) -> bool:
    kept = {node for node in backward.reach if node.is_leaf is not True}
    later = (other for other in facts.of(Backward) if other.at.time > backward.at.time)
    return any(not kept.isdisjoint(other.reach) for other in later) or not kept.isdisjoint(
        ancestry(facts.escaped_nodes)
    )


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(facts: Facts) -> Iterator[Report]:
    for events in () if facts.partial else by_site(facts.of(Backward)):
        if all(
            event.retains_graph and event.creates_graph is False and not event.at.mode.assumed
            for event in events
        ):
            if all(root.requires_grad for event in events for root in event.roots) and not any(
                _is_reused(facts, e) for e in events
            ):
                message = "no later backward uses the graph that this retains"
                yield Report(
                    events[0].at, message, "remove `retain_graph=True`", is_hint=True, claims_absence=True
                )
