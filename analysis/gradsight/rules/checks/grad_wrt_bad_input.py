"""`autograd.grad` is asked for the gradient of a tensor that the output does not depend on.

Each input must require grad and must be the very tensor that the output was computed from. A slice, view or
function of it made afterwards is a different tensor.

## Wrong

```python
import torch

x = torch.randn(3, requires_grad=True)
y = x.square().sum()
(slope,) = torch.autograd.grad(y, x[0])
```

## Right

```python
import torch

x = torch.randn(3, requires_grad=True)
y = x.square().sum()
slope = torch.autograd.grad(y, x)[0][0]
```

## Limits

Silent when a path may exist, or when `allow_unused` may be set.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.cuts import diagnose
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import drop_suffix, replace, set_keyword
from gradsight.rules.editing.leaves import flag_earlier, track
from gradsight.rules.editing.names import fresh_name
from gradsight.rules.editing.nodes import VARIABLES
from gradsight.rules.evidence import (
    may_be_ruled_out,
)
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.trace.events import Backward, Target
from gradsight.trace.graph import Node, Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_LATE_COPY: Final = "this makes a new tensor, and the output was computed from the original"


@rule(Family.READING, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        if any(root.requires_grad is False for root in backward.roots):
            continue
        for target in backward.targets:
            name = f"`{target.tensor.full_name}`" if target.tensor.name else "an input"
            if target.node.requires_grad is False:
                diagnosis = diagnose(target.node)
                if not may_be_ruled_out(backward.at, diagnosis.node.at.time):
                    yield Violation(
                        backward.at,
                        f"{name} does not require grad, so there is no gradient for it",
                        "set `requires_grad` before computing the output, or leave this input out",
                        diagnosis.causes,
                        raises="does not require grad" if not backward.accumulates else "requires_grad=False",
                        fixes=_fixes(code, backward, target),
                    )
                break
            if target.reached is False and backward.allows_unused is False and not backward.accumulates:
                made = maker(target.node)
                is_copy = _is_late_copy(made, backward)
                yield Violation(
                    backward.at,
                    f"the output was not computed from {name}",
                    "pass the original; copy or index the gradient instead"
                    if is_copy
                    else "pass the very tensor that the output was computed from",
                    [(made.at.span, _LATE_COPY if is_copy else "this tensor has no path to the output")],
                    raises="appears to not have been used in the graph",
                    fixes=_fixes(code, backward, target),
                )
                break


def _is_late_copy(made: Node, backward: Backward) -> bool:
    """Whether it is made from one tensor alone, which the output does depend on."""
    is_derived = made.origin is Origin.OPERATION and len(made.inputs) == 1
    return is_derived and made.inputs[0] in ancestry(
        backward.roots, lambda _, source, live: live is not False
    )


def _fixes(code: Code, backward: Backward, target: Target) -> Fixes:
    call = code.at(backward.at.span)
    if not call.is_call("grad"):
        return
    made = maker(target.node)
    if target.node.requires_grad and _is_late_copy(made, backward):  # `allow_unused` would only give None
        copy = code.at(made.at.span)
        yield (
            fix("Pass the original", drop_suffix(copy))
            if copy.is_call("clone") and not copy.node.args
            else None
        )
        return
    keyword = call.keyword("inputs")
    for inputs in [keyword.part("value")] if keyword else call.parts("args")[1:2]:
        value = variables.value_behind(inputs)
        listed = value.parts("args")[0] if value.is_call("list", "tuple") and value.node.args else value
        tensors = dict(zip(backward.targets, value.parts("elts") or [inputs], strict=False))
        if listed.is_call("parameters") and target.node.requires_grad is False:
            name = fresh_name(value, "parameter") if "p" in variables.texts(variables.read(listed)) else "p"
            trainable = f"[{name} for {name} in {listed.text} if {name}.requires_grad]"
            yield fix("Leave out the frozen parameters", replace(value, trainable))
        elif (tensor := tensors.get(target)) and tensor.is_a(VARIABLES):
            if target.node.requires_grad is False:
                yield track(tensor, code.at(made.at.span))
            elif target.node.origin is Origin.FLAG:
                yield flag_earlier(code.at(target.node.at.span), tensor)
    if target.node.requires_grad is not False:
        yield fix("Pass `allow_unused=True`", set_keyword(call, "allow_unused", "True"), intent=True)
