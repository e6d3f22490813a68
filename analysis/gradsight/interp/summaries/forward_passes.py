"""Summarises a forward pass in a loop, and reuses that while its arguments and its reads are the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Final

from gradsight.domain.events import Accumulation, Evaluated, Event, Operation
from gradsight.domain.heap import ABSENT, Snapshot
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import TRUTH, Function, Kind, Union, Unknown, Value, options_of
from gradsight.interp.context import Activation, Context, Observer
from gradsight.interp.summaries.duplication import Beginning, Duplicator, NotReusable
from gradsight.interp.summaries.reads import NameReads, Reads
from gradsight.interp.summaries.summary import ObservedValue, Summary
from gradsight.semantics.host import Arguments, Host, mode_of
from gradsight.semantics.tensors.state import as_tensor, node_of
from gradsight.source.file import Located, SourceFile

_MOST_WASTED: Final = 3
_NODES_PER_STEP: Final = 16
_REPEATABLE: Final = (Evaluated, Accumulation, Operation)


def is_worth_summarising(cx: Context, function: Function, arguments: Arguments) -> bool:
    """A loop inside a `forward` runs other modules in each pass, so only a loop around it counts."""
    if cx.loop is None or not function.name.endswith(".forward") or arguments.open:
        return False
    if cx.name_reads is not None or (cx.observer is not None and cx.observer.needs_every_pass):
        return False
    loop = cx.loop
    while loop.parent is not None:
        loop = loop.parent
    return cx.program.policy.is_program and all(frame.method != "forward" for frame in loop.frame.chain())


def _is_operand(value: Value) -> bool:
    """Whether another value in the same state would do as well."""
    if type(value) is Unknown:
        return value.kind in (Kind.ANY, Kind.BATCH) and not value.slots and value.inside is None
    return type(value) is Tensor and value.is_parameter is not True


def _parts_of(cx: Host, operand: Value) -> list[Any]:
    if isinstance(operand, Tensor):
        return [operand, operand.storage, node_of(cx, operand)]
    assert isinstance(operand, Unknown)
    return [operand, operand.node, *(_parts_of(cx, as_tensor(cx, operand)) if operand.tensor else ())]


def _state_key(cx: Host, value: Value) -> object:
    if not _is_operand(value):
        return type(value), value
    if type(value) is Unknown:
        node, tensor = value.node, value.tensor
        flags = node and (node.requires_grad, node.is_leaf)
        return value.kind, value.from_caller, flags, isinstance(tensor, Tensor) and _state_key(cx, tensor)
    assert isinstance(value, Tensor)
    node, view = node_of(cx, value), value.view
    seen_through = view and (view.certain, view.kind, view.base.node.requires_grad, view.base.node.is_leaf)
    notes = tuple(item for item in value.slots.items() if type(item[0]) is tuple)
    flags = node.requires_grad, node.is_leaf
    return flags, node.grad_fn, value.meta, value.is_parameter, value.inference, seen_through, notes


def _cache_key(cx: Context, arguments: Arguments, operands: list[list[Any]]) -> object:
    """All that the call is given, with which of its arguments are one and the same."""
    parts = [part for operand in operands for part in operand]
    return (
        tuple([_state_key(cx, value) for value in arguments.values()]),
        tuple(arguments.keywords),
        tuple(map(parts.index, parts)),
        mode_of(cx)._replace(since=0),
        cx.catching,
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
                self.seen[site, option, is_target] = ObservedValue(
                    cx.now()._replace(site=site), option, is_target
                )


def _changed_nothing(cx: Context, start: Snapshot) -> bool:
    """What a test has taught about an unknown value may be left out: that only loses knowledge."""
    for (cell, key), old in cx.heap.changes(start).items():
        new = cell.slots.get(key)
        if type(old) is Union and type(new) is Union and set(old.options) == set(new.options):
            cx.heap.write(cell, key, old)  # a test narrowed it in each arm, and the join gave it back
        elif not (key is TRUTH and (old is ABSENT or old is None)):
            return False
    return True


def _repeated_event(duplicator: Duplicator, event: Event) -> Event:
    if not isinstance(event, _REPEATABLE):
        raise NotReusable
    return type(event)(*(duplicator.of(getattr(event, field.name)) for field in fields(event)))


class _Summariser:
    def __init__(self, cx: Context, arguments: Arguments) -> None:
        self.cx, self.given = cx, arguments.values()
        self.start = cx.heap.snapshot()
        self.beginning = Beginning(cx.now(), self.start.epoch)
        self.counts = {kind: len(events) for kind, events in cx.log.events.items()}
        self.totals = self._totals()
        self.names: NameReads = {}
        self.observer = _LoggingObserver(cx.observer, self.start.epoch) if cx.observer else None

    def _totals(self) -> tuple[int, int]:
        return len(self.cx.log.parameters), self.cx.log.escapes

    def run(self, call: Callable[[], Value]) -> Value:
        cx, observer = self.cx, self.cx.observer
        cx.name_reads, cx.observer = self.names, self.observer
        try:
            return call()
        finally:
            cx.name_reads, cx.observer = None, observer

    def finish(self, operands: list[Value], result: Value) -> Summary:
        cx, beginning = self.cx, self.beginning
        if cx.log.partial or self._totals() != self.totals or not _changed_nothing(cx, self.start):
            raise NotReusable
        older = {at: value for at, value in self.names.items() if at[0].born < self.start.epoch}
        reads = Reads.behind(cx, [value for value in self.given if value not in operands], older)
        parts = [_parts_of(cx, operand) for operand in operands]
        same = {part: part for operand in parts for part in operand if part is not None}
        if not reads.objects.isdisjoint(same):
            raise NotReusable
        duplicator = Duplicator(beginning, beginning, same, reads.objects)
        pristine = duplicator.of(result)
        events = [
            _repeated_event(duplicator, event)
            for kind, events in cx.log.events.items()
            for event in events[self.counts.get(kind, 0) :]
        ]
        observed = [
            ObservedValue(duplicator.point(seen.at), duplicator.of(seen.value), seen.is_target)
            for seen in (self.observer.seen.values() if self.observer else ())
            if seen.value in same or seen.value in reads.objects
        ]
        duration = cx.clock - beginning.at.time
        return Summary(beginning, duration, parts, reads, duplicator.nodes, pristine, events, observed)


def _repeat(cx: Context, summary: Summary, operands: list[Value]) -> Value:
    copies: dict[Any, Any] = {}
    for earlier, operand in zip(summary.operands, operands, strict=True):
        if type(operand) is Unknown and any(type(part) is Tensor for part in earlier):
            as_tensor(cx, operand)
        copies.update(zip(earlier, _parts_of(cx, operand), strict=True))
    duplicator = Duplicator(
        summary.beginning, Beginning(cx.now(), cx.heap.epoch), copies, summary.reads.objects
    )
    duplicator.copy_nodes(summary.nodes)
    result = duplicator.of(summary.result)
    for event in summary.events:
        cx.log.add(_repeated_event(duplicator, event))
    cx.clock += summary.duration
    cx.charge(len(summary.nodes) // _NODES_PER_STEP)
    if cx.observer is not None:
        outer = cx.activation
        for at, value, is_target in summary.observed:
            cx.activation = Activation(outer.scope, duplicator.point(at).frame)
            cx.observer.see(cx, at.site, duplicator.of(value), is_target)
        cx.activation = outer
    return result


def run_or_repeat(cx: Context, function: Function, arguments: Arguments, call: Callable[[], Value]) -> Value:
    summaries = cx.program.summaries.setdefault((function, arguments.get(0)), {})
    place = function, arguments.get(0), cx.site, *(frame.call for frame in cx.activation.frame.chain())
    wasted = cx.program.wasted_summaries
    if not summaries and wasted[place] >= _MOST_WASTED:
        return call()
    operands = list(filter(_is_operand, arguments.values()))
    parts = [_parts_of(cx, operand) for operand in operands]
    key = _cache_key(cx, arguments, parts)
    summary = summaries.get(key)
    if summary and summary.reads.objects.isdisjoint(operands) and summary.reads.are_unchanged(cx):
        wasted[place] = 0
        return _repeat(cx, summary, operands)
    wasted[place] += 1
    if wasted[place] > _MOST_WASTED:
        return call()
    summariser = _Summariser(cx, arguments)
    result = summariser.run(call)
    try:
        summaries[key] = summariser.finish(operands, result)
    except NotReusable:
        wasted[place] = _MOST_WASTED
    return result
