"""The optimizer holds parameters that the model no longer uses.

An optimizer keeps the tensors that it was given. A layer or parameter that replaces one of them later gets
gradients and is never updated.

## Wrong

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4))
model.head = nn.Linear(4, 10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.head = nn.Linear(4, 2)
before = model.head.bias.clone()
model(torch.ones(4)).sum().backward()
optimizer.step()
assert not model.head.bias.equal(before)
```

## Right

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4))
model.head = nn.Linear(4, 10)
model.head = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = model.head.bias.clone()
model(torch.ones(4)).sum().backward()
optimizer.step()
assert not model.head.bias.equal(before)
```

## Limits

Silent when the new parameters reach any optimizer, or when the optimizer is handed to code that is not
followed.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.stepping import Idle, idle_optimizers, outermost_birth, replacements, trained_by_nobody
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    named,
    quoted,
)
from gradsight.trace.events import OptimizerGiven
from gradsight.trace.graph import Object
from gradsight.trace.trace import Trace


def _given_at(trace: Trace, optimizer: Object | None) -> list[Cause]:
    events = (event for event in trace.of(OptimizerGiven) if event.optimizer is optimizer)
    return [(event.at.span, "the optimizer is given the old parameters here") for event in islice(events, 1)]


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for store, step, orphans in replacements(trace):
        yield Violation(
            store.at,
            f"the optimizer still holds what {quoted(code, store.at.span, 'this attribute')} was before, so "
            f"{named(orphans)} will not be trained",
            "build the optimizer after this, or copy the new values into the old tensor under `no_grad`",
            [
                (store.at.span, "the replacement is not known to the optimizer"),
                *_given_at(trace, step.optimizer),
                (step.at.span, "this updates the old tensors"),
            ],
            variant="replaced",
            claims_absence=True,
        )
    for step, why in idle_optimizers(trace):
        if why is Idle.OTHER_MODEL:
            orphans = trained_by_nobody(trace)
            yield Violation(
                step.at,
                "this optimizer holds none of the parameters that the loss reaches, such as "
                f"`{orphans[0].full_name}`",
                "build the optimizer from the model that is trained, after that model exists",
                [
                    (outermost_birth(orphans[0]), "the parameters that get gradients are created here"),
                    *_given_at(trace, step.optimizer),
                ],
                variant="other model",
                claims_absence=True,
            )
