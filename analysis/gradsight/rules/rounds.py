"""The order of backward, clip, step and clear in a loop. It tells something even where no model is known."""

from __future__ import annotations

import ast

from gradsight.model.events import Backward, Clear, Clip, Event, Facts, GradsHidden, Step
from gradsight.model.moments import Guard, LoopPass, Moment
from gradsight.rules.evidence import derived, entry_frame


@derived
def timeline(facts: Facts) -> list[Event]:
    """All that touches gradients, in order. The two sides of a branch follow each other."""
    events: list[Event] = [event for event in facts.of(Backward) if event.accumulates]
    events += [*facts.of(Clip), *facts.of(Step), *facts.of(Clear), *facts.of(GradsHidden)]
    return sorted(events, key=lambda event: event.at.time)


@derived
def _by_pass(facts: Facts) -> dict[int, list[Event]]:
    passes: dict[int, list[Event]] = {}
    for event in timeline(facts):
        for loop in event.at.passes():
            passes.setdefault(loop.started, []).append(event)
    return passes


def round_of(facts: Facts, event: Event) -> tuple[LoopPass, list[Event]] | None:
    """The pass of the innermost loop around the event that runs a backward, with all that happens in it."""
    for loop in event.at.passes():
        events = _by_pass(facts).get(loop.started, [])
        if any(isinstance(other, Backward) for other in events):
            return loop, events
    return None


def call_as_round(facts: Facts, event: Event) -> tuple[LoopPass, list[Event]] | None:
    """The same for a function with no caller in sight that runs one backward, as a loop's body would."""
    frame = event.at.frame
    if not event.at.mode.assumed or event.at.loop or frame is not entry_frame(frame) or not frame.definition:
        return None
    events = [other for other in timeline(facts) if entry_frame(other.at.frame) is frame]
    whole = LoopPass(frame.definition, frame, frame.started, frame.started, 0, None)
    return (whole, events) if any(isinstance(other, Backward) for other in events) else None


def whole_loop(facts: Facts, loop: LoopPass) -> list[Event]:
    """Of every run of the loop."""
    return [event for event in timeline(facts) if any(p.site == loop.site for p in event.at.passes())]


def _side(at: Moment, guard: Guard) -> bool | None:
    """Whether the moment lies in the first branch of the guard's `if`. None if it lies in neither."""
    test, site = guard.site.node, at.site
    for frame in at.frame.chain():
        if frame is guard.frame:
            break
        site = frame.call or site
    if not isinstance(test, ast.If) or not test.lineno <= site.node.lineno <= (test.end_lineno or 0):
        return None
    return site.node.lineno <= (test.body[-1].end_lineno or 0)


def branches_around(at: Moment, loop: LoopPass) -> dict[Guard, bool]:
    """The undecided `if` statements of this pass that enclose the moment, each with its side."""
    sides = {guard: _side(at, guard) for guard in at.guards_since(loop.started)}
    return {guard: side for guard, side in sides.items() if side is not None}


def exclude_each_other(first: Moment, second: Moment, loop: LoopPass) -> bool:
    other = branches_around(second, loop)
    return any(other.get(guard, side) != side for guard, side in branches_around(first, loop).items())


def is_periodic(guard: Guard) -> bool:
    """Its test takes a remainder, or is a name that was given such a test."""
    tests: list[ast.AST] = [guard.site.node.test] if isinstance(guard.site.node, ast.If) else []
    if tests and isinstance(name := tests[0], ast.Name) and guard.frame.definition is not None:
        stores = (node for node in ast.walk(guard.frame.definition.node) if isinstance(node, ast.Assign))
        tests = [store.value for store in stores if getattr(store.targets[0], "id", None) == name.id]
    return any(isinstance(node, ast.Mod) for test in tests for node in ast.walk(test))
