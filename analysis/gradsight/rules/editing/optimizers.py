"""Edits that give an optimizer the model that its steps are meant for."""

from __future__ import annotations

from collections import Counter
from itertools import takewhile

from gradsight.rules.editing import variables
from gradsight.rules.editing.calls import own_frames, side_by_side, spelling_of
from gradsight.rules.editing.expressions import replace
from gradsight.rules.editing.nodes import LOOPS, VARIABLES, SyntaxNode
from gradsight.rules.editing.statements import move
from gradsight.rules.evidence import loss_history, next_steps
from gradsight.rules.fixed_networks import is_kept_fixed
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, OptimizerGiven, Step
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


def _filled(backward: Backward) -> list[Tensor]:
    leaves = (node.owner for node in backward.reach if node.is_leaf and backward.accumulates)
    return [tensor for tensor in leaves if tensor and tensor.is_parameter]


def optimizers_after(trace: Trace, tensor: Tensor) -> set[Object | None]:
    """Those that step after a backward that reaches the tensor."""
    filling = (backward for backward in trace.of(Backward) if tensor in _filled(backward))
    return {step.optimizer for backward in filling for step in next_steps(trace, backward)}


def _awaiting_model(trace: Trace, optimizer: Object) -> Object | None:
    """The one model that gets gradients for this optimizer's steps alone, and that no optimizer holds."""
    known = {part for given in trace.of(OptimizerGiven) for t, _, _ in given.held for part in t.holders()}
    orphans = [
        tensor
        for backward in trace.of(Backward)
        if {step.optimizer for step in next_steps(trace, backward)} == {optimizer}
        for tensor in _filled(backward)
        if not tensor.optimizers
    ]
    parts = ([*takewhile(lambda holder: holder not in known, tensor.holders())] for tensor in orphans)
    models = {holders[-1] if holders else None for holders in parts}
    return models.pop() if len(models) == 1 and not is_kept_fixed(trace, orphans) else None


def _is_out_of_place(trace: Trace, given: OptimizerGiven, model: Object) -> bool:
    """Whether what the optimizer holds has another optimizer, is a copy of the model, or feeds no loss.

    Otherwise the optimizer may be right, and a cut or a freeze be the mistake.
    """
    held = [tensor for tensor, _, _ in given.held]
    if all(len(tensor.optimizers) > 1 for tensor in held):
        return True
    wanted = [tensor for tensor in trace.parameters if model in tensor.holders()]
    sizes = [Counter((tensor.name, tensor.shape) for tensor in side) for side in (held, wanted)]
    history = loss_history(trace)
    is_copy = sizes[0] == sizes[1] and not _is_in_series(trace, set(held), set(wanted))
    return is_copy or {node.owner for node in history}.isdisjoint(held)


def _is_in_series(trace: Trace, held: set[Tensor], wanted: set[Tensor]) -> bool:
    """Whether, for one of the backward calls, one of the two is applied to what the other computes."""
    for backward in trace.of(Backward):
        history = list(ancestry(backward.roots))
        uses = [
            [node for node in history if any(s.owner in side for s in node.inputs)] for side in (held, wanted)
        ]
        if any(not set(one).isdisjoint(ancestry(other)) for one, other in (uses, uses[::-1])):
            return True
    return False


def switching_model(trace: Trace, code: Code, step: Step) -> Fixes:
    """For an optimizer whose steps change nothing, since it is given one model in place of another."""
    given = [event for event in trace.of(OptimizerGiven) if event.optimizer is step.optimizer]
    if len(given) != 1 or not given[0].held or not (model := _awaiting_model(trace, given[0].optimizer)):
        return
    at, held = given[0].at, [tensor for tensor, _, _ in given[0].held]
    wrong = [part for part in held[0].holders() if all(part in tensor.holders() for tensor in held)]
    for frame in own_frames(at) if model.at.time < at.time else ():
        call = code.at(at.span_in(frame))
        names = {spelling_of(trace, part, frame, call) for part in wrong}
        operands = [*call.parts("args"), *(keyword.part("value") for keyword in call.parts("keywords"))]
        uses = [
            use
            for operand in map(_listing_behind, operands)
            for use in operand.walk(VARIABLES)
            if use.normalised in names and (use == operand or (use.parent or use).name.endswith("parameters"))
        ]
        if len(uses) == 1 and (right := spelling_of(trace, model, frame, call)):
            title = f"Give the optimizer `{right}` in place of {uses[0].quoted}"
            yield fix(title, replace(uses[0], right), intent=not _is_out_of_place(trace, given[0], model))
            return


def _listing_behind(operand: SyntaxNode) -> SyntaxNode:
    value = variables.value_behind(operand)
    return value if value.calls("parameters", "named_parameters") else operand


def building_afterwards(code: Code, built: ProgramPoint, changed: ProgramPoint) -> Fixes:
    """Swaps the building of an optimizer and a change of its model, in the function that runs both."""
    if (pair := side_by_side(code, built, changed)) is None or pair[1].is_a(LOOPS):
        return
    optimizer, change = pair
    passed = [one for one in optimizer.later if one.precedes(change)]
    if not any(variables.needs_result_of(one, optimizer) for one in (*passed, change)):
        yield fix("Build the optimizer afterwards", move(optimizer, after=change))
    elif not any(variables.needs_result_of(change, one) for one in (optimizer, *passed)):
        # A scheduler needs the optimizer, so the change moves up. What reads the model would see it sooner.
        subjects = variables.texts(variables.assigned(change) + variables.read(change)) - {"self"}
        sees_model = any(subjects & variables.texts(variables.read(one)) for one in passed)
        yield fix("Change the model first", move(change, before=optimizer), intent=sees_model)
