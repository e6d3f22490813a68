"""Decides which calls to summarise, and repeats a call from its summary."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from gradsight.domain.values import Function, Value
from gradsight.interp.context import Activation, Context
from gradsight.interp.summaries.duplication import Beginning, Duplicator, NotReusable
from gradsight.interp.summaries.effects import can_repeat, duplicated, make_all
from gradsight.interp.summaries.recording import Recording, note_unknown_calls, tensor_parts
from gradsight.interp.summaries.summary import CallHistory, Summary
from gradsight.semantics.host import DEFAULT_DEVICE, DEFAULT_DTYPE, Arguments, mode_of
from gradsight.semantics.tensors.state import as_tensor

_LEAST_STEPS: Final = 24  # a shorter call is as quick to follow as to compare
_MOST_MISSES: Final = 4
_MOST_SUMMARIES: Final = 4  # in like circumstances, as when a model is frozen and unfrozen in turn
_NODES_PER_STEP: Final = 16


def _is_worth_summarising(cx: Context, history: CallHistory) -> bool:
    """Before its cost is known, only a whole model's pass is, and only if a loop will call it again."""
    if history.steps is not None:
        return history.steps >= _LEAST_STEPS and history.misses < _MOST_MISSES
    return cx.loop is not None and all(frame.method != "forward" for frame in cx.activation.frame.chain())


def _repeat(cx: Context, summary: Summary, copies: dict[Any, Any]) -> Value:
    for argument, parts in summary.new_tensors.items():
        copies.update(zip(parts, tensor_parts(as_tensor(cx, copies[argument])), strict=True))
    duplicator = Duplicator(summary.beginning, Beginning(cx.now(), cx.heap.epoch), copies)
    duplicator.copy_nodes(summary.nodes)
    result = duplicator.of(summary.result)
    for event in summary.events:
        cx.log.add(duplicator.event(event))
    cx.clock += summary.duration
    make_all(cx, [duplicated(duplicator, write) for write in summary.writes])
    cx.log.mark_escaped(map(duplicator.node, summary.escaped))
    note_unknown_calls(cx, summary.unknown_calls)
    if cx.name_reads is not None:
        cx.name_reads.add(summary.inputs.names)
    cx.charge(len(summary.nodes) // _NODES_PER_STEP)
    if cx.observer is not None:
        outer = cx.activation
        for at, value, is_target in summary.observed:
            cx.activation = Activation(outer.scope, duplicator.point(at).frame)
            cx.observer.see(cx, at.site, copies[value], is_target)
        cx.activation = outer
    return result


def _circumstances(cx: Context, arguments: Arguments) -> object:
    mode, world = mode_of(cx), cx.world.slots
    blocks = cx.catching, cx.handlers, cx.loop is None, cx.path_condition is None
    defaults = world[DEFAULT_DTYPE], world[DEFAULT_DEVICE]
    return len(arguments.positional), tuple(arguments.keywords), mode[:3], mode.assumed, blocks, defaults


def _may_repeat(cx: Context, function: Function, arguments: Arguments) -> bool:
    """Other functions are so rarely called twice in one state that the comparisons would cost more."""
    if cx.observer is not None and cx.observer.needs_every_pass:
        return False
    return (
        function.name.endswith((".forward", ".__getitem__"))
        and cx.program.policy.is_program
        and not arguments.open
    )


def run_or_repeat(cx: Context, function: Function, arguments: Arguments, call: Callable[[], Value]) -> Value:
    if not _may_repeat(cx, function, arguments):
        return call()
    history = cx.program.calls.get(function) or cx.program.calls.setdefault(function, CallHistory())
    given, key = (*arguments.values(), cx.cuda), _circumstances(cx, arguments)
    summaries = history.summaries.get(key, [])
    for summary in summaries:
        copies = summary.inputs.counterparts(cx, given)
        if copies is not None and all(can_repeat(write, copies) for write in summary.writes):
            history.misses = 0
            summaries.sort(key=lambda other: other is not summary)
            return _repeat(cx, summary, copies)
    spent, recording = cx.budget.spent, Recording(cx, given) if _is_worth_summarising(cx, history) else None
    history.misses += recording is not None
    result = recording.run(call) if recording else call()
    history.steps = max(history.steps or 0, cx.budget.spent - spent)
    if recording and history.steps >= _LEAST_STEPS:
        with suppress(NotReusable):
            history.summaries[key] = [recording.finish(result), *summaries][:_MOST_SUMMARIES]
    return result


def forget_summaries(cx: Context, since: int) -> None:
    """Those made in a call that is abandoned, since what its observer saw has gone."""
    for history in cx.program.calls.values():
        for summaries in history.summaries.values():
            summaries[:] = [summary for summary in summaries if summary.beginning.at.time < since]
