"""Finds the training steps of a run, and for each whether its parameters could be judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gradsight.rules.reporting import Cause
from gradsight.rules.syntax import Code
from gradsight.rules.unknown_sources import handed_message, node_cause, source_message
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Clear, Handed, NotFollowed, OptimizerGiven, Step
from gradsight.trace.graph import Node, Origin, Tensor
from gradsight.trace.labels import MODELLED
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace, derived


class TrainingStep(NamedTuple):
    at: ProgramPoint
    lost: Cause | None  # where the analysis lost sight of it; None if it was followed


def _updates(trace: Trace) -> Iterator[tuple[ProgramPoint, Step]]:
    """The steps that update parameters, each with its place. That of an update by hand is its backward's.

    A `step()` on an unknown object may be a scheduler's or an environment's. It counts if the object is also
    cleared or scaled, and where there is no such object, if it is the first after a backward.
    """
    optimizers = {event.by for event in trace.of(Clear)} | {e.optimizer for e in trace.of(OptimizerGiven)}
    optimizers |= {step.optimizer for step in trace.of(Step) if step.optimizer and step.by_scaler}
    has_optimizer = any(step.optimizer in optimizers for step in trace.of(Step))
    follows_backward = False
    for event in sorted((*trace.of(Backward), *trace.of(Step)), key=lambda event: event.at.time):
        if isinstance(event, Step):
            if event.optimizer is None:
                yield from ((grad.filled, event) for _, _, grad in event.grads if grad.filled)
            elif event.optimizer in optimizers or (follows_backward and not has_optimizer):
                yield event.at, event
        follows_backward = isinstance(event, Backward)


def _handed(trace: Trace, code: Code, tensor: Tensor) -> Cause | None:
    owners = {*tensor.holders(), *tensor.optimizers}
    event = next((event for event in trace.of(Handed) if not owners.isdisjoint(event.objects)), None)
    return (event.at.span, handed_message(code, event.at.span)) if event else None


def _unknown_parameter(trace: Trace, code: Code, tensor: Tensor, node: Node) -> Cause | None:
    """Why a tensor that an optimizer holds cannot be judged, if it cannot."""
    if node.requires_grad is False:
        return None
    is_modelled = any(MODELLED in holder.marks for holder in tensor.holders()) and not tensor.escaped
    is_flag_followed = node.requires_grad or node.origin in (Origin.FLAG, Origin.JOIN)
    if tensor.is_group and tensor.holder is not None and not (is_modelled and is_flag_followed):
        source = tensor.holder.source or tensor.holder.at.span
        return source, source_message(code, source)
    if tensor.escaped and node.source is None and (handed := _handed(trace, code, tensor)):
        return handed
    return node_cause(code, node) if node.origin is Origin.UNKNOWN and node.label else None


def _unknown_nodes(backward: Backward) -> list[Node]:
    return [node for node in backward.reach if node.origin is Origin.UNKNOWN and node.inputs]


def _in_doubt(backward: Backward) -> set[Tensor | None]:
    """The tensors that it may not reach, as code that is not followed lies on the way."""
    behind = ancestry(_unknown_nodes(backward), lambda _, source, live: source in backward.reach)
    return {node.owner for node in behind} - {node.owner for node, sure in backward.reach.items() if sure}


@derived
def _doubts(trace: Trace) -> Callable[[Backward], set[Tensor | None]]:
    """An update by hand has a step for each parameter, and all ask about the same backward."""
    return cache(_in_doubt)


def _unknown_on_the_way(trace: Trace, backward: Backward, held: Sequence[Tensor]) -> Node | None:
    """Code that is not followed between the loss and a parameter that the backward may not reach."""
    if not (doubtful := _doubts(trace)(backward).intersection(held)):
        return None
    computed = descendants((node for node in backward.reach if node.owner in doubtful), backward.reach)
    return next(node for node in _unknown_nodes(backward) if node in computed)


@derived
def _backwards_by_time(trace: Trace) -> dict[int, Backward]:
    return {backward.at.time: backward for backward in trace.of(Backward)}


def _unknown_gradient(trace: Trace, code: Code, step: Step) -> Cause | None:
    """Why it is not known which of the step's parameters have a gradient, if it is not."""
    trained = [(tensor, grad) for tensor, node, grad in step.grads if node.requires_grad is not False]
    times = {grad.filled.time for _, grad in trained if grad.filled}
    for backward in filter(None, map(_backwards_by_time(trace).get, sorted(times))):
        if node := _unknown_on_the_way(trace, backward, [tensor for tensor, _ in trained]):
            return node_cause(code, node)
    if times or all(grad.present is not None for _, grad in trained):
        return None
    earlier = [
        event.at.span for event in trace.of(Handed) if event.has_graph and event.at.time < step.at.time
    ]
    if earlier:
        return earlier[-1], handed_message(code, earlier[-1])
    return step.at.span, "no backward is known to come before it"


def _lost_at(trace: Trace, code: Code, step: Step) -> Cause | None:
    causes = (_unknown_parameter(trace, code, tensor, node) for tensor, node, _ in step.grads)
    if cause := next(filter(None, causes), None):
        return cause
    if (optimizer := step.optimizer) is not None and not step.complete:
        if optimizer.source is not None:
            return optimizer.source, source_message(code, optimizer.source)
        return optimizer.at.span, "not all of this optimizer's parameters are known"
    if trace.partial:
        stop = next(iter(trace.of(NotFollowed)), step)
        return stop.at.span, "the analysis runs out of steps"
    return _unknown_gradient(trace, code, step)


def _trained_elsewhere(trace: Trace, code: Code) -> Iterator[TrainingStep]:
    """Where a program that takes no step itself last hands each optimizer to code that is not followed."""
    optimizers = {event.optimizer for event in trace.of(OptimizerGiven) if not event.at.mode.assumed}
    last = {held: event.at for event in trace.of(Handed) for held in event.objects if held in optimizers}
    for at in last.values():
        yield TrainingStep(at, (at.span, handed_message(code, at.span, "the optimizer")))


@derived
def training_steps(trace: Trace, code: Code) -> list[TrainingStep]:
    """One for each place. It counts as followed only if it is every time that it runs."""
    steps: dict[Span, TrainingStep] = {}
    for at, step in _updates(trace):
        if at.span not in steps or steps[at.span].lost is None:
            steps[at.span] = TrainingStep(at, _lost_at(trace, code, step))
    return list((steps or {step.at.span: step for step in _trained_elsewhere(trace, code)}).values())
