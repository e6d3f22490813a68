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
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from gradsight.results.findings import Fix, Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_after, insert_before, move
from gradsight.rules.editing.training import adding_parentheses, call_at, first_backward, optimizer_in
from gradsight.rules.editing.variables import function_behind, read
from gradsight.rules.evidence import between, by_span, entry_frame, read_tensors
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import (
    is_periodic,
    iteration_of,
    judged_grads,
    optimizer_steps,
    takes_remainder,
)
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Clear, Event, Step
from gradsight.trace.graph import Object
from gradsight.trace.labels import OPTIMIZER
from gradsight.trace.measurements import RunSummary
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace, derived


@rule(Family.LOOP, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    is_broken = any(backward.modified or backward.freed for backward in trace.of(Backward))
    clears = {clear.at.span: clear for clear in trace.of(Clear)}
    for steps in by_span(optimizer_steps(trace)):
        yield from _cleared_too_soon(code, steps)
        for step in steps if steps[0].at.loop or not is_broken else ():
            yield from _never_cleared(trace, code, step, clears)
        yield from _accumulation_lost(trace, code, steps)


def _never_cleared(trace: Trace, code: Code, step: Step, clears: dict[Span, Clear]) -> Iterator[Violation]:
    for grad in judged_grads(step):
        filled, stepped, cleared = grad.filled, grad.stepped, grad.cleared
        if filled is None or stepped is None or grad.fresh is False or grad.doubled is False:
            continue
        # Where the step or the backward depends on a test, no path at all may have cleared the gradient.
        is_repeated = (
            stepped.span == step.at.span and (cleared.time if cleared else 0) < stepped.time < filled.time
        )
        is_reused = (grad.doubled and grad.fresh) or (is_repeated and not trace.partial)
        if is_reused and not any(
            c.by in _behind_wrappers(trace) for c in between(trace.of(Clear), stepped.time, step.at.time)
        ):
            causes = [(filled.span, "this adds to the gradients of the previous step")]
            if cleared is not None and cleared.span in clears:
                causes.append((cleared.span, "this does not run between the steps"))
            yield Violation(
                step.at,
                "this step applies gradients that an earlier step has already applied",
                "call `zero_grad()` after each step"
                if step.optimizer
                else "set `.grad` to None after each update",
                causes,
                claims_absence=not grad.doubled,
                fixes=_clearing(code, step),
                witness=FreeOf(Fault.REUSED),
            )
            return


@derived
def _behind_wrappers(trace: Trace) -> set[Object]:
    """An optimizer that is cleared and never stepped may be the one inside another, such as a `Lookahead`."""
    stepped = {step.optimizer for step in trace.of(Step)}
    return {clear.by for clear in trace.of(Clear) if clear.by.is_a(OPTIMIZER) and clear.by not in stepped}


def _cleared_too_soon(code: Code, steps: list[Step]) -> Iterator[Violation]:
    grads = [judged_grads(step) for step in steps]
    if not all(any(g.discarded for g in each) and all(g.fresh is False for g in each) for each in grads):
        return
    grad = next(grad for grad in grads[0] if grad.discarded)
    if grad.cleared is not None and grad.filled is not None:
        yield Violation(
            steps[0].at,
            "the gradients are cleared between the backward and this step, so it changes nothing",
            "call `zero_grad()` before the backward, or after the step",
            [
                (grad.cleared.span, "the gradients are thrown away here"),
                (grad.filled.span, "they are computed here"),
            ],
            fixes=_moving(code, grad.cleared, steps[0], may_go_first=True),
            witness=FreeOf(Fault.DISCARDED),
        )


def _accumulation_lost(trace: Trace, code: Code, steps: list[Step]) -> Iterator[Violation]:
    """The backward runs in every iteration and the step only in some, and a clearing does not wait for it."""
    step = steps[-1]
    grad = next((g for g in judged_grads(step) if g.fresh is not False and g.filled and g.cleared), None)
    if grad is None or grad.filled is None or grad.cleared is None:
        return
    start, events = _iteration(trace, step)
    clears = [c for c in trace.of(Clear) if c.at.span == grad.cleared.span and c.by is step.optimizer]
    clears = clears or [c for c in trace.of(Clear) if c.at.span == grad.cleared.span and step.complete]
    clear = next((event for event in events if event in clears), None)
    if not isinstance(clear, Clear) or grad.filled.time < start:
        return
    tests = set(grad.filled.conditions_since(start))
    skips = [test for test in step.at.conditions_since(start) if test not in tests]
    dropped = [one for other in clears for one in judged_grads(other) if one.fresh is not False]
    if any(one.fresh and _is_same_call(one.filled, grad.filled) for one in dropped):
        backwards = [b for b in trace.of(Backward) if _is_same_call(b.at, grad.filled)]
        is_rarer = len(steps) < len(backwards)
        is_lost = bool(skips) or (
            is_rarer and (not trace.of(RunSummary) or _has_period(code, steps, backwards))
        )
    else:
        # A step that is skipped for another reason, such as a loss that is not finite, is meant to drop them.
        period = next((test for test in skips if is_periodic(code, test)), None)
        others = [event for event in events if isinstance(event, Step)]
        is_lost = bool(dropped and period) and all(period in [*o.at.conditions_since(start)] for o in others)
        is_lost = is_lost and _runs_whenever(code, clear.at, grad.filled, start)
    if is_lost and read_tensors(trace).isdisjoint(tensor for tensor, _, _ in step.grads):
        yield Violation(
            clear.at,
            "this throws away gradients that were meant to accumulate until the next step",
            "call `zero_grad()` only after a step",
            [
                (clear.at.span, "this runs in every pass"),
                (grad.filled.span, "the gradients are computed here"),
                (step.at.span, "this runs only in some passes"),
            ],
            fixes=_moving(code, clear.at, step, may_go_first=False),
            witness=FreeOf(Fault.DISCARDED),
        )


def _has_period(code: Code, steps: list[Step], backwards: list[Backward]) -> bool:
    """In a real run: whether the step waits for a count, and is not just skipped after a bad batch."""
    ends = [0, *(step.at.time for step in steps)]
    gaps = [len(between(backwards, start, end)) for start, end in pairwise(ends)]
    tests = (one.part("test") for one in code.at(steps[0].at.span).outwards() if one.is_a(ast.If))
    is_regular = max(gaps) > 1 and gaps.count(max(gaps)) >= max(3, len(gaps) / 2)
    return is_regular or any(map(takes_remainder, tests))


def _is_same_call(first: ProgramPoint | None, second: ProgramPoint) -> bool:
    return first is not None and (first.span, first.frame.call) == (second.span, second.frame.call)


def _runs_whenever(code: Code, clear: ProgramPoint, backward: ProgramPoint, since: int) -> bool:
    """The clearing has no test of its own, whether or not the analysis could decide that test."""
    test = code.at(clear.span).inside(ast.If)
    has_own_test = test and clear.frame is backward.frame and not test.contains(code.at(backward.span))
    return not has_own_test and set(backward.conditions_since(since)) >= set(clear.conditions_since(since))


def _iteration(trace: Trace, step: Step) -> tuple[int, Sequence[Event]]:
    """When it began, and its events. A function that no known code calls is taken to be a loop's body."""
    if found := iteration_of(trace, step):
        return found[0].started, found[1]
    entry = entry_frame(step.at.frame)
    events = (*trace.of(Clear), *trace.of(Step)) if step.at.mode.assumed else ()
    return entry.started, [event for event in events if entry_frame(event.at.frame) is entry]


def _end_of_update(step: SyntaxNode) -> SyntaxNode:
    return next((one for one in step.later[:1] if one.is_a(ast.Expr) and one.calls("update")), step.statement)


def _has_other_phases(step: SyntaxNode) -> bool:
    """Another phase's backward may fill the gradients between a clearing after the step and the next use."""
    area = step.loops[0] if step.loops else step.scope
    calls = sorted(area.calls("backward", "manual_backward", "step"), key=lambda call: call.span)
    return sum(name != "step" for name, _ in groupby(calls, key=lambda call: call.name)) > 1


def _moving(code: Code, cleared: ProgramPoint, event: Step, may_go_first: bool) -> Fixes:
    clearing, step = call_at(code, cleared, "zero_grad"), call_at(code, event.at, "step")
    if clearing is not None and step is not None:
        if may_go_first and (backward := first_backward(step)):
            yield fix("Clear the gradients before `backward`", move(clearing, before=backward))
        after = move(clearing, after=_end_of_update(step))
        yield fix("Clear the gradients after the step", after, intent=_has_other_phases(step))


def _clearing(code: Code, event: Step) -> Fixes:
    yield from adding_parentheses(code.at(event.at.span))
    if event.optimizer is None:
        yield _clearing_by_hand(code.at(event.at.span).statement)
    elif step := call_at(code, event.at, "step"):
        call = f"{optimizer_in(step, event.by_scaler).text}.zero_grad()"
        for closure in filter(None, map(function_behind, step.parts("args"))):
            if inner := [one for one in closure.parts("body") if one.calls("backward")]:
                yield fix(f"Call `{call}` in the closure", insert_before(inner[0], call))
                return
        if backward := first_backward(step):
            yield fix(f"Call `{call}` before `backward`", insert_before(backward, call))
        after = insert_after(_end_of_update(step), call)
        yield fix(f"Call `{call}` after the step", after, intent=_has_other_phases(step))


def _clearing_by_hand(update: SyntaxNode) -> Fix | None:
    reads = {
        one: grads
        for one in update.siblings
        if not one.calls("backward", "print")
        and (grads := [use.text for use in read(one) if use.name == "grad"])
    }
    if update not in reads or any(one.is_a((ast.For, ast.If)) for one in reads):
        return None
    lines = dict.fromkeys(f"{grad} = None" for grads in reads.values() for grad in grads)
    return fix("Clear the gradients after the update", insert_after([*reads][-1], *lines))
