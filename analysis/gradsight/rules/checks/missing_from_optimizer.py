"""Parameters get gradients in a training loop, and no optimizer holds them.

This happens to a loss module with weights of its own, to the second of two networks, and to a layer that is
added after the optimizer was built.

## Wrong

```python
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
before = decoder.bias.clone()
for _ in range(3):
    optimizer.zero_grad()
    decoder(encoder(torch.ones(4))).sum().backward()
    optimizer.step()
assert not decoder.bias.equal(before)
```

## Right

```python
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
before = decoder.bias.clone()
for _ in range(3):
    optimizer.zero_grad()
    decoder(encoder(torch.ones(4))).sum().backward()
    optimizer.step()
assert not decoder.bias.equal(before)
```

## Limits

Leaving out part of one model may be meant, so that is a hint. Modules that are loaded, copied, averaged or
put in eval mode are taken to be fixed on purpose.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.model.events import (
    Facts,
    OptimizerGiven,
)
from gradsight.model.findings import Severity
from gradsight.model.tensors import Tensor
from gradsight.model.values import Instance
from gradsight.rules.reporting import Family, Report, rule
from gradsight.rules.stepping import Idle, idle_optimizers, replacements, trained_by_nobody
from gradsight.rules.wording import (
    birthplace,
    named,
)


def _root(tensor: Tensor) -> Instance | None:
    return next(reversed(list(tensor.holders())), None)


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(facts: Facts) -> Iterator[Report]:
    given = facts.of(OptimizerGiven)
    held = [tensor for event in given for tensor, _, _ in event.held if tensor.is_parameter]
    if not held or any(why is Idle.OTHER_MODEL for _, why in idle_optimizers(facts)):
        return
    replaced = {tensor for _, _, orphans in replacements(facts) for tensor in orphans}
    groups: dict[object, list[Tensor]] = {}
    for tensor in trained_by_nobody(facts):
        in_forward = any(frame.method == "forward" for frame in tensor.created.at.frame.chain())
        if tensor not in replaced and not (in_forward and _root(tensor) not in map(_root, held)):
            groups.setdefault(_root(tensor) or tensor, []).append(tensor)
    for tensors in groups.values():
        first = tensors[0]
        shares_model = first.holder is not None and _root(first) in map(_root, held)
        late = first.created.at.time > given[-1].at.time
        fixed = any(holder.marks & {"loaded", "eval"} for holder in first.holders())
        if fixed and not shares_model and not late:
            continue
        event = next((e for e in given if any(_root(t) is _root(first) for t, _, _ in e.held)), given[0])
        yield Report(
            event.at,
            f"{named(tensors)} get{'s' * (len(tensors) == 1)} gradients, but no optimizer holds {'it' if len(tensors) == 1 else 'them'}",
            "give them to the optimizer, or freeze them with `requires_grad_(False)` if they are meant to stay fixed",
            [(birthplace(first), "created after the optimizer" if late else "created here")],
            variant="late" if late else "left out",
            is_hint=(shares_model and not late) or (fixed and not shares_model),
            claims_absence=True,
        )
