"""An optimizer is given a tensor that is not a leaf.

Scaling, slicing, cloning or moving a tensor that requires grad gives a non-leaf, which cannot be optimized.
`requires_grad_()` does not make it a leaf again.

## Wrong

```python
import torch

code = 0.1 * torch.randn(4, requires_grad=True)
optimizer = torch.optim.SGD([code], lr=0.1)
```

## Right

```python
import torch

code = (0.1 * torch.randn(4)).requires_grad_()
optimizer = torch.optim.SGD([code], lr=0.1)
```

## Limits

A move to a device is reported when the device may be CUDA.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import NoError
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import append, wrap
from gradsight.rules.editing.leaves import make_leaf
from gradsight.rules.editing.nodes import VARIABLES, SyntaxNode
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    made_by,
    maker,
)
from gradsight.trace.events import FlagWrite, OptimizerGiven
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.paths import cuda_copy
from gradsight.trace.trace import Trace


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(OptimizerGiven):
        for tensor, node, retains in event.held:
            made = maker(node) if node.is_leaf is False else cuda_copy(node)
            if made is None or retains is not False or (tensor.is_parameter is None and tensor.holder):
                continue
            on_cuda = node.is_leaf is not False
            name = f"`{tensor.name}`" if tensor.name else "a tensor"
            if made.operator == "iter":
                advice, cause = "put the tensor in a list", "iterating over a tensor gives its rows"
                fixes = _listing(code.at(event.at.span))
            else:
                advice = "finish computing the tensor first, then call `.detach().requires_grad_()` on it"
                cause, fixes = made_by(made), _making_a_leaf(trace, code.at(made.at.span), tensor, made)
            yield Violation(
                event.at,
                f"the optimizer is given {name}, which is not a leaf{' on CUDA' * on_cuda}",
                advice,
                [(made.at.span, cause)],
                raises="" if on_cuda else "can't optimize a non-leaf Tensor",
                on_cuda=on_cuda,
                fixes=fixes,
                witness=NoError(event.at.span),
            )


def _listing(optimizer: SyntaxNode) -> Fixes:
    for argument in optimizer.parts("args")[:1]:
        given = variables.value_behind(argument)
        for tensor in given.parts("args") if given.is_call("chain") else [argument]:
            if tensor.is_a(VARIABLES):
                yield fix(f"Pass {tensor.quoted} in a list", wrap(tensor, "[", "]"))


def _making_a_leaf(trace: Trace, place: SyntaxNode, tensor: Tensor, made: Node) -> Fixes:
    yield from make_leaf(place.statement)
    for target, value in variables.bindings(place.statement):
        if value.is_call("requires_grad_") and value.receiver == place:
            yield fix(f"Detach {target.quoted} first", append(place, ".detach()"))
        elif value == place:
            is_flagged_later = any(write.tensor is tensor and write.value for write in trace.of(FlagWrite))
            # Unless it is a copy already, it would be trained apart from what it was computed from.
            is_copy = is_flagged_later or made.conversion or made.operator == "clone"
            edits = append(value, ".detach()" if is_flagged_later else ".detach().requires_grad_()")
            yield fix(f"Make {target.quoted} a new leaf", edits, intent=not is_copy)
