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
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
    cleared_by,
    judged_grads,
    reached_tensors,
)
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.rounds import branches_around, exclude_each_other, round_of, timeline
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, Clip, Discarded, GradsHidden, Step
from gradsight.trace.trace import Trace

_APPLIED: Final = "the gradients have already been applied here"
_COMPUTED: Final = "the gradients are only computed here"


def _another_step_follows(trace: Trace, clip: Clip) -> bool:
    """With unknown models, a second optimizer may still have gradients to apply."""
    following = [event for event in (*trace.of(Backward), *trace.of(Step)) if event.at.time > clip.at.time]
    first = min(following, key=lambda event: event.at.time, default=None)
    return isinstance(first, Step) and first.optimizer in cleared_by(trace)


def _misplaced(trace: Trace, clip: Clip) -> tuple[str, Cause] | None:
    """By the order of events alone, for models that are not known."""
    events = [event for event in timeline(trace) if not isinstance(event, Clip)]
    earlier = [
        event for event in events if event.at.time < clip.at.time and not isinstance(event, GradsHidden)
    ]
    later = [event for event in events if event.at.time > clip.at.time]
    if clip.complete:
        return None
    if not earlier and later and isinstance(later[0], Backward) and later[0].at.frame is clip.at.frame:
        hidden = [
            event for event in events if event.at.time < clip.at.time and event.at.frame is clip.at.frame
        ]
        return None if hidden else ("before the backward", (later[0].at.span, _COMPUTED))
    found = round_of(trace, clip)
    if found is None or not earlier or not isinstance(step := earlier[-1], Step) or step not in found[1]:
        return None
    loop, inside = found
    own = [e for e in inside if isinstance(e, Step) and e.optimizer in cleared_by(trace)]
    is_last = all(event.at.time < clip.at.time for event in inside if isinstance(event, Step | Backward))
    if is_last and len({e.at.span for e in own}) == 1 and not exclude_each_other(own[0].at, clip.at, loop):
        if branches_around(own[0].at, loop).keys() <= branches_around(clip.at, loop).keys():
            return "after the step", (own[0].at.span, _APPLIED)
    return None


def _without_gradients(trace: Trace, clips: list[Clip]) -> tuple[str, Cause] | None:
    clip = clips[-1]
    grads = [grad for event in clips for grad in judged_grads(event)]
    if not grads or any(grad.fresh is not False for grad in grads):
        return None
    if not clip.complete and _another_step_follows(trace, clip):
        return None
    if grads[-1].applied and grads[-1].stepped is not None:
        return "after the step", (grads[-1].stepped.span, _APPLIED)
    later = next((backward for backward in trace.of(Backward) if backward.at.time > clips[0].at.time), None)
    if later is not None and (
        not clip.complete or any(t in reached_tensors(trace) for t, _, _ in clip.grads)
    ):
        return "before the backward", (later.at.span, _COMPUTED)
    return None


@rule(Family.LOOP, Severity.WARNING, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Discarded):
        if event.what == "clamp":
            message = "this clips a copy of the gradient and drops it, so it has no effect"
            yield Violation(event.at, message, "use the in-place `clamp_`", variant="copy")
    for clips in by_span(trace.of(Clip)):
        idle = [node.is_leaf is False and grad.present is False for _, node, grad in clips[-1].grads]
        if idle and all(idle):
            message = "this is given tensors that are not leaves and have no `.grad`, so it has no effect"
            yield Violation(clips[-1].at, message, "pass the parameters", variant="not parameters")
            continue
        found = _without_gradients(trace, clips) or _misplaced(trace, clips[0])
        if found is not None and "inf" not in code.text(clips[0].at.span):
            when, cause = found
            message = f"the gradients are clipped {when}, so this has no effect"
            advice = "clip between `backward()` and `step()`"
            yield Violation(clips[-1].at, message, advice, [cause], variant=when.split()[0])
