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

Silent when the program reads the attribute itself. It is a hint when the flag already has that value.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import FlagLookup, FlagWrite, IneffectiveFlagWrite
from gradsight.trace.graph import Cut, Object
from gradsight.trace.trace import Trace


def _is_own_setting(code: Code, stray: IneffectiveFlagWrite) -> bool:
    """A class may keep a setting of this name, and read it in code that has not run."""
    if stray.owner is not stray.at.frame.receiver:
        return False
    mentions = re.compile(rf"\bself\.{re.escape(stray.name)}\b")
    reads = sum(len(mentions.findall(line)) for line in code.file(stray.at.span).lines) > 1
    line = code.at(stray.at.span).statement.text
    return reads or not re.search(r"=\s*(True|False)\b", line)


@rule(Family.MODES, Severity.WARNING, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    read = {lookup.name for lookup in trace.of(FlagLookup)}
    for unregistered in by_span(trace.of(IneffectiveFlagWrite)):
        stray = next((stray for stray in unregistered if stray.needed is not False), unregistered[0])
        if stray.name in read or _is_own_setting(code, stray):
            continue
        if (isinstance(stray.owner, Object) and stray.owner.is_known) or stray.name == "requires_grad":
            message = f"a module has no `{stray.name}` flag, so this changes none of its parameters"
            advice, variant = "call `.requires_grad_(...)` on the module", "module"
        elif stray.name == "requires_grad_":
            message = "`requires_grad_` is a method, so assigning to it changes no flag"
            advice, variant = "call it, or assign to `requires_grad`", "method"
        else:
            message = f"`{stray.name}` is not `requires_grad`, so this changes no flag"
            advice, variant = "spell it `requires_grad`", "typo"
        harmless = stray.needed is False or (
            stray.needed is None and stray.value is True and variant == "module"
        )
        yield Violation(stray.at, message, advice, variant=variant, is_hint=harmless)
    for write in trace.of(FlagWrite):
        alias, target = write.tensor.created, code.receiver(write.at.span)
        of_state = alias.label.endswith("state_dict")
        if (
            write.value is False
            and alias.cut in (Cut.DATA, Cut.DETACH)
            and (of_state or alias.at.span == target)
        ):
            if alias.inputs[0].is_leaf and (
                write.spelling == "attribute" or of_state or alias.cut is Cut.DATA
            ):
                yield Violation(
                    write.at,
                    "this sets the flag of a detached alias, so the parameter stays trainable",
                    "set `requires_grad` on the parameter itself",
                    [(alias.at.span, "this gives a different tensor")],
                    variant="alias",
                )
