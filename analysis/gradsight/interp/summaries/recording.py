"""Watches a call run, and makes its summary."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from gradsight.domain import events
from gradsight.domain.events import Event
from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import TRUTH, Unknown, Value, options_of
from gradsight.interp.context import Context, Observer
from gradsight.interp.summaries.duplication import Beginning, Duplicator, NotReusable
from gradsight.interp.summaries.effects import by_cell, changes_since, duplicated, writes_of
from gradsight.interp.summaries.inputs import Inputs
from gradsight.interp.summaries.summary import ObservedValue, Summary
from gradsight.semantics.escapes import RESULTS
from gradsight.semantics.host import Host
from gradsight.source.file import Located, SourceFile

# The others depend on the state of gradients, or on when older things happened.
_REPEATABLE: Final = (
    events.Accumulation,
    events.CallOverBudget,
    events.DdpForward,
    events.Evaluated,
    events.FlagWrite,
    events.FunctionApplied,
    events.Handed,
    events.ModuleBuilt,
    events.Operation,
    events.Store,
)


class _LoggingObserver:
    """Passes all on to the observer, and notes the values that are older than the call."""

    def __init__(self, observer: Observer, epoch: int) -> None:
        self.observer, self.epoch = observer, epoch
        self.sees_expressions, self.needs_every_pass = observer.sees_expressions, False
        self.seen: dict[tuple[Site, Value, bool], ObservedValue] = {}

    def watches(self, file: SourceFile, part: Located | None = None) -> bool:
        return self.observer.watches(file, part)

    def discard_since(self, time: int) -> None:
        self.observer.discard_since(time)

    def see(self, cx: Host, site: Site, value: Value, is_target: bool) -> None:
        self.observer.see(cx, site, value, is_target)
        for option in options_of(value):
            if (type(option) is Tensor or type(option) is Unknown) and option.epoch < self.epoch:
                at = cx.now()._replace(site=site)
                self.seen[site, option, is_target] = ObservedValue(at, option, is_target)


def tensor_parts(tensor: Tensor) -> tuple[Any, ...]:
    return tensor, tensor.storage, tensor.created


class Recording:
    def __init__(self, cx: Context, given: tuple[Any, ...]) -> None:
        self.cx = cx
        self.inputs = Inputs(cx, given)
        self.unknowns = [one for one in self.inputs.cells if type(one) is Unknown]
        self.plain = [one for one in self.unknowns if one.tensor is None]
        self.start = cx.heap.checkpoint()
        self.beginning = Beginning(cx.now(), self.start.snapshot.epoch)
        self.counts = cx.log.counts()
        self.parameters = len(cx.log.parameters)
        self.escaped: set[Node] = set()
        self.unknown_calls: dict[str, Site] = {}
        self.observer = _LoggingObserver(cx.observer, self.beginning.epoch) if cx.observer else None

    def run(self, call: Callable[[], Value]) -> Value:
        cx, log = self.cx, self.cx.log
        names, observer, escaped, unknown_calls = (
            cx.name_reads,
            cx.observer,
            log.newly_escaped,
            log.unknown_calls,
        )
        cx.name_reads, cx.observer = self.inputs.names, self.observer
        log.newly_escaped, log.unknown_calls = self.escaped, self.unknown_calls
        try:
            return call()
        finally:
            cx.name_reads, cx.observer, log.newly_escaped = names, observer, escaped
            log.unknown_calls = unknown_calls
            note_unknown_calls(cx, self.unknown_calls)
            if names is not None:
                names.add(self.inputs.names)
            if escaped is not None:
                escaped |= self.escaped

    def _events(self) -> list[Event]:
        """Without those of a module that it was the first to import."""
        caller = self.beginning.at.frame
        own = [event for event in self.cx.log.since(self.counts) if caller in event.at.frame.chain()]
        if not all(isinstance(event, _REPEATABLE) for event in own):
            raise NotReusable
        return own

    def _has_learnt_roles(self) -> bool:
        """Whether it has found an unknown argument to be a module or the like, which no journal notes."""
        for value in self.unknowns:
            before = self.inputs.cells[value].state.parts
            if any(
                type(key) is tuple and key not in before and key not in (TRUTH, RESULTS)
                for key in value.slots
            ):
                return True
            if value.module is not before[Unknown][3]:
                return True
        return False

    def _observed(
        self, duplicator: Duplicator, same: dict[Any, Any], changed: set[Cell]
    ) -> list[ObservedValue]:
        """Not what the call changed, as a repetition has no state in between to show."""
        return [
            ObservedValue(duplicator.point(at), same[value], is_target)
            for at, value, is_target in (self.observer.seen.values() if self.observer else ())
            if value in same and changed.isdisjoint((same[value], getattr(value, "tensor", None)))
        ]

    def finish(self, result: Value) -> Summary:
        cx, beginning, inputs = self.cx, self.beginning, self.inputs
        if cx.log.partial or len(cx.log.parameters) != self.parameters or self._has_learnt_roles():
            raise NotReusable
        logged, changes = self._events(), changes_since(cx, self.start)
        inputs.complete(cx, earlier := by_cell(changes), beginning.epoch)
        new_tensors = {one: tensor_parts(one.tensor) for one in self.plain if type(one.tensor) is Tensor}
        same = inputs.stand_ins(earlier) | {part: part for parts in new_tensors.values() for part in parts}
        duplicator = Duplicator(beginning, beginning, same.copy())
        writes = [duplicated(duplicator, write) for write in writes_of(cx, changes, same)]
        escaped = (node for node in self.escaped if node.at.time > beginning.at.time or node in same)
        return Summary(
            beginning,
            cx.clock - beginning.at.time,
            inputs,
            new_tensors,
            duplicator.nodes,
            duplicator.of(result),
            list(map(duplicator.event, logged)),
            writes,
            list(map(duplicator.node, escaped)),
            self._observed(duplicator, same, {write.cell for write in writes}),
            self.unknown_calls,
        )


def note_unknown_calls(cx: Context, calls: dict[str, Site]) -> None:
    for method, source in calls.items():
        cx.log.unknown_calls.setdefault(method, source)
