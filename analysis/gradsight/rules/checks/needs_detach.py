"""A tensor that requires grad goes where torch refuses one.

`.numpy()`, numpy functions and plots need a tensor with no history. So does `copy.deepcopy`, which fails on
a module that keeps an activation as an attribute, and so does `out=`.

## Wrong

```python
import torch
from torch import nn

curve = nn.Linear(1, 1)(torch.zeros(5, 1))
print(curve.numpy())
```

## Right

```python
import torch
from torch import nn

curve = nn.Linear(1, 1)(torch.zeros(5, 1))
print(curve.detach().numpy())
```

## Limits

In a function with no caller in sight, a caller may have switched gradients off, so it is reported only if
the function also runs backward.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    depends_on_caller,
    may_be_ruled_out,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.trace.events import Accumulation, RequiresDetach, Store
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_FORMS: Final = {
    "numpy": (
        "a tensor that requires grad cannot become a numpy array",
        "call `.detach()` first",
        "Can't call numpy() on Tensor that requires grad",
    ),
    "deepcopy": (
        "`deepcopy` meets a tensor that is not a leaf",
        "detach the tensor where it is stored",
        "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol",
    ),
    "out": (
        "`out=` cannot be used with a tensor that requires grad",
        "assign the result instead, or detach the operands",
        "functions with out=... arguments don't support automatic differentiation",
    ),
}


@rule(Family.READING, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for export in trace.of(RequiresDetach):
        made = maker(export.node)
        # A `forward` may be meant for inference alone, but not where it reads a weight that is to be trained.
        is_weight = getattr(export.node.owner, "is_parameter", False) is True
        if any(depends_on_caller(trace, at, even_in_forward=not is_weight) for at in (export.at, made.at)):
            continue
        if may_be_ruled_out(export.at, made.at.time):
            continue
        message, advice, phrase = _FORMS[export.how]
        totals = {kept.total: kept.at.span for kept in trace.of(Accumulation)}
        causes = [(made.at.span, "this requires grad" if made.is_leaf else "this is part of a graph")]
        if total := next((node for node in islice(ancestry([made]), 6) if node in totals), None):
            causes.insert(0, (totals[total], "this running total keeps the graph"))
        if stored := next((store for store in trace.of(Store) if store.node is export.node), None):
            causes.insert(0, (stored.at.span, "a tensor with its graph is stored here"))
        yield Violation(export.at, message, advice, causes, raises=phrase, variant=export.how)
