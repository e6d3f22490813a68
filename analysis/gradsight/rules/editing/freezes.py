"""Edits that keep a freeze away from the part that is to be trained."""

from __future__ import annotations

import ast

from gradsight.rules.editing import variables
from gradsight.rules.editing.calls import own_frames, side_by_side
from gradsight.rules.editing.expressions import replace, wrap_in_call
from gradsight.rules.editing.names import imported_name, spell
from gradsight.rules.editing.nodes import VARIABLES, SyntaxNode
from gradsight.rules.editing.statements import insert_before, move
from gradsight.rules.freezes import graft_of, sweeps_in
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.trace.events import OptimizerGiven
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


def freezing_first(code: Code, freeze: ProgramPoint, earlier: ProgramPoint, intent: bool) -> Fixes:
    """Moves the freeze up, in the function that runs both. With `intent`, the freeze may be what is meant."""
    if (pair := side_by_side(code, earlier, freeze)) is None:
        return
    anchor, moved = pair
    passed = [one for one in moved.earlier if not one.precedes(anchor)]
    if not any(variables.needs_result_of(moved, one) for one in passed):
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


def _frozen_names(place: SyntaxNode) -> list[SyntaxNode]:
    """The variables that may name the model which this statement, or the loop around it, freezes."""
    listings = (
        call for loop in place.loops[:1] if loop.is_a(ast.For) for call in loop.part("iter").walk(ast.Call)
    )
    subjects = [
        *(call.receiver for call in listings if call.name.endswith("parameters")),
        *place.parts("args"),
    ]
    subject = place.receiver
    while subject is not None and subject.is_call("eval", "to"):
        subject = subject.receiver
    # `target = net.requires_grad_(False)` gives the model its second name as it freezes it.
    targets = [target for target, value in variables.bindings(place.statement) if value.contains(place)]
    return [one for one in (*targets, subject, *subjects) if one is not None and one.is_a(VARIABLES)]


def _is_run_elsewhere(model: SyntaxNode, freeze: SyntaxNode) -> bool:
    """Whether it is called or handed on. A name that only serves to freeze must stay an alias."""
    area = (model.receiver and model.inside(ast.ClassDef)) or model.scope
    calls = (call for call in area.walk(ast.Call, into_functions=True) if call != freeze)
    return any(model.same_as(one) for call in calls for one in (call.part("func"), *call.parts("args")))


def copying_the_model(code: Code, freeze: ProgramPoint) -> Fixes:
    """For a frozen teacher or target that is the trained model under a second name, or a shallow copy."""
    for place in (code.at(freeze.span_in(frame)) for frame in own_frames(freeze)):
        for model in _frozen_names(place):
            bound = (value for target, value in variables.bindings(place.statement) if target == model)
            value = next(bound, None) or variables.value_behind(model)
            while value.is_call("eval", "to", "requires_grad_") and value.receiver:
                value = value.receiver
            is_shallow = value.is_a(ast.Call) and imported_name(value.part("func")) == "copy.copy"
            is_alias = value != model and value.is_a(VARIABLES)
            if (is_shallow or is_alias) and _is_run_elsewhere(model, place):
                name, imports = spell(value, "copy.deepcopy")
                edits = replace(value.part("func"), name) if is_shallow else wrap_in_call(value, name)
                yield fix(f"Make {model.quoted} a deep copy", imports, edits)
                return
