"""A training loop lacks its `backward()` or its `step()`, so nothing is trained.

That includes `loss.backward` without parentheses, a step that comes before the backward, and one of two
optimizers that is never stepped.

## Wrong

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
for _ in range(3):
    optimizer.zero_grad()
    w.sum().backward()
assert w.item() == -3
```

## Right

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
for _ in range(3):
    optimizer.zero_grad()
    w.sum().backward()
    optimizer.step()
assert w.item() == -3
```

## Limits

Silent when the optimizer or its parameters are handed to code that is not followed.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
    cleared_by,
    is_fully_observed,
    judged_grads,
    read_tensors,
    stepped_tensors,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.rounds import round_of, timeline
from gradsight.rules.stepping import Idle, idle_optimizers
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Clear, Discarded, OptimizerGiven, Step
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


def _never_stepped(trace: Trace) -> Iterator[Violation]:
    stepped = {step.optimizer for step in trace.of(Step)}
    for given in trace.of(OptimizerGiven):
        optimizer, held = given.optimizer, [tensor for tensor, _, _ in given.held]
        if optimizer in stepped or optimizer.escaped or optimizer.outlives or optimizer.cls.span is not None:
            continue
        if any(
            not is_fully_observed(t) or t in stepped_tensors(trace) or t in read_tensors(trace) for t in held
        ):
            continue
        filling = [
            b
            for b in trace.of(Backward)
            if b.at.loop and b.accumulates and any(b.reach.get(t.node) for t in held)
        ]
        clear = next((clear for clear in trace.of(Clear) if clear.by is optimizer), None)
        if filling and (clear is not None or not (stepped or "returned" in optimizer.marks)):
            backward = next((b for b in filling if clear is None or b.at.time > clear.at.time), filling[0])
            yield _unapplied(backward.at, given)


def _only_cleared(trace: Trace) -> Iterator[Violation]:
    """The same where the parameters are not known: a loop clears an optimizer for a backward of its own."""
    stepped = {step.optimizer for step in trace.of(Step)}
    for given in trace.of(OptimizerGiven):
        optimizer = given.optimizer
        if (
            given.complete
            or optimizer in stepped
            or optimizer.escaped
            or optimizer.outlives
            or optimizer.cls.span
        ):
            continue
        clear = next((clear for clear in trace.of(Clear) if clear.by is optimizer and clear.at.loop), None)
        found = round_of(trace, clear) if clear else None
        if clear is None or found is None or not all(one and one.is_known for one in stepped):
            continue
        following = [
            e for e in found[1] if e.at.time > clear.at.time and isinstance(e, Backward | Clear | Step)
        ]
        if [type(event) for event in following[:2]] == [Backward, Clear]:
            yield _unapplied(following[0].at, given)


def _unapplied(at: ProgramPoint, given: OptimizerGiven) -> Violation:
    name = f"`{given.optimizer.name}`" if given.optimizer.name else "the optimizer"
    return Violation(
        at,
        f"{name} is never stepped, so these gradients are not applied",
        "call its `step()` after the backward",
        [(given.at.span, "the optimizer is created here")],
        variant="step",
        claims_absence=True,
    )


def _empty_step(step: Step, related: list[tuple[Span, str]], *, claims_absence: bool = False) -> Violation:
    return Violation(
        step.at,
        "no backward runs between `zero_grad()` and this step, so it changes nothing",
        "call `backward()` on the loss before the step",
        related,
        variant="backward",
        claims_absence=claims_absence,
    )


def _no_backward_in_sight(trace: Trace, code: Code) -> Iterator[Violation]:
    """An unknown optimizer is cleared and then stepped in a loop, with only forward passes in between."""
    for steps in () if trace.of(Backward) else by_span(trace.of(Step)):
        step = steps[0]
        definition = step.at.frame.definition
        if (
            step.complete
            or step.at.loop is None
            or step.optimizer not in cleared_by(trace)
            or definition is None
        ):
            continue
        idle = all(grad.fresh is False and grad.cleared for event in steps for grad in judged_grads(event))
        if idle and not code.definition(definition).calls("backward", "manual_backward"):
            yield _empty_step(
                step,
                [
                    (grad.cleared.span, "the gradients are cleared here")
                    for grad in judged_grads(step)[:1]
                    if grad.cleared
                ],
                claims_absence=True,
            )


def _stepped_too_soon(trace: Trace) -> Iterator[Violation]:
    """An unknown optimizer is cleared and stepped, and only then does the backward run."""
    events = timeline(trace)
    for clear, step, backward in zip(events, events[1:], events[2:], strict=False):
        if not (isinstance(clear, Clear) and isinstance(step, Step) and isinstance(backward, Backward)):
            continue
        together = (
            clear.at.frame is step.at.frame is backward.at.frame and clear.at.condition == step.at.condition
        )
        if (
            together
            and clear.by is step.optimizer
            and not step.complete
            and clear.at.loop == backward.at.loop
        ):
            yield _empty_step(
                step,
                [(backward.at.span, "the backward only runs here")],
            )


@rule(Family.LOOP, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Discarded):
        if event.what in ("backward", "step", "zero_grad"):
            yield Violation(
                event.at,
                f"`{event.what}` is not called, so this line does nothing",
                "add the parentheses",
                variant="uncalled",
            )
    if trace.partial:
        return
    yield from _never_stepped(trace)
    yield from _only_cleared(trace)
    yield from _stepped_too_soon(trace)
    yield from _no_backward_in_sight(trace, code)
    for step, why in idle_optimizers(trace):
        if why is Idle.NO_BACKWARD:
            later = [
                (b.at.span, "the backward only runs here")
                for b in trace.of(Backward)
                if b.at.time > step.at.time
            ]
            yield Violation(
                step.at,
                "no backward gives this optimizer's parameters a gradient before it steps, so it changes "
                "nothing",
                "call `backward()` on the loss between `zero_grad()` and `step()`",
                later[:1],
                variant="backward",
                claims_absence=True,
            )
