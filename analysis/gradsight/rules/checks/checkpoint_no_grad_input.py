"""A reentrant `checkpoint` has no input that requires grad, so the parameters inside it get no gradient.

The reentrant form, which is the default, decides by its inputs alone. That fails for a model's first block,
and after frozen embeddings.

## Wrong

```python
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

block = nn.Linear(4, 4)
checkpoint(block, torch.ones(4), use_reentrant=True).sum().backward()
```

## Right

```python
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

block = nn.Linear(4, 4)
checkpoint(block, torch.ones(4), use_reentrant=False).sum().backward()
```

## Limits

Silent when it is not known whether an input requires grad.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why, untracked_losses
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
    cut_reason,
)
from gradsight.trace.events import Checkpointed
from gradsight.trace.trace import Trace


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    advice = "pass `use_reentrant=False`"
    for backward, diagnosis in untracked_losses(trace):
        if diagnosis.why is Why.CHECKPOINT:
            message = "`checkpoint` has dropped the graph, so this loss does not require grad"
            yield Violation(backward.at, message, advice, diagnosis.causes[:1], raises=NO_GRAD_FN)
    for event in trace.of(Checkpointed):
        message = "no input of this `checkpoint` requires grad, so the parameters inside it get no gradient"
        yield Violation(event.at, message, advice, [(event.at.span, cut_reason(event.node))])
