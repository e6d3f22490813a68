"""`requires_grad` is set on a tensor that cannot take it.

Only floating point and complex tensors can require grad, and the flag of a non-leaf follows from its
history.

## Wrong

```python
import torch

points = torch.tensor([1, 2, 3], requires_grad=True)
```

## Right

```python
import torch

points = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
```

## Limits

Silent when the dtype is not known.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.editing.expressions import append, replace, set_keyword
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import target_of
from gradsight.rules.evidence import depends_on_caller, may_be_ruled_out
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import cut_reason, made_by, maker
from gradsight.trace.events import FlagWrite
from gradsight.trace.graph import Cut, Node, is_floating
from gradsight.trace.paths import cuts_behind
from gradsight.trace.trace import Trace

_WITH_DTYPE: Final = ("tensor", "as_tensor", "arange", "randint", "full", "zeros", "ones")


@rule(Family.MODES, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for write in trace.of(FlagWrite):
        before = write.before
        if write.value and is_floating(write.dtype) is False:
            cut = next((cut for cut in cuts_behind(before) if cut.cut is Cut.DISCRETE), None)
            yield Violation(
                write.at,
                f"a tensor of dtype {write.dtype} cannot require grad",
                "compute the loss from the scores instead" if cut else "give it a floating point dtype",
                [(cut.at.span, cut_reason(cut)) if cut else (before.at.span, f"this gives {write.dtype}")],
                raises="Tensors of floating point",
                fixes=() if cut else _floating(code, before),
            )
        elif before.is_leaf is False and (write.spelling == "attribute" or write.value is False):
            if not depends_on_caller(trace, before.at) and not may_be_ruled_out(write.at, before.at.time):
                yield Violation(
                    write.at,
                    "`requires_grad` cannot be changed on a tensor that is not a leaf",
                    "use `.detach()`"
                    if write.value is False
                    else "it already requires grad; use `.retain_grad()` to keep its gradient",
                    [(maker(before).at.span, made_by(maker(before)))],
                    raises="you can only change requires_grad flags of leaf variables",
                    fixes=_detaching(code.at(write.at.span)) if write.value is False else (),
                )


def _floating(code: Code, made: Node) -> Fixes:
    """Only for numbers that the program writes down; a computed integer has lost its gradient anyway."""
    call, title = code.at(made.at.span), "Use a floating-point dtype"
    if call.is_call("Variable", "Parameter") and made.inputs:
        yield from _floating(code, made.inputs[0])
    elif call.is_call("from_numpy", "LongTensor", "randint") and not call.keyword("requires_grad"):
        yield fix(title, append(call, ".float()"))
    elif call.is_call(*_WITH_DTYPE):
        name, imports = spell(call, "torch.float32")
        yield fix(title, imports, set_keyword(call, "dtype", name))


def _detaching(flag: SyntaxNode) -> Fixes:
    tensor, statement = flag.receiver, flag.statement
    is_whole = flag == target_of(statement) or (statement.is_a(ast.Expr) and flag.parent == statement)
    if tensor and tensor.is_a(ast.Name) and is_whole:
        yield fix(f"Detach {tensor.quoted}", replace(statement, f"{tensor.text} = {tensor.text}.detach()"))
