"""`torch.autograd.Variable` is obsolete.

Tensors carry `requires_grad` themselves. Wrapping one that is part of a graph also detaches it.

## Wrong

```python
import torch

x = torch.autograd.Variable(torch.ones(3), requires_grad=True)
```

## Right

```python
import torch

x = torch.ones(3, requires_grad=True)
```

## Limits

Reported once for each file.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.spans import Span
from gradsight.trace.events import Operation
from gradsight.trace.trace import Trace


@rule(Family.HINTS, Severity.HINT, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    uses = [event for event in trace.of(Operation) if event.node.label == "torch.autograd.Variable"]
    first = {span for span in {event.at.span for event in uses} if _is_first_use(code, span)}
    for event in uses:
        if event.at.span in first:
            yield Violation(
                event.at,
                "`Variable` is obsolete",
                "use the tensor itself, with `requires_grad_()` if it needs a gradient",
                is_hint=True,
            )


def _is_first_use(code: Code, span: Span) -> bool:
    first = _first_calls(code.file(span))
    return not any(first.get(name, span) < span for name in (code.at(span).name, "Variable"))


@cached_on_file
def _first_calls(file: SourceFile) -> dict[str, Span]:
    calls = sorted(SyntaxNode.top(file).walk(ast.Call, into_functions=True), key=lambda call: call.span)
    return {call.name: call.span for call in reversed(calls)}
