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

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.editing.expressions import append
from gradsight.rules.editing.modes import to_no_grad
from gradsight.rules.evidence import (
    depends_on_caller,
)
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import leaving_inference
from gradsight.source.spans import Span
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
        created = use.tensor.created
        made = next((node for node in ancestry([created]) if node.at.mode.inference), created).at
        causes = [(made.span, "the tensor is made here")]
        if made.mode.span is not None:
            causes.insert(0, (made.mode.span, "tensors made in this mode can never take part in autograd"))
        what, phrase = _FORMS[use.how]
        message = f"a tensor made under `inference_mode` {what}"
        advice = f"{leaving_inference(made.mode)}, or `.clone()` the tensor"
        yield Violation(
            use.at, message, advice, causes, raises=phrase, fixes=_fixes(trace, code, use, made.mode.span)
        )


def _fixes(trace: Trace, code: Code, use: InferenceUse, switch: Span | None) -> Fixes:
    yield to_no_grad(trace, code, code.at(switch)) if switch else None
    for operand in code.at(use.at.span).parts("args"):
        if operand.is_a(ast.Name):
            yield fix(f"Clone {operand.quoted}", append(operand, ".clone()"))
