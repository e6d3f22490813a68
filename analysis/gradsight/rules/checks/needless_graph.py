"""A graph is built for a value that no backward uses.

Evaluation and targets cost less memory and time under `torch.no_grad()`. `model.eval()` does not switch
gradients off.

## Wrong

```python
import torch
from torch import nn

model = nn.Linear(4, 1).eval()
print(model(torch.ones(4)).item())
```

## Right

```python
import torch
from torch import nn

model = nn.Linear(4, 1).eval()
with torch.no_grad():
    print(model(torch.ones(4)).item())
```

## Limits

Reported only in whole programs, for a model in eval mode and for a model's output that is detached.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
    reached_nodes,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Evaluated, Operation
from gradsight.trace.graph import Cut
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    evaluations, operations = trace.of(Evaluated), trace.of(Operation)
    if trace.partial or not (evaluations or operations):
        return
    used = reached_nodes(trace) | set(
        ancestry(trace.escaped_nodes, lambda _, source, live: live is not False)
    )
    advice = "compute it under `with torch.no_grad():`"
    for events in by_span(evaluations):
        nested = any(frame.method == "forward" for frame in events[0].at.frame.chain())
        if not nested and not any(event.node in used or event.at.mode.assumed for event in events):
            yield Violation(
                events[0].at,
                "this evaluation builds a graph that nothing uses",
                advice,
                is_hint=True,
                claims_absence=True,
            )
    cuts = [step for step in operations if step.node.cut is Cut.DETACH]
    for detaches in by_span(cuts):
        sources = [event.node.inputs[0] for event in detaches]
        if (
            all(source.is_leaf is False and not source.at.mode.assumed for source in sources)
            and detaches[0].at.loop
        ):
            computed = [
                node
                for node in ancestry(sources, lambda _, source, live: live is not False)
                if not node.is_leaf
            ]
            if used.isdisjoint(computed) and any(node.label.startswith("torch.nn.") for node in computed):
                message = "the graph behind this value is built only to be dropped"
                yield Violation(detaches[0].at, message, advice, is_hint=True, claims_absence=True)
