"""A leaf that requires grad, or a view of one, is changed in place while gradients are on.

Updates and initialisations of parameters belong under `torch.no_grad()`. A running total needs no
`requires_grad=True`.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
w.sum().backward()
w -= 0.1 * w.grad
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
w.sum().backward()
with torch.no_grad():
    w -= 0.1 * w.grad
```

## Limits

In a function with no caller in sight, a caller may have switched gradients off, so it is reported only if
the function also runs backward.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    depends_on_caller,
    may_be_ruled_out,
    read_tensors,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.trace.events import Backward, RefusedWrite, WriteFault
from gradsight.trace.graph import Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


def _may_belong_in_the_graph(trace: Trace, write: RefusedWrite) -> bool:
    """What is written has a history of its own, as in meta-learning, and a loss then uses the result."""
    tracked = [source for source in write.sources if source.requires_grad]
    has_history = any(
        node.origin is Origin.GRADIENT
        or node.label == "torch.autograd.grad"
        or (node.is_leaf and node.owner is not write.node.owner)
        for node in ancestry(tracked, lambda _, source, live: live is not False)
    )
    return has_history and any(
        b.at.time > write.at.time and write.node in b.reach for b in trace.of(Backward)
    )


@rule(Family.IN_PLACE, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for write in trace.of(RefusedWrite):
        if write.fault not in (WriteFault.LEAF, WriteFault.VIEW_OF_LEAF) or depends_on_caller(
            trace, write.at
        ):
            continue
        leaf, through_view = write.node.owner, write.fault is WriteFault.VIEW_OF_LEAF
        if may_be_ruled_out(write.at, write.node.at.time) and write.at.mode.assumed:
            continue
        name = f"`{leaf.full_name}`" if leaf and leaf.name else "this tensor"
        is_total = (
            leaf is not None
            and not leaf.is_parameter
            and not leaf.optimizers
            and leaf not in read_tensors(trace)
        )
        is_doubtful = not is_total and _may_belong_in_the_graph(trace, write)
        yield Violation(
            write.at,
            f"{name} is a leaf that requires grad, and cannot be changed in "
            f"place{' through a view' * through_view}",
            "create it without `requires_grad`, or compute a new tensor"
            if is_total
            else "do this under `with torch.no_grad():`",
            [(maker(write.node).at.span, "it requires grad from here on")],
            raises="a leaf Variable that requires grad is being used in an in-place operation",
            variant="buffer" if is_total else "parameter",
            doubt="the gradient may be meant to flow through this write" * is_doubtful,
        )
