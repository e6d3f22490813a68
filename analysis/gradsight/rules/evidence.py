"""Questions that several rules ask of the facts."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import TypeVar

from gradsight.source.spans import Span
from gradsight.trace.events import Backward, Clear, Event, FlagWrite, GradRead, Step
from gradsight.trace.graph import Node, Object, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.points import Frame, ProgramPoint
from gradsight.trace.trace import Trace, derived

E = TypeVar("E", bound=Event)


def by_span(events: Iterable[E]) -> list[list[E]]:
    """Each list holds all the executions of one place."""
    groups: dict[Span, list[E]] = {}
    for event in events:
        groups.setdefault(event.at.span, []).append(event)
    return list(groups.values())


def between(events: Sequence[E], start: int, end: int) -> Sequence[E]:
    """Of events in the order of time, as `Facts.of` gives them: those from `start` up to before `end`."""
    first, last = (bisect_left(events, time, key=lambda event: event.at.time) for time in (start, end))
    return events[first:last]


def entry_frame(frame: Frame) -> Frame:
    frames = list(frame.chain())
    return frames[-2] if len(frames) > 1 else frames[-1]


def depends_on_caller(trace: Trace, at: ProgramPoint, even_in_forward: bool = False) -> bool:
    """An unseen caller might switch gradients off, and nothing here shows that they are wanted."""
    if not at.mode.assumed:
        return False
    entry = entry_frame(at.frame)
    if entry.method == "forward" and not even_in_forward:
        return any(condition.tests_training for condition in at.conditions_since(0))
    flagged = [
        write
        for write in trace.of(FlagWrite)
        if write.value
        and write.tensor.created.label != "torch.nn.Parameter"
        and not write.tensor.is_parameter
    ]
    return not any(entry_frame(event.at.frame) is entry for event in (*trace.of(Backward), *flagged))


def may_be_ruled_out(at: ProgramPoint, since: int) -> bool:
    """A function called after `since` makes an undecided test on the way, perhaps for this very case."""
    return any(guard.frame.started >= since and guard.frame.name for guard in at.conditions_since(since))


@derived
def loss_history(trace: Trace) -> list[Node]:
    """All that any loss is computed from, through cuts too."""
    return list(ancestry(root for backward in trace.of(Backward) for root in backward.roots))


@derived
def reached_nodes(trace: Trace) -> set[Node]:
    return {node for backward in trace.of(Backward) for node in backward.reach}


@derived
def used_nodes(trace: Trace) -> set[Node]:
    """Those that a backward may run through, here or in code that is not followed."""
    return reached_nodes(trace).union(
        ancestry(trace.escaped_nodes, lambda _, source, live: live is not False)
    )


@derived
def reached_tensors(trace: Trace) -> set[Tensor]:
    """Those that some backward may reach."""
    return {tensor for node in reached_nodes(trace) if (tensor := node.owner)}


@derived
def read_tensors(trace: Trace) -> set[Tensor]:
    """Those whose `.grad` the program looks at."""
    return possible_tensors(read.tensor for read in trace.of(GradRead))


def possible_tensors(tensors: Iterable[Tensor]) -> set[Tensor]:
    """These, and every tensor that one of them may be. Joins share most of their options."""
    pending = list(tensors)
    found = set(pending)
    for tensor in pending:
        for option in tensor.options:
            if option not in found:
                found.add(option)
                pending.append(option)
    return found


def is_fully_observed(tensor: Tensor) -> bool:
    """Whether all that happens to it is known."""
    return not (tensor.escaped or tensor.outlives)


@derived
def cleared_by(trace: Trace) -> set[Object]:
    return {clear.by for clear in trace.of(Clear)}


@derived
def stepped_tensors(trace: Trace) -> dict[Tensor, Step]:
    """Those that some step holds while they require grad."""
    return {t: step for step in trace.of(Step) for t, node, _ in step.grads if node.requires_grad}


def next_steps(trace: Trace, backward: Backward) -> list[Step]:
    """The steps that apply what the backward computes: the first after it, and those up to the next."""
    steps = [step for step in trace.of(Step) if step.at.time > backward.at.time]
    later = (other.at.time for other in trace.of(Backward) if steps and other.at.time > steps[0].at.time)
    end = next(later, None)
    return [step for step in steps if end is None or step.at.time < end]


def has_step_between(trace: Trace, first: Event, second: Event) -> bool:
    return any(first.at.time < step.at.time < second.at.time for step in trace.of(Step))


def trained_by(trace: Trace, backward: Backward) -> set[Tensor] | None:
    """The tensors whose gradients the program wants from the backward; None if that is not known."""
    if backward.targets:
        return {target.tensor for target in backward.targets}
    steps = next_steps(trace, backward)
    if not steps or not all(step.complete for step in steps):
        return None
    held = {option for step in steps for tensor, _, _ in step.grads for option in tensor.candidates()}
    return held | read_tensors(trace)
