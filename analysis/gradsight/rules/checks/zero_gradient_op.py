"""The only path to a parameter passes through an operator whose gradient is always zero.

`round`, `floor`, `sign`, `bernoulli` and `normal` keep the graph, so nothing raises, but they pass zeros
back.

## Wrong

```python
import torch

level = torch.tensor([0.3], requires_grad=True)
optimizer = torch.optim.SGD([level], lr=0.1)
(level * 4).round().sum().backward()
optimizer.step()
assert level.grad != 0
```

## Right

```python
import torch

level = torch.tensor([0.3], requires_grad=True)
optimizer = torch.optim.SGD([level], lr=0.1)
scaled = level * 4
(scaled + (scaled.round() - scaled).detach()).sum().backward()
optimizer.step()
assert level.grad != 0
```

## Limits

Reported only for a tensor that an optimizer steps, and that no backward reaches by any other path.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.model.events import (
    Backward,
    Facts,
)
from gradsight.model.findings import Severity
from gradsight.model.tensors import owner_of
from gradsight.model.tracing import ancestry
from gradsight.rules.evidence import (
    in_sight,
    stepped_tensors,
)
from gradsight.rules.reporting import Family, Report, rule
from gradsight.rules.wording import (
    named,
    operator_name,
)


@rule(Family.CUT, Severity.WARNING)
def check(facts: Facts) -> Iterator[Report]:
    backwards = facts.of(Backward)
    blocks = [(backward, node) for backward in backwards for node in backward.reach if node.zero_gradient]
    if not blocks or facts.partial:
        return
    roots = [root for backward in backwards for root in backward.roots]
    around = ancestry(roots, lambda node, _, live: live is not False and not node.zero_gradient)
    trained = {node.owner for node in around}
    for backward, block in blocks:
        behind = (owner_of(node) for node in ancestry([block], lambda _, source, live: live is True))
        stuck = [t for t in behind if t in stepped_tensors(facts) and t not in trained and t and in_sight(t)]
        if stuck:
            yield Report(
                block.at,
                f"the gradient of {operator_name(block)} is zero everywhere, so {named(stuck)} will not be trained",
                "use a smooth function, a straight-through estimator, or reparameterised noise",
                [
                    (block.at.site, "this passes zeros back"),
                    (backward.at.site, "the only path from this loss leads through it"),
                ],
                variant=block.operator,
                claims_absence=True,
            )
