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

import ast
from collections.abc import Iterator
from itertools import takewhile

from gradsight.results.findings import Severity
from gradsight.rules.editing import variables
from gradsight.rules.editing.leaves import is_flagged, without_flag
from gradsight.rules.editing.modes import under
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.writes import out_of_place, written
from gradsight.rules.evidence import (
    depends_on_caller,
    may_be_ruled_out,
    read_tensors,
)
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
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
            fixes=_fixes(code, write, is_total, is_doubtful),
            doubt="the gradient may be meant to flow through this write" * is_doubtful,
        )


def _is_update(statement: SyntaxNode) -> bool:
    """Whether it applies a gradient, or comes after a backward or a step in its loop."""
    outer = [one for one in statement.outwards() if one.is_a(ast.stmt) and one.scope == statement.scope]
    earlier = (before for one in outer if one.loops for before in one.earlier)
    follows = any(variables.backwards(one) or one.calls("step") for one in earlier)
    return follows or any(use.name == "grad" for use in variables.read(statement))


def _fixes(code: Code, write: RefusedWrite, is_total: bool, is_doubtful: bool) -> Fixes:
    place, origin = code.at(write.at.span), code.at(maker(write.node).at.span)
    statement, in_forward = place.statement, write.at.frame.method == "forward"
    tensor, is_update = written(statement), _is_update(statement)
    is_computation = bool(write.sources) and not is_update
    if tensor is None or (is_computation and (is_total or (in_forward and tensor.is_a(ast.Name)))):
        # The write belongs in the graph.
        if is_total and is_flagged(origin):
            yield fix("Start from a plain tensor", without_flag(origin))
        yield from out_of_place(place)
        return
    if is_doubtful:
        yield from out_of_place(place)

    def is_alike(other: SyntaxNode) -> bool:
        same_kind = _is_update(other) if is_update else not any(variables.model_calls(other))
        return written(other) is not None and same_kind

    # What `forward` computes may need its gradient; a mask that was stored before does not.
    is_fresh = any(s.requires_grad is not False or s.at.time > write.at.frame.started for s in write.sources)
    edits = under([statement, *takewhile(is_alike, statement.later)], "no_grad")
    yield fix("Write under `no_grad`", edits, intent=in_forward and is_computation and is_fresh)
