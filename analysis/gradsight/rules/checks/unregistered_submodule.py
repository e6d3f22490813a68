"""A module keeps layers or parameters in a plain list or dict, so they are never trained or saved.

`parameters()`, `state_dict()`, `.to()` and `.eval()` do not look inside Python containers, or inside an
object whose class is no `nn.Module`.

## Wrong

```python
import torch
from torch import nn


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4) for _ in range(2)]

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


assert len(list(Offset().parameters())) == 4
```

## Right

```python
import torch
from torch import nn


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


assert len(list(Offset().parameters())) == 4
```

## Limits

Silent when the members are also registered, were passed in from outside, or are given to an optimizer by
hand, and for a teacher: a network that only gives the loss its target. One module alone in a list is the
usual way to hide it on purpose, and gets a hint. What the container holds counts at the end of `__init__`,
and when an optimizer is built.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.fixed_networks import is_kept_fixed
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import ModuleBuilt, UnregisteredMember
from gradsight.trace.graph import Class, Object, Tensor
from gradsight.trace.labels import HANDED
from gradsight.trace.trace import Trace

_CONTAINERS: Final = {
    (False, False): "nn.ModuleList",
    (False, True): "nn.ModuleDict",
    (True, False): "nn.ParameterList",
    (True, True): "nn.ParameterDict",
}


def _lists_its_own(cls: Class) -> bool:
    return not cls.members.isdisjoint(("parameters", "named_parameters"))


def _parameters_beside(built: ModuleBuilt, stray: UnregisteredMember) -> set[Tensor]:
    return {p for other in built.unregistered if other.attribute == stray.attribute for p in other.parameters}


def _is_boxed(built: ModuleBuilt, stray: UnregisteredMember) -> bool:
    """`[module]` is the usual way to keep one module from being registered."""
    member, is_alone = (
        stray.member,
        sum(other.attribute == stray.attribute for other in built.unregistered) == 1,
    )
    if not (is_alone and isinstance(member, Object) and stray.container in ("list", "tuple")):
        return False
    return member.at.loop is None or member.at.loop.loop_started < built.at.time


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for built in trace.of(ModuleBuilt):
        for stray in () if _lists_its_own(built.module.cls) else built.unregistered:
            member = stray.member
            made = member.created.at if isinstance(member, Tensor) else member.at
            is_handed = HANDED in member.marks if isinstance(member, Object) else member.escaped
            if member.holder is not None or is_handed or made.time < built.at.time:
                continue
            own = [p for p in stray.parameters if member in (p, *p.holders())]
            if not own or any(p.optimizers for p in own) or "loaded" in getattr(member, "marks", ()):
                continue
            if isinstance(member, Object) and is_kept_fixed(trace, _parameters_beside(built, stray)):
                continue
            container = _CONTAINERS[isinstance(member, Tensor), stray.container == "dict"]
            what = "parameters" if isinstance(member, Tensor) else "layers"
            yield Violation(
                made,
                f"the {what} in the plain {stray.container} `{stray.attribute}` are not registered, so they "
                "will not be trained",
                "derive its class from `nn.Module`"
                if stray.container == "object"
                else f"keep them in an `{container}`",
                [
                    (stray.stored, f"a module does not look inside a plain {stray.container}"),
                    (made.span, "one of them is created here"),
                ],
                variant=container,
                span=stray.stored,
                is_hint=_is_boxed(built, stray),
                claims_absence=True,
            )
