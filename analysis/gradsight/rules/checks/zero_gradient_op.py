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

Reported only for a tensor that an optimizer steps or a `forward` uses,
and that no backward reaches by any other path.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    is_fully_observed,
    is_used_only_by_forward,
    stepped_tensors,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    allocation_site,
    named,
    operator_name,
)
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


def _stuck(roots: list[Node], blocks: list[Node]) -> Iterator[tuple[Node, list[Tensor]]]:
    around = ancestry(roots, lambda node, _, live: live is not False and not node.zero_gradient)
    trained = {node.owner for node in around}
    for block in blocks:
        behind = (node.owner for node in ancestry([block], lambda _, source, live: live is True))
        yield block, [tensor for tensor in behind if tensor and tensor not in trained and not tensor.escaped]


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    ends: list[Backward | ForwardResult] = [*trace.of(Backward)] or [
        r for r in trace.of(ForwardResult) if r.complete
    ]
    blocks = [node for end in ends for node in end.reach if node.zero_gradient]
    for block, behind in (
        _stuck([root for end in ends for root in end.roots], blocks) if blocks and not trace.partial else ()
    ):
        if trace.of(Backward):
            stuck = [
                tensor for tensor in behind if tensor in stepped_tensors(trace) and is_fully_observed(tensor)
            ]
        else:
            stuck = [tensor for tensor in behind if is_used_only_by_forward(code, tensor)]
        if stuck:
            yield Violation(
                block.at,
                f"the gradient of {operator_name(block)} is zero everywhere, so {named(stuck)} will not be "
                "trained",
                "use a smooth function, a straight-through estimator, or reparameterised noise",
                [
                    (block.at.span, "this passes zeros back"),
                    (allocation_site(stuck[0]), "its only path leads through it"),
                ],
                variant=block.operator,
                claims_absence=True,
            )
