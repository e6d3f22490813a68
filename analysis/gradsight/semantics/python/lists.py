"""Lists, tuples, sets and deques."""

from __future__ import annotations

from typing import Final

from gradsight.domain.events import Accumulation, Backward
from gradsight.domain.joins import Joiner
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    ITEMS,
    NO_ITEMS,
    NONE,
    SCALAR_KINDS,
    Const,
    Dict,
    Items,
    List,
    PossiblyUnbound,
    Slice,
    Tuple,
    Unknown,
    Value,
    present,
)
from gradsight.semantics.host import Arguments, Host, as_int, boolean, counter, is_none, new_list
from gradsight.semantics.registry import FUNCTIONS, Model, NotModelled, function, method, required
from gradsight.semantics.sequences import LONGEST_LISTED, bounded, item_at, items_of, iterator_over, some_item
from gradsight.semantics.tensors.state import provenance
from gradsight.trace.tri import Tri, any_of, both

_MUTABLE: Final = "list"  # sets and deques share its methods


def replace_items(cx: Host, target: List, items: Items) -> None:
    cx.heap.write(target, ITEMS, bounded(cx, items))


def length_of(cx: Host, items: Items) -> Value:
    if items.exact:
        return Const(len(items.values))
    return counter(
        cx,
        sum(type(value) is not PossiblyUnbound for value in items.values[: items.fixed or 1])
        if items.fixed
        else 0,
    )


def doubtful(items: Items) -> Items:
    return Items(tuple(map(PossiblyUnbound, items.values)), items.closed, 0)


def sliced(items: Items, index: Slice) -> Items:
    parts = (index.start, index.stop, index.step)
    bounds = [as_int(part) for part in parts]
    if all(bound is not None or is_none(part) for bound, part in zip(bounds, parts, strict=True)):
        start, stop, step = bounds
        if items.exact and step != 0:
            return Items.of(items.values[start:stop:step])
        if start is None and stop is None and step in (None, 1, -1):
            return items if step != -1 else Items(items.values[::-1], items.closed, 0)
        if step is None and 0 <= (start or 0) <= items.fixed:
            if stop is not None and 0 <= stop <= items.fixed:
                return Items.of(items.values[start:stop])
            if stop is None and (rest := items.values[start:]):
                return Items(rest, items.closed, items.fixed - (start or 0))
    return doubtful(items)


def repeated(items: Items, times: Value) -> Items:
    count = as_int(times)
    if count is not None and items.exact and count * len(items.values) <= LONGEST_LISTED:
        return Items.of(items.values * max(0, min(count, LONGEST_LISTED)))
    return items._replace(closed=False)


def same_kind(cx: Host, like: List | Tuple, items: Items) -> Value:
    return (
        Tuple(bounded(cx, items)) if isinstance(like, Tuple) else new_list(cx, bounded(cx, items), like.kind)
    )


def contains(cx: Host, items: Items, wanted: Value) -> Tri:
    def matches(item: Value) -> Tri:
        equal = present(item) is wanted or (
            None if type(wanted) is Tensor else cx.truth(cx.operate("eq", present(item), wanted))
        )
        return both(equal, None) if type(item) is PossiblyUnbound else equal

    found = any_of(map(matches, items.values))
    return found if found or items.closed else None


def _sequence(name: str) -> Model:
    def register(cx: Host, arguments: Arguments) -> Value:
        receiver = arguments.get(0)
        if type(receiver) is not List and type(receiver) is not Tuple:
            raise NotModelled
        items, index = receiver.items, arguments.get(1)
        if name == "__len__":
            return length_of(cx, items)
        if name == "__iter__":
            return iterator_over(cx, items)
        if name == "__contains__" and index is not None:
            return boolean(cx, contains(cx, items, index))
        if name == "__getitem__":
            if type(index) is Slice:
                return same_kind(cx, receiver, sliced(items, index))
            return present(item_at(cx, items, as_int(index)))
        return same_kind(cx, receiver, items) if name == "copy" else counter(cx, 0)

    return register


for _name in ("__len__", "__iter__", "__contains__", "__getitem__", "copy", "index", "count", "numel"):
    FUNCTIONS[f"list.{_name}"] = FUNCTIONS[f"tuple.{_name}"] = _sequence(_name)


def _as_member(value: Value) -> tuple[object, bool]:
    """What tells it from the other members of a set, and whether all that have the same are one member."""
    if type(value) is Unknown and value.kind in SCALAR_KINDS:
        return value.kind, False
    if type(value) is Tuple and value.items.exact:
        parts = list(map(_as_member, value.items.values))
        return tuple(key for key, _ in parts), all(is_exact for _, is_exact in parts)
    return value, True


def _united(items: Items, added: Items) -> Items:
    """Of like members that are not known, such as the shapes of a model's weights, one stands for all."""
    known = {_as_member(present(value))[0] for value in items.values}
    fresh, closed = [], added.closed
    for value in added.values:
        key, is_exact = _as_member(present(value))
        if key not in known:
            known.add(key)
            fresh.append(value)
        elif not is_exact:
            closed = False
    return items.plus(Items.of(fresh, closed))


def with_new(target: List, added: Items) -> Items:
    if target.kind == "set":
        return _united(target.items, added)
    items = target.items.plus(added)
    # Old items fall out of a deque, so none is certain to be there.
    return doubtful(items)._replace(closed=False) if target.kind == "deque" else items


def _parts(record: Value) -> list[Value]:
    if type(record) is Dict or type(record) is Unknown:
        return [part for part in record.slots.values() if type(part) is Tensor or type(part) is Unknown]
    return list(record.items.values) if type(record) is Tuple else []


@method(List, _MUTABLE, "append", "add", "appendleft")
def append(cx: Host, target: List, arguments: Arguments) -> Value:
    value = required(arguments, 0)
    if target.kind == "list" and (cx.loop is not None or cx.log.of(Backward)):
        for part in (value, *_parts(value)):
            node = provenance(cx, part)
            if node is not None and node.requires_grad is not False and node.is_leaf is not True:
                cx.log.add(Accumulation(cx.now(), node, None, None, target))
    replace_items(cx, target, with_new(target, Items.of([value])))
    return NONE


@method(List, _MUTABLE, "extend", "update", "__iadd__")
def _extend(cx: Host, target: List, arguments: Arguments) -> Value:
    replace_items(cx, target, with_new(target, items_of(cx, required(arguments, 0))))
    return target


@method(List, _MUTABLE, "insert")
def _insert(cx: Host, target: List, arguments: Arguments) -> Value:
    index, value, items = as_int(required(arguments, 0)), required(arguments, 1), target.items
    if index is not None and (items.exact or 0 <= index <= items.fixed):
        values = list(items.values)
        values.insert(index, value)
        replace_items(cx, target, Items(tuple(values), items.closed, items.fixed + 1))
    else:
        replace_items(cx, target, Items((*items.values, value), items.closed, 0))
    return NONE


@method(List, _MUTABLE, "pop", "popleft", "__delitem__")
def _pop(cx: Host, target: List, arguments: Arguments) -> Value:
    items, which = target.items, arguments.get(0) or Const(-1)
    if type(which) is Slice and all(map(is_none, (which.start, which.stop, which.step))):
        return _clear(cx, target, arguments)
    index = as_int(which) if target.kind == "list" else None
    if items.exact and index is not None and -len(items.values) <= index < len(items.values):
        values = list(items.values)
        popped = values.pop(index)
        replace_items(cx, target, Items.of(values))
        return popped
    replace_items(cx, target, doubtful(items))
    return some_item(cx, items._replace(closed=False))


@method(List, _MUTABLE, "remove", "discard", "difference_update", "intersection_update")
def _remove(cx: Host, target: List, arguments: Arguments) -> Value:
    replace_items(cx, target, doubtful(target.items))
    return NONE


@method(List, _MUTABLE, "clear")
def _clear(cx: Host, target: List, arguments: Arguments) -> Value:
    replace_items(cx, target, NO_ITEMS)
    return NONE


@method(List, _MUTABLE, "reverse")
def _reverse(cx: Host, target: List, arguments: Arguments) -> Value:
    replace_items(cx, target, sliced(target.items, Slice(NONE, NONE, Const(-1))))
    return NONE


@method(List, _MUTABLE, "sort")
def _sort(cx: Host, target: List, arguments: Arguments) -> Value:
    replace_items(cx, target, target.items.shuffled())
    return NONE


FUNCTIONS["random.shuffle"] = lambda cx, arguments: (
    FUNCTIONS["list.sort"](cx, arguments) if type(arguments.get(0)) is List else NONE
)


@method(List, _MUTABLE, "union")
def _union(cx: Host, target: List, arguments: Arguments) -> Value:
    return new_list(cx, with_new(target, items_of(cx, required(arguments, 0))), target.kind)


@method(List, _MUTABLE, "difference", "intersection")
def _subset(cx: Host, target: List, arguments: Arguments) -> Value:
    return new_list(cx, doubtful(target.items), target.kind)


@method(List, _MUTABLE, "__setitem__")
def _set_item(cx: Host, target: List, arguments: Arguments) -> Value:
    which, value, items = required(arguments, 0), required(arguments, 1), target.items
    index, values = as_int(which), list(items.values)
    if type(which) is Slice:
        whole = all(map(is_none, (which.start, which.stop, which.step)))
        added = items_of(cx, value)
        replace_items(cx, target, added if whole else doubtful(items).plus(added))
        return NONE
    if index is not None and (0 <= index < items.fixed or (items.exact and -len(values) <= index < 0)):
        values[index] = value
    elif not items.closed and type(value) is Tensor:  # it is in the list, though its place is not known
        replace_items(cx, target, Items((*map(PossiblyUnbound, values), value), False, 0))
        return NONE
    else:
        joiner = Joiner(cx)
        for position, old in enumerate(values):
            merged = joiner.values(present(old), value)
            values[position] = PossiblyUnbound(merged) if type(old) is PossiblyUnbound else merged
    replace_items(cx, target, items._replace(values=tuple(values)))
    return NONE


def _source(cx: Host, arguments: Arguments) -> Items:
    source = arguments.get(0, "iterable")
    return NO_ITEMS if source is None else items_of(cx, source)


FUNCTIONS["list"] = lambda cx, arguments: new_list(cx, _source(cx, arguments))
FUNCTIONS["tuple"] = lambda cx, arguments: Tuple(_source(cx, arguments))


@function("set", "frozenset")
def new_set(cx: Host, arguments: Arguments) -> Value:
    made = new_list(cx, NO_ITEMS, "set")
    made.slots[ITEMS] = with_new(made, _source(cx, arguments))
    return made


@function("collections.deque")
def _deque(cx: Host, arguments: Arguments) -> Value:
    return new_list(cx, doubtful(_source(cx, arguments)), "deque")


@function("sorted")
def _sorted(cx: Host, arguments: Arguments) -> Value:
    return new_list(cx, _source(cx, arguments).shuffled())


@function("random.sample", "random.choices")
def _random_sample(cx: Host, arguments: Arguments) -> Value:
    items = _source(cx, arguments)
    return new_list(cx, Items((some_item(cx, items._replace(closed=False)),), False, 0))


@function("random.choice")
def _random_choice(cx: Host, arguments: Arguments) -> Value:
    return some_item(cx, _source(cx, arguments))


method(List, "list", "issubset", "issuperset", "isdisjoint")(lambda cx, *_: boolean(cx, None))
