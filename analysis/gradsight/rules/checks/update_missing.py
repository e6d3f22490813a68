"""A training loop lacks its `backward()` or its `step()`, so nothing is trained.

That includes `loss.backward` without parentheses, a step that comes before the backward, one of two
optimizers that is never stepped, and a `training_step` that returns no loss.

## Wrong

```python
import torch

w = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=1.0)
for _ in range(3):
    optimizer.zero_grad()
    w.sum().backward()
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

Silent when the optimizer or its parameters are handed to code that is not followed.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing.calls import own_frames, spelling_of
from gradsight.rules.editing.expressions import replace
from gradsight.rules.editing.names import imported_names
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.optimizers import switching_model
from gradsight.rules.editing.statements import insert_after, insert_before, move
from gradsight.rules.editing.training import BACKWARDS, CLIPS, adding_parentheses, call_at, statements_before
from gradsight.rules.editing.variables import ASSIGNMENTS, read, target_of, texts
from gradsight.rules.evidence import is_fully_observed, next_steps, read_tensors, stepped_tensors
from gradsight.rules.optimizer_coverage import Idle, idle_optimizers
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.stop_gradients import is_loss_function
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import iteration_of, judged_grads, optimizer_steps
from gradsight.trace.events import Backward, Clear, Discarded, Handed, Operation, OptimizerGiven, Step
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.labels import OPTIMIZER, TRANSFORMERS
from gradsight.trace.trace import Trace


@rule(Family.LOOP, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Discarded):
        if event.what in ("backward", "step", "zero_grad"):
            yield Violation(
                event.at,
                f"`{event.what}` is not called, so this line does nothing",
                "add the parentheses",
                fixes=adding_parentheses(code.at(event.at.span)),
                witness=FreeOf(Fault.IDLE),
            )
    if not trace.partial:
        yield from _never_stepped(trace, code)
        yield from _never_backpropagated(trace, code)
    for step in (step for step, why in idle_optimizers(trace) if why is Idle.NO_BACKWARD):
        later = (b for b in trace.of(Backward) if b.at.time > step.at.time)
        yield Violation(
            step.at,
            "no backward gives this optimizer's parameters a gradient before it steps, so it changes nothing",
            "call `backward()` on the loss between `zero_grad()` and `step()`",
            [(backward.at.span, "the backward only runs here") for backward in later][:1],
            claims_absence=True,
            fixes=chain(switching_model(trace, code, step), _adding_backward(trace, code, step)),
            witness=FreeOf(Fault.IDLE),
        )


def _never_backpropagated(trace: Trace, code: Code) -> Iterator[Violation]:
    """A framework's loop computes a loss, but the hook does not return it or has taken over the update."""
    given = trace.of(OptimizerGiven)
    if not given or trace.of(Backward) or any(event.has_graph for event in trace.of(Handed)):
        return
    if any(event.optimizer.escaped for event in given) or not all(s.at.by_framework for s in trace.of(Step)):
        return
    step = next((one for one in trace.of(Step) if one.at.frame.framework == TRANSFORMERS), None)
    if step is not None and not any(grad.present is not False for _, _, grad in step.grads):
        yield Violation(
            step.at._replace(frame=next(frame for frame in step.at.frame.chain() if not frame.framework)),
            "this `training_step` runs no backward, so the trainer's steps change nothing",
            "call `self.accelerator.backward(loss)` there, or override `compute_loss` instead",
            claims_absence=True,
        )
        return
    for event in reversed(trace.of(Operation)):
        # With no call of a trainer in sight, the class may be a base whose subclasses fill in the rest.
        started = (f for f in event.at.frame.chain() if f.call and code.at(f.call).is_a(ast.Call))
        framework = next((frame.framework for frame in started if frame.framework), "")
        if framework and event.node.requires_grad and is_loss_function(event.node.label):
            advice = "run the backward and the step yourself, or leave optimization automatic"
            yield Violation(
                event.at,
                f"neither {framework} nor the program runs a backward on this loss, so nothing is trained",
                "return the loss from the training step" if trace.of(Step) else advice,
                claims_absence=True,
            )
            return


def _never_stepped(trace: Trace, code: Code) -> Iterator[Violation]:
    steps = optimizer_steps(trace)
    clears = {clear.by: clear for clear in reversed(trace.of(Clear)) if clear.by.is_a(OPTIMIZER)}
    held = {given.optimizer: [tensor for tensor, _, _ in given.held] for given in trace.of(OptimizerGiven)}
    for optimizer in (one for one in {**held, **clears} if all(step.optimizer is not one for step in steps)):
        clear, tensors = clears.get(optimizer), held.get(optimizer, [])
        if optimizer.escaped or optimizer.outlives or optimizer.cls.span is not None:
            continue
        if any(tensor in stepped_tensors(trace) or tensor in read_tensors(trace) for tensor in tensors):
            continue
        if clear is None and (steps or "returned" in optimizer.marks):
            continue
        backward = _unapplied(trace, optimizer, tensors, clear.at.time if clear else 0)
        if backward is not None:
            name = f"`{optimizer.name}`" if optimizer.name else "the optimizer"
            yield Violation(
                backward.at,
                f"{name} is never stepped, so these gradients are not applied",
                "call its `step()` after the backward",
                [(optimizer.at.span, "the optimizer is created here" if tensors else "it is used here")],
                claims_absence=True,
                fixes=_adding_step(trace, code, backward, optimizer, clear),
                witness=FreeOf(Fault.IDLE),
            )


def _is_between_epochs(trace: Trace, step: Step) -> bool:
    """An unknown object that is never cleared, and steps outside the loop that clears, is a scheduler."""
    if step.optimizer is None or step.optimizer.is_known or step.by_scaler:
        return False
    loops = {loop.span for loop in step.at.passes()}
    clearing = {found[0].span for clear in trace.of(Clear) if (found := iteration_of(trace, clear))}
    return loops.isdisjoint(clearing) and all(clear.by is not step.optimizer for clear in trace.of(Clear))


def _unapplied(trace: Trace, optimizer: Object, tensors: list[Tensor], after: int) -> Backward | None:
    """A backward in a loop that fills the optimizer's gradients, preferably the first after that time."""
    backwards = [backward for backward in trace.of(Backward) if backward.at.loop and backward.accumulates]
    clears = [clear for clear in trace.of(Clear) if clear.by is optimizer and clear.at.loop]
    # A loop that clears these gradients expects some, so there a possible path is enough.
    paths = (True, None) if clears else (True,)
    filling = [
        one for one in backwards if any(one.reach.get(tensor.node, False) in paths for tensor in tensors)
    ]
    if not filling or not all(map(is_fully_observed, tensors)):
        # Its parameters are not known. It is cleared, and no step or read follows the next backward.
        dropped = (grad for clear in clears for grad in judged_grads(clear) if grad.filled)
        if not any(grad.fresh is not False and grad.read is False for grad in dropped):
            return None
        steps = [step for step in optimizer_steps(trace) if not _is_between_epochs(trace, step)]
        used = {grad.filled.span for step in steps for grad in judged_grads(step) if grad.filled}
        own = [backward for backward in backwards if backward.at.time > after][:1]
        is_read = any(node.owner in read_tensors(trace) for backward in own for node in backward.reach)
        return own[0] if own and own[0].at.span not in used and not is_read else None
    return next((backward for backward in filling if backward.at.time > after), filling[0])


def _stray_step(trace: Trace, code: Code, backward: Backward) -> SyntaxNode | None:
    """The other optimizer in a step that ends this phase, though it has a phase of its own."""
    steps = next_steps(trace, backward)
    for step in steps if len({step.optimizer for step in steps}) == 1 else ():
        elsewhere = (one for one in trace.of(Step) if one.optimizer is step.optimizer)
        call = call_at(code, step.at, "step")
        if call and call.receiver and len({one.at.span for one in elsewhere}) > 1 and step is steps[-1]:
            return next(iter(call.parts("args")), None) if step.by_scaler else call.receiver
    return None


def _adding_step(
    trace: Trace, code: Code, backward: Backward, optimizer: Object, clear: Clear | None
) -> Fixes:
    place = code.at(backward.at.span)
    yield from adding_parentheses(place)
    clearing = call_at(code, clear.at, "zero_grad") if clear else None
    frame = next(own_frames(backward.at))
    name = clearing.receiver.text if clearing and clearing.receiver else None
    if (name := name or spelling_of(trace, optimizer, frame, place)) is None:
        return
    stray = _stray_step(trace, code, backward)
    # If the backward reaches what the other optimizer holds, both may be meant to step here.
    held = {tensor for step in next_steps(trace, backward) for tensor, _, _ in step.grads}
    intent = stray is not None and any(node.owner in held for node in backward.reach)
    if stray:
        yield fix(f"Step `{name}` in place of {stray.quoted}", replace(stray, name), intent=intent)
        if not intent:
            return
    lines = [f"{name}.step()"]
    if scaler := next((call.receiver for call in place.calls("scale")), None):
        lines = [
            f"{scaler.text}.step({name})",
            *[f"{scaler.text}.update()"] * (not place.scope.calls("update")),
        ]
    elif place.scope.calls("scale"):
        return
    # The gradients of the model may be cleared in place of the optimizer's.
    clearing = clearing or next((call for one in place.earlier for call in one.calls("zero_grad")), None)
    phase: list[SyntaxNode] = []
    call = clearing and code.in_scope(backward.at, clearing.scope)  # of a helper, perhaps
    for statement in clearing.later if clearing else ():
        if statement.calls("zero_grad") and phase:
            break
        phase += [statement] * bool(
            statement.calls(*BACKWARDS, *CLIPS) or (call and statement.contains(call))
        )
    if phase:
        yield fix(f"Call `{lines[0]}`", insert_after(phase[-1], *lines), intent=intent)
    elif clearing and (
        _follows(trace, clear, backward) or any(one.calls(*BACKWARDS) for one in statements_before(clearing))
    ):
        yield fix(f"Call `{lines[0]}`", insert_before(clearing, *lines), intent=intent)


def _follows(trace: Trace, clear: Clear | None, backward: Backward) -> bool:
    """Whether the first clearing is written to end a pass, rather than to begin one."""
    first = next(one for one in trace.of(Backward) if one.at.span == backward.at.span)
    loops = [event.at.loop.span for event in (clear, backward) if event and event.at.loop]
    return clear is not None and clear.at.time > first.at.time and len(loops) == 2 and loops[0] == loops[1]


def _backward_call(step: SyntaxNode, event: Step, loss: str) -> str | None:
    """A scaler, Lightning, accelerate and Fabric each want the backward to go through them."""
    if event.by_scaler and step.receiver:
        return f"{step.receiver.text}.scale({loss}).backward()"
    if step.scope.calls("optimizers"):
        return f"self.manual_backward({loss})"
    if not any(name.startswith(("accelerate", "lightning.fabric")) for name in imported_names(step)):
        return f"{loss}.backward()"
    owners = (
        call.receiver for call in step.scope.calls("accumulate", "prepare", "setup", "no_backward_sync")
    )
    return next((f"{owner.text}.backward({loss})" for owner in owners if owner), None)


def _adding_backward(trace: Trace, code: Code, event: Step) -> Fixes:
    yield from adding_parentheses(code.at(event.at.span))
    step = call_at(code, event.at, "step")
    if step is None or any(one.calls(*BACKWARDS) for one in statements_before(step)):
        return
    held = {tensor for tensor, _, _ in event.grads}
    filling = (one for one in trace.of(Backward) if any(node.owner in held for node in one.reach))
    calls = [code.in_scope(one.at, step.scope) for one in filling]  # of helpers, perhaps
    backwards = (
        one for one in step.later if one.calls(*BACKWARDS) or any(one.contains(c) for c in calls if c)
    )
    if later := next((one for one in backwards if one.is_a((ast.Expr, ast.Assign))), None):
        yield fix("Step after `backward`", move(step, after=later))
        return
    plain = [
        one
        for one in statements_before(step)
        if one.is_a(ASSIGNMENTS)
        and not one.calls("item", "argmax", "detach")
        and not any(one.walk(ast.Compare))
    ]
    # A loss is what nothing else is computed from.
    ends = [
        target
        for index, one in enumerate(plain)
        if (target := target_of(one)) and target.is_a(ast.Name) and not one.part("value").is_a(ast.Constant)
        if not any(target.normalised in texts(read(other)) for other in plain[index + 1 :])
    ]
    clip = next((one for one in step.earlier if one.calls(*CLIPS)), step)
    for loss in reversed(ends):
        if call := _backward_call(step, event, loss.text):
            # A step that only some passes take is to apply what all of them have added up.
            yield fix(f"Call `{call}`", insert_before(clip.beside(loss) or clip, call), intent=len(ends) > 1)
