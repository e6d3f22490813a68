"""`backward()` is called on a tensor with several elements, without a gradient for it.

Torch supplies the starting gradient only for a single number.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
(w * 2).backward()
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
(w * 2).sum().backward()
```

## Limits

Silent unless some dimension is known to be larger than one. A batch from a `DataLoader` is taken to be
full.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.editing.expressions import append
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.trace.events import Backward
from gradsight.trace.trace import Trace


@rule(Family.LIFETIME, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        root = next((root for root in backward.roots if root.scalar is False), None)
        if backward.non_scalar is not None and root is not None and root.requires_grad:
            shape = ", ".join("?" if size is None else str(size) for size in backward.non_scalar)
            yield Violation(
                backward.at,
                f"this output has shape [{shape}], and backward needs a single number",
                "reduce it with `.mean()` or `.sum()`, or pass a gradient of the same shape",
                [(maker(root).at.span, "this gives several elements")],
                raises="grad can be implicitly created only for scalar outputs",
                fixes=_fixes(code.at(backward.at.span)),
            )


def _fixes(call: SyntaxNode) -> Fixes:
    output = call.parts("args")[0] if call.name == "grad" and call.parts("args") else call.receiver
    if output and call.is_call("backward", "grad"):
        for reduction in ("mean", "sum"):
            yield fix(f"Take the {reduction} first", append(output, f".{reduction}()"), intent=True)
