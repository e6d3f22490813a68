"""Questions that several rules ask of the facts."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TypeVar

from gradsight.model.events import Backward, Clear, Event, Facts, FlagWrite, GradRead, GradsUsed, Step
from gradsight.model.graph import Node
from gradsight.model.moments import Frame, Moment, Site
from gradsight.model.tensors import Grad, Tensor, owner_of
from gradsight.model.values import Class, Value

T = TypeVar("T")
E = TypeVar("E", bound=Event)


def derived(compute: Callable[[Facts], T]) -> Callable[[Facts], T]:
    """Computes once for each entry point."""

    @wraps(compute)
    def cached(facts: Facts) -> T:
        if compute not in facts.derived:
            facts.derived[compute] = compute(facts)
        return facts.derived[compute]  # type: ignore[return-value]

    return cached


def by_site(events: Iterable[E]) -> list[list[E]]:
    """Each list holds all the executions of one place."""
    groups: dict[Site, list[E]] = {}
    for event in events:
        groups.setdefault(event.at.site, []).append(event)
    return list(groups.values())


def between(events: list[E], start: int, end: int) -> list[E]:
    """Of events in the order of time, as `Facts.of` gives them: those from `start` up to before `end`."""
    first, last = (bisect_left(events, time, key=lambda event: event.at.time) for time in (start, end))
    return events[first:last]


def entry_frame(frame: Frame) -> Frame:
    frames = list(frame.chain())
    return frames[-2] if len(frames) > 1 else frames[-1]


def depends_on_caller(facts: Facts, at: Moment, even_in_forward: bool = False) -> bool:
    """An unseen caller might switch gradients off, and nothing here shows that they are wanted."""
    if not at.mode.assumed:
        return False
    entry = entry_frame(at.frame)
    if entry.method == "forward" and not even_in_forward:
        return any(
            "training" in guard.site.at(getattr(guard.site.node, "test", guard.site.node)).text
            for guard in at.guards_since(0)
        )
    flagged = [
        write
        for write in facts.of(FlagWrite)
        if write.value
        and write.tensor.created.label != "torch.nn.Parameter"
        and not write.tensor.is_parameter
    ]
    return not any(entry_frame(event.at.frame) is entry for event in (*facts.of(Backward), *flagged))


def may_be_ruled_out(at: Moment, since: int) -> bool:
    """A function called after `since` makes an undecided test on the way, perhaps for this very case."""
    return any(guard.frame.started >= since and guard.frame.name for guard in at.guards_since(since))


@derived
def reached_nodes(facts: Facts) -> set[Node]:
    return {node for backward in facts.of(Backward) for node in backward.reach}


@derived
def reached_tensors(facts: Facts) -> set[Tensor]:
    """Those that some backward may reach."""
    return {tensor for node in reached_nodes(facts) if (tensor := owner_of(node))}


@derived
def read_tensors(facts: Facts) -> set[Tensor]:
    """Those whose `.grad` the program looks at."""
    return {tensor for read in facts.of(GradRead) for tensor in read.tensor.candidates()}


def in_sight(tensor: Tensor) -> bool:
    """Whether all that happens to it is known."""
    return not (tensor.escaped or tensor.outlives)


def is_unseen(tensor: Tensor) -> bool:
    """Whether it is the stand-in for the parameters of models that are not followed."""
    return tensor.summary and not tensor.created.label


@derived
def cleared_by(facts: Facts) -> set[Value]:
    return {clear.by for clear in facts.of(Clear)}


@derived
def stepped_tensors(facts: Facts) -> dict[Tensor, Step]:
    """Those that some step holds while they require grad."""
    return {t: step for step in facts.of(Step) for t, node, _ in step.grads if node.requires_grad}


def next_steps(facts: Facts, backward: Backward) -> list[Step]:
    """The steps that apply what the backward computes: the first after it, and those up to the next."""
    steps = [step for step in facts.of(Step) if step.at.time > backward.at.time]
    later = (other.at.time for other in facts.of(Backward) if steps and other.at.time > steps[0].at.time)
    end = next(later, None)
    return [step for step in steps if end is None or step.at.time < end]


def has_step_between(facts: Facts, first: Event, second: Event) -> bool:
    return any(first.at.time < step.at.time < second.at.time for step in facts.of(Step))


def trained_by(facts: Facts, backward: Backward) -> set[Tensor] | None:
    """The tensors whose gradients the program wants from the backward; None if that is not known."""
    if backward.targets:
        return {target.tensor for target in backward.targets}
    steps = next_steps(facts, backward)
    if not steps or not all(step.complete for step in steps):
        return None
    held = {option for step in steps for tensor, _, _ in step.grads for option in tensor.candidates()}
    return held | read_tensors(facts)


def is_used_only_in(cls: Class, attribute: str, methods: tuple[str, ...]) -> bool:
    """Whether the class's file mentions the attribute in no other place."""
    if cls.site is None:
        return False
    inside = [m.node for m in cls.methods if m.name.rpartition(".")[2] in methods]
    mention = re.compile(rf"\.{re.escape(attribute)}\b")
    lines = [number for number, line in enumerate(cls.site.file.lines, 1) if mention.search(line)]
    return all(any(node.lineno <= line <= (node.end_lineno or line) for node in inside) for line in lines)


def is_used_only_by_forward(parameter: Tensor) -> bool:
    """With no caller in sight, another method could still give the parameter a path to some loss."""
    names = [parameter.name, *(holder.name for holder in parameter.holders())]
    for name, holder in zip(names, parameter.holders(), strict=False):
        if holder.cls.site is not None:
            methods = ("__init__", "forward", "reset_parameters")
            return bool(parameter.is_parameter and name) and is_used_only_in(holder.cls, name or "", methods)
    return False


def judged_grads(event: GradsUsed) -> list[Grad]:
    """Those of the trainable tensors. The unseen parameters speak for all that are not known."""
    return [
        grad
        for tensor, node, grad in event.grads
        if node.requires_grad is not False and (event.complete or not (tensor.summary and tensor.escaped))
    ]
