"""Fixes for the order of a training loop."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from gradsight.results.findings import Fix
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import rename, replace, wrap, wrap_in_call
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import insert_after, insert_before, lift, move, remove
from gradsight.rules.editing.writes import updating_in_place
from gradsight.rules.fixes.clues import Clues, Proposal
from gradsight.rules.reporting import fix

_CLIPS = ("clip_grad_norm_", "clip_grad_value_", "clip_grad_norm")
_METHODS = ("backward", "step", "zero_grad", "update")


def _optimizer_of(step: SyntaxNode) -> str:
    """Of `optimizer.step()` or `scaler.step(optimizer)`."""
    scalers = variables.texts(filter(None, (call.receiver for call in step.scope.calls("scale", "update"))))
    receiver = step.receiver.text if step.receiver else ""
    return step.parts("args")[0].text if step.node.args and receiver in scalers else receiver


def _calling(clues: Clues) -> Iterator[Fix | None]:
    """For a method that is named and not called."""
    for statement in clues.place.scope.walk(ast.Expr):
        method = statement.part("value")
        if method.is_a(ast.Attribute) and method.name in _METHODS:
            yield fix(f"Call `{method.name}`", wrap(method, "", "()"))


def _before(spot: SyntaxNode) -> list[SyntaxNode]:
    """The statements that lead up to it in its loop's pass, or in its function."""
    found: list[SyntaxNode] = []
    for outer in spot.outwards():
        if outer == spot.scope or outer in spot.loops[:1]:
            break
        if outer.is_a(ast.stmt):
            found[:0] = [one for one in outer.earlier if not one.is_a((*FUNCTIONS, ast.ClassDef))]
    return found


def _first_backward(step: SyntaxNode) -> SyntaxNode | None:
    """Of those since the last step of any other optimizer, else the nearest."""
    before = _before(step)
    backwards = [one for one in before if one.calls("backward")]
    steps = [one for one in before if one.calls("step")]
    own = [one for one in backwards if not steps or steps[-1].precedes(one)]
    return own[0] if own else backwards[-1] if backwards else None


def _always_steps_after(backward: SyntaxNode, step: SyntaxNode) -> bool:
    """If not, gradients may be meant to add up over passes, even where an option's default hides that."""
    if backward not in step.earlier:
        return False
    between = [one for one in step.earlier if not one.precedes(backward)]
    skips = [jump for one in between for jump in one.walk((ast.Continue, ast.Return))]
    # An object that runs the backward, such as an `Accelerator`, may also decide when a step counts.
    is_handed_over = any(call.node.args for call in backward.calls("backward"))
    contexts = [item for outer in step.outwards() for item in outer.parts("items")]
    return not (skips or is_handed_over or any(item.calls("accumulate") for item in contexts))


def zero_grad(clues: Clues) -> Proposal:
    step = next((step for step in clues.calls("step") if step.receiver), None)
    if clues.variant == "missing":
        return FreeOf(Fault.REUSED), (
            *_calling(clues),
            *(_clearing(step) if step else _clearing_by_hand(clues)),
        )

    def candidates() -> Iterator[Fix | None]:
        clearing = next(iter(clues.calls("zero_grad")), None)
        if step is None or clearing is None:
            return
        backward = _first_backward(step) if clues.variant == "early" else None
        is_safe = backward is not None and _always_steps_after(backward, step)
        if is_safe:
            yield fix("Clear the gradients before `backward`", move(clearing, before=backward))
        after = move(clearing, after=_last_of_update(step))
        yield fix("Clear the gradients after the step", after, intent=_has_other_phases(step))

    return FreeOf(Fault.DISCARDED), candidates()


def _last_of_update(step: SyntaxNode) -> SyntaxNode:
    return next((one for one in step.later[:1] if one.is_a(ast.Expr) and one.calls("update")), step.statement)


def _has_other_phases(step: SyntaxNode) -> bool:
    """Another phase's backward may fill the gradients between a clearing after the step and the next use."""
    area = step.loops[0] if step.loops else step.scope
    calls = sorted(area.calls("backward", "step"), key=lambda call: call.span)
    phases = itertools.groupby(calls, key=lambda call: call.name)
    return sum(name == "backward" for name, _ in phases) > 1


def _clearing(step: SyntaxNode) -> Iterator[Fix | None]:
    call = f"{_optimizer_of(step)}.zero_grad()"
    for closure in map(variables.function_behind, step.parts("args")):
        if closure and (inner := [one for one in closure.parts("body") if one.calls("backward")]):
            yield fix(f"Call `{call}` in the closure", insert_before(inner[0], call))
            return
    backward = _first_backward(step)
    if backward is not None and _always_steps_after(backward, step):
        yield fix(f"Call `{call}` before `backward`", insert_before(backward, call))
    after = insert_after(_last_of_update(step), call)
    yield fix(f"Call `{call}` after the step", after, intent=_has_other_phases(step))


def _clearing_by_hand(clues: Clues) -> Iterator[Fix | None]:
    for statement in (clues.place.statement, *clues.statements()):
        updates = [
            one for one in statement.siblings if not one.calls("backward", "print") and ".grad" in one.text
        ]
        reads = [use.text for one in updates for use in variables.read(one) if use.name == "grad"]
        if statement in updates and not any(one.is_a((ast.For, ast.If)) for one in updates):
            lines = [f"{read} = None" for read in dict.fromkeys(reads)]
            yield fix("Clear the gradients after the update", insert_after(updates[-1], *lines))
            return


def update_missing(clues: Clues) -> Proposal:
    def candidates() -> Iterator[Fix | None]:
        yield from _calling(clues)
        for statement in clues.statements(ast.Assign):
            yield from updating_in_place(statement, True)
        steps = clues.calls("step")
        if steps and not any(one.calls("backward") for one in _before(steps[0])):
            yield from _adding_backward(steps[0])
        elif not steps and not clues.place.scope.calls("scale"):
            yield from _adding_step(clues)

    return clues.or_error(FreeOf(Fault.IDLE)), candidates()


def _adding_backward(step: SyntaxNode) -> Iterator[Fix | None]:
    for later in step.later:
        if later.is_a(ast.Expr) and later.calls("backward"):
            yield fix("Step after `backward`", move(step, after=later))
            return
    assignments = [one for one in _before(step) if one.is_a(variables.ASSIGNMENTS)]
    plain = [
        one
        for one in assignments
        if not one.calls("item", "argmax", "detach") and not any(one.walk(ast.Compare))
    ]
    # A loss is what nothing else is computed from.
    ends = [
        target
        for index, one in enumerate(plain)
        if (target := variables.target_of(one))
        and target.is_a(ast.Name)
        and not one.part("value").is_a(ast.Constant)
        if not any(target.text in variables.texts(variables.read(other)) for other in plain[index + 1 :])
    ]
    clip = next((one for one in step.earlier if one.calls(*_CLIPS)), step)
    for loss in ends[-3:]:
        call = f"{loss.text}.backward()"
        # A step that only some passes take is to apply what all of them have added up.
        anchor = clip.beside(loss) or clip
        yield fix(f"Call `{call}`", insert_before(anchor, call), intent=len(ends) > 1)


def _adding_step(clues: Clues) -> Iterator[Fix | None]:
    scope = next(iter(clues.calls("zero_grad", "backward")), clues.place).scope
    stepped = {_optimizer_of(step) for step in scope.calls("step")}
    for clearing in clues.calls("zero_grad") or scope.calls("zero_grad"):
        if clearing.receiver is None or clearing.receiver.text in stepped:
            continue
        phase: list[SyntaxNode] = []
        for statement in clearing.later:
            if statement.calls("zero_grad") and phase:
                break
            phase += [statement] * bool(statement.calls("backward", *_CLIPS))
        call = f"{clearing.receiver.text}.step()"
        if phase:
            yield fix(f"Call `{call}`", insert_after(phase[-1], call))
        elif any(one.calls("backward") for one in _before(clearing)):
            yield fix(f"Call `{call}`", insert_before(clearing, call))


def clip_ineffective(clues: Clues) -> Proposal:
    clips = clues.calls(*_CLIPS)
    if not clips:
        copies = clues.calls("clamp", "clip")[:1]
        return None, [fix(f"Use `{call.name}_`", rename(call, f"{call.name}_")) for call in copies]
    clip = clips[0]

    def candidates() -> Iterator[Fix | None]:
        steps = [
            step for step in (*clues.calls("step"), *clip.scope.calls("step")) if step.scope == clip.scope
        ]
        steps = [
            step
            for step in dict.fromkeys(steps)
            if step.receiver and (clip.beside(step) or step.beside(clip))
        ]
        for step in steps[:2]:
            unit = clip.beside(step) or clip.statement
            optimizer, receiver = _optimizer_of(step), step.receiver.text if step.receiver else ""
            unscalings = clip.scope.calls("unscale_")
            is_scaled = optimizer != receiver
            unscale = [f"{receiver}.unscale_({optimizer})"] * (is_scaled and not unscalings)
            in_place = unit in step.earlier and not any(
                one.calls("backward") for one in unit.later if one.precedes(step)
            )
            if in_place and unscale:
                yield fix("Unscale the gradients first", insert_before(clip, *unscale))
            elif in_place and is_scaled:
                yield fix("Unscale the gradients first", move(unscalings[0], before=unit))
            elif any(
                one.text == clip.text
                for earlier in step.earlier
                for one in earlier.calls(*_CLIPS)
                if one != clip
            ):
                continue  # that step has this clip already, so other parameters were meant
            elif not unit.calls("step", "backward", "zero_grad"):
                first = insert_before(step, *unscale) if unscale else []
                yield fix("Clip between `backward` and the step", first, move(unit, before=step))

    return clues.or_error(FreeOf(Fault.UNCLIPPED)), candidates()


def scaler_order(clues: Clues) -> Proposal:
    scope = clues.place.scope
    if clues.variant == "clip":
        return clip_ineffective(clues)
    scalers = [call.receiver.text for call in scope.calls("scale", "unscale_", "update") if call.receiver]
    steps = scope.calls("step")
    scaled = [step for step in steps if step.receiver and step.receiver.text in scalers]
    plain = [step for step in clues.calls("step") if step not in scaled]
    extra = [step for step in plain if _optimizer_of(step) in map(_optimizer_of, scaled)]
    fault = {"twice": Fault.REUSED, "step": Fault.SCALED}.get(clues.variant)

    def candidates() -> Iterator[Fix | None]:
        yield from _calling(clues)
        updates = [call for call in scope.calls("update") if call.receiver and call.receiver.text in scalers]
        if extra:
            yield fix("Remove the second step", remove(extra[0]))
        elif plain and scalers:
            updating = [] if updates else insert_after(plain[0], f"{scalers[0]}.update()")
            stepped = replace(plain[0], f"{scalers[0]}.step({_optimizer_of(plain[0])})")
            yield fix("Let the scaler take the step", stepped, updating)
        if scaled and not updates:
            yield fix(f"Call `{scalers[0]}.update()`", insert_after(scaled[-1], f"{scalers[0]}.update()"))
        for update in updates[:1]:
            branch = update.statement.parent
            unscalings = [call for call in scope.calls("unscale_") if not (branch and branch.contains(call))]
            if branch and branch.is_a(ast.If) and unscalings:
                is_skip = not any(operator.is_a(ast.Mod) for operator in branch.part("test").walk())
                if is_skip:
                    edits = move(update, after=branch) if update.later else lift([update.statement])
                    yield fix("Update the scaler on every pass", edits)
                elif not any(one.calls(*_CLIPS) for one in unscalings[0].later if one != branch):
                    yield fix(
                        "Unscale only before a step", move(unscalings[0], before=branch.parts("body")[0])
                    )
            if scaled and update.precedes(scaled[-1]):
                yield fix("Update the scaler after the step", move(update, after=scaled[-1]))
        unscaled = scope.calls("backward") if scaled and not scope.calls("scale") else []
        for backward in [clues.place] if scalers and clues.variant == "partly scaled" else unscaled:
            if backward.receiver is not None:
                yield fix("Scale the loss", wrap_in_call(backward.receiver, f"{scalers[0]}.scale"))

    return FreeOf(fault) if fault else clues.no_error, candidates()
