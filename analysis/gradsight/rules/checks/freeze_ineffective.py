"""An assignment looks as if it sets `requires_grad`, and does not.

Python accepts any attribute, so a typo such as `require_grad` raises nothing. A module has no such flag at
all, and `.data` is a temporary tensor.

## Wrong

```python
import torch
from torch import nn

layer = nn.Linear(4, 4)
layer.requires_grad = False
assert not layer.weight.requires_grad
```

## Right

```python
import torch
from torch import nn

layer = nn.Linear(4, 4)
layer.requires_grad_(False)
assert not layer.weight.requires_grad
```

## Limits

Silent when the program reads the attribute itself, or when the flag already has that value. Setting it to
`True` on a module that may never have been frozen is a hint.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.expressions import Edits, between, drop_suffix, end_of, name_span, rename
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import bindings, target_of
from gradsight.rules.evidence import by_span
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.source.spans import Edit
from gradsight.trace.events import FlagLookup, FlagWrite, IneffectiveFlagWrite
from gradsight.trace.graph import Cut, Object
from gradsight.trace.trace import Trace


@rule(Family.MODES, Severity.WARNING, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    looked_up = {lookup.name for lookup in trace.of(FlagLookup)}
    for writes in by_span(trace.of(IneffectiveFlagWrite)):
        write = next((write for write in writes if write.needed is not False), None)
        if write is None or write.name in looked_up or _is_own_setting(code, write):
            continue
        is_module = (
            isinstance(write.owner, Object) and write.owner.is_known
        ) or write.name == "requires_grad"
        if is_module:
            message = f"a module has no `{write.name}` flag, so this changes none of its parameters"
            advice = "call `.requires_grad_(...)` on the module"
        elif write.name == "requires_grad_":
            message = "`requires_grad_` is a method, so assigning to it changes no flag"
            advice = "call it, or assign to `requires_grad`"
        else:
            message = f"`{write.name}` is not `requires_grad`, so this changes no flag"
            advice = "spell it `requires_grad`"
        yield Violation(
            write.at,
            message,
            advice,
            is_hint=write.needed is None and write.value is True and is_module,
            fixes=_respelling(code, write),
            witness=ValueIs(code.receiver(write.at.span), Quality.TRAINED if write.value else Quality.FROZEN),
        )
    yield from _aliases(trace, code)


def _is_own_setting(code: Code, write: IneffectiveFlagWrite) -> bool:
    """A class may keep a setting of this name, and use it in code that has not run."""
    if write.owner is not write.at.frame.receiver:
        return False
    target = code.at(write.at.span)
    is_literal = any(value.is_a(ast.Constant) for _, value in bindings(target.statement))
    return not is_literal or sum(map(target.same_as, code.attributes(write.at.span, write.name))) > 1


def _respelling(code: Code, write: IneffectiveFlagWrite) -> Fixes:
    """Mends all the file's writes of this kind, so that a freeze that works has a thaw that works."""
    place = code.at(write.at.span)
    alike = [
        target
        for target in code.attributes(write.at.span, write.name)
        if target.statement.is_a(ast.Assign) and target == target_of(target.statement)
        if write.name != "requires_grad" or target.same_as(place)
    ]
    if write.name not in ("requires_grad", "requires_grad_"):
        yield fix("Correct to `requires_grad`", *(rename(target, "requires_grad") for target in alike))
    yield fix("Call `requires_grad_`", *map(_as_call, alike))


def _as_call(target: SyntaxNode) -> Edits:
    value = target.statement.part("value")
    gap = between(name_span(target), value.span)
    if end_of(value.span) != end_of(target.statement.span):  # the value stands in parentheses
        return None
    return [Edit(gap, "requires_grad_("), Edit(end_of(value.span), ")")]


def _aliases(trace: Trace, code: Code) -> Iterator[Violation]:
    """Writes to the flag of `p.data`, of `p.detach()` or of an item of `state_dict()`."""
    for write in trace.of(FlagWrite):
        alias = write.tensor.created
        if write.value is not False or alias.cut not in (Cut.DATA, Cut.DETACH) or not alias.inputs[0].is_leaf:
            continue
        is_direct = alias.at.span == code.receiver(write.at.span)
        if alias.operator == "state_dict" or (
            is_direct and (write.spelling == "attribute" or alias.cut is Cut.DATA)
        ):
            suffix = drop_suffix(code.at(alias.at.span)) if alias.operator != "state_dict" else None
            yield Violation(
                write.at,
                "this sets the flag of a detached alias, so the parameter stays trainable",
                "set `requires_grad` on the parameter itself",
                [(alias.at.span, "this gives a different tensor")],
                fixes=[fix("Set the flag on the parameter itself", suffix)],
                witness=ValueIs(code.receiver(alias.at.span), Quality.FROZEN),
            )
