"""A step applies gradients that were left by the backward for another optimizer.

A backward fills every trainable parameter on its way. A generator's loss passes through the discriminator,
and an actor's through the critic. Unless those gradients are cleared, they are added to the next ones, and
pull the second network towards the first one's goal.

## Wrong

```python
import torch

actor, critic = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
acting, judging = torch.optim.SGD([actor], lr=1.0), torch.optim.SGD([critic], lr=1.0)
acting.zero_grad()
judging.zero_grad()
(critic * actor.abs()).backward()
acting.step()
(critic - 1).square().backward()
judging.step()
assert critic.item() == 1
```

## Right

```python
import torch

actor, critic = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
acting, judging = torch.optim.SGD([actor], lr=1.0), torch.optim.SGD([critic], lr=1.0)
acting.zero_grad()
(critic * actor.abs()).backward()
acting.step()
judging.zero_grad()
(critic - 1).square().backward()
judging.step()
assert critic.item() == 1
```

## Limits

Silent where the sum may be meant: for a trunk that feeds several heads, for a backward after which this
optimizer sometimes steps too, and where each of the two backward calls has a test of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gradsight.results.findings import Severity
from gradsight.rules.editing.statements import insert_before
from gradsight.rules.editing.training import call_at, first_backward, optimizer_in
from gradsight.rules.evidence import between
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import optimizer_steps
from gradsight.rules.wording import named
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Step
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.paths import descendants
from gradsight.trace.points import PathCondition, ProgramPoint
from gradsight.trace.trace import Trace


class _Phase(NamedTuple):
    """A backward, with the steps that follow it before the next one."""

    backward: Backward
    steps: list[Step]

    @property
    def site(self) -> tuple[Span | None, ...]:
        return self.backward.at.span, *(frame.call for frame in self.backward.at.frame.chain())

    @property
    def held(self) -> set[Tensor]:
        return {tensor for step in self.steps for tensor, _, _ in step.grads}


@rule(Family.LOOP, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    steps = [step for step in optimizer_steps(trace) if step.optimizer]
    if trace.partial or len({step.optimizer for step in steps}) < 2:
        return
    backwards = [backward for backward in trace.of(Backward) if backward.accumulates]
    ends = [*(backward.at.time for backward in backwards[1:]), steps[-1].at.time + 1]
    phases = [
        _Phase(b, list(between(steps, b.at.time, end))) for b, end in zip(backwards, ends, strict=False)
    ]
    phases = [phase for phase in phases if phase.steps]
    served: dict[object, set[Object | None]] = {}
    for phase in phases:
        served.setdefault(phase.site, set()).update(step.optimizer for step in phase.steps)
    for index, own in enumerate(phases):
        for step in own.steps:
            for other in reversed(phases[:index]):
                if step.optimizer in served[other.site]:
                    break
                if left := _left_over(other, own, step):
                    yield Violation(
                        step.at,
                        f"this step also applies what another optimizer's backward left on {named(left)}",
                        "call this optimizer's `zero_grad()` just before its own backward",
                        [
                            (
                                other.backward.at.span,
                                "this fills them too, and nothing clears them afterwards",
                            ),
                            (other.steps[0].at.span, "that backward is for this step"),
                            (own.backward.at.span, "this adds to them"),
                        ],
                        claims_absence=True,
                        fixes=_fixes(code, step),
                    )


def _left_over(other: _Phase, own: _Phase, step: Step) -> list[Tensor]:
    """The step's parameters that keep the other phase's gradient, though the two losses are meant apart."""
    backward, theirs = other.backward, other.held
    first, second = _decisions(backward.at), _decisions(step.at)
    if backward.targets or not (first <= second or second <= first):
        return []
    filled = {node.owner for node, sure in backward.reach.items() if sure and node.is_leaf}
    left = [
        tensor
        for tensor, _, grad in step.grads
        if tensor in filled and tensor not in theirs and not tensor.escaped
        if grad.filled and grad.filled.time > backward.at.time and not grad.doubled
        if all(at is None or at.time < backward.at.time for at in (grad.cleared, grad.stepped))
    ]
    # A loss that trains the other network only passes through this one, or else each loss reaches both.
    after = descendants((node for node in backward.reach if node.owner in theirs), backward.reach)
    passed = {source.owner for node in after for source in node.inputs}
    is_mutual = len(own.steps) == 1 and any(
        n.owner in theirs for n, sure in own.backward.reach.items() if sure
    )
    return left if is_mutual or not passed.isdisjoint(left) else []


def _decisions(at: ProgramPoint) -> set[tuple[PathCondition, Span | None]]:
    """The undecided tests on the way to a point, each with the branch that it lies in."""
    return {
        (test, next((arm for arm in test.branches if arm.covers(at.span_in(test.frame))), None))
        for test in at.conditions_since(0)
    }


def _fixes(code: Code, event: Step) -> Fixes:
    step = call_at(code, event.at, "step")
    if step and (backward := first_backward(step)):
        call = f"{optimizer_in(step, event.by_scaler).text}.zero_grad()"
        yield fix(f"Call `{call}` before its own backward", insert_before(backward, call))
