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
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf, Quality, ValueIs
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import replace
from gradsight.rules.editing.names import fresh_name
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_after, lines_of, remove
from gradsight.rules.evidence import read_tensors
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import ModuleBuilt, Store
from gradsight.trace.graph import Tensor
from gradsight.trace.labels import MODULE
from gradsight.trace.paths import ancestry
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_RANDOM: Final = frozenset("rand randn rand_like randn_like normal uniform empty".split())


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for tensor in trace.parameters:
        if _is_drawn_in_forward(tensor) and tensor.node.requires_grad:
            if not (tensor.holder or tensor.optimizers or tensor.escaped or tensor in read_tensors(trace)):
                yield _violation(code, tensor.created.at, "parameter is made", [])._replace(
                    claims_absence=True
                )
    for built in trace.of(ModuleBuilt):
        module, frames = built.module, list(built.at.frame.chain())
        forward = next((frame for frame in frames if frame.method == "forward"), None)
        if not (forward and forward.receiver and forward.receiver.is_a(MODULE) and _is_untrained(built)):
            continue
        if any(store.owner is module and store.at.frame in frames for store in trace.of(Store)):
            continue  # its weights are replaced by hand
        if module.holder is not None and module.holder.at.time > forward.started:
            continue  # the layer around it is reported
        if any(guard.frame is not forward for guard in built.at.conditions_since(forward.started)):
            continue  # a factory may give another class, as a table of activations does
        calls = [frame.call for frame in frames[: frames.index(forward)] if frame.call]
        is_lazy = any(code.at(span).inside((ast.If, ast.IfExp, ast.Try)) for span in (built.at.span, *calls))
        if module.holder is None or not is_lazy:
            causes = [(call, "`forward` builds it through this call") for call in calls[-1:]]
            yield _violation(code, built.at, f"`{module.cls.name}` is built", causes)


def _is_drawn_in_forward(parameter: Tensor) -> bool:
    made, frame = parameter.created, parameter.created.at.frame
    if made.label != "torch.nn.Parameter" or frame.method != "forward":
        return False
    return any(node.operator in _RANDOM for node in ancestry([made], lambda _, s, live: s.at.frame is frame))


def _is_untrained(built: ModuleBuilt) -> bool:
    """Whether the layer runs with the random, trainable weights that it starts with."""
    is_run = (
        "called" in built.module.marks and not built.module.escaped and built.at.mode.records is not False
    )
    is_handled = any(
        p.optimizers or not p.node.requires_grad or "loaded" in p.holder.marks
        for p in built.parameters
        if p.holder
    )
    return bool(built.parameters) and is_run and not is_handled


def _violation(code: Code, at: ProgramPoint, what: str, causes: list[Cause]) -> Violation:
    layer = code.at(at.span)
    target = variables.target_of(layer.statement) if layer.parent == layer.statement else None
    is_stored = target is not None and target.is_a(ast.Attribute)
    return Violation(
        at,
        f"this {what} anew on every `forward`, so it is never trained",
        "build it once in `__init__`",
        [(at.span, ""), *causes],
        fixes=_fixes(layer, target),
        witness=FreeOf(Fault.IDLE) if is_stored else ValueIs(layer.span, Quality.LASTING),
    )


def _fixes(layer: SyntaxNode, target: SyntaxNode | None) -> Fixes:
    owner = layer.inside(ast.ClassDef)
    init = next((m for m in (owner.parts("body") if owner else ()) if m.function_name == "__init__"), None)
    is_repeated = layer.loops or layer.inside((ast.ListComp, ast.Lambda))
    if init is None or init == layer.scope or is_repeated or not variables.uses_only_self(layer):
        return
    last = init.parts("body")[-1]
    if target is not None and target.is_a(ast.Attribute):
        if moved := lines_of(layer.statement):
            yield fix("Build it in `__init__`", insert_after(last, *moved), remove(layer, keep_comment=False))
        return
    words = layer.name.lower()
    attribute = f"self.{fresh_name(layer, f'{target.name}_layer' if target else words)}"
    lines = [f"{attribute} = {' '.join(layer.text.split())}"]
    branch = layer.statement.parent
    if branch and branch.is_a(ast.If) and layer.statement in branch.parts("body"):
        test = branch.part("test")
        if variables.uses_only_self(test) and all(use.name != "training" for use in variables.read(test)):
            lines = [f"if {test.text}:", f"\t{lines[0]}"]
    if "#" not in layer.text:  # on one line, a comment would swallow the rest
        yield fix("Build it once, in `__init__`", insert_after(last, *lines), replace(layer, attribute))
