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

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    depends_on_caller,
    may_be_ruled_out,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    cut_reason,
    made_by,
    maker,
)
from gradsight.trace.events import FlagWrite
from gradsight.trace.graph import Cut, is_floating
from gradsight.trace.paths import cuts_behind
from gradsight.trace.trace import Trace


@rule(Family.MODES, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for write in trace.of(FlagWrite):
        before = write.before
        if write.value and is_floating(write.dtype) is False:
            cuts = [cut for cut in cuts_behind(before) if cut.cut is Cut.DISCRETE]
            origin = cuts[0] if cuts else before
            yield Violation(
                write.at,
                f"a tensor of dtype {write.dtype} cannot require grad",
                "compute the loss from the scores instead" if cuts else "give it a floating point dtype",
                [(origin.at.span, cut_reason(origin) if cuts else f"this gives {write.dtype}")],
                raises="Tensors of floating point",
                variant="discrete" if cuts else "integer",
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
                    variant="non-leaf",
                )
