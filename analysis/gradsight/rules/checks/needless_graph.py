"""A graph is built for a value that no backward uses.

Evaluation costs less memory and time under `torch.no_grad()`. `model.eval()` does not switch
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

Reported only in whole programs, for a model in eval mode, and once for each function or loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import by_span, used_nodes
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Evaluated
from gradsight.trace.labels import MODULE
from gradsight.trace.trace import Trace


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    evaluations = () if trace.partial else trace.of(Evaluated)
    hinted = set()
    for events in by_span(evaluations):
        at = events[0].at
        is_nested = any(frame.method == "forward" for frame in at.frame.chain())
        if is_nested or any(event.node in used_nodes(trace) or event.at.mode.assumed for event in events):
            continue
        # A model's own method also serves training, so the block belongs around its caller.
        span, frame = at.span, at.frame
        while frame.receiver and frame.receiver.is_a(MODULE) and frame.call and frame.parent:
            span, frame = frame.call, frame.parent
        if (block := (frame.definition, at.loop and at.loop.span)) not in hinted:
            hinted.add(block)
            message = "this evaluation builds a graph that nothing uses"
            advice = "compute it under `with torch.no_grad():`"
            yield Violation(at, message, advice, span=span, is_hint=True, claims_absence=True)
