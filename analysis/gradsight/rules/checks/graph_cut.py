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
only gives the loss its target, and is a part of a model that trains. With no known
backward, a `forward` is judged only if it loses a parameter of its own or visibly computes a loss. A
`.detach()` counts there only on the result, and only for new layers that the class does not load or freeze.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.absence import never_reached
from gradsight.rules.cuts import (
    Diagnosis,
    Why,
    diagnose_paths,
    lost_parameters,
    untracked_losses,
)
from gradsight.rules.dead_paths import SEVERAL_CUTS, DeadPaths
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.editing.expressions import replace
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.stop_gradients import is_loss_function, producers
from gradsight.rules.syntax import Code
from gradsight.rules.uncalled_modules import lost_in_forward
from gradsight.rules.wording import NO_GRAD_FN, named
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Cut, Node, Tensor
from gradsight.trace.paths import cuts_behind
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
_GATHERING: Final = (
    "use `torch.distributed.nn.all_gather`, or put the local tensor back among the gathered ones"
)
_ADVICE_BY_OPERATOR: Final = {
    **dict.fromkeys(("all_gather", "all_gather_into_tensor", "gather"), _GATHERING),
    "state_dict": "use `dict(module.named_parameters())`, which keeps the parameters themselves",
    "argmin": "compute the loss from the distances, or pass the gradient straight through",
}


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, found in untracked_losses(trace):
        fixes = rejoining(trace, code, found, backward.at)
        if found.why is Why.CUT and found.node.cut:
            message = "the graph is cut before this loss, so it does not require grad"
            advice = _advice(found.node)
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
    for end, parameters, found in (*lost_parameters(trace), *lost_in_forward(trace, code)):
        if found.why is Why.CUT:
            effects = [(end.at.span, "this backward stops at the cut")] if isinstance(end, Backward) else []
            yield _at_the_cut(trace, code, found, end.at, parameters, *effects)
    for result in () if trace.of(Backward) else trace.of(ForwardResult):
        for found in _constant_loss(result):
            yield _at_the_cut(trace, code, found, result.at, [])


def _advice(cut: Node) -> str:
    return _ADVICE_BY_OPERATOR.get(cut.operator) or _ADVICE[cut.cut or Cut.COPY]


def _at_the_cut(
    trace: Trace, code: Code, found: Diagnosis, end: ProgramPoint, lost: list[Tensor], *effects: Cause
) -> Violation:
    return Violation(
        found.node.at,
        f"this cuts the only path to {named(lost)}, which will not be trained"
        if lost
        else "this cuts the graph, so the loss that `forward` returns trains nothing",
        _advice(found.node),
        [*found.causes, *effects],
        claims_absence=bool(lost),
        absence=never_reached(lost),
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


def _flagging(code: Code, found: Diagnosis) -> Fixes:
    """Turns round an explicit `requires_grad=False`, unless it freezes a parameter."""
    calls = [code.at(span) for span, _ in found.causes]
    flags = [(call, flag.part("value")) for call in calls if (flag := call.keyword("requires_grad"))]
    for call, value in flags:
        if value.is_constant(False) and call.name != "Parameter":
            yield fix("Pass `requires_grad=True`", replace(value, "True"), intent=len(flags) > 1)
