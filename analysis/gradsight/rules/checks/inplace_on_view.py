"""A view that autograd cannot follow is changed in place.

That holds for the outputs of `chunk`, `split` and `unbind`, for a view that was made under `no_grad`, and for
the inputs and outputs of a module that has a full backward hook.

## Wrong

```python
import torch
from torch import nn

mean, spread = nn.Linear(4, 2)(torch.ones(4)).chunk(2)
spread = spread.clamp_(-1, 1)
```

## Right

```python
import torch
from torch import nn

mean, spread = nn.Linear(4, 2)(torch.ones(4)).chunk(2)
spread = spread.clamp(-1, 1)
```

## Limits

Silent for operators that give a view only sometimes, such as `reshape` of a tensor whose layout is not
known. It is a warning in a function with no caller in sight, which might switch gradients off.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.writes import out_of_place, with_copies
from gradsight.rules.evidence import (
    depends_on_caller,
)
from gradsight.rules.reporting import Family, Fixes, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import RefusedWrite, WriteFault
from gradsight.trace.labels import BACKWARD_HOOK
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


@rule(Family.IN_PLACE, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for write in trace.of(RefusedWrite):
        view = write.tensor.viewed
        if write.fault in (WriteFault.LEAF, WriteFault.VIEW_OF_LEAF) or view is None:
            continue
        if write.fault is WriteFault.HOOKED:
            yield from () if depends_on_caller(trace, write.at) else [_hooked(code, write)]
            continue
        several, is_certain = write.fault is WriteFault.ONE_OF_MANY, not depends_on_caller(trace, write.at)
        if not (is_certain or (several and not list(write.at.conditions_since(0)))):
            continue
        phrase = "is a view and is being modified inplace" if several else "is being modified inplace"
        yield Violation(
            write.at,
            "this changes in place a view that "
            f"{'is one of several outputs' if several else 'was made with gradients off'}"
            f"{'' if is_certain else ', which raises whenever gradients are on'}",
            "use the out-of-place operator, or `.clone()` the view first",
            [(view.span, "the view is made here")],
            raises=phrase if is_certain else "",
            fixes=_fixes(code.at(write.at.span)),
        )


def _hooked(code: Code, write: RefusedWrite) -> Violation:
    hook = next(node for node in ancestry([write.node]) if node.label == BACKWARD_HOOK)
    return Violation(
        write.at,
        "this changes in place an input or output of a module that has a full backward hook",
        "use `inplace=False` around that module, or register the hook on its output tensor instead",
        [(hook.at.span, "this hook makes the module's inputs and outputs views")],
        raises="is a view and is being modified inplace",
        fixes=_fixes(code.at(write.at.span)),
    )


def _fixes(write: SyntaxNode) -> Fixes:
    yield from out_of_place(write)
    yield from with_copies(write, write)
