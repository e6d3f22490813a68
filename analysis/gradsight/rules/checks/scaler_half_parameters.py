"""A `GradScaler` is used with parameters that are stored in float16.

The scaler refuses to unscale float16 gradients, which would underflow again. Mixed precision keeps the
trainable parameters in float32, and lets `autocast` choose the type of each operation.

## Wrong

```python
import torch
from torch import nn

model = nn.Linear(4, 1).half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu")
with torch.autocast("cpu", dtype=torch.float16):
    loss = model(torch.rand(4)).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
```

## Right

```python
import torch
from torch import nn

model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu")
with torch.autocast("cpu", dtype=torch.float16):
    loss = model(torch.rand(4)).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
```

## Limits

Frozen parameters may be float16. Silent when the scaler may be switched off, and for the step of a fused
optimizer, which unscales by itself.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.editing.configs import change_word
from gradsight.rules.editing.expressions import drop_suffix, rename, replace
from gradsight.rules.editing.names import imported_name
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import remove
from gradsight.rules.editing.variables import value_behind
from gradsight.rules.optimizer_coverage import outermost_birth
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import named
from gradsight.trace.events import Backward, ModuleCast, ScalerCall
from gradsight.trace.trace import Trace


@rule(Family.LOOP, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for call in (call for call in trace.of(ScalerCall) if call.refused):
        first = call.refused[0]
        casts = [c for c in trace.of(ModuleCast) if c.at.time < call.at.time and c.module in first.holders()]
        cause = casts[-1].at.span if casts else outermost_birth(first)
        yield Violation(
            call.at,
            f"the scaler cannot unscale the float16 gradients of {named(call.refused)}",
            "keep the trainable parameters in float32 under `autocast`, or use bfloat16 without a scaler",
            [(cause, "the parameters get their type here")],
            raises="Attempting to unscale FP16 gradients",
            doubt=_doubt(trace, call),
            fixes=_fixes(trace, code, code.at(cause)),
        )


def _doubt(trace: Trace, call: ScalerCall) -> str:
    """`autocast` with a scaler is the recipe for float32 weights, so there the cast is the odd one out."""
    backwards = [one for one in trace.of(Backward) if one.at.time < call.at.time]
    if not any(node.at.mode.autocast for one in backwards[-1:] for node in one.reach):
        return "without `autocast`, the inputs may be in float16 too"
    if any(tensor.node.requires_grad is False for tensor in trace.parameters):
        return "the frozen parameters would take twice the memory too"
    return ""


def _fixes(trace: Trace, code: Code, cast: SyntaxNode) -> Fixes:
    title = "Keep the parameters in float32"
    if cast.is_call("half") and cast.receiver:
        is_alone = cast.parent and cast.parent.is_a(ast.Expr) and not any(cast.receiver.walk(ast.Call))
        yield fix(title, remove(cast) if is_alone else drop_suffix(cast))
    for operand in [*cast.parts("args"), *(keyword.part("value") for keyword in cast.parts("keywords"))]:
        if operand.is_a(ast.Attribute) and imported_name(operand) in ("torch.float16", "torch.half"):
            yield fix(title, rename(operand, "float32"))
        elif operand.is_a(ast.Constant) and operand.node.value == "float16":
            yield fix(title, replace(operand, operand.text.replace("16", "32")))
        else:
            value = value_behind(operand)
            name = value.parts("args")[-1] if value.is_call("getattr") and value.node.args else operand
            yield fix(title, change_word(trace, code, name, "float16", "float32"))
