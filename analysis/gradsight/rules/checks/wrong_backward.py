"""A custom Function's `backward` disagrees with finite differences of its `forward`.

`gradsight run` runs the Function again when the program has ended, in float64, on its first inputs.

## Wrong

```python
import torch

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0] ** 2

x = torch.full((2,), 2.0, requires_grad=True)
Cube.apply(x).sum().backward()
assert x.grad[0] == 12
```

## Right

```python
import torch

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.saved_tensors[0] ** 2

x = torch.full((2,), 2.0, requires_grad=True)
Cube.apply(x).sum().backward()
assert x.grad[0] == 12
```

## Limits

It is a hint where the gradient may be a deliberate surrogate: the `forward` is flat or the identity, or the
`backward` passes its gradient straight through. A Function is not checked if it refuses float64, takes more
than four million elements, or belongs to an installed library. `gradsight.watch` runs no code twice, and so
never reports this.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.measurements import GradientMismatch
from gradsight.trace.trace import Trace


@rule(Family.OTHER, Severity.WARNING, needs_run=True)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(GradientMismatch):
        sizes = f"{event.computed:.4g} in one direction, and finite differences {event.measured:.4g}"
        returns = [
            (one.span, f"this gives {sizes}") for one in code.definition(event.backward).walk(ast.Return)
        ]
        yield Violation(
            event.at,
            f"`{event.cls.name}.backward` is not the derivative for argument {event.argument + 1}",
            "nothing is wrong if this surrogate is meant"
            if event.may_be_surrogate
            else "check it with `torch.autograd.gradcheck`",
            [*returns[-1:], (event.at.span, "it is called with these inputs")],
            span=event.backward,
            is_hint=event.may_be_surrogate,
        )
