"""The order of backward, clip, step and clear in a loop. It tells something even where no model is known."""

from __future__ import annotations

import ast

from gradsight.rules.evidence import entry_frame
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, Clear, Clip, Event, GradsHidden, Step
from gradsight.trace.points import LoopPass, PathCondition, ProgramPoint
from gradsight.trace.trace import Trace, derived


@derived
def timeline(trace: Trace) -> list[Event]:
    """All that touches gradients, in order. The two sides of a branch follow each other."""
    events: list[Event] = [event for event in trace.of(Backward) if event.accumulates]
    events += [*trace.of(Clip), *trace.of(Step), *trace.of(Clear), *trace.of(GradsHidden)]
    return sorted(events, key=lambda event: event.at.time)


@derived
def _by_pass(trace: Trace) -> dict[int, list[Event]]:
    passes: dict[int, list[Event]] = {}
    for event in timeline(trace):
        for loop in event.at.passes():
            passes.setdefault(loop.started, []).append(event)
    return passes


def round_of(trace: Trace, event: Event) -> tuple[LoopPass, list[Event]] | None:
    """The pass of the innermost loop around the event that runs a backward, with all that happens in it."""
    for loop in event.at.passes():
        events = _by_pass(trace).get(loop.started, [])
        if any(isinstance(other, Backward) for other in events):
            return loop, events
    return None


def call_as_round(trace: Trace, event: Event) -> tuple[LoopPass, list[Event]] | None:
    """The same for a function with no caller in sight that runs one backward, as a loop's body would."""
    frame = event.at.frame
    if not event.at.mode.assumed or event.at.loop or frame is not entry_frame(frame) or not frame.definition:
        return None
    events = [other for other in timeline(trace) if entry_frame(other.at.frame) is frame]
    whole = LoopPass(frame.definition, frame, frame.started, frame.started, 0, None)
    return (whole, events) if any(isinstance(other, Backward) for other in events) else None


def whole_loop(trace: Trace, loop: LoopPass) -> list[Event]:
    """Of every run of the loop."""
    return [event for event in timeline(trace) if any(p.span == loop.span for p in event.at.passes())]


def branches_around(at: ProgramPoint, loop: LoopPass) -> dict[PathCondition, bool]:
    """The undecided `if` statements of this pass that enclose the point, each with its side."""
    sides = {}
    for condition in at.conditions_since(loop.started):
        span = at.span
        for frame in at.frame.chain():
            if frame is condition.frame:
                break
            span = frame.call or span
        for side, block in zip((True, False), condition.branches, strict=False):
            if (span.path, span.cell) == (block.path, block.cell) and block.contains(span.line, span.column):
                sides[condition] = side
    return sides


def exclude_each_other(first: ProgramPoint, second: ProgramPoint, loop: LoopPass) -> bool:
    other = branches_around(second, loop)
    return any(other.get(guard, side) != side for guard, side in branches_around(first, loop).items())


def is_periodic(code: Code, guard: PathCondition) -> bool:
    """Its test takes a remainder, or is a name that was given such a test."""
    tests: list[ast.AST] = [code.at(guard.span).node] if code.at(guard.span).statement.is_a(ast.If) else []
    if tests and isinstance(name := tests[0], ast.Name) and guard.frame.definition is not None:
        stores = (
            node
            for node in ast.walk(code.definition(guard.frame.definition).node)
            if isinstance(node, ast.Assign)
        )
        tests = [store.value for store in stores if getattr(store.targets[0], "id", None) == name.id]
    return any(isinstance(node, ast.Mod) for test in tests for node in ast.walk(test))
