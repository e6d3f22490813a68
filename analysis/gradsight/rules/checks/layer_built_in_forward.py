"""A layer with parameters is built inside `forward`, so it is random on every call and never trained.

An optimizer holds only the parameters that existed when it was made.

## Wrong

```python
import torch
from torch import nn


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 2

    def forward(self, x):
        return nn.Linear(4, 4)(x) * self.scale


assert list(Offset().parameters())
```

## Right

```python
import torch
from torch import nn


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x)


assert list(Offset().parameters())
```

## Limits

Silent when the layer's weights are loaded or set by hand, and when it is built once behind an `if` and
kept.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradsight.results.findings import Severity
from gradsight.rules.evidence import read_tensors
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import ModuleBuilt, Store
from gradsight.trace.graph import Object
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


def _is_conditional(code: Code, site: Span) -> bool:
    return code.at(site).inside((ast.If, ast.IfExp, ast.Try)) is not None


def _fresh_parameters(trace: Trace) -> Iterator[Violation]:
    """A parameter with random values that `forward` makes and does not keep."""
    for tensor in trace.parameters:
        made = tensor.created
        if made.label != "torch.nn.Parameter" or made.at.frame.method != "forward" or not made.inputs:
            continue
        is_random = any(
            "rand" in node.operator or node.operator == "empty" for node in islice(ancestry([made]), 4)
        )
        if (
            is_random
            and tensor.node.requires_grad
            and not (tensor.holder or tensor.optimizers or tensor.escaped)
        ):
            if tensor not in read_tensors(trace):
                message = "this parameter is made anew on every `forward`, so it is never trained"
                yield Violation(
                    made.at, message, "create it once in `__init__`", variant="parameter", claims_absence=True
                )


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    yield from _fresh_parameters(trace)
    stores = trace.of(Store)
    for built in trace.of(ModuleBuilt):
        module, frames = built.module, list(built.at.frame.chain())
        forward = next((frame for frame in frames if frame.method == "forward"), None)
        owner = forward.receiver if forward else None
        if forward is None or not isinstance(owner, Object) or not owner.is_a("torch.nn.Module"):
            continue
        if (
            not built.parameters
            or "called" not in module.marks
            or module.escaped
            or built.at.mode.records is False
        ):
            continue
        if any(
            p.optimizers or not p.node.requires_grad or "loaded" in p.holder.marks
            for p in built.parameters
            if p.holder
        ):
            continue
        if any(store.owner is module and store.at.frame in frames for store in stores):
            continue  # its weights are replaced by hand
        if module.holder is not None and module.holder.at.time > forward.started:
            continue  # the layer around it is reported
        inner = frames[: frames.index(forward) + 1]
        sites = [built.at.span, *(frame.call for frame in inner)]
        lazy = any(
            site and f.definition and _is_conditional(code, site)
            for site, f in zip(sites, inner, strict=False)
        )
        if module.holder is None or not lazy:
            through = [call for call in sites[1:-1][-1:] if call]
            yield Violation(
                built.at,
                f"this `{module.cls.name}` is built anew on every `forward`, so it is never trained",
                "build it once in `__init__`",
                [(built.at.span, ""), *((call, "`forward` builds it through this call") for call in through)],
            )
