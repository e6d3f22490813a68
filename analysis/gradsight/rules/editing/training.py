"""Edits to a training loop, which several rules offer."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.rules.editing.expressions import wrap
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.statements import insert_before, move
from gradsight.rules.reporting import Fixes, fix
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import optimizer_steps
from gradsight.trace.events import Clip
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

BACKWARDS: Final = ("backward", "manual_backward")
CLIPS: Final = ("clip_grad_norm_", "clip_grad_value_", "clip_grad_norm")
_METHODS: Final = ("backward", "step", "zero_grad", "update")


def call_at(code: Code, at: ProgramPoint, *names: str) -> SyntaxNode | None:
    """The method call that made an event, unless a library or a framework made it."""
    call = code.at(at.span)
    return call if call.is_call(*names) and call.receiver else None


def optimizer_in(step: SyntaxNode, by_scaler: bool) -> SyntaxNode:
    """Of `optimizer.step()` or `scaler.step(optimizer)`."""
    operands = [*step.parts("args"), *(keyword.part("value") for keyword in step.parts("keywords"))]
    return operands[0] if by_scaler and operands else step.receiver or step


def adding_parentheses(near: SyntaxNode) -> Fixes:
    """For each method of the function that is named and not called."""
    for statement in near.scope.walk(ast.Expr):
        method = statement.part("value")
        if method.is_a(ast.Attribute) and method.name in _METHODS:
            yield fix(f"Call `{method.name}`", wrap(method, "", "()"))


def statements_before(node: SyntaxNode) -> list[SyntaxNode]:
    """Those that lead up to it in its loop's pass, or in its function."""
    found: list[SyntaxNode] = []
    for outer in node.outwards():
        if outer == node.scope or outer in node.loops[:1]:
            break
        if outer.is_a(ast.stmt):
            found[:0] = [one for one in outer.earlier if not one.is_a((*FUNCTIONS, ast.ClassDef))]
    return found


def first_backward(step: SyntaxNode) -> SyntaxNode | None:
    """The first since any other step, provided that this step always follows it in the same pass."""
    before = statements_before(step)
    backwards = [one for one in before if one.calls(*BACKWARDS)]
    steps = [one for one in before if one.calls("step")]
    backward = next(
        (one for one in (*(b for b in backwards if not steps or steps[-1].precedes(b)), *backwards[-1:])),
        None,
    )
    if backward is None or backward not in step.earlier:
        return None
    # Otherwise gradients may be meant to add up over passes, even where an option's default hides that.
    spanned = [one for one in step.earlier if not one.precedes(backward)]
    skips = [jump for one in spanned for jump in one.walk((ast.Continue, ast.Return))]
    # An object that runs the backward, such as an `Accelerator`, may also decide when a step counts.
    is_handed_over = any(call.node.args for call in backward.calls("backward"))
    contexts = [item for outer in step.outwards() for item in outer.parts("items")]
    return None if skips or is_handed_over or any(item.calls("accumulate") for item in contexts) else backward


def placing_clip(trace: Trace, code: Code, event: Clip) -> Fixes:
    """Puts the clip between the backward and a step, after the scaler has unscaled the gradients."""
    clip = code.at(event.at.span)
    own = {
        one.at.span_in(frame): one  # a wrapper's `step` stands for those that it calls
        for one in optimizer_steps(trace)
        for frame in one.at.frame.chain()
        if frame.definition == event.at.frame.definition
    }
    held = {tensor for tensor, _, _ in event.grads}
    steps = sorted(own.items(), key=lambda pair: held.isdisjoint(tensor for tensor, _, _ in pair[1].grads))
    for span, one in steps if clip.is_call(*CLIPS) else ():
        step = call_at(code, one.at._replace(span=span), "step")
        if step is None or step.receiver is None or not (clip.beside(step) or step.beside(clip)):
            continue
        unit, unscalings = clip.beside(step) or clip.statement, clip.scope.calls("unscale_")
        unscale = [f"{step.receiver.text}.unscale_({optimizer_in(step, True).text})"] * (
            one.by_scaler and not unscalings
        )
        in_place = unit in step.earlier and not any(
            s.calls(*BACKWARDS) for s in unit.later if s.precedes(step)
        )
        twins = (other for earlier in step.earlier for other in earlier.calls(*CLIPS) if other != clip)
        if in_place and one.by_scaler:
            edits = insert_before(clip, *unscale) if unscale else move(unscalings[0], before=unit)
            yield fix("Unscale the gradients first", edits)
        elif not unit.calls("step", "zero_grad", *BACKWARDS) and not any(map(clip.same_as, twins)):
            first = insert_before(step, *unscale) if unscale else []
            yield fix("Clip between `backward` and the step", first, move(unit, before=step))
