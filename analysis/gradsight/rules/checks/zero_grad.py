"""Gradients are not cleared between steps, or are cleared before the step that needs them.

`backward()` adds to `.grad`. Without `zero_grad()` each step also applies all earlier gradients. With
`zero_grad()` between a backward and its step, that gradient is lost.

## Wrong

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
for _ in range(3):
    w.sum().backward()
    optimizer.step()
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

Clearing anywhere between two steps counts: after the step, in a helper, or by hand. If it may or may not
happen, as through a callback that is not followed, the rule is silent.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
    is_unseen,
    judged_grads,
    read_tensors,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.rounds import (
    branches_around,
    call_as_round,
    exclude_each_other,
    is_periodic,
    round_of,
    whole_loop,
)
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Clear, Event, Grad, GradsHidden, Step
from gradsight.trace.labels import OPTIMIZER
from gradsight.trace.points import LoopPass
from gradsight.trace.trace import Trace


def _loop_clears(trace: Trace, step: Step) -> bool:
    loop = step.at.loop
    return loop is None or any(p.span == loop.span for clear in trace.of(Clear) for p in clear.at.passes())


def _never_cleared(trace: Trace, step: Step) -> Iterator[Violation]:
    for tensor, _, grad in step.grads:
        # With unknown models, two steps in a row may belong to different parameters.
        if (
            not grad.doubled
            or not grad.fresh
            or grad.filled is None
            or (is_unseen(tensor) and _loop_clears(trace, step))
        ):
            continue
        causes = [(grad.filled.span, "this adds to the gradients of the previous step")]
        if grad.cleared is not None:
            causes.append((grad.cleared.span, "this does not run between the steps"))
        advice = (
            "call `zero_grad()` before each backward"
            if step.optimizer
            else "set `.grad` to None after each update"
        )
        yield Violation(
            step.at,
            "this step applies gradients that an earlier step has already applied",
            advice,
            causes,
            variant="missing",
        )
        return


def _nowhere_cleared(trace: Trace, step: Step) -> Iterator[Violation]:
    """A step behind a condition, in a loop that has no way at all of clearing these gradients."""
    loop = step.at.loop
    if loop is None or trace.partial or _loop_clears(trace, step) or step.optimizer is None:
        return
    for tensor, node, grad in step.grads:
        if (
            grad.filled is None
            or grad.fresh is not True
            or grad.doubled
            or not list(step.at.conditions_since(loop.started))
        ):
            continue
        in_loop = any(other.span == loop.span for other in grad.filled.passes())
        by_hand = tensor in read_tensors(trace) or (
            grad.cleared is not None and grad.cleared.time > loop.loop_started
        )
        if node.requires_grad and in_loop and not by_hand and not tensor.escaped:
            yield Violation(
                step.at,
                "this step applies gradients that an earlier step has already applied",
                "call `zero_grad()` after each step",
                [(grad.filled.span, "this adds to the gradients of the previous step")],
                variant="missing",
                claims_absence=True,
            )
            return


def _cleared_too_soon(trace: Trace, steps: list[Step]) -> Iterator[Violation]:
    def emptied(step: Step) -> Grad | None:
        grads = judged_grads(step)
        return (
            next((grad for grad in grads if grad.discarded), None)
            if all(g.fresh is False for g in grads)
            else None
        )

    lost = [emptied(step) for step in steps]
    step, grad = steps[0], lost[0]
    if None in lost or grad is None or grad.cleared is None or grad.filled is None:
        return
    clear = next((clear for clear in trace.of(Clear) if clear.at.span == grad.cleared.span), None)
    if step.complete or (clear is not None and clear.by is step.optimizer):
        yield Violation(
            step.at,
            "the gradients are cleared between the backward and this step, so it changes nothing",
            "call `zero_grad()` before the backward, or after the step",
            [
                (grad.cleared.span, "the gradients are thrown away here"),
                (grad.filled.span, "they are computed here"),
            ],
            variant="early",
        )


def _lost_accumulation(clear: Clear, backward: Span, step: Step) -> Violation:
    return Violation(
        clear.at,
        "this throws away gradients that were meant to accumulate until the next step",
        "call `zero_grad()` only after a step",
        [
            (clear.at.span, "this runs in every pass"),
            (backward, "the gradients are computed here"),
            (step.at.span, "this runs only in some passes"),
        ],
        variant="accumulation",
    )


def _accumulation_lost(trace: Trace, clear: Clear) -> Iterator[Violation]:
    """A backward whose gradient is stepped in some passes is thrown away in the others."""
    for tensor, _, grad in clear.grads:
        if not grad.fresh or grad.read is not False or grad.filled is None or clear.at.loop is None:
            continue
        for step in trace.of(Step):
            stepped = next((g.filled for t, _, g in step.grads if t is tensor and g.fresh), None)
            if (
                stepped is None
                or stepped.span != grad.filled.span
                or stepped.frame.call != grad.filled.frame.call
            ):
                continue
            in_same_loop = step.at.loop is not None and step.at.loop.span == clear.at.loop.span
            if in_same_loop and (step.complete or clear.by is step.optimizer):
                yield _lost_accumulation(clear, grad.filled.span, step)
                return
        return


def _may_clear_for(clear: Clear, step: Step, events: list[Event]) -> bool:
    """One optimizer is taken not to clear the gradients of another that is stepped beside it."""
    pair = clear.by, step.optimizer
    if pair[0] is pair[1] or not all(one and one.is_a(OPTIMIZER) for one in pair):
        return True
    is_shared = not {t for t, _, _ in clear.grads if not t.summary}.isdisjoint(t for t, _, _ in step.grads)
    is_stepped = any(
        isinstance(e, Step) and e.optimizer is clear.by and e.at.span != step.at.span for e in events
    )
    return is_shared or not is_stepped


def _is_managed_by_hand(trace: Trace, step: Step) -> bool:
    calls = {clear.at.span for clear in trace.of(Clear)}
    return any(
        tensor in read_tensors(trace) or (grad.cleared is not None and grad.cleared.span not in calls)
        for tensor, _, grad in step.grads
    )


def _uncleared_in_round(trace: Trace, step: Step) -> Iterator[Violation]:
    """Where the parameters are not known: no way through the loop clears them between two of these steps."""
    found = round_of(trace, step)
    if found is None or step.complete or step.optimizer is None or trace.partial:
        return
    loop, events = found
    everything = whole_loop(trace, loop)
    if any(isinstance(event, GradsHidden) for event in everything) or _is_managed_by_hand(trace, step):
        return
    filling = [
        event
        for event in events
        if isinstance(event, Backward)
        and event.at.time < step.at.time
        and not exclude_each_other(event.at, step.at, loop)
    ]
    clears = [e for e in everything if isinstance(e, Clear) and _may_clear_for(e, step, everything)]
    # A clear on the other side of a branch belongs to the step on that side.
    elsewhere = {
        clear.at.span
        for clear in clears
        if clear in events
        and all(exclude_each_other(clear.at, other.at, loop) for other in (step, *filling))
        and any(isinstance(e, Step) and exclude_each_other(e.at, step.at, loop) for e in events)
    }
    steps = [e for e in events if isinstance(e, Step) and not exclude_each_other(e.at, step.at, loop)]
    # An unknown object that is stepped after another may be a scheduler.
    is_optimizer = step.optimizer.is_known or step is steps[0]
    if filling and is_optimizer and all(clear.at.span in elsewhere for clear in clears):
        yield Violation(
            step.at,
            "this step applies gradients that an earlier step has already applied",
            "call `zero_grad()` before each backward",
            [(filling[-1].at.span, "this adds to the gradients of the previous step")],
            variant="missing",
            claims_absence=True,
        )


def _cleared_in_every_round(trace: Trace, code: Code, clear: Clear) -> Iterator[Violation]:
    """The same as `_accumulation_lost`, where it is not known in which passes the step runs."""
    found = round_of(trace, clear) or call_as_round(trace, clear)
    if found is None:
        return
    loop = found[0]
    events = [event for event in found[1] if not exclude_each_other(event.at, clear.at, loop)]
    steps = [event for event in events if isinstance(event, Step)]
    backwards = [event for event in events if isinstance(event, Backward)]
    own = next((step for step in steps if step.optimizer is clear.by), None)
    period = (
        next((test for test in branches_around(own.at, loop) if is_periodic(code, test)), None)
        if own
        else None
    )
    if own is None or period is None or not backwards or _has_own_test(code, clear, own, loop):
        return
    if period in branches_around(clear.at, loop):
        return
    is_used = any(period in branches_around(backward.at, loop) for backward in backwards) or any(
        isinstance(event, GradsHidden) and backwards[0].at.time < event.at.time < period.time
        for event in events
    )
    is_read = any(tensor in read_tensors(trace) for tensor, _, _ in clear.grads)
    if not (is_used or is_read) and all(branches_around(step.at, loop).get(period) for step in steps):
        yield _lost_accumulation(clear, backwards[-1].at.span, own)


def _has_own_test(code: Code, clear: Clear, step: Step, loop: LoopPass) -> bool:
    """An `if` encloses it and not the step, whether or not that was decided in this pass."""
    lines = code.at(clear.at.span).node.lineno, code.at(step.at.span).node.lineno
    tests = (node for node in ast.walk(code.at(loop.span).statement.node) if isinstance(node, ast.If))
    encloses = ([test.lineno <= line <= (test.end_lineno or line) for line in lines] for test in tests)
    return clear.at.frame is not loop.frame or [True, False] in encloses


@rule(Family.LOOP, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for steps in by_span(trace.of(Step)):
        yield from _cleared_too_soon(trace, steps)
        for step in steps:
            if step.at.loop is not None or not any(b.modified or b.freed for b in trace.of(Backward)):
                yield from _never_cleared(trace, step)
        yield from _nowhere_cleared(trace, steps[-1])
        yield from _uncleared_in_round(trace, steps[-1])
    for clears in by_span(trace.of(Clear)):
        yield from _cleared_in_every_round(trace, code, clears[-1])
    for clear in trace.of(Clear):
        yield from _accumulation_lost(trace, clear)
