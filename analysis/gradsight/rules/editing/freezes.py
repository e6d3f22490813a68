"""Edits that keep a freeze away from the part that is to be trained."""

from __future__ import annotations

from gradsight.rules.editing import variables
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_before, move
from gradsight.rules.freezes import graft_of, sweeps_in
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.trace.events import OptimizerGiven
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


def _needs_result_of(moved: SyntaxNode, passed: SyntaxNode) -> bool:
    """Not so for `model = wrap(model)`, before which the name already holds the model."""
    made = (target for target in variables.assigned(passed) if not variables.reads(passed, target))
    return any(variables.reads(moved, target) for target in made)


def freezing_first(code: Code, freeze: ProgramPoint, earlier: ProgramPoint, intent: bool) -> Fixes:
    """Moves the freeze up, in the function that runs both. With `intent`, the freeze may be what is meant."""
    frames = set(earlier.frame.chain())
    shared = next((frame for frame in freeze.frame.chain() if frame in frames), None)
    if shared is None:
        return
    late, early = code.at(freeze.span_in(shared)), code.at(earlier.span_in(shared))
    pairs = ((late.beside(outer), outer.statement) for outer in early.outwards() if outer.parent)
    moved, anchor = next((pair for pair in pairs if pair[0]), (None, early))
    if moved is None or not anchor.precedes(moved):
        return
    passed = [one for one in moved.earlier if not one.precedes(anchor)]
    if not any(_needs_result_of(moved, one) for one in passed):
        # Whatever else is built or switched in between would now escape the freeze too.
        has_more = len(passed) > 1 or len(anchor.parts("body") + anchor.parts("orelse")) > 1
        yield fix("Freeze first", move(moved, before=anchor), intent=intent or has_more)


def sparing_a_part(trace: Trace, code: Code, freeze: ProgramPoint) -> Fixes:
    """For a freeze that leaves nothing to train, where the program shows which part it means to train."""
    sweeps = (one for one in sweeps_in(trace) if one.value is False and one.at.span == freeze.span)
    frozen = {tensor for sweep in sweeps for tensor in sweep.tensors}
    given = trace.of(OptimizerGiven)
    held = {tensor for event in given for tensor, _, _ in event.held}
    if len(given) == 1 and given[0].complete and held and held < frozen:
        optimizer = code.at(given[0].at.span)
        listings = (one for one in optimizer.parts("args")[:1] if one.is_call("parameters"))
        for part in (listing.receiver for listing in listings if freeze.time < given[0].at.time):
            if part is not None:
                line = f"{part.text}.requires_grad_(True)"
                yield fix(
                    f"Unfreeze {part.quoted}, which the optimizer holds", insert_before(optimizer, line)
                )
                return
    new = {t: store for t in frozen if (store := graft_of(trace, t)) and store.at.time < freeze.time}
    if new and len(new) < len(frozen):
        first = min(new.values(), key=lambda store: store.at.time)
        yield from freezing_first(
            code, freeze, first.at, intent=bool(held) and held < frozen and held != {*new}
        )
