"""Iteration: turns sequences into series of items and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gradsight.domain.events import Exhausted
from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.joins import join_all
from gradsight.domain.points import TimeRange, happened_after
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NO_ITEMS,
    Const,
    Dict,
    Instance,
    Items,
    Iterator,
    Kind,
    List,
    PossiblyUnbound,
    Series,
    Tuple,
    Union,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.semantics.host import Host, unknown
from gradsight.semantics.registry import MODULE
from gradsight.semantics.tensors.state import node_of, provenance, undecided_node
from gradsight.trace.graph import Origin

LONGEST_LISTED: Final = 64
LONGEST_KEPT: Final = 2048
ITEM_SLOTS: Final = ("item slots",)  # of an unknown value: the slots that each of its items has
POSITION: Final = ("position",)  # of an iterator; None when unknown
CONSUMED: Final = "consumed"
_SEVERAL: Final = "several"


def item_slots(whole: Cell) -> dict[object, object]:
    """A slice is an item too, so an item passes them on."""
    slots = whole.slots.get(ITEM_SLOTS)
    return {} if slots is None else slots | {ITEM_SLOTS: slots}


def part_of(cx: Host, whole: Unknown, reason: str = "") -> Unknown:
    """An item or attribute of an unknown value."""
    part = _part(cx, whole, reason)
    part.inside, part.from_caller = whole.inside, whole.from_caller
    part.source = whole.source
    part.slots.update(item_slots(whole))
    if part.node is not None and part.kind is Kind.ANY:
        part.node.source = whole.source
    return part


def _part(cx: Host, whole: Unknown, reason: str) -> Unknown:
    kind = whole.kind if whole.kind in (Kind.ANY, Kind.BATCH, Kind.STR) else Kind.PLAIN
    node = provenance(cx, whole)
    reason = reason or whole.reason
    if node is not None and (kind is Kind.ANY or node.requires_grad is not False):
        return unknown(cx, reason, Kind.ANY, undecided_node(cx, reason, (node,)))
    if node is not None and kind is Kind.BATCH:
        # It is made now, so that a summary of this call can copy it, and shown where the whole was made.
        at = cx.now()._replace(site=node.at.site, mode=node.at.mode)
        node = Node(cx.heap.epoch, Origin.CREATED, node.label, at, False, True, (node,) * bool(node.inputs))
    return unknown(cx, reason, kind, node)


def another(cx: Host, value: Value) -> Value:
    """A value like this one, about whose history nothing is certain."""
    if type(value) is Unknown:
        if value.kind in (Kind.ANY, Kind.BATCH):
            return part_of(cx, value)
        return unknown(cx, value.reason, value.kind, value.node)
    if type(value) is Tuple:
        values = tuple(v if type(v) is PossiblyUnbound else another(cx, v) for v in value.items.values)
        return Tuple(value.items._replace(values=values), value.fields, value.cls)
    if type(value) is not Tensor:
        return value
    source = node_of(cx, value)
    if source.is_leaf is not False and source.requires_grad is not False:
        return value
    live = (None if source.requires_grad else False,)
    node = Node(
        cx.heap.epoch, Origin.JOIN, "", cx.now(), source.requires_grad, source.is_leaf, (source,), live
    )
    node.grad_fn = source.grad_fn
    tensor = Tensor(cx.heap.epoch, node, value.meta)
    tensor.inference = value.inference
    tensor.options = (value,)
    return tensor


def _is_untracked(value: Value) -> bool:
    return type(value) is Tensor and value.node.requires_grad is False and not value.is_parameter


def _joined(cx: Host, values: tuple[Value, ...]) -> Value | None:
    """A loop that indexes a long list in each pass gets one join, for as long as no item changes."""
    if len(values) <= LONGEST_LISTED or cx.loop is None:
        return join_all(cx, values)
    state = cx.loop.loop_started, [provenance(cx, present(value)) for value in values]
    then, joined = cx.long_joins.get(values, (None, None))
    if then != state:
        joined = join_all(cx, values)
        cx.long_joins[values] = state, joined
    return joined and another(cx, joined)


def _note_several(item: Value, depth: int = 0) -> None:
    """An iterator in an item that stands for more like it is not the same one each time."""
    for option in options_of(present(item)):
        if type(option) is Iterator:
            option.slots[_SEVERAL] = True  # it holds on every path, so it needs no journal
        elif depth < 2 and type(option) is Dict:
            for part in option.slots.values():
                _note_several(part, depth + 1)
        elif depth < 2 and type(option) is Tuple:
            for part in option.items.values:
                _note_several(part, depth + 1)


def some_item(cx: Host, items: Items, start: int = 0) -> Value:
    joined = _joined(cx, items.values[start:] or items.values[-1:])
    if joined is None:
        return unknown(cx, "it comes from a sequence whose items are not known")
    if not items.closed:
        _note_several(joined)
    if type(joined) is Union:  # an untracked option gets a join of its own, which says that it was picked
        picked = (another(cx, v) if _is_untracked(v) else v for v in joined.options)
        return Union(tuple(picked), joined.choice)
    return joined if items.closed else another(cx, joined)


def item_at(cx: Host, items: Items, index: int | None) -> Value:
    if index is None:
        return some_item(cx, items)
    if 0 <= index < items.fixed or (items.exact and -len(items.values) <= index < 0):
        return items.values[index]
    if index == -1 and items.fixed and type(last := items.values[-1]) not in (PossiblyUnbound, Unknown):
        return last
    return some_item(cx, items, items.fixed if index >= 0 else 0)


def bounded(cx: Host, items: Items) -> Items:
    """Keeps a growing sequence small by merging its middle."""
    if len(items.values) <= (LONGEST_KEPT if items.closed else 4 * LONGEST_LISTED):
        return items
    head, tail = items.values[:LONGEST_LISTED], items.values[LONGEST_LISTED:]
    merged = join_all(cx, tail)
    assert merged is not None
    return Items((*head, PossiblyUnbound(merged)), False, min(items.fixed, LONGEST_LISTED))


def _has_identity(value: Value) -> bool:
    if type(value) is Tuple:
        return any(map(_has_identity, map(present, value.items.values)))
    if type(value) is Tensor:
        return (
            value.is_parameter is not False or (value.node.is_leaf and value.node.requires_grad) is not False
        )
    return type(value) in (Instance, List)


def _is_data(value: Value, depth: int = 0) -> bool:
    """Whether it holds no tensor and no object, so that a loop may visit it any number of times."""
    value = present(value)
    if type(value) is Tuple or type(value) is List:
        return depth < 3 and all(_is_data(item, depth + 1) for item in value.items.values)
    if type(value) is Unknown:
        return value.node is None and value.tensor is None and value.inside is None and value.module is None
    return isinstance(value, Const)


def listed(cx: Host, items: Items) -> Series:
    values = items.values

    def beyond(index: int) -> Value:
        return some_item(cx, items._replace(closed=False), index)

    # Visiting one object twice would show faults that the program does not have.
    repeats = len(values) < 2 and not any(_has_identity(present(value)) for value in values)
    if not repeats and not items.closed:  # as records that were read from a file
        repeats = all(type(present(value)) is Tuple and _is_data(value) for value in values)
    return Series(
        lambda index: values[index] if index < len(values) else beyond(index),
        beyond,
        len(values),
        len(values) if items.closed else None,
        items.fixed,
        repeats,
    )


def stream(make: Callable[[], Value], length: int | None = None) -> Series:
    """Items that are all alike."""
    return Series(lambda _: make(), lambda _: make(), 0, length, 1 if length is None else length)


def mapped(series: Series, change: Callable[[Value], Value]) -> Series:
    def changed(value: Value) -> Value:
        return PossiblyUnbound(change(value.value)) if type(value) is PossiblyUnbound else change(value)

    return series._replace(at=lambda i: changed(series.at(i)), beyond=lambda i: changed(series.beyond(i)))


def collected(series: Series) -> Items:
    length = series.length
    if length is not None and (length <= LONGEST_LISTED or length <= series.distinct):
        return Items(tuple(map(series.at, range(length))), True, min(series.fixed, length))
    shown = max(series.distinct, 1)
    values = [series.at(index) for index in range(shown)]
    if series.repeats and not series.distinct:
        values.append(series.beyond(shown))
    return Items(tuple(values), False, min(series.fixed, shown))


def items_of(cx: Host, value: Value) -> Items:
    """All the items, using an iterator up."""
    if type(value) is List or type(value) is Tuple:
        return value.items
    items = collected(cx.series(value))
    use_up(cx, value)
    return items


def new_iterator(cx: Host, start: Callable[[], Series], label: str = "") -> Iterator:
    iterator = Iterator(cx.heap.epoch, start, cx.now(), label)
    iterator.slots[POSITION] = 0
    return iterator


def iterator_over(cx: Host, items: Items, label: str = "") -> Iterator:
    return new_iterator(cx, lambda: listed(cx, items), label)


def started(cx: Host, iterator: Iterator) -> Series:
    if iterator.series is None:
        # A generator that iterates over itself must not start again.
        placeholder = stream(lambda: unknown(cx, "it comes from a recursive generator"))
        cx.heap.annotate(iterator, "series", placeholder)
        site, cx.site = cx.site, iterator.at.site
        iterator.series = iterator.start()
        cx.site = site
    return iterator.series


def use_up(cx: Host, value: Value) -> None:
    if type(value) is Iterator:
        cx.heap.write(value, CONSUMED, TimeRange.of(cx.now()))


def _holds_parameters(value: Value) -> bool:
    if type(value) is Tuple:
        return any(_holds_parameters(present(item)) for item in value.items.values)
    if type(value) is Instance:
        return value.is_a(MODULE)
    return type(value) is Tensor and (value.is_parameter is True or value.is_group)


def remaining(cx: Host, iterator: Iterator) -> Series:
    """What is left of an iterator, which is then at an unknown position."""
    series = started(cx, iterator)
    position: int | None = iterator.slots[POSITION]
    cx.heap.write(iterator, POSITION, None)
    consumed: TimeRange | None = iterator.slots.get(CONSUMED)
    if consumed is not None and happened_after(consumed, 0) and _SEVERAL not in iterator.slots:
        if series.distinct and _holds_parameters(present(series.at(0))):
            cx.log.add(Exhausted(cx.now(), iterator.at, consumed.at))
            cx.heap.write(iterator, POSITION, 0)
            # Going on as if it had worked keeps one mistake from showing as several.
            return series
        if series.distinct:
            return listed(cx, NO_ITEMS)
    if position == 0:
        return series
    if not series.distinct:
        return stream(lambda: series.beyond(0))
    items = collected(series)
    if position is not None and position <= items.fixed:
        return listed(cx, Items(items.values[position:], items.closed, items.fixed - position))
    return listed(
        cx, Items(tuple(PossiblyUnbound(another(cx, present(v))) for v in items.values), items.closed, 0)
    )


def advance(cx: Host, iterator: Iterator) -> tuple[Value, bool]:
    """The next item, and whether there certainly is one."""
    series = started(cx, iterator)
    position: int | None = iterator.slots[POSITION]
    if position is None or position >= series.fixed:
        cx.heap.write(iterator, POSITION, None)
        item = present(series.beyond(position or 0))
        return (another(cx, item) if series.distinct else item), False
    cx.heap.write(iterator, POSITION, position + 1)
    return present(series.at(position)), series.length is not None or bool(series.distinct)
