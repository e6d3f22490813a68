"""`.grad` is read from a tensor that is not a leaf, so it is None.

Backward keeps gradients only for leaves, and for tensors on which `retain_grad()` was called. Any operation
on a tensor that requires grad gives a non-leaf: `clone()`, `view()`, and a `.to()` that has to copy.

## Wrong

```python
import torch

gain = torch.ones(4, requires_grad=True).to(torch.float64)
gain.square().sum().backward()
print(gain.grad.sum())
```

## Right

```python
import torch

gain = torch.ones(4, dtype=torch.float64, requires_grad=True)
gain.square().sum().backward()
print(gain.grad.sum())
```

## Limits

A read that the program tests for None is not reported. A move to a device is reported when the device may
be CUDA.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import rebound_leaf
from gradsight.rules.editing import variables
from gradsight.rules.editing.leaves import make_leaf
from gradsight.rules.editing.nodes import VARIABLES, SyntaxNode
from gradsight.rules.editing.statements import insert_after
from gradsight.rules.editing.writes import updating_in_place
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    made_by,
    maker,
    quoted,
)
from gradsight.trace.events import GradRead, HookRegistered
from gradsight.trace.paths import cuda_copy
from gradsight.trace.trace import Trace


def _was_retained_elsewhere(trace: Trace, code: Code, read: GradRead) -> bool:
    """The same expression was given `retain_grad()`, which `retain-or-hook-misuse` reports."""
    text = code.at(code.receiver(read.at.span))
    return read.tensor.name is None and any(
        code.at(code.receiver(watch.at.span)).same_as(text) for watch in trace.of(HookRegistered)
    )


@rule(Family.READING, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for read in trace.of(GradRead):
        if read.guarded or read.retains is not False or rebound_leaf(read.node):
            continue
        certain = read.node.is_leaf is False and read.grad.present is False
        made = maker(read.node) if certain else cuda_copy(read.node)
        if made is None or read.grad.present or _was_retained_elsewhere(trace, code, read):
            continue
        name, on_cuda = quoted(code, code.receiver(read.at.span)), not certain
        causes = [(made.at.span, made_by(made))]
        if made.inputs and made.inputs[0].is_leaf and made.inputs[0].requires_grad and len(made.inputs) == 1:
            causes.append((made.inputs[0].at.span, "the gradient goes to this leaf"))
        yield Violation(
            read.at,
            f"{name} is not a leaf{' on CUDA' * on_cuda}, so its `.grad` is None",
            "create the tensor with its final dtype and device, and set `requires_grad` last"
            if made.conversion
            else "call `.retain_grad()` on it before backward, or make it a leaf",
            causes,
            raises="NoneType" if read.crash else "",
            on_cuda=on_cuda,
            fixes=_fixes(code.at(code.receiver(read.at.span)), code.at(made.at.span).statement),
            witness=ValueIs(read.at.span, Quality.PRESENT),
        )


def _fixes(tensor: SyntaxNode, made: SyntaxNode) -> Fixes:
    own = variables.definition(tensor) if tensor.is_a(VARIABLES) else None
    origins = {one: target for one in (own, made) if one and (target := variables.target_of(one))}
    if updates := [one for origin in origins for one in updating_in_place(origin, is_recorded=True)]:
        yield from updates  # retaining the gradient would hide a graph that grows with every step
        return
    for origin, target in origins.items():
        yield from make_leaf(origin)
        if variable := target if target.is_a(VARIABLES) else tensor if origin == own else None:
            call = f"{variable.text}.retain_grad()"
            yield fix(f"Call `{call}`", insert_after(origin, call))
            if origin.function_name:  # it may run in evaluation too
                guarded = insert_after(origin, f"if {variable.text}.requires_grad:", f"\t{call}")
                yield fix(f"Call `{call}` when it requires grad", guarded)
