"""The result of `parameters()` is used a second time, when it is empty.

`parameters()`, `filter` and `chain` give iterators, which can be walked only once. The second use sees
nothing, so clipping or freezing silently does nothing.

## Wrong

```python
import torch
from torch import nn

model = nn.Linear(4, 1)
parameters = model.parameters()
optimizer = torch.optim.SGD(parameters, lr=0.1)
model(torch.ones(4)).sum().backward()
assert nn.utils.clip_grad_norm_(parameters, 1.0) > 0
```

## Right

```python
import torch
from torch import nn

model = nn.Linear(4, 1)
parameters = list(model.parameters())
optimizer = torch.optim.SGD(parameters, lr=0.1)
model(torch.ones(4)).sum().backward()
assert nn.utils.clip_grad_norm_(parameters, 1.0) > 0
```

## Limits

An iterator that was only partly used is not reported.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.expressions import wrap_in_call
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import value_behind
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Exhausted
from gradsight.trace.trace import Trace

_ITERATORS = ("parameters", "named_parameters", "filter", "chain", "map", "zip")


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Exhausted):
        variable = _iterated(code.at(event.at.span))
        yield Violation(
            event.at,
            "this iterator over parameters has been used up, so it gives nothing here",
            "keep the parameters in a `list(...)`",
            [
                (event.created.span, "this can be iterated only once"),
                (event.consumed.span, "it is used up here"),
            ],
            fixes=_fixes(code.at(event.created.span), variable),
            witness=ValueIs(variable.span, Quality.NOT_EMPTY) if variable else None,
        )


def _iterated(use: SyntaxNode) -> SyntaxNode | None:
    """The variable that a call, a loop or a comprehension walks."""
    loops = [one.part("iter") for one in (use, *use.parts("generators")) if hasattr(one.node, "iter")]
    return next(
        (one for one in (use, *use.parts("args"), *loops) if one.is_a((ast.Name, ast.Attribute))), None
    )


def _fixes(created: SyntaxNode, variable: SyntaxNode | None) -> Fixes:
    for start in (value_behind(variable), created) if variable else (created,):
        if outer := [
            one for one in start.outwards() if one.is_a(ast.GeneratorExp) or one.is_call(*_ITERATORS)
        ]:
            yield fix("Make it a list", wrap_in_call(outer[-1], "list"))
            return
