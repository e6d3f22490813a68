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

from gradsight.model.events import (
    Backward,
    Clip,
    Discarded,
    Facts,
    Step,
)
from gradsight.model.findings import Severity
from gradsight.rules.evidence import (
    by_site,
    cleared_by,
    judged_grads,
    reached_tensors,
)
from gradsight.rules.reporting import Family, Report, rule


def _another_step_follows(facts: Facts, clip: Clip) -> bool:
    """With unknown models, a second optimizer may still have gradients to apply."""
    following = [event for event in (*facts.of(Backward), *facts.of(Step)) if event.at.time > clip.at.time]
    first = min(following, key=lambda event: event.at.time, default=None)
    return isinstance(first, Step) and first.optimizer in cleared_by(facts)


@rule(Family.LOOP, Severity.WARNING, once_per_cause=False)
def check(facts: Facts) -> Iterator[Report]:
    for event in facts.of(Discarded):
        if event.what == "clamp":
            message = "this clips a copy of the gradient and drops it, so it has no effect"
            yield Report(event.at, message, "use the in-place `clamp_`", variant="copy")
    for clips in by_site(facts.of(Clip)):
        clip = clips[-1]
        grads = [grad for event in clips for grad in judged_grads(event)]
        if not grads or any(grad.fresh is not False for grad in grads) or "inf" in clip.at.site.text:
            continue
        if not clip.complete and _another_step_follows(facts, clip):
            continue
        last = grads[-1]
        stepped = last.stepped if last.applied else None
        later = next(
            (backward for backward in facts.of(Backward) if backward.at.time > clips[0].at.time), None
        )
        if stepped is not None:
            when, cause = "after the step", (stepped.site, "the gradients have already been applied here")
        elif later is not None and (
            not clip.complete or any(t in reached_tensors(facts) for t, _, _ in clip.grads)
        ):
            when, cause = "before the backward", (later.at.site, "the gradients are only computed here")
        else:
            continue
        message = f"the gradients are clipped {when}, so this has no effect"
        yield Report(
            clip.at, message, "clip between `backward()` and `step()`", [cause], variant=when.split()[0]
        )
