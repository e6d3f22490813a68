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
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    made_by,
    maker,
)
from gradsight.trace.events import OptimizerGiven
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
            iterated = made.label.endswith("__iter__")
            yield Violation(
                event.at,
                f"the optimizer is given {name}, which is not a leaf{' on CUDA' * on_cuda}",
                "put the tensor in a list"
                if iterated
                else "finish computing the tensor first, then call `.detach().requires_grad_()` on it",
                [
                    (
                        made.at.span,
                        "iterating over a tensor gives its rows, which are not leaves"
                        if iterated
                        else made_by(made),
                    )
                ],
                raises="" if on_cuda else "can't optimize a non-leaf Tensor",
                variant="iterated" if iterated else "converted" if made.conversion else "computed",
                on_cuda=on_cuda,
            )
