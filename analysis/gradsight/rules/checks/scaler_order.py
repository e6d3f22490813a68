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

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
    cleared_by,
    depends_on_caller,
)
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.rounds import branches_around, round_of
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, Clear, Clip, GradsUsed, ScalerCall, Step
from gradsight.trace.labels import SCALE
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_AGAIN: Final = {
    ("unscale_", "unscale_"): "unscale_() has already been called on this optimizer since the last update()",
    ("unscale_", "step"): "unscale_() is being called after step()",
    ("step", "step"): "step() has already been called since the last update()",
}


def _repeated(call: ScalerCall) -> Iterator[Violation]:
    for earlier, stamp in (("step", call.stepped), ("unscale_", call.unscaled)):
        phrase = _AGAIN.get((call.method, earlier))
        if stamp is None or phrase is None:
            continue
        loop = call.at.loop
        # It runs in every pass, while `update()` is skipped in some.
        skipped = (
            loop is not None
            and stamp.at.span == call.at.span
            and not list(call.at.conditions_since(loop.started))
        )
        if stamp.earliest or skipped:
            causes = [(stamp.at.span, f"`{earlier}` has already run here")]
            if not stamp.earliest and call.updated is not None:
                guard = call.updated.at.condition
                causes = [
                    (call.updated.at.span, "this does not run in every pass"),
                    *([(guard.span, "it depends on this")] if guard else []),
                ]
            yield Violation(
                call.at,
                f"`{call.method}` runs after `{earlier}` with no `update()` in between",
                "call `scaler.update()` once after every step, also when the step is skipped",
                causes,
                raises=phrase if stamp.earliest else "",
                variant="update",
            )
            return


def _scaled(event: GradsUsed) -> list[Cause]:
    return [
        (g.filled.span, "the loss is scaled up here") for _, _, g in event.grads if g.scaled and g.filled
    ][:1]


def _partly_scaled(trace: Trace, step: Step) -> Iterator[Violation]:
    found = round_of(trace, step) if step.by_scaler else None
    if found is None or not any(call.ever_scaled for call in trace.of(ScalerCall)):
        return
    loop, events = found
    held = {tensor for tensor, _, _ in step.grads}
    since = max((e.at.time for e in events if isinstance(e, Clear) and e.at.time < step.at.time), default=0)
    for backward in (e for e in events if isinstance(e, Backward) and since < e.at.time < step.at.time):
        near = islice(ancestry(backward.roots), 8)
        if backward.targets or branches_around(backward.at, loop) or any(n.label == SCALE for n in near):
            continue
        if all(root.requires_grad for root in backward.roots) and any(
            sure and node.owner in held for node, sure in backward.reach.items()
        ):
            yield Violation(
                backward.at,
                "this loss is not scaled, yet the scaler divides its gradients, so they all but vanish",
                "call `scaler.scale(loss).backward()` for every loss",
                [(step.at.span, "all gradients are unscaled here")],
                variant="partly scaled",
            )


def _scaled_by_the_caller(trace: Trace, code: Code, clip: Clip) -> list[Cause]:
    """The backward is out of sight, and the scaler's step shows that nothing has unscaled its gradients."""
    first = next(iter(trace.of(ScalerCall)), None)
    if first is None or first.method != "step" or trace.of(Backward) or first.at.frame is not clip.at.frame:
        return []
    if first.at.time < clip.at.time or any("unscale_" in line for line in code.file(clip.at.span).lines):
        return []
    return [(first.at.span, "the gradients are only unscaled here")]


@rule(Family.LOOP, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for call in trace.of(ScalerCall):
        if call.ever_scaled:
            yield from _repeated(call)
        elif not depends_on_caller(trace, call.at) and any(
            b.at.time < call.at.time for b in trace.of(Backward)
        ):
            message = "the scaler is used, but the loss was not scaled with it"
            yield Violation(
                call.at,
                message,
                "call `scaler.scale(loss).backward()`",
                raises="_scale is None",
                variant="unscaled loss",
            )
    for steps in by_span(trace.of(Step)):
        yield from _partly_scaled(trace, steps[0])
    for clip in trace.of(Clip):
        if causes := _scaled(clip) or _scaled_by_the_caller(trace, code, clip):
            message = "these gradients are still scaled, so the limit does not mean what it says"
            yield Violation(
                clip.at, message, "call `scaler.unscale_(optimizer)` first", causes, variant="clip"
            )
    for previous, step in pairwise([None, *trace.of(Step)]):
        if step is None or step.by_scaler or not (step.complete or step.optimizer in cleared_by(trace)):
            continue
        if causes := _scaled(step):
            yield Violation(
                step.at,
                "this step applies gradients that are still scaled",
                "use `scaler.step(optimizer)`",
                causes,
                variant="step",
            )
        elif previous and previous.by_scaler and previous.optimizer is step.optimizer:
            if any(grad.applied and grad.fresh is False for _, _, grad in step.grads):
                causes = [(previous.at.span, "the scaler has already stepped the optimizer here")]
                yield Violation(
                    step.at,
                    "this applies the same gradients a second time",
                    "remove this call",
                    causes,
                    variant="twice",
                )
