"""Edits that end a freeze which was meant for one phase of training."""

from __future__ import annotations

import ast
from typing import NamedTuple

from gradsight.rules.editing import variables
from gradsight.rules.editing.calls import is_optional, own_frames, shared_frame
from gradsight.rules.editing.expressions import Edits, joined
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import enclose, insert_after, insert_before
from gradsight.rules.editing.training import BACKWARDS
from gradsight.rules.evidence import between, trained_by
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, FlagWrite, Step
from gradsight.trace.graph import Origin
from gradsight.trace.paths import untracked_ancestry
from gradsight.trace.points import Frame
from gradsight.trace.trace import Trace

_OPPOSITES = {"toggle_optimizer": "untoggle_optimizer", "freeze": "unfreeze"}  # Lightning's


class _Thaw(NamedTuple):
    freeze: SyntaxNode  # the statement that it undoes
    lines: list[str]


def _with_true(statement: SyntaxNode) -> str | None:
    """The statement with `True` for its one `False`."""
    flags = [one for one in statement.walk(ast.Constant) if one.is_constant(False)]
    span = statement.span
    if len(flags) != 1 or span.line != span.end_line:
        return None
    start = flags[0].span.column - span.column
    return f"{statement.text[:start]}True{statement.text[start + len('False') :]}"


def _thaw_of(place: SyntaxNode) -> _Thaw | None:
    """The mirror image of a statement that freezes, or of the loop over parameters that it is the body of."""
    statement = place.statement
    if statement.is_a(ast.Expr) and place.is_call(*_OPPOSITES) and place.receiver:
        operands = ", ".join(one.text for one in (*place.parts("args"), *place.parts("keywords")))
        return _Thaw(statement, [f"{place.receiver.text}.{_OPPOSITES[place.name]}({operands})"])
    if not statement.is_a((ast.Expr, ast.Assign)) or (line := _with_true(statement)) is None:
        return None
    loop = statement.parent
    if loop is None or not loop.is_a(ast.For) or len(statement.siblings) > 1:
        return _Thaw(statement, [line])
    return _Thaw(
        loop, [f"for {loop.part('target').normalised} in {loop.part('iter').normalised}:", f"\t{line}"]
    )


def _pausing_write(trace: Trace, backward: Backward) -> FlagWrite | None:
    """The freeze of what the next step trains, if another backward shows that it is for a time only."""
    flags = (
        node for root in backward.roots for node in untracked_ancestry(root) if node.origin is Origin.FLAG
    )
    needed = {node.owner for node in flags} & (trained_by(trace, backward) or set())
    writes = between(trace.of(FlagWrite), 0, backward.at.time)
    freezes = [
        one for one in writes if one.tensor in needed and one.value is False and one.before.requires_grad
    ]
    if not freezes:
        return None
    others = between(trace.of(Backward), 0, backward.at.time)
    has_trained = any(node.owner is freezes[-1].tensor for other in others for node in other.reach)
    is_for_a_phase = any(other.at.time > freezes[-1].at.time for other in others)
    return freezes[-1] if has_trained or is_for_a_phase else None


def _calls_what_is_frozen(statement: SyntaxNode, thaw: _Thaw) -> bool:
    """A function that only reports on the model after a freeze may mean that freeze to last."""
    subjects = variables.texts(variables.read(thaw.freeze))
    return any(call.part("func").normalised in subjects for call in variables.model_calls(statement))


def _at_the_end(thaw: _Thaw) -> Edits:
    """For a context manager, or a function that runs the model while it is frozen."""
    later = thaw.freeze.later
    if pauses := [one for one in later if one.is_a(ast.Expr) and one.part("value").is_a(ast.Yield)]:
        closing = insert_after(pauses[0], "finally:", *(f"\t{line}" for line in thaw.lines))
        return joined(enclose(pauses[:1], "try:"), closing)
    body = later[:-1] if later and later[-1].is_a(ast.Return) else later
    runs_model = any(_calls_what_is_frozen(one, thaw) or one.calls(*BACKWARDS) for one in body)
    if not runs_model or any(any(one.walk(ast.Return)) for one in body):
        return None
    return insert_after(body[-1], *thaw.lines)


def _after_the_phase(
    trace: Trace, code: Code, thaw: _Thaw, write: FlagWrite, end: Backward, frame: Frame
) -> Edits:
    """In the function that also runs the backward which needs the parameters."""
    steps = between(trace.of(Step), write.at.time, end.at.time)
    places = (
        code.at(step.at.span_in(frame)).beside(thaw.freeze)
        for step in steps
        if frame in step.at.frame.chain()
    )
    needing = code.at(end.at.span_in(frame)).beside(thaw.freeze)
    is_before = needing is not None and thaw.freeze.precedes(needing)
    own = [one for one in places if one and thaw.freeze.precedes(one) and one != needing]
    if own and (not is_before or (needing and own[-1].precedes(needing))):
        update = next((one for one in own[-1].later[:1] if one.calls("update")), own[-1])
        return insert_after(update, *thaw.lines)
    if is_before or not thaw.freeze.later:
        return None
    last = thaw.freeze.later[-1]
    return (insert_before if last.is_a(ast.Return) else insert_after)(last, *thaw.lines)


def ending_a_pause(trace: Trace, code: Code, backward: Backward) -> Fixes:
    """For a backward that finds frozen what its own step is to train."""
    if (write := _pausing_write(trace, backward)) is None:
        return
    shared = shared_frame(write.at, backward.at)
    for frame in own_frames(write.at):
        place = code.at(write.at.span_in(frame))
        if thaw := _thaw_of(place):
            is_shared = frame is shared
            edits = (
                _after_the_phase(trace, code, thaw, write, backward, frame)
                if is_shared
                else _at_the_end(thaw)
            )
            if edits:
                # A freeze behind a test may be meant to last, as from some epoch on.
                intent = is_optional(thaw.freeze) or not _is_exact(trace, write, frame, place)
                yield fix("Unfreeze it again afterwards", edits, intent=intent)
                return
        if frame is shared:
            return


def _is_exact(trace: Trace, write: FlagWrite, frame: Frame, place: SyntaxNode) -> bool:
    """Whether all that this place freezes required grad before, so that its opposite unfreezes no more."""
    if place.is_call("toggle_optimizer"):
        return True
    first: dict[object, FlagWrite] = {}
    for one in trace.of(FlagWrite):
        frames = (other for other in one.at.frame.chain() if other.definition == frame.definition)
        if any(one.at.span_in(other) == write.at.span_in(frame) for other in frames):
            first.setdefault(one.tensor, one)
    return all(one.before.requires_grad for one in first.values())
