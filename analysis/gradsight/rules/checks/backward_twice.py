"""Backward runs through a part of the graph that an earlier backward has freed.

Usually something tracked is computed before the loop, or carried from one step to the next: a hidden state,
a buffer that is written in place, or a cached value. `retain_graph=True` is right only when two losses
share one forward pass.

## Wrong

```python
import torch

raw = torch.zeros(3, requires_grad=True)
rate = raw.exp()
for _ in range(3):
    (rate - 2).square().sum().backward()
```

## Right

```python
import torch

raw = torch.zeros(3, requires_grad=True)
for _ in range(3):
    rate = raw.exp()
    (rate - 2).square().sum().backward()
```

## Limits

Operators that save nothing, such as `+` and views, allow a second backward and are silent. A loop of
unknown length is taken to run at least twice.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import has_step_between
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.shared_graphs import owner_across_passes, owner_within_a_pass
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.trace.events import Backward, Step, Store
from gradsight.trace.graph import Node, Origin
from gradsight.trace.trace import Trace


def _shared(first: Backward, second: Backward, broken: Node) -> Node:
    """The last value that both graphs have, among those that lead to the freed node."""
    leads = {broken}
    for node in second.reach:  # inputs come first
        if node.at.time > broken.at.time and not leads.isdisjoint(node.inputs):
            leads.add(node)
    candidates = [node for node in leads if node.at.time < first.at.time and node.origin is not Origin.JOIN]
    return maker(max(candidates, key=lambda node: node.at.time, default=broken))


@rule(Family.LIFETIME, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    backwards = {backward.at: backward for backward in trace.of(Backward)}
    for second in trace.of(Backward):
        if second.freed is None or (first := backwards.get(second.freed.stamp.at)) is None:
            continue
        shared, loop = _shared(first, second, second.freed.node), second.at.loop
        repeated = (
            loop is not None
            and first.at.time < loop.started
            and any(first.at.time > p.loop_started for p in second.at.passes())
        )
        if (
            repeated
            and loop is not None
            and shared.at.time < min(p.loop_started for p in second.at.passes() if p.started > first.at.time)
        ):
            variant, note, advice = (
                "outside",
                "this is computed once, outside the loop",
                "compute it inside the loop, or detach it if it is a constant",
            )
        elif repeated:
            variant, note, advice = (
                "carried",
                "this is carried over from the previous step, with its graph",
                "detach it between steps",
            )
        else:
            variant, note, advice = (
                "shared",
                "both backward passes run through this",
                "add the losses and call backward once, or recompute or detach this",
            )
        doubt = ""
        if variant != "carried":
            owner = (owner_across_passes if repeated else owner_within_a_pass)(trace, first, second)
            variant = f"{variant} for {owner.value}" if owner else variant
            doubt = "" if owner else "the shared value may be meant as a constant, or to be trained"
        elif trace.of(Step) and not has_step_between(trace, first, second):
            doubt = "no step lies between the passes, so the gradient may be meant to flow through them"
        kept = [
            store
            for store in trace.of(Store)
            if store.node is shared and store.at.frame is not shared.at.frame
        ]
        yield Violation(
            second.at,
            "this backward runs through a graph that has already been freed",
            advice,
            [
                (shared.at.span, note),
                (
                    first.at.span,
                    "the previous step frees it here"
                    if first.at.span == second.at.span
                    else "it is freed here",
                ),
                *(
                    (store.at.span, "it is kept here")
                    for store in kept[-1:]
                    if store.at.span != shared.at.span
                ),
            ],
            raises="Trying to backward through the graph a second time",
            variant=variant,
            doubt=doubt,
        )
