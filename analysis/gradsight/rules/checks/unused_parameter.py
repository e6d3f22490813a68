"""An optimizer holds a part of a model that no backward reaches, so it keeps its first values.

The result of a layer is dropped, a loss term is computed and never added, or another layer is called in its
place.

## Wrong

```python
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        x = self.mix(x)
        self.norm(x)
        return x


block = Block()
optimizer = torch.optim.SGD(block.parameters(), lr=0.1)
block(torch.rand(4)).square().sum().backward()
optimizer.step()
assert block.norm.weight.grad is not None
```

## Right

```python
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        x = self.mix(x)
        x = self.norm(x)
        return x


block = Block()
optimizer = torch.optim.SGD(block.parameters(), lr=0.1)
block(torch.rand(4)).square().sum().backward()
optimizer.step()
assert block.norm.weight.grad is not None
```

## Limits

It is a hint for a part that is merely left over, such as a head for another task, and silent if such a part
is loaded, copied, put in eval mode or kept in a container. A part that some path may reach is not reported,
as with experts that the data chooses. A part behind a cut is reported as `graph-cut` or `grad-mode-off`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.absence import never_reached
from gradsight.rules.cuts import untracked_losses
from gradsight.rules.editing.expressions import wrap
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import is_fully_observed, loss_history, reached_tensors, stepped_tensors
from gradsight.rules.reductions import reductions
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.unreached import explain, parts_of
from gradsight.trace.events import Step, Store
from gradsight.trace.labels import CONTAINERS
from gradsight.trace.trace import Trace


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    reached, stepped = reached_tensors(trace), stepped_tensors(trace)
    if trace.partial or reached.isdisjoint(stepped) or untracked_losses(trace):
        return
    explained = {node.owner for node in loss_history(trace)}  # the rules about cuts judge these
    explained |= {tensor for store in trace.of(Store) for tensor in store.replaced}
    awaited = (w for w, _, following in reductions(trace) if following and w.finds_unused is False)
    explained |= {tensor for wrapped in awaited for tensor in wrapped.parameters}  # DDP raises for these
    fed = {t for step in trace.of(Step) for t, _, grad in step.grads if grad.present is not False}
    unreached = {
        tensor: step
        for tensor, step in stepped.items()
        if tensor.is_parameter and is_fully_observed(tensor) and not tensor.options
        if not any(tensor in group for group in (reached, fed, explained))
    }
    for part in parts_of(unreached, reached):
        found, step = explain(trace, code, part), unreached[part.parameters[0]]
        holder = part.owner.holder
        is_optional = holder is not None and not CONTAINERS.isdisjoint(holder.cls.ancestors)
        if found.is_slip or not (part.is_kept or is_optional):
            yield Violation(
                step.at,
                f"the optimizer holds {part.name}, but no backward reaches it",
                found.advice,
                [
                    found.cause,
                    *found.more,
                    (part.created, "it is created here"),
                    (step.at.span, "this leaves it unchanged"),
                ],
                span=found.cause[0],
                is_hint=not found.is_slip,
                claims_absence=True,
                absence=never_reached(part.parameters) if found.is_slip else frozenset(),
                fixes=_fixes(code.at(found.cause[0])),
                witness=FreeOf(Fault.IDLE),
            )


def _fixes(call: SyntaxNode) -> Fixes:
    arguments = call.parts("args")
    if call.parent and call.parent.is_a(ast.Expr) and len(arguments) == 1 and arguments[0].is_a(ast.Name):
        edits = wrap(call, f"{arguments[0].text} = ", "")
        yield fix(f"Assign the result to {arguments[0].quoted}", edits, intent=True)
