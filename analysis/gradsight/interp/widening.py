"""Decides when a loop has nothing new to show, and hurries it there."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Cell, Snapshot
from gradsight.domain.joins import Joiner, join_meta, kind_of, lower_bound
from gradsight.domain.points import Mode, TimeRange
from gradsight.domain.tensors import GRAD, GRAD_VALUE, NO_GRAD_YET, Meta, Tensor
from gradsight.domain.values import (
    Const,
    Dict,
    Function,
    Instance,
    Items,
    Kind,
    List,
    PossiblyUnbound,
    Scope,
    Tuple,
    Union,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.interp.context import Context
from gradsight.semantics.escapes import FORGOTTEN, havoc
from gradsight.semantics.host import counter, unknown
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.sequences import POSITION
from gradsight.semantics.tensors.state import set_meta
from gradsight.trace.gradients import GradState

_WIDENED = (Kind.INT, Kind.FLOAT, Kind.STR)
_HOLDERS = (Tensor, Tuple, Instance)  # the attributes by which two objects of one class are compared
_MOST_COMPARISONS = 2000  # for one value; a larger one counts as still changing

Verdicts = dict[tuple[Value, Value], bool]
Change = tuple[Cell, object, Any]  # a slot, and what it held


def _fact_subsumes(old: object, new: object) -> bool:
    return old is None or old == new


def _items_subsume(old: Items, new: Items, known: Verdicts) -> bool:
    if old.exact:
        same_length = new.exact and len(new.values) == len(old.values)
        return same_length and all(subsumes(a, b, known) for a, b in zip(old.values, new.values, strict=True))
    if old.closed and (not new.closed or len(new.values) > len(old.values)):
        return False
    same = set(map(id, old.values))
    return all(id(b) in same or any(subsumes(a, b, known) for a in old.values[-8:]) for b in new.values)


def _unknown_subsumes(old: Unknown, new: Value) -> bool:
    if old.kind is Kind.ANY:
        tracked = old.node.requires_grad if old.node else None
        return tracked is None or (
            type(new) is Unknown and new.node is not None and new.node.requires_grad is tracked
        )
    kind = kind_of(new)
    if kind is not old.kind and not (old.kind in (Kind.FLOAT, Kind.PLAIN) and kind in (Kind.INT, Kind.FLOAT)):
        return False
    least = lower_bound(new)
    return old.least is None or (least is not None and least >= old.least)


def subsumes(old: Value, new: Value, known: Verdicts) -> bool:
    """Whether a pass that started with `old` has shown all that one starting with `new` would."""
    pair = old, new = present(old), present(new)
    if old is new:
        return True
    if pair not in known:
        if len(known) > _MOST_COMPARISONS:
            return False
        known[pair] = True  # for a structure that holds itself
        known[pair] = _parts_subsume(old, new, known)
    return known[pair]


def _parts_subsume(old: Value, new: Value, known: Verdicts) -> bool:
    if type(old) is Union or type(new) is Union:
        return all(any(subsumes(a, b, known) for a in options_of(old)) for b in options_of(new))
    if type(old) is Unknown:
        return _unknown_subsumes(old, new)
    if isinstance(old, Const):
        return old == new
    if type(old) is Tensor and type(new) is Tensor:
        return _state_subsumes(old.node, new.node) and _state_subsumes(old.meta, new.meta)
    if (type(old) is Tuple and type(new) is Tuple) or (type(old) is List and type(new) is List):
        return _items_subsume(old.items, new.items, known)
    if type(old) is Dict and type(new) is Dict:
        return old.slots.keys() == new.slots.keys() and all(
            subsumes(v, new.slots[k], known) for k, v in old.slots.items()
        )
    if type(old) is Instance and type(new) is Instance:
        held = ((value, new.slots.get(key)) for key, value in old.slots.items() if not is_module(old))
        return old.cls.name == new.cls.name and all(
            subsumes(a, b, known) for a, b in held if isinstance(a, _HOLDERS) and isinstance(b, Value)
        )
    if type(old) is Function and type(new) is Function:
        return old.node is new.node
    return type(old) is type(new)


def _state_subsumes(old: Any, new: Any) -> bool:
    if isinstance(old, Node) and isinstance(new, Node):
        return _fact_subsumes(old.requires_grad, new.requires_grad) and _fact_subsumes(
            old.is_leaf, new.is_leaf
        )
    if isinstance(old, GradState) and isinstance(new, GradState):
        return all(map(_fact_subsumes, old.flags[:4], new.flags[:4]))
    if isinstance(old, Meta) and isinstance(new, Meta):
        return join_meta(old, new)[:2] == old[:2]
    if isinstance(old, Mode) and isinstance(new, Mode):
        return all(map(_fact_subsumes, old[:3], new[:3]))
    if isinstance(old, TimeRange):
        return not old.earliest or (isinstance(new, TimeRange) and bool(new.earliest))
    return _fact_subsumes(old, new)


def _slot_subsumes(cell: Cell, key: object, old: Any) -> bool:
    new = cell.slots.get(key, ABSENT)
    if key in (GRAD_VALUE, FORGOTTEN):
        return True
    if old is ABSENT:
        if isinstance(new, GradState) and key == GRAD:
            return _state_subsumes(NO_GRAD_YET, new)
        return type(cell) not in (Instance, Dict) or not isinstance(new, Value)
    if isinstance(old, Items) and isinstance(new, Items):
        return _items_subsume(old, new, {})
    if isinstance(old, Value):
        return type(old) is PossiblyUnbound if new is ABSENT else subsumes(old, new, {})
    return type(cell) is Unknown or _state_subsumes(old, new)


def brings_news(cell: Cell, key: object, old: Any) -> bool:
    """What `subsumes` lets pass so that loops end soon: a new name, another object or another `grad_fn`."""
    new = cell.slots.get(key, ABSENT)
    if old is ABSENT:
        return type(cell) is Scope
    if isinstance(old, Node) and isinstance(new, Node):
        return not _fact_subsumes(old.grad_fn, new.grad_fn)
    if not (isinstance(old, Value) and isinstance(new, Value)):
        return False
    known = options_of(present(old))
    names = [option.node.grad_fn for option in known if type(option) is Tensor]
    return any(
        (type(option) is Instance and option not in known)
        or (type(option) is Tensor and not all(_fact_subsumes(name, option.node.grad_fn) for name in names))
        for option in options_of(present(new))
    )


def _shows_in_options(cell: Cell) -> bool:
    """Each pass makes new joins of the same tensors, which would never be stable."""
    return type(cell) is Tensor and bool(cell.options) and not cell.is_group


def carried_changes(cx: Context, before: Snapshot, dead: Collection[str]) -> list[Change]:
    """What a pass has changed for the next one. That overwrites the `dead` variables before it reads them."""
    scope = cx.activation.scope
    return [
        (cell, key, old)
        for (cell, key), old in cx.heap.changes(before).items()
        if not (key in dead if cell is scope else _shows_in_options(cell))
    ]


def unstable(changes: list[Change]) -> list[Change]:
    return [change for change in changes if not _slot_subsumes(*change)]


def _form(held: object) -> object:
    match held:
        case GradState():
            return held.flags
        case Node():
            return held.requires_grad, held.is_leaf
        case Tensor():
            return _form(held.node)
        case Items():
            return frozenset(map(_form, held.values))
        case PossiblyUnbound():
            return _form(held.value)
        case Union():
            return frozenset(map(_form, held.options))
        case Unknown():
            return held.kind, _form(held.node)
    return type(held)


def transitions_of(changes: list[Change]) -> set[object]:
    """Where each pass makes an object that the next one changes, no pass is stable, but these repeat."""
    return {(key, _form(old), _form(cell.slots.get(key))) for cell, key, old in changes}


def only_gradients_blur(changes: list[Change]) -> bool:
    """Whether all are to the history of gradients that the loop may or may not fill."""
    return all(isinstance(old, GradState) and old.present is None for _, _, old in changes)


def _widened(cx: Context, old: Value, new: Value) -> Value:
    kinds = kind_of(old), kind_of(new)
    if kinds[0] not in _WIDENED or kinds[1] not in _WIDENED or (isinstance(old, Const) and old == new):
        return new
    before, after = lower_bound(old), lower_bound(new)
    if kinds[1] is Kind.INT and after is not None:
        return counter(cx, after if before is not None and after >= before else None)
    return unknown(cx, kind=kinds[1] or Kind.PLAIN) if isinstance(new, Const) else new


def _widen_shape(cx: Context, old: Tensor, new: Tensor) -> None:
    if old.meta.shape != new.meta.shape and new.node.at.time > old.node.at.time and new.node.inputs:
        set_meta(cx, new, new.meta._replace(shape=join_meta(old.meta, new.meta).shape))


def _for_any_pass(cx: Context, entry: Value, counters: list[Value]) -> Value:
    """An entry that is the loop's counter, or a record that holds it, stands for those of later passes."""

    def general(value: Value) -> Value:
        return counter(cx, None) if any(value is each for each in counters) else value

    if type(entry) is Tuple:
        items = entry.items._replace(values=tuple(map(general, entry.items.values)))
        return entry if items == entry.items else Tuple(items, entry.fields, entry.cls)
    if type(entry) is Dict:
        for key, held in list(entry.slots.items()):
            if (wider := general(held)) is not held:
                cx.heap.write(entry, key, wider)
    return general(entry)


def widen(cx: Context, before: Snapshot, targets: Collection[str] = ()) -> None:
    """Numbers that have changed will go on changing, and lists that have grown will go on growing."""
    held = map(cx.activation.scope.slots.get, targets)
    counters: list[Value] = [value for value in held if type(value) is Const and type(value.value) is int]
    for (cell, key), old in cx.heap.changes(before).items():
        new = cell.slots.get(key, ABSENT)
        if type(old) is Tensor and type(new) is Tensor:
            _widen_shape(cx, old, new)
        elif type(cell) is not Scope and any(new is each for each in counters):
            cx.heap.write(cell, key, counter(cx, None))
        elif old is ABSENT and type(new) is Const and type(new.value) is float and type(cell) is not Scope:
            cx.heap.write(cell, key, unknown(cx, kind=Kind.FLOAT))
        elif (
            old is ABSENT and type(new) is PossiblyUnbound and type(new.value) is Unknown and new.value.least
        ):
            cx.heap.write(cell, key, PossiblyUnbound(counter(cx, 0)))  # an inner loop's, which starts again
        elif isinstance(old, Value) and isinstance(new, Value):
            if (wider := _widened(cx, present(old), present(new))) is not present(new):
                cx.heap.write(cell, key, PossiblyUnbound(wider) if type(new) is PossiblyUnbound else wider)
        elif isinstance(old, Items) and isinstance(new, Items):
            if len(new.values) > len(old.values):
                last = _for_any_pass(cx, new.values[-1], counters)
                cx.heap.write(cell, key, Items((*new.values[:-1], last), False, new.fixed))
            elif len(new.values) < len(old.values):
                cx.heap.write(cell, key, Items(tuple(map(PossiblyUnbound, new.values)), new.closed, 0))
            else:
                values = tuple(
                    a if a is b else _widened(cx, a, b) for a, b in zip(old.values, new.values, strict=True)
                )
                cx.heap.write(cell, key, new._replace(values=values))
        elif key == POSITION:
            cx.heap.write(cell, key, None)


def havoc_unstable(cx: Context, before: Snapshot) -> None:
    reason = "it changes from pass to pass of a loop in a way that is not followed"
    for (cell, key), old in cx.heap.changes(before).items():
        new = cell.slots.get(key, ABSENT)
        if isinstance(new, Value) and not _slot_subsumes(cell, key, old):
            havoc(cx, [new], reason)
            cx.heap.write(cell, key, unknown(cx, reason))


def _shown(node: Node) -> tuple[object, ...]:
    return node.requires_grad, node.is_leaf, node.grad_fn


def allow_single_pass(cx: Context, after_first: Snapshot) -> None:
    """A loop of unknown length may end after one pass. Only tensors that show otherwise then are joined."""
    joiner = Joiner(cx)
    for (cell, key), old in cx.heap.changes(after_first).items():
        new = cell.slots.get(key, ABSENT)
        if type(old) is Tensor and type(new) is Tensor:
            is_other_leaf = new.node.is_leaf and new.node.requires_grad and new.epoch < after_first.epoch
            if is_other_leaf or _shown(old.node) != _shown(new.node):
                cx.heap.write(cell, key, joiner.values(old, new))
        elif isinstance(old, Node) and isinstance(new, Node) and _shown(old) != _shown(new):
            node = joiner.nodes(old, new)
            node.owner = new.owner
            cx.heap.write(cell, key, node)
        elif isinstance(new, GradState) and new.present is not (False if old is ABSENT else old.present):
            cx.heap.write(cell, key, replace(new, present=None))
