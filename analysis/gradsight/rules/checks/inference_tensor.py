"""A tensor made under `inference_mode` is used in training.

Outside that mode such a tensor cannot be saved for backward, changed in place, or made to require grad.

## Wrong

```python
import torch
from torch import nn

head = nn.Linear(4, 1)
with torch.inference_mode():
    features = torch.randn(2, 4).relu()
head(features).sum().backward()
```

## Right

```python
import torch
from torch import nn

head = nn.Linear(4, 1)
with torch.no_grad():
    features = torch.randn(2, 4).relu()
head(features).sum().backward()
```

## Limits

Reported only where the operator certainly saves the tensor.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    depends_on_caller,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import InferenceUse
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_FORMS: Final = {
    "saved": ("has to be saved for backward", "Inference tensors cannot be saved for backward"),
    "written": ("is changed in place", "Inplace update to inference tensor outside InferenceMode"),
    "flagged": ("is made to require grad", "Setting requires_grad=True on inference tensor"),
}


@rule(Family.MODES, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for use in trace.of(InferenceUse):
        if use.how == "saved" and depends_on_caller(trace, use.at):
            continue
        made = next(
            (node for node in ancestry([use.tensor.created]) if node.at.mode.inference), use.tensor.created
        )
        causes = [(made.at.span, "the tensor is made here")]
        if made.at.mode.span is not None:
            causes.insert(0, (made.at.mode.span, "tensors made in this mode can never take part in autograd"))
        what, phrase = _FORMS[use.how]
        message = f"a tensor made under `inference_mode` {what}"
        yield Violation(
            use.at,
            message,
            "use `torch.no_grad()` there, or `.clone()` the tensor",
            causes,
            raises=phrase,
            variant=use.how,
        )
