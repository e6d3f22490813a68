"""Summarises a forward pass in a loop, and reuses that while its arguments and its reads are the same."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any, Final

from gradsight.domain.events import Accumulation, Evaluated, Event, FunctionApplied, Handed, Operation, Store
from gradsight.domain.graph import Node
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Function, Unknown, Value, options_of
from gradsight.interp.context import Activation, Context, Observer
from gradsight.interp.summaries.duplication import Beginning, Duplicator, NotReusable
from gradsight.interp.summaries.operands import Operands, parts_of
from gradsight.interp.summaries.reads import NameReads, Reads
from gradsight.interp.summaries.summary import ObservedValue, Summary
from gradsight.interp.summaries.writes import can_repeat, repeated, writes_since
from gradsight.semantics.host import Arguments, Host, mode_of
from gradsight.semantics.tensors.state import as_tensor
from gradsight.source.file import Located, SourceFile

_MOST_WASTED: Final = 3
_MOST_SUMMARIES: Final = 3  # for like arguments, as when a model is frozen and unfrozen in turn
_NODES_PER_STEP: Final = 16
_REPEATABLE: Final = (Evaluated, Accumulation, Operation, Store, Handed, FunctionApplied)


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


def _repeated_event(duplicator: Duplicator, event: Event) -> Event:
    return type(event)(*(duplicator.of(getattr(event, field.name)) for field in fields(event)))


class _Summariser:
    def __init__(self, cx: Context) -> None:
        self.cx = cx
        self.start = cx.heap.checkpoint()
        self.beginning = Beginning(cx.now(), self.start.snapshot.epoch)
        self.counts = {kind: len(events) for kind, events in cx.log.events.items()}
        self.parameters = len(cx.log.parameters)
        self.names = NameReads()
        self.escaped: set[Node] = set()
        self.observer = _LoggingObserver(cx.observer, self.beginning.epoch) if cx.observer else None

    def run(self, call: Callable[[], Value]) -> Value:
        cx, observer, log = self.cx, self.cx.observer, self.cx.log
        cx.name_reads, cx.observer, log.newly_escaped = self.names, self.observer, self.escaped
        try:
            return call()
        finally:
            cx.name_reads, cx.observer, log.newly_escaped = None, observer, None

    def finish(self, operands: Operands, result: Value) -> Summary:
        cx, beginning = self.cx, self.beginning
        new_events = [
            event for kind, events in cx.log.events.items() for event in events[self.counts.get(kind, 0) :]
        ]
        if cx.log.partial or len(cx.log.parameters) != self.parameters:
            raise NotReusable
        if not all(isinstance(event, _REPEATABLE) for event in new_events):
            raise NotReusable
        parts = [parts_of(cx, operand) for operand in operands.varying]
        same = {part: part for operand in parts for part in operand if part is not None}
        writes = writes_since(cx, self.start, same.keys())
        stored = [(write.cell, write.key) for write in writes if write.before is not None]
        reads = Reads.behind(cx, operands.fixed, self.names, beginning.epoch, stored)
        if not (reads.objects.isdisjoint(same) and operands.are_apart_from(reads.objects)):
            raise NotReusable
        duplicator = Duplicator(beginning, beginning, same, reads.objects)
        pristine = duplicator.of(result)
        events = [_repeated_event(duplicator, event) for event in new_events]
        writes = [repeated(duplicator, write) for write in writes]
        escaped = [
            duplicator.node(node) for node in self.escaped if node.at.time > beginning.at.time or node in same
        ]
        observed = [
            ObservedValue(duplicator.point(seen.at), duplicator.of(seen.value), seen.is_target)
            for seen in (self.observer.seen.values() if self.observer else ())
            if seen.value in same or seen.value in reads.objects
        ]
        duration = cx.clock - beginning.at.time
        return Summary(
            beginning, duration, parts, reads, duplicator.nodes, pristine, events, writes, escaped, observed
        )


def _repeat(cx: Context, summary: Summary, operands: Operands, copies: dict[Any, Any]) -> Value:
    for earlier, operand in zip(summary.operands, operands.varying, strict=True):
        if type(operand) is Unknown and any(type(part) is Tensor for part in earlier):
            as_tensor(cx, operand)
        copies.update(zip(earlier, parts_of(cx, operand), strict=True))
    duplicator = Duplicator(
        summary.beginning, Beginning(cx.now(), cx.heap.epoch), copies, summary.reads.objects
    )
    duplicator.copy_nodes(summary.nodes)
    result = duplicator.of(summary.result)
    for event in summary.events:
        cx.log.add(_repeated_event(duplicator, event))
    for write in summary.writes:
        cx.heap.write(write.cell, write.key, repeated(duplicator, write).value)
    cx.log.mark_escaped(map(duplicator.node, summary.escaped))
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
    operands, mode = Operands.of(cx, arguments.values()), mode_of(cx)
    key = operands.key, tuple(arguments.keywords), mode[:3], mode.assumed, cx.catching
    for summary in summaries.get(key, ()):
        fits = operands.are_apart_from(summary.reads.objects)
        if fits and all(can_repeat(cx, write) for write in summary.writes):
            if (renewed := summary.reads.renewed_nodes(cx)) is not None:
                wasted[place] = 0
                return _repeat(cx, summary, operands, renewed)
    wasted[place] += 1
    if wasted[place] > _MOST_WASTED:
        return call()
    summariser = _Summariser(cx)
    result = summariser.run(call)
    with suppress(NotReusable):
        summaries[key] = [summariser.finish(operands, result), *summaries.get(key, ())][:_MOST_SUMMARIES]
    return result
