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

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.absence import never_updated
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import Edits, joined, replace, wrap_in_call
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.fixed_networks import is_kept_fixed
from gradsight.rules.optimizer_coverage import trained_by_nobody
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import ModuleBuilt
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.labels import HANDED
from gradsight.trace.trace import Trace

_DICTS: Final = (ast.Dict, ast.DictComp)
_DISPLAYS: Final = (ast.List, ast.ListComp, ast.Tuple, *_DICTS)


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for built in trace.of(ModuleBuilt):
        if not built.module.cls.members.isdisjoint(("parameters", "named_parameters")):
            continue  # it lists its parameters itself
        for entry in built.unregistered:
            member = entry.member
            made = member.created.at if isinstance(member, Tensor) else member.at
            is_handed = HANDED in member.marks if isinstance(member, Object) else member.escaped
            if member.holder is not None or is_handed:
                continue
            own = [p for p in entry.parameters if member in (p, *p.holders())]
            # A module that was passed in may belong to the caller.
            if made.time < built.at.time and set(trained_by_nobody(trace)).isdisjoint(own):
                continue
            if not own or any(p.optimizers for p in own) or "loaded" in getattr(member, "marks", ()):
                continue
            beside = [other for other in built.unregistered if other.attribute == entry.attribute]
            is_layer = isinstance(member, Object)
            if is_layer and is_kept_fixed(trace, {p for other in beside for p in other.parameters}):
                continue
            # `[module]` is the usual way to keep one module from being registered.
            is_alone = len(beside) == 1 and (made.loop is None or made.loop.loop_started < built.at.time)
            kind, target = "Module" if is_layer else "Parameter", code.at(entry.stored)
            container = kind + ("Dict" if entry.container == "dict" else "List")
            is_object = entry.container == "object"
            yield Violation(
                made,
                f"the {'layers' if is_layer else 'parameters'} in the plain {entry.container} "
                f"`{entry.attribute}` are not registered, so they will not be trained",
                "derive its class from `nn.Module`" if is_object else f"keep them in an `nn.{container}`",
                [
                    (entry.stored, f"a module does not look inside a plain {entry.container}"),
                    (made.span, "one of them is created here"),
                ],
                span=entry.stored,
                is_hint=is_layer and is_alone and entry.container in ("list", "tuple"),
                claims_absence=True,
                absence=never_updated(own),
                fixes=() if is_object else _fixes(target, container),
                witness=ValueIs(target.span, Quality.REGISTERED) if target.is_a(ast.Attribute) else None,
            )


def _members(variable: SyntaxNode, display: SyntaxNode) -> list[SyntaxNode]:
    """The expressions that go into a container, in its display or later in its scope."""
    members = [*display.parts("elts"), *display.parts("values")]
    if display.is_a((ast.ListComp, ast.DictComp)):
        members.append(display.part("elt" if display.is_a(ast.ListComp) else "value"))
    for one in variable.scope.walk((ast.Call, ast.Assign)):
        item = variables.target_of(one)
        if one.is_call("append") and one.receiver and one.receiver.same_as(variable):
            members += one.parts("args")
        elif item and item.is_a(ast.Subscript) and item.part("value").same_as(variable):
            members.append(one.part("value"))
    return members


def _wrapped(value: SyntaxNode, container: str, members: list[SyntaxNode], kind: str) -> Edits:
    """Puts the value in the container, and each display among its members in one of its own."""
    name, imports = spell(value, f"torch.nn.{container}")
    nested = [
        _wrapped(member, kind + ("Dict" if inner.is_a(_DICTS) else "List"), _members(member, inner), kind)
        for member in members
        if (inner := variables.value_behind(member)).is_a(_DISPLAYS) and not inner.contains(value)
    ]
    if ast.unparse(value.node) in ("[]", "{}", "list()", "dict()"):
        return joined(imports, replace(value, f"{name}()"), *nested)
    opening, closing = wrap_in_call(value, name)
    return joined(imports, [opening], *nested, [closing])


def _fixes(place: SyntaxNode, container: str) -> Fixes:
    for target, value in variables.bindings(place.statement):
        if target == place:
            display = variables.value_behind(value)
            members = list(dict.fromkeys([*_members(target, display), *_members(value, display)]))
            kind = container.removesuffix("List").removesuffix("Dict")
            is_nested = any(variables.value_behind(member).is_a(_DISPLAYS) for member in members)
            outer = container.replace(kind, "Module") if is_nested else container
            yield fix(f"Keep them in a `{outer}`", _wrapped(value, outer, members, kind))
