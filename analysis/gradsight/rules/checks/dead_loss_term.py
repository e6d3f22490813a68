"""A term of the loss has no history, so it changes the printed value and trains nothing.

A regulariser that passes through `.item()`, `.data`, `.detach()`, `torch.tensor(...)` or `no_grad` is a
constant to backward. A term also trains nothing if it reaches only a network that this step does not update,
as when a generator's adversarial loss is given the detached fake, or only a new leaf such as
`torch.tensor(score, requires_grad=True)`.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
penalty = w.square().sum().item()
loss = w.sum() + 0.5 * penalty
loss.backward()
assert w.grad[0] == 2
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
penalty = w.square().sum()
loss = w.sum() + 0.5 * penalty
loss.backward()
assert w.grad[0] == 2
```

## Limits

Only whole scalar terms at the top of the loss count. A term that is trained by a backward of its own, or
that an earlier pass left behind as a baseline, is silent.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import Why
from gradsight.rules.editing.cuts import rejoining, suffix_chain
from gradsight.rules.editing.variables import read, reads, target_of
from gradsight.rules.loss_terms import dead_terms
from gradsight.rules.misdirected_terms import misdirected_terms
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.graph import Cut, Node
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, total, found in dead_terms(trace, code):
        if found.why not in (Why.GRADIENT, Why.CHECKPOINT):
            yield Violation(
                total.at,
                "a term of this loss is cut from the graph, so it trains nothing",
                "compute the term from the tracked tensors, and detach only a copy for logging",
                [*found.causes, (backward.at.span, "this backward treats the term as a constant")],
                doubt=found.doubt,
                fixes=rejoining(trace, code, found, backward.at),
                witness=ValueIs(_watched(code, found.node, total), Quality.TRACKED),
            )
    for backward, total, found in misdirected_terms(trace, code):
        yield Violation(
            total.at,
            "a term of this loss is cut from all that the next step trains",
            "setting `requires_grad` only hides the cut: compute the term from the tracked tensors"
            if found.paths.mask
            else "give the term the value with its graph, and cut it only for the other network's loss",
            [*found.causes, (backward.at.span, "no step applies the gradient that the term gives here")],
            claims_absence=True,
            doubt=found.doubt,
            fixes=rejoining(trace, code, found, backward.at),
            witness=ValueIs(_watched(code, found.node, total), Quality.TRACKED),
        )


def _watched(code: Code, cut: Node, total: Node) -> Span:
    """The cut expression. A fix deletes `x = x.detach()`, so there it is the next use of `x`."""
    inner = code.at(cut.at.span)
    outer = (suffix_chain(inner) or [inner])[0]
    target = target_of(outer.statement)
    if cut.cut is Cut.MODE or target is None or not reads(outer, target):
        return outer.span
    users = (code.at(node.at.span).statement for node in ancestry([total]) if node.at.time > cut.at.time)
    uses = (use for one in users if one != outer.statement for use in read(one) if use.same_as(target))
    return next(uses, outer).span
