"""The order of backward, clip, step and clear in a training loop."""

from __future__ import annotations

import ast
from bisect import bisect_left

from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import value_behind
from gradsight.rules.syntax import Code
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Clear, Event, Grad, GradsUsed, Step
from gradsight.trace.graph import Object
from gradsight.trace.points import LoopPass, PathCondition
from gradsight.trace.trace import Trace, derived


@derived
def _by_pass(trace: Trace) -> dict[int, list[Event]]:
    backwards = (event for event in trace.of(Backward) if event.accumulates)
    passes: dict[int, list[Event]] = {}
    for event in sorted((*backwards, *trace.of(Step), *trace.of(Clear)), key=lambda event: event.at.time):
        for loop in event.at.passes():
            passes.setdefault(loop.started, []).append(event)
    return passes


def iteration_of(trace: Trace, event: Event) -> tuple[LoopPass, list[Event]] | None:
    """The pass of the innermost loop around the event that runs a backward, with its events in order."""
    for loop in event.at.passes():
        events = _by_pass(trace).get(loop.started, [])
        if any(isinstance(other, Backward) for other in events):
            return loop, events
    return None


@derived
def optimizer_steps(trace: Trace) -> list[Step]:
    """Without those of schedulers: of unknown objects that only step, the first after a backward counts."""
    steps, backwards = trace.of(Step), trace.of(Backward)
    optimizers: set[Object | None] = {clear.by for clear in trace.of(Clear)}
    optimizers |= {s.optimizer for s in steps if s.by_scaler or s.optimizer is None or s.optimizer.is_known}
    first: dict[Span, Object | None] = {}
    for step in sorted(steps, key=lambda step: step.optimizer not in optimizers):
        if index := bisect_left(backwards, step.at.time, key=lambda event: event.at.time):
            first.setdefault(backwards[index - 1].at.span, step.optimizer)
    optimizers.update(first.values())
    return [step for step in steps if step.optimizer in optimizers]


def judged_grads(event: GradsUsed) -> list[Grad]:
    """Those of the trainable tensors, but not of any that an optimizer's unlisted parameters stand for."""
    has_unlisted = any(tensor.is_unlisted for tensor, _, _ in event.grads)
    return [
        grad
        for tensor, node, grad in event.grads
        if node.requires_grad is not False and not (has_unlisted and tensor.escaped)
    ]


def is_periodic(code: Code, condition: PathCondition) -> bool:
    return _is_periodic(code.file(condition.span), condition.span)


@cached_on_file
def _is_periodic(file: SourceFile, span: Span) -> bool:
    test = SyntaxNode.at(file, span)
    return test is not None and test.statement.is_a(ast.If) and takes_remainder(test)


def takes_remainder(test: SyntaxNode) -> bool:
    """Directly, or through a variable."""
    return any(True for part in (test, *map(value_behind, test.walk(ast.Name))) for _ in part.walk(ast.Mod))
