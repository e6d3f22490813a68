"""The calls on a `GradScaler` are out of order.

Each step needs `scale(loss).backward()`, then `unscale_` if the gradients are clipped, then
`scaler.step(optimizer)` and `update()`. Clipping or stepping without it works on gradients that are
thousands of times too large.

## Wrong

```python
import torch
from torch import nn

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
scaler = torch.amp.GradScaler("cpu")
scaler.scale(w.sum()).backward()
nn.utils.clip_grad_norm_([w], 1.0)
scaler.step(optimizer)
scaler.update()
assert w.abs() > 0.9
```

## Right

```python
import torch
from torch import nn

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
scaler = torch.amp.GradScaler("cpu")
scaler.scale(w.sum()).backward()
scaler.unscale_(optimizer)
nn.utils.clip_grad_norm_([w], 1.0)
scaler.step(optimizer)
scaler.update()
assert w.abs() > 0.9
```

## Limits

A scaler that may be switched off is judged as if it were on.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf, NoError
from gradsight.rules.editing.expressions import replace, wrap_in_call
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_after, lift, move, remove
from gradsight.rules.editing.training import CLIPS, adding_parentheses, call_at, optimizer_in, placing_clip
from gradsight.rules.evidence import depends_on_caller
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import iteration_of, judged_grads, optimizer_steps
from gradsight.trace.events import Backward, Clear, Clip, GradsUsed, ScalerCall, Step
from gradsight.trace.labels import SCALE
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_AGAIN: Final = {
    ("unscale_", "unscale_"): "unscale_() has already been called on this optimizer since the last update()",
    ("unscale_", "step"): "unscale_() is being called after step()",
    ("step", "step"): "step() has already been called since the last update()",
}


@rule(Family.LOOP, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for call in trace.of(ScalerCall):
        backwards = [backward for backward in trace.of(Backward) if backward.at.time < call.at.time]
        if call.ever_scaled:
            yield from _repeated(code, call)
        elif backwards and not depends_on_caller(trace, call.at):
            yield Violation(
                call.at,
                "the scaler is used, but the loss was not scaled with it",
                "call `scaler.scale(loss).backward()`",
                raises="_scale is None",
                fixes=_scaling(code, call.at, backwards[-1]),
            )
    for clip in trace.of(Clip):
        if causes := _scaled(clip) or _scaled_by_the_caller(trace, clip):
            yield Violation(
                clip.at,
                "these gradients are still scaled, so the limit does not mean what it says",
                "call `scaler.unscale_(optimizer)` first",
                causes,
                fixes=placing_clip(trace, code, clip),
                witness=FreeOf(Fault.UNCLIPPED),
            )
    for previous, step in pairwise([None, *optimizer_steps(trace)]):
        if step is not None:
            yield from (
                _partly_scaled(trace, code, step) if step.by_scaler else _bypassed(code, previous, step)
            )


def _repeated(code: Code, call: ScalerCall) -> Iterator[Violation]:
    for earlier, last in (("step", call.stepped), ("unscale_", call.unscaled)):
        phrase, loop = _AGAIN.get((call.method, earlier)), call.at.loop
        if last is None or phrase is None:
            continue
        # It runs in every pass, while `update()` is skipped in some.
        is_skipped = loop and last.at.span == call.at.span and not any(call.at.conditions_since(loop.started))
        if last.earliest or is_skipped:
            causes = [(last.at.span, f"`{earlier}` has already run here")]
            if not last.earliest and call.updated is not None:
                test = call.updated.at.condition
                causes = [(call.updated.at.span, "this does not run in every pass")]
                causes += [(test.span, "it depends on this")] if test else []
            yield Violation(
                call.at,
                f"`{call.method}` runs after `{earlier}` with no `update()` in between",
                "call `scaler.update()` once after every step, also when the step is skipped",
                causes,
                raises=phrase if last.earliest else "",
                fixes=_updating(code.at(call.at.span)),
                witness=NoError(call.at.span),
            )
            return


def _scaled(event: GradsUsed) -> list[Cause]:
    filled = next((g.filled for g in judged_grads(event) if g.scaled and g.fresh is not False), None)
    return [(filled.span, "the loss is scaled up here")] if filled else []


def _scaled_by_the_caller(trace: Trace, clip: Clip) -> list[Cause]:
    """The backward is in an unknown caller, and the scaler's step shows that nothing has unscaled it."""
    first = next(iter(trace.of(ScalerCall)), None)
    if first is None or first.method != "step" or trace.of(Backward) or first.at.frame is not clip.at.frame:
        return []
    return [(first.at.span, "the gradients are only unscaled here")] * (clip.at.time < first.at.time)


def _bypassed(code: Code, previous: Step | None, step: Step) -> Iterator[Violation]:
    """The optimizer is stepped directly."""
    place = code.at(step.at.span)
    if causes := _scaled(step):
        yield Violation(
            step.at,
            "this step applies gradients that are still scaled",
            "use `scaler.step(optimizer)`",
            causes,
            fixes=_stepping_by_scaler(place),
            witness=FreeOf(Fault.SCALED),
        )
    elif previous and previous.by_scaler and previous.optimizer is step.optimizer:
        if any(grad.applied and grad.fresh is False for grad in judged_grads(step)):
            yield Violation(
                step.at,
                "this applies the same gradients a second time",
                "remove this call",
                [(previous.at.span, "the scaler has already stepped the optimizer here")],
                fixes=[fix("Remove the second step", remove(place))],
                witness=FreeOf(Fault.REUSED),
            )


def _partly_scaled(trace: Trace, code: Code, step: Step) -> Iterator[Violation]:
    found = iteration_of(trace, step)
    if found is None or not any(call.ever_scaled for call in trace.of(ScalerCall)):
        return
    loop, events = found
    held = {tensor for tensor, _, _ in step.grads}
    since = max((e.at.time for e in events if isinstance(e, Clear) and e.at.time < step.at.time), default=0)
    for backward in (e for e in events if isinstance(e, Backward) and since < e.at.time < step.at.time):
        is_certain = not any(backward.at.conditions_since(loop.started))
        if backward.targets or not is_certain or any(node.label == SCALE for node in backward.reach):
            continue
        if any(sure and node.owner in held for node, sure in backward.reach.items()):
            yield Violation(
                backward.at,
                "this loss is not scaled, yet the scaler divides its gradients, so they all but vanish",
                "call `scaler.scale(loss).backward()` for every loss",
                [(step.at.span, "all gradients are unscaled here")],
                fixes=_scaling(code, step.at, backward),
                witness=NoError(backward.at.span),
            )


def _scaling(code: Code, use: ProgramPoint, event: Backward) -> Fixes:
    scaler, backward = code.at(use.span).receiver, call_at(code, event.at, "backward")
    if scaler and backward and backward.receiver and backward.scope == scaler.scope:
        yield fix("Scale the loss", wrap_in_call(backward.receiver, f"{scaler.text}.scale"))


def _calls_on(scaler: SyntaxNode, name: str) -> list[SyntaxNode]:
    return [call for call in scaler.scope.calls(name) if call.receiver and call.receiver.same_as(scaler)]


def _stepping_by_scaler(step: SyntaxNode) -> Fixes:
    scaler = next((call.receiver for call in step.scope.calls("scale")), None)
    if scaler is None or step.receiver is None or not step.is_call("step"):
        return
    if any(optimizer_in(other, True).same_as(step.receiver) for other in _calls_on(scaler, "step")):
        yield fix("Remove the second step", remove(step))
    else:
        updating = [] if _calls_on(scaler, "update") else insert_after(step, f"{scaler.text}.update()")
        stepped = replace(step, f"{scaler.text}.step({step.receiver.text})")
        yield fix("Let the scaler take the step", stepped, updating)


def _updating(call: SyntaxNode) -> Fixes:
    yield from adding_parentheses(call)
    if (scaler := call.receiver) is None or not (steps := _calls_on(scaler, "step")):
        return
    if not (updates := _calls_on(scaler, "update")):
        yield fix(f"Call `{scaler.text}.update()`", insert_after(steps[-1], f"{scaler.text}.update()"))
        return
    update, branch = updates[0], updates[0].statement.parent
    unscalings = [one for one in _calls_on(scaler, "unscale_") if not (branch and branch.contains(one))]
    if branch and branch.is_a(ast.If) and unscalings:
        if not any(branch.part("test").walk(ast.Mod)):
            edits = move(update, after=branch) if update.later else lift([update.statement])
            yield fix("Update the scaler on every pass", edits)
        elif not any(one.calls(*CLIPS) for one in unscalings[0].later if one != branch):
            yield fix("Unscale only before a step", move(unscalings[0], before=branch.parts("body")[0]))
    if update.precedes(steps[-1]):
        yield fix("Update the scaler after the step", move(update, after=steps[-1]))
