"""Sums up the training in a recorded trace, by the leaves' names, so that two runs can be compared."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from gradsight.results.witness import Fault
from gradsight.trace.events import Backward, Clear, Clip, Event, Step
from gradsight.trace.graph import Node, Object, Tensor
from gradsight.trace.labels import SCALE
from gradsight.trace.measurements import ParameterSummary, RunSummary
from gradsight.trace.trace import Trace

UNNAMED: Final = "a tensor without a name"


class Leaf(NamedTuple):
    """All the tensors that required grad under one name."""

    is_parameter: bool  # an `nn.Parameter`, or held by an optimizer
    is_held: bool  # by an optimizer
    is_expected: bool  # a gradient is due to it, and the rest of its layer has had none either
    reached: list[int]  # the first and the last backward calls, from 1, whose graph held it
    nonzero: bool  # some gradient of it was
    first: float  # the norm of its first `.grad`
    fingerprints: list[tuple[float, ...]]
    is_starved: bool  # a backward through it left its `.grad` unset
    faults: frozenset[Fault]


@dataclass(frozen=True, slots=True)
class Training:
    backwards: int = 0  # begun, `autograd.grad` included
    accumulations: int = 0  # `backward` calls that ended well
    updates: int = 0
    cycles: int = 0  # the most updates that any one leaf has had
    skipped_steps: int = 0  # by a `GradScaler`, for an overflow
    is_scaled: bool = False  # some `backward` started from a scaled loss
    has_idle_scaler: bool = False
    has_accumulated: bool = False  # some update applied the gradients of several backward calls
    losses: tuple[float, ...] = ()
    discarded: int = 0  # backward calls whose gradients were cleared before any update
    clips: int = 0  # that took effect
    idle_clips: int = 0
    leaves: dict[str, Leaf] = field(default_factory=dict)

    def with_fault(self, fault: Fault) -> set[str]:
        return {name for name, leaf in self.leaves.items() if fault in leaf.faults}


def with_names_of(earlier: Training, training: Training) -> Training:
    """An edit can change where a leaf is first met, as `loss.scale` rather than `trainer.loss.scale`."""
    gone = earlier.leaves.keys() - training.leaves.keys()
    # A model that replaces another takes over its name, once the old one is no longer kept.
    new = [name for name in training.leaves if name not in earlier.leaves or not earlier.leaves[name].reached]
    pairs = [
        (old, name) for old in gone for name in new if old.endswith(f".{name}") or name.endswith(f".{old}")
    ]
    counts = Counter(name for pair in pairs for name in pair)
    renamed = {name: old for old, name in pairs if counts[old] == counts[name] == 1}
    return replace(training, leaves={renamed.get(name, name): leaf for name, leaf in training.leaves.items()})


def name_of(tensor: Tensor) -> str:
    """A layer that no variable leads to, such as one that `forward` builds and drops, has no lasting name."""
    roots = list(tensor.holders())[-1:]
    is_passing = any(
        not root.name and (_is_layer(root) or root.at.frame.method == "forward") for root in roots
    )
    return tensor.full_name if tensor.name and not is_passing else UNNAMED


def _is_layer(module: Object) -> bool:
    """One of torch's own. A library's model may be held by a trainer alone."""
    return module.cls.span is None and all(name.startswith("torch.") for name in module.cls.ancestors)


def _filled(backward: Backward) -> set[Tensor]:
    if backward.targets:
        return {target.tensor for target in backward.targets if target.reached}
    return {node.owner for node in backward.reach if node.is_leaf and node.owner}


class _Outcomes:
    """What became of each backward's gradients and of each clip: applied by a step, or lost."""

    def __init__(self, trace: Trace) -> None:
        self.applied: set[Event] = set()
        self.lost: set[Event] = set()
        self.has_accumulated = False
        self._waiting: defaultdict[Tensor, list[Event]] = defaultdict(list)
        events: tuple[Backward | Clip | Clear | Step, ...]
        events = (*trace.of(Backward), *trace.of(Clip), *trace.of(Clear), *trace.of(Step))
        for event in sorted(events, key=lambda event: event.at.time):
            if not isinstance(event, Backward):
                self._use(event)
            elif event.accumulates:
                self._fill(event)

    def _fill(self, backward: Backward) -> None:
        for tensor in _filled(backward):
            waiting = self._waiting[tensor]
            self.lost.update(event for event in waiting if isinstance(event, Clip))
            waiting[:] = [*(event for event in waiting if not isinstance(event, Clip)), backward]

    def _use(self, event: Clip | Clear | Step) -> None:
        for tensor, _, grad in event.grads:
            # A clearing by hand is no event, but the gradient's state has its time.
            is_empty = isinstance(event, Clear) or grad.fresh is False
            cleared = event.at.time if is_empty else grad.cleared.time if grad.cleared and grad.fresh else 0
            waiting = self._waiting.pop(tensor, [])
            kept = [earlier for earlier in waiting if earlier.at.time > cleared]
            self.lost.update(earlier for earlier in waiting if earlier.at.time <= cleared)
            if isinstance(event, Step):
                self.applied.update(kept)
                self.has_accumulated |= sum(isinstance(earlier, Backward) for earlier in kept) > 1
            else:
                self._waiting[tensor] = [*kept, event] if kept and not grad.scaled else kept
        if isinstance(event, Clip) and not any(event in self._waiting[t] for t, _, _ in event.grads):
            self.lost.add(event)

    def count(self, kind: type[Event], is_applied: bool) -> int:
        events = self.applied if is_applied else self.lost - self.applied
        return sum(isinstance(event, kind) for event in events)


def _outdated(trace: Trace) -> Iterator[Tensor]:
    """The leaves that one operation takes for two backward calls, between which they are updated."""
    first_uses: dict[Node, int] = {}
    updates: defaultdict[Tensor, list[int]] = defaultdict(list)
    for step in trace.of(Step):
        for tensor in (tensor for tensor, _, grad in step.grads if grad.present is not False):
            updates[tensor].append(step.at.time)
    for backward in (event for event in trace.of(Backward) if event.accumulates):
        for node in backward.reach:
            since = first_uses.setdefault(node, backward.at.time)
            if since < backward.at.time and not (node.owner and node.owner.viewed):
                owners = (source.owner for source, live in node.edges() if live and source.is_leaf)
                yield from (
                    t for t in owners if t and any(since < time < backward.at.time for time in updates[t])
                )


def _faults(trace: Trace) -> defaultdict[Tensor, set[Fault]]:
    faults: defaultdict[Tensor, set[Fault]] = defaultdict(set)
    for step in trace.of(Step):
        for tensor, _, grad in step.grads:
            # An update by hand may take several writes.
            if grad.applied if step.optimizer else grad.doubled:
                faults[tensor].add(Fault.REUSED)
            if grad.scaled:
                faults[tensor].add(Fault.SCALED)
    for tensor in _outdated(trace):
        faults[tensor].add(Fault.OUTDATED)
    for summary in trace.of(ParameterSummary):
        if summary.not_finite:
            faults[summary.tensor].add(Fault.NOT_FINITE)
        if is_stuck(trace, summary):
            faults[summary.tensor].add(Fault.IDLE)
    return faults


def is_stuck(trace: Trace, summary: ParameterSummary) -> bool:
    """Whether it has had a gradient and no update, although the program updates or is meant to."""
    if not summary.nonzero or summary.updates or summary.tensor.escaped:
        return False
    (run,) = trace.of(RunSummary)
    if not run.updates:
        return _has_optimizer(trace)
    return bool(summary.reached) and summary.reached[0] <= run.backwards_updated


def _has_optimizer(trace: Trace) -> bool:
    return any(summary.tensor.optimizers for summary in trace.of(ParameterSummary))


def _expected(trace: Trace) -> set[Tensor]:
    """A layer is judged as a whole, since a gradient of a gradient may rightly miss its bias."""
    summaries, has_optimizer = trace.of(ParameterSummary), _has_optimizer(trace)
    reached = {summary.tensor.holder for summary in summaries if summary.reached} - {None}
    expected = set()
    for tensor, use in ((one.tensor, one.last_use) for one in summaries if one.tensor.holder not in reached):
        has_run = tensor.holder is not None and "called" in tensor.holder.marks
        if tensor.optimizers:
            is_due = has_run or not tensor.is_parameter
        else:
            is_due = has_run and not has_optimizer and use is not None and bool(use.at.mode.records)
        if is_due and tensor.node.requires_grad:
            expected.add(tensor)
    return expected


def _leaves(trace: Trace) -> dict[str, Leaf]:
    named: defaultdict[str, list[ParameterSummary]] = defaultdict(list)
    for summary in trace.of(ParameterSummary):
        tensor, is_starved = summary.tensor, summary.reached and not summary.gradients
        is_trainable = summary.reached or summary.was_trainable or tensor.node.requires_grad
        if is_trainable and (
            name_of(tensor) != UNNAMED or is_starved or (summary.nonzero and tensor.is_parameter)
        ):
            named[name_of(tensor)].append(summary)
    faults, expected = _faults(trace), _expected(trace)

    def leaf(name: str, summaries: list[ParameterSummary]) -> Leaf:
        tensors = [summary.tensor for summary in summaries if name != UNNAMED]
        nonzero = any(summary.nonzero for summary in summaries)
        is_idle = not nonzero and any(tensor.node.requires_grad for tensor in tensors)
        is_starved = any(
            one.reached and not one.gradients and one.tensor.node.requires_grad for one in summaries
        )
        return Leaf(
            is_parameter=any(tensor.optimizers or tensor.is_parameter for tensor in tensors),
            is_held=any(tensor.optimizers for tensor in tensors),
            is_expected=not expected.isdisjoint(tensors),
            reached=sorted({number for one in summaries for number in one.reached}) if tensors else [],
            nonzero=nonzero,
            first=summaries[0].first if tensors else 0.0,
            fingerprints=[numbers for one in summaries for numbers in one.fingerprints] if tensors else [],
            is_starved=is_starved and not nonzero,
            faults=frozenset({Fault.IDLE} if is_idle else ()).union(*(faults[tensor] for tensor in tensors)),
        )

    return {name: leaf(name, summaries) for name, summaries in named.items()}


def training_in(trace: Trace) -> Training:
    (run,) = trace.of(RunSummary)
    outcomes = _Outcomes(trace)
    return Training(
        backwards=run.attempts,
        accumulations=run.accumulations,
        updates=run.updates,
        cycles=max((summary.updates for summary in trace.of(ParameterSummary)), default=0),
        skipped_steps=run.skipped_steps,
        is_scaled=any(node.label == SCALE for backward in trace.of(Backward) for node in backward.reach),
        has_idle_scaler=run.has_idle_scaler,
        has_accumulated=outcomes.has_accumulated,
        losses=run.losses,
        discarded=outcomes.count(Backward, is_applied=False),
        clips=outcomes.count(Clip, is_applied=True),
        idle_clips=outcomes.count(Clip, is_applied=False),
        leaves=_leaves(trace),
    )
