"""A tensor that backward needs is changed in place before backward runs.

Many operators save an input or their own output: `sigmoid`, `tanh`, `exp` and `relu` save the result. A
later `+=` or `t[i] = ...` on it, on a view of it or on a `.detach()` of it, destroys that value.

## Wrong

```python
import torch

scores = torch.randn(6, requires_grad=True)
gates = scores.sigmoid()
gates[0] = 1.0
gates.sum().backward()
```

## Right

```python
import torch

scores = torch.randn(6, requires_grad=True)
gates = scores.sigmoid().clone()
gates[0] = 1.0
gates.sum().backward()
```

## Limits

Reported only when a backward certainly runs the operator, and not under autocast, which may save a copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gradsight.results.findings import Severity
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.writes import out_of_place, replacing_item, with_copies, writes_to_item
from gradsight.rules.evidence import depends_on_caller
from gradsight.rules.reporting import Family, Fixes, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    MODIFIED,
    operator_name,
)
from gradsight.trace.events import Backward, ForwardResult, InvalidSavedTensor
from gradsight.trace.graph import Node, Origin
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


@rule(Family.IN_PLACE, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    ends: list[Backward | ForwardResult] = [*trace.of(Backward), *trace.of(ForwardResult)]
    for backward in ends:
        if (broken := backward.modified) is not None and broken.stamp.label != "step":
            write = _first_write(backward, broken)
            is_own_result = broken.saved is broken.node  # a copy of the operator's input would not help
            saver = write if is_own_result else broken.node.at
            if isinstance(backward, ForwardResult) and depends_on_caller(trace, write):
                continue
            yield Violation(
                backward.at if isinstance(backward, Backward) else write,
                f"a tensor that the backward of {operator_name(broken.node)} needs has been changed in place",
                "use the out-of-place form, or `.clone()` the tensor before the change",
                [(write.span, "it is changed here"), (broken.node.at.span, "it is saved here")],
                raises=MODIFIED,
                fixes=_fixes(code.at(write.span), code.at(saver.span), backward.reach),
            )


def _first_write(end: Backward | ForwardResult, broken: InvalidSavedTensor) -> ProgramPoint:
    """Of several writes in a row, the first is the one that needs a copy."""
    tensor, since = broken.saved and broken.saved.owner, broken.node.at.time
    states = (
        node for node in end.reach if tensor and node.owner is tensor and node.origin is Origin.OPERATION
    )
    writes = (node.at for node in states if node.at.time > since and node is not broken.saved)
    return min((broken.stamp.at, *writes), key=lambda at: at.time)


def _fixes(write: SyntaxNode, saver: SyntaxNode, graph: Iterable[Node]) -> Fixes:
    if writes_to_item(write.statement, graph):
        yield from replacing_item(write.statement)
        return
    yield from out_of_place(write)
    yield from with_copies(write, saver)
