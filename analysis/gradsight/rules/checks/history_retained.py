"""A running total or a log keeps the graph of every step, so memory grows.

`total += loss` makes the total part of each step's graph. Take the number out first.

## Wrong

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
total = 0.0
for x in torch.randn(5, 4):
    loss = net(x).square().mean()
    loss.backward()
    total += loss
assert not isinstance(total, torch.Tensor)
```

## Right

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
total = 0.0
for x in torch.randn(5, 4):
    loss = net(x).square().mean()
    loss.backward()
    total += loss.item()
assert not isinstance(total, torch.Tensor)
```

## Limits

Silent when the total itself may reach a backward.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.model.events import (
    Backward,
    Facts,
    Kept,
)
from gradsight.model.findings import Severity
from gradsight.model.tracing import alternatives, ancestry
from gradsight.rules.evidence import (
    by_site,
    depends_on_caller,
    reached_nodes,
)
from gradsight.rules.reporting import Family, Report, rule

_SCALING: Final = frozenset({"mul", "truediv", "div", "add", "mean", "sum", "to", "cpu", "float"})


def _was_backpropagated(facts: Facts, kept: Kept) -> bool:
    """Whether the item is, but for scaling, a loss that this same loop differentiates."""
    loop = kept.at.loop
    inside = [
        b
        for b in facts.of(Backward)
        if loop
        and b.accumulates
        and b.retains_graph is False
        and any(p.started == loop.started for p in b.at.passes())
    ]
    chain = set(
        islice(
            ancestry([kept.item], lambda node, _, live: live is not False and node.operator in _SCALING), 6
        )
    )
    for backward in inside:
        roots = ancestry(
            backward.roots, lambda node, _, live: live is not False and node.operator in _SCALING | {"scale"}
        )
        if not chain.isdisjoint(node for node in islice(roots, 8) if node.scalar or node in backward.roots):
            return True
    return False


def _is_used_later(facts: Facts, kept: Kept) -> bool:
    started = kept.at.loop.loop_started if kept.at.loop else 0
    after = (
        b
        for b in facts.of(Backward)
        if b.at.time > kept.at.time and all(p.loop_started != started for p in b.at.passes())
    )
    return any(kept.item in backward.reach for backward in after)


def _is_carried(events: list[Kept]) -> bool:
    totals = {kept.total for kept in events}
    return any(not totals.isdisjoint(alternatives(kept.previous)) for kept in events if kept.previous)


def _is_idle_evaluation(facts: Facts, events: list[Kept]) -> bool:
    kept = events[-1]
    if not (kept.item.requires_grad and kept.item.scalar and facts.of(Backward)) or depends_on_caller(
        facts, kept.at
    ):
        return False
    in_model = any(frame.method == "forward" for frame in kept.at.frame.chain())
    return not in_model and not facts.partial and kept.total not in set(ancestry(facts.escaped_nodes))


@rule(Family.LIFETIME, Severity.WARNING)
def check(facts: Facts) -> Iterator[Report]:
    for events in by_site(facts.of(Kept)):
        kept = events[-1]
        way_out = "take the number out with `.item()`, or use `.detach()`"
        if kept.container is not None:
            outlasts = kept.at.loop is not None and kept.container.created < kept.at.loop.loop_started
            if (
                outlasts
                and not _is_used_later(facts, kept)
                and kept.item.scalar is not False
                and all(_was_backpropagated(facts, event) for event in events)
            ):
                yield Report(
                    kept.at,
                    "this list keeps each step's loss together with its graph",
                    way_out,
                    variant="list",
                )
        elif _is_carried(events) and not any(event.total in reached_nodes(facts) for event in events):
            if _was_backpropagated(facts, kept) or _is_idle_evaluation(facts, events):
                message = "this total keeps the graph of every step, so memory grows"
                yield Report(kept.at, message, way_out, variant="total", claims_absence=True)
