"""Tells a loop that only moves data about from one that builds a graph, and ends the first kind early."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Final

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Snapshot
from gradsight.domain.joins import Joiner, kind_of
from gradsight.domain.points import Mode
from gradsight.domain.tensors import UNKNOWN_GRAD, Tensor, owner_of
from gradsight.domain.values import (
    ITEMS,
    Const,
    Dict,
    Instance,
    Items,
    Kind,
    List,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.interp.context import Context
from gradsight.interp.widening import Change, widen
from gradsight.semantics.host import counter, scalar
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.tensors.state import provenance
from gradsight.trace.gradients import GradState

_MOST_PARTS: Final = 2000  # more are not looked at, and count as holding a graph


def hold_no_graph(cx: Context, held: Iterable[object]) -> bool:
    """Whether no module is among them, and nothing that may depend on a tensor that requires grad."""
    pending: list[Any] = list(held)
    seen = set()
    for value in pending:
        kind = type(value)
        if kind is Const or id(value) in seen:
            continue
        seen.add(id(value))
        if len(seen) > _MOST_PARTS:
            return False
        if kind is Tensor or kind is Unknown:
            pending.append(provenance(cx, value))
        elif kind is Node and value.requires_grad is not False:
            owner = owner_of(value)
            if value.requires_grad or (owner is not None and (owner.is_parameter or owner.is_group)):
                return False
            pending += [source for source, live in value.edges() if live is not False]
        elif kind is GradState and value.flags != UNKNOWN_GRAD.flags:
            return False
        elif kind is Items:
            pending += value.values
        elif kind is List or kind is Tuple:
            pending += value.items.values
        elif kind is Union:
            pending += value.options
        elif kind is PossiblyUnbound:
            pending.append(value.value)
        elif kind is Dict or kind is Instance:
            if is_module(value):
                return False
            pending += value.slots.values()
    return True


def moves_only_data(cx: Context, before: Snapshot) -> bool:
    """Whether nothing that has been stored since then has to do with gradients."""
    return hold_no_graph(cx, (cell.slots.get(key) for cell, key in cx.heap.changes(before)))


def _flags(value: Value) -> set[object]:
    """What an operation on the value would show: "unknown", or whether it requires grad."""
    options = options_of(present(value))
    return {"unknown" for one in options if type(one) is Unknown and one.kind is Kind.ANY} | {
        one.node.requires_grad for one in options if type(one) is Tensor
    }


def are_plain(cx: Context, changes: list[Change]) -> bool:
    """Whether they are only to counters, text and collections of data, so that no flag will follow them."""
    for cell, key, old in changes:
        new = cell.slots.get(key, ABSENT)
        if isinstance(old, Node | Mode):
            return False
        if isinstance(old, Value) and isinstance(new, Value) and _flags(new) - _flags(old):
            return False
    return hold_no_graph(cx, (cell.slots.get(key) for cell, key, _ in changes))


def only_add_data(cx: Context, changes: list[Change]) -> bool:
    """Whether all are to lists whose length was unknown already."""
    return all(type(old) is Items and not old.closed for _, _, old in changes) and are_plain(cx, changes)


def changed_variables(cx: Context, before: Snapshot) -> set[str]:
    """Those that have been assigned since then, or whose list has changed."""
    scope, changes = cx.activation.scope, cx.heap.changes(before)
    lists = {cell for cell, _ in changes if type(cell) is List}
    holders = {name for name, held in scope.slots.items() if type(held) is List and held in lists}
    return holders | {key for cell, key in changes if cell is scope and type(key) is str}


def widen_variables(cx: Context, names: Iterable[str]) -> None:
    """A counter is taken to rise. If it falls, the pass is not stable and another follows."""
    scope = cx.activation.scope
    for name in sorted(names):
        held = scope.slots.get(name)
        if type(held) is List and held.items.closed:
            cx.heap.write(held, ITEMS, held.items._replace(closed=False))
        elif type(held) is Const and (kind := kind_of(held)) is not None:
            cx.heap.write(scope, name, counter(cx, held.value) if kind is Kind.INT else scalar(cx, kind))


def drop_like_items(cx: Context, before: Snapshot) -> None:
    """In a list of data of unknown length each item stands for more like it, so one of a kind is enough."""
    for (cell, key), old in cx.heap.changes(before).items():
        new = cell.slots.get(key)
        if type(old) is Items and type(new) is Items and not new.closed and len(new.values) > new.fixed + 2:
            *tail, last = new.values[new.fixed :]
            kept = {_outline(one) if hold_no_graph(cx, [one]) else one: one for one in tail}.values()
            if len(kept) < len(tail):
                cx.heap.write(cell, key, new._replace(values=(*new.values[: new.fixed], *kept, last)))


def _kinds_in(value: Value) -> frozenset[object]:
    kinds: set[object] = set()
    pending, seen = [value], set()
    for part in map(present, pending):
        if type(part) is Unknown or type(part) is Const:
            kind = kind_of(part)
            kinds.add(part if type(part) is Const and kind not in (Kind.INT, Kind.FLOAT) else kind)
        elif type(part) is Tensor:
            kinds.add(part.meta[:2])
        elif part not in seen:
            seen.add(part)
            if type(part) is List or type(part) is Tuple:
                pending += part.items.values
            elif type(part) is Dict:
                pending += part.slots.values()
            elif type(part) is Union:
                pending += part.options
            else:
                kinds.add(part)
    return frozenset(kinds)


def _outline(value: Value) -> object:
    """Equal for records with the same fields, each of which holds the same kinds of data."""
    value = present(value)
    if type(value) is Tuple:
        return Tuple, *map(_kinds_in, value.items.values)
    if type(value) is Dict:
        return Dict, frozenset((key, _kinds_in(part)) for key, part in value.slots.items())
    return (
        frozenset(map(_outline, value.options)) if type(value) is Union else (type(value), _kinds_in(value))
    )


def forget_progress(cx: Context, before: Snapshot, changes: list[Change]) -> None:
    """Makes the state stand for any number of further passes, which would go on with these changes."""
    widen(cx, before)
    for cell, key in cx.heap.changes(before):
        new = cell.slots.get(key)
        if type(new) is Const and (kind := kind_of(new)) is not None:
            cx.heap.write(cell, key, scalar(cx, kind))
    for cell, key, old in changes:
        new = cell.slots.get(key)
        is_general = type(new) is Unknown or type(new) is Tensor
        if isinstance(old, Value) and isinstance(new, Value) and not is_general:
            cx.heap.write(cell, key, Joiner(cx).slots(old, new))


def blur_data(cx: Context, changes: list[Change]) -> None:
    """Makes the numbers, text and lists that one pass has changed stand for those of any number of passes."""
    for cell, key, old in changes:
        new = cell.slots.get(key)
        if type(new) is Const and (kind := kind_of(new)) is not None:
            cx.heap.write(cell, key, scalar(cx, kind))
        elif type(old) is List and type(new) is List:
            cx.heap.write(new, ITEMS, new.items._replace(closed=False))
