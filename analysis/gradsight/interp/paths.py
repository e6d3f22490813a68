"""Forks and joins of control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gradsight.domain.heap import Snapshot
from gradsight.domain.joins import Joiner
from gradsight.domain.points import PathCondition
from gradsight.domain.values import Union, Value
from gradsight.interp.context import Context, Exit
from gradsight.semantics.host import PathEnded


def enter_condition(cx: Context) -> None:
    cx.clock += 1
    cx.path_condition = tuple.__new__(
        PathCondition, (cx.site, cx.activation.frame, cx.clock, cx.path_condition)
    )


def gather(cx: Context, exits: list[Exit], present: Value | None) -> Value | None:
    """Joins the waiting paths with the present one, if it is alive. None when no path is."""
    result = present
    for state, value in reversed(exits):
        if result is None:
            cx.heap.restore(state)
            result = value
        else:
            joiner = Joiner(cx)
            joiner.states(state)
            result = joiner.values(value, result)
    exits.clear()
    return result


def settle(cx: Context, start: Snapshot, pending: int) -> None:
    """After a fork has joined, unless a path still waits: here, or in a block that a `yield` runs."""
    if cx.activation.pending == pending and cx.activation.on_yield is None:
        cx.heap.compact(start)


def alternatives(
    cx: Context, paths: Sequence[Callable[[], Value]], condition: Value | None = None, arms: range = range(0)
) -> Value:
    """`arms` are those of an earlier branch on the same condition."""
    if len(paths) == 1:
        return paths[0]()
    heap, site, path_condition = cx.heap, cx.site, cx.path_condition
    start, began = heap.snapshot(), cx.clock
    finished: list[Exit] = []
    for path in paths:
        heap.restore(start)
        cx.site, cx.path_condition = site, path_condition
        enter_condition(cx)
        try:
            value = path()
        except PathEnded:
            continue
        finished.append(Exit(heap.snapshot(), value))
    cx.site, cx.path_condition = site, path_condition
    if condition is not None and len(finished) == len(paths) == 2:
        joiner = Joiner(cx, condition, arms or range(began + 1, cx.clock + 1))
        joiner.states(finished[0].state)
        result: Value | None = joiner.values(finished[0].value, finished[1].value)
    else:
        result = gather(cx, finished, None)
    if result is None:
        raise PathEnded
    settle(cx, start, cx.activation.pending)
    return result


def for_each_option(cx: Context, value: Union, action: Callable[[Value], Value]) -> Value:
    if (choice := value.choice) and Union not in (type(choice.when_true), type(choice.when_false)):
        paths = [partial(action, choice.when_true), partial(action, choice.when_false)]
        return alternatives(cx, paths, choice.condition, choice.arms)
    return alternatives(cx, [partial(action, option) for option in value.options])


def with_cleanup(cx: Context, body: Callable[[], bool], cleanup: Callable[[], bool]) -> bool:
    """Runs the cleanup on every way out of the body, as `finally` and `with` do."""
    activation, heap = cx.activation, cx.heap
    lists = (activation.returns, activation.breaks, activation.continues)
    counts = [len(exits) for exits in lists]
    alive = body()
    leaving = [
        (exits, exits[count:]) for exits, count in zip(lists, counts, strict=True) if len(exits) > count
    ]
    if leaving:
        end = heap.snapshot()
        for exits, taken in leaving:
            del exits[-len(taken) :]
            value = gather(cx, taken, None)
            if cleanup() and value is not None:
                exits.append(Exit(heap.snapshot(), value))
        heap.restore(end)
    # A path that raises is cleaned up too, since a handler further out starts from it.
    return (cleanup() and alive) if alive or not leaving else False
