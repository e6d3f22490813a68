"""Gradients are clipped before the backward or after the step, where it has no effect.

Clipping changes the `.grad` tensors that exist at that moment. It belongs between `backward()` and
`step()`.

## Wrong

```python
import torch
from torch import nn

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
(100 * w).sum().backward()
optimizer.step()
nn.utils.clip_grad_norm_([w], 1.0)
assert w.abs() <= 1
```

## Right

```python
import torch
from torch import nn

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
(100 * w).sum().backward()
nn.utils.clip_grad_norm_([w], 1.0)
optimizer.step()
assert w.abs() <= 1
```

## Limits

Silent when the result is used with an infinite limit, which only measures the norm.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing.expressions import rename
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.training import placing_clip
from gradsight.rules.evidence import between, by_span, reached_tensors
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import iteration_of, judged_grads
from gradsight.trace.events import Backward, Clip, Discarded, Grad, Step
from gradsight.trace.trace import Trace


@rule(Family.LOOP, Severity.WARNING, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Discarded):
        if event.what == "clamp":
            message = "this clips a copy of the gradient and drops it, so it has no effect"
            yield Violation(
                event.at, message, "use the in-place `clamp_`", fixes=_in_place(code.at(event.at.span))
            )
    for clips in by_span(trace.of(Clip)):
        clip = clips[-1]
        idle = [node.is_leaf is False and grad.present is False for _, node, grad in clip.grads]
        if idle and all(idle):
            message = "this is given tensors that are not leaves and have no `.grad`, so it has no effect"
            yield Violation(clip.at, message, "pass the parameters", witness=FreeOf(Fault.UNCLIPPED))
        elif not clip.only_measures and (found := _misplaced(trace, clips)):
            yield Violation(
                clip.at,
                f"the gradients are clipped {found[0]}, so this has no effect",
                "clip between `backward()` and `step()`",
                [found[1]],
                fixes=placing_clip(trace, code, clip),
                witness=FreeOf(Fault.UNCLIPPED),
            )


def _misplaced(trace: Trace, clips: list[Clip]) -> tuple[str, Cause] | None:
    """No run of the clip meets a gradient that is still to be applied."""
    first, grads = clips[0].at, [grad for clip in clips for grad in judged_grads(clip)]
    later = next((backward for backward in trace.of(Backward) if backward.at.time > first.time), None)
    # An unknown caller may have left gradients, but not if this function goes on to compute them.
    computes = (
        later and later.at.frame is first.frame and not between(trace.of(Step), first.time, later.at.time)
    )
    since = first.frame.started if computes else -1
    if later and all(_precedes_its_backward(trace, clip) for clip in clips):
        return "before the backward", (later.at.span, "this batch's gradients are only computed here")
    if not grads or any(_may_be_fresh(grad, since) for grad in grads):
        return None
    if grads[-1].applied and grads[-1].stepped is not None:
        return "after the step", (grads[-1].stepped.span, "the gradients have already been applied here")
    if later and any(t.is_unlisted or t in reached_tensors(trace) for t, _, _ in clips[-1].grads):
        return "before the backward", (later.at.span, "the gradients are only computed here")
    return None


def _precedes_its_backward(trace: Trace, clip: Clip) -> bool:
    """Under accumulation it meets earlier batches' gradients, and the last batch's are applied unclipped."""
    loop, events = iteration_of(trace, clip) or (None, [])
    work = [event for event in events if isinstance(event, Backward | Step)]
    if loop is None or not isinstance(backward := work[0], Backward) or backward.at.time < clip.at.time:
        return False
    step = next((event for event in work if isinstance(event, Step)), None)
    if step is None or between(trace.of(Clip), backward.at.time, step.at.time):
        return False
    is_sure = set(backward.at.conditions_since(loop.started)) <= set(clip.at.conditions_since(loop.started))
    clipped = {tensor for tensor, _, _ in clip.grads}
    is_applied = any(
        t in clipped and g.filled and g.filled.time == backward.at.time for t, _, g in step.grads
    )
    return is_sure and is_applied and loop is clip.at.loop


def _may_be_fresh(grad: Grad, since: int) -> bool:
    changes = (grad.filled, grad.cleared)
    return bool(grad.fresh) or (grad.fresh is None and max(at.time if at else 0 for at in changes) > since)


def _in_place(place: SyntaxNode) -> Fixes:
    for call in place.statement.calls("clamp", "clip")[:1]:
        yield fix(f"Use `{call.name}_`", rename(call, f"{call.name}_"))
