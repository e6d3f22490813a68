"""The path from the parameters to the loss is cut, so they get no gradient.

`.detach()`, `.data`, `.item()`, numpy, `torch.tensor(...)`, `sample()` and operators such as `argmax` give
values with no history. If the whole loss is cut, `backward()` raises. If only a part is, the parameters
before the cut silently stay as they are.

## Wrong

```python
import torch
from torch import nn

net = nn.Linear(4, 3)
guess = net(torch.randn(2, 4)).argmax(dim=1)
(guess - 1).float().square().mean().backward()
```

## Right

```python
import torch
from torch import nn

net = nn.Linear(4, 3)
guess = net(torch.randn(2, 4)).softmax(dim=1) @ torch.arange(3.0)
(guess - 1).float().square().mean().backward()
```

## Limits

A partial cut is reported only when an optimizer steps a parameter that no backward in the program reaches.
Detached targets and straight-through estimators leave such a path, and are silent. So is a teacher that
only gives the loss its target, and is a part of a model that trains. With no backward in
sight, a `forward` is judged only if it loses a parameter of its own or visibly computes a loss.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.cuts import (
    Diagnosis,
    Why,
    cuts_feeding,
    diagnose_paths,
    lost_parameters,
    untracked_losses,
)
from gradsight.rules.dead_paths import SEVERAL_CUTS, DeadPaths
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.editing.expressions import replace
from gradsight.rules.evidence import depends_on_caller, is_used_only_by_forward
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.stop_gradients import is_loss_function, producers
from gradsight.rules.syntax import Code
from gradsight.rules.wording import NO_GRAD_FN, named
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Cut, Tensor
from gradsight.trace.paths import ancestry, cuts_behind
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_ADVICE: Final = {
    Cut.DETACH: "remove the `.detach()`",
    Cut.DATA: "use the tensor itself rather than `.data`",
    Cut.NUMBER: "keep the tensor, and take a number from it only for logging",
    Cut.ARRAY: "do this computation with torch operators",
    Cut.COPY: "use the tensor itself, or `torch.stack` for a list of tensors",
    Cut.DISCRETE: "compute the loss from the scores, with a differentiable operator",
    Cut.SAMPLE: "use `rsample()`",
}


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, found in untracked_losses(trace):
        fixes = rejoining(trace, code, found, backward.at)
        if found.why is Why.CUT and found.node.cut:
            message = "the graph is cut before this loss, so it does not require grad"
            advice = _ADVICE[found.node.cut]
        elif found.why is Why.NEVER_TRACKED:
            message = "nothing that this loss is computed from requires grad"
            advice, fixes = (
                "set `requires_grad=True` on the tensor that should get a gradient",
                _flagging(code, found),
            )
        else:
            continue
        raises = NO_GRAD_FN
        if backward.is_number:
            message, raises = "this is a Python number, not a tensor", "object has no attribute 'backward'"
        yield Violation(
            backward.at, message, advice, found.causes, raises=raises, doubt=found.doubt, fixes=fixes
        )
    for backward, parameters, found in lost_parameters(trace):
        if found.why is Why.CUT:
            effect = backward.at.span, "this backward stops at the cut"
            yield _at_the_cut(trace, code, found, backward.at, parameters, effect)
    for result in () if trace.of(Backward) else trace.of(ForwardResult):
        for found in _constant_loss(result):
            yield _at_the_cut(trace, code, found, result.at, [])
        for found, parameters in _lost_in_forward(trace, code, result):
            yield _at_the_cut(trace, code, found, result.at, parameters)


def _at_the_cut(
    trace: Trace, code: Code, found: Diagnosis, end: ProgramPoint, lost: list[Tensor], *effects: Cause
) -> Violation:
    return Violation(
        found.node.at,
        f"this cuts the only path to {named(lost)}, which will not be trained"
        if lost
        else "this cuts the graph, so the loss that `forward` returns trains nothing",
        _ADVICE[found.node.cut or Cut.COPY],
        [*found.causes, *effects],
        claims_absence=bool(lost),
        doubt=found.doubt,
        fixes=rejoining(trace, code, found, end),
        witness=FreeOf(Fault.IDLE),
    )


def _constant_loss(result: ForwardResult) -> Iterator[Diagnosis]:
    """The cut that leaves the result of a loss module without a graph, when no caller is known."""
    root, *others = result.roots or [None]
    cuts = cuts_behind(root, certain=False) if root and not others and root.requires_grad is False else []
    is_loss = any(map(is_loss_function, result.module.cls.ancestors))
    for cut in (cut for cut in cuts if cut.cut in _ADVICE and cut.at.mode.assumed and not cut.at.condition):
        copied = producers(cut, also=("add", "mul", "mean", "sum")) if cut.cut is Cut.COPY else ()
        if is_loss or any(is_loss_function(node.label) for node in copied):
            doubt = SEVERAL_CUTS if any(other.at.span != cut.at.span for other in cuts) else ""
            yield diagnose_paths(DeadPaths([], {}, doubt), cut)
            return


def _lost_in_forward(
    trace: Trace, code: Code, result: ForwardResult
) -> Iterator[tuple[Diagnosis, list[Tensor]]]:
    """A module's own parameters behind a cut. With no caller known, a `detach` or `no_grad` may be meant."""
    reached = {node.owner for node in result.reach}
    for cut in cuts_feeding(result) if result.complete and not trace.partial else ():
        is_unawares = cut.cut in (Cut.COPY, Cut.ARRAY) or (
            cut.cut is Cut.NUMBER and cut.operator in ("item", "float")
        )
        if is_unawares and cut.at.time > result.module.at.time and cut.at.mode.assumed:
            behind = (node.owner for node in ancestry(cut.inputs, lambda _, source, live: live is True))
            lost = [
                t
                for t in behind
                if t and t not in reached and not t.escaped and is_used_only_by_forward(code, t)
            ]
            if lost and not depends_on_caller(trace, cut.at):
                yield diagnose_paths(DeadPaths([], {}), cut), lost


def _flagging(code: Code, found: Diagnosis) -> Fixes:
    """Turns round an explicit `requires_grad=False`, unless it freezes a parameter."""
    calls = [code.at(span) for span, _ in found.causes]
    flags = [(call, flag.part("value")) for call in calls if (flag := call.keyword("requires_grad"))]
    for call, value in flags:
        if value.is_constant(False) and call.name != "Parameter":
            yield fix("Pass `requires_grad=True`", replace(value, "True"), intent=len(flags) > 1)
