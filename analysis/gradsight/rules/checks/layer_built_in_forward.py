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

from gradsight.model.events import (
    Facts,
    ModuleBuilt,
    Store,
)
from gradsight.model.findings import Severity
from gradsight.model.moments import Site
from gradsight.model.tracing import ancestry
from gradsight.model.values import Instance
from gradsight.rules.evidence import read_tensors
from gradsight.rules.reporting import Family, Report, rule


def _is_conditional(site: Site, definition: Site) -> bool:
    line = site.node.lineno
    branches = (node for node in ast.walk(definition.node) if isinstance(node, ast.If | ast.IfExp | ast.Try))
    return any(node.lineno <= line <= (node.end_lineno or line) for node in branches)


def _fresh_parameters(facts: Facts) -> Iterator[Report]:
    """A parameter with random values that `forward` makes and does not keep."""
    for tensor in facts.parameters:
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
            if tensor not in read_tensors(facts):
                message = "this parameter is made anew on every `forward`, so it is never trained"
                yield Report(
                    made.at, message, "create it once in `__init__`", variant="parameter", claims_absence=True
                )


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(facts: Facts) -> Iterator[Report]:
    yield from _fresh_parameters(facts)
    stores = facts.of(Store)
    for built in facts.of(ModuleBuilt):
        module, frames = built.module, list(built.at.frame.chain())
        forward = next((frame for frame in frames if frame.method == "forward"), None)
        owner = forward.receiver if forward else None
        if forward is None or not isinstance(owner, Instance) or not owner.is_a("torch.nn.Module"):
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
        sites = [built.at.site, *(frame.call for frame in inner)]
        lazy = any(
            site and f.definition and _is_conditional(site, f.definition)
            for site, f in zip(sites, inner, strict=False)
        )
        if module.holder is None or not lazy:
            through = [call for call in sites[1:-1][-1:] if call]
            yield Report(
                built.at,
                f"this `{module.cls.name}` is built anew on every `forward`, so it is never trained",
                "build it once in `__init__`",
                [(built.at.site, ""), *((call, "`forward` builds it through this call") for call in through)],
            )
