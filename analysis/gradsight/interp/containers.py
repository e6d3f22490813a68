"""Containers: membership, subscripts and iteration."""

from __future__ import annotations

import operator
from typing import Final

from gradsight.domain.joins import Joiner, join_all, kind_of, parameter_in
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    Class,
    Const,
    Dict,
    External,
    Instance,
    Items,
    Iterator,
    Kind,
    List,
    Range,
    Series,
    Slice,
    Tuple,
    Union,
    Unknown,
    Value,
    present,
)
from gradsight.interp.attributes import class_member, note_crash, usable_options
from gradsight.interp.context import Context
from gradsight.interp.operators import symbol
from gradsight.interp.paths import for_each_option
from gradsight.interp.truth import note_tested
from gradsight.semantics.dispatch import call_external
from gradsight.semantics.escapes import havoc, note_new_part
from gradsight.semantics.host import Arguments, PathEnded, counter, invoke_method, scalar, unknown
from gradsight.semantics.nn.parameter_names import name_contains
from gradsight.semantics.nn.symbolic import is_output, item_of_module
from gradsight.semantics.python.dicts import has_key
from gradsight.semantics.python.folding import folded
from gradsight.semantics.python.iteration import counting
from gradsight.semantics.registry import FUNCTIONS
from gradsight.semantics.sequences import collected, listed, part_of, remaining, stream
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.members import rows_of
from gradsight.semantics.tensors.state import as_tensor, provenance

_CATCH_KEY_ERRORS: Final = frozenset({"KeyError", "LookupError", "Exception", "BaseException"})


def contains(cx: Context, container: Value, item: Value) -> Value:
    if type(container) is Union:
        return for_each_option(cx, container, lambda option: contains(cx, option, item))
    note_tested(cx, item)
    if isinstance(container, Const) and isinstance(item, Const):
        return folded(cx, operator.contains, Arguments([container, item])) or scalar(cx, Kind.BOOL)
    if type(container) in (List, Tuple, Dict) or (
        type(container) is Instance and cx.has(container, "__contains__")
    ):
        return invoke_method(cx, container, "__contains__", item)
    if (found := name_contains(container, item)) is not None:
        return Const(found)
    return (
        symbol(cx, "in", item, container, Kind.BOOL)
        if kind_of(container) is Kind.STR
        else scalar(cx, Kind.BOOL)
    )


def _expects_missing_key(cx: Context, table: Dict, key: Value) -> bool:
    """Whether the lookup certainly fails, directly inside a `try` that catches that."""
    if _CATCH_KEY_ERRORS.isdisjoint(cx.activation.handlers) or table.factory is not None or not table.slots:
        return False
    return type(key) is Const and has_key(table, key) is False


def subscript(cx: Context, owner: Value, index: Value) -> Value:
    if type(owner) is Union:
        usable = usable_options(owner, "[]")
        if type(usable) is Union:
            return for_each_option(cx, usable, lambda option: subscript(cx, option, index))
        owner = usable
    if type(owner) is Unknown and is_output(owner) and type(index) in (Slice, Tuple):
        owner = as_tensor(cx, owner)
    elif type(owner) is Instance or (
        type(owner) is Unknown and owner.inside is not None and owner.tensor is None
    ):
        if (child := item_of_module(cx, owner, index)) is not None:
            return child
    if (
        type(owner) is Unknown
        and isinstance(owner.tensor, Tensor)
        and owner.tensor.node is not owner.tensor.created
    ):
        owner = owner.tensor
    if type(owner) is Tensor:
        return apply_operator(cx, "torch.Tensor.__getitem__", Arguments([owner, index]))
    if type(owner) is Unknown:
        if not isinstance(index, Const):
            return part_of(cx, owner)
        if index not in owner.slots:
            part = owner.slots[index] = part_of(cx, owner)
            part.epoch = owner.epoch
        return present(owner.slots[index])
    if type(owner) is Instance or (type(owner) is Dict and owner.instance is not None):
        return invoke_method(cx, owner, "__getitem__", index)
    if type(owner) is Dict and _expects_missing_key(cx, owner, index):
        cx.log.ending = None  # the code that this skips is meant to be skipped
        raise PathEnded
    if type(owner) in (List, Tuple, Dict):
        return call_external(cx, f"{type(owner).__name__.lower()}.__getitem__", Arguments([owner, index]))
    if type(owner) is Class or (
        type(owner) is External and owner.name.startswith(("typing.", "torch.utils.data."))
    ):
        return owner  # a generic type
    if type(owner) is External and f"{owner.name}.__getitem__" in FUNCTIONS and "." in owner.name:
        return invoke_method(cx, owner, "__getitem__", index)  # as `sys.argv[1]`
    if type(owner) is Range:
        return owner if type(index) is Slice else counter(cx, None)
    if kind_of(owner) is Kind.STR:
        key = [index.start, index.stop, index.step] if type(index) is Slice else [index]
        pick = (lambda text, *parts: text[slice(*parts)]) if type(index) is Slice else operator.getitem
        return folded(cx, pick, Arguments([owner, *key])) or scalar(cx, Kind.STR)
    note_crash(cx, owner)
    plain = type(owner) is External and owner.name.startswith(("sys.", "os.", "numpy."))
    return unknown(cx, "it is an item of something that is not followed", Kind.PLAIN if plain else Kind.ANY)


def store_item(cx: Context, owner: Value, index: Value, value: Value) -> Value:
    if type(owner) is Union:
        usable = usable_options(owner, "[]")
        if type(usable) is Union:
            return for_each_option(cx, usable, lambda option: store_item(cx, option, index, value))
        owner = usable
    if type(owner) is Unknown and isinstance(owner.tensor, Tensor):
        owner = owner.tensor
    if type(owner) in (Tensor, List, Dict, Instance):
        return invoke_method(cx, owner, "__setitem__", index, value)
    if type(owner) is Unknown:
        if isinstance(index, Const):
            cx.heap.write(owner, index, value)
        note_new_part(cx, owner.inside, value)
        source = provenance(cx, value)
        is_data = kind_of(value) is not Kind.ANY if source is None else source.requires_grad is False
        if owner.kind is Kind.BATCH and not is_data:
            # It may be a tensor, which the write makes tracked.
            cx.heap.annotate(owner, "kind", Kind.ANY)
            cx.heap.annotate(owner, "node", None)
        if owner.kind is not Kind.ANY:
            return NONE
    note_crash(cx, owner)
    havoc(cx, [value], "it was stored in a container that is not followed")
    return NONE


def _exists_only_there(cx: Context, item: Value) -> bool:
    """It is a parameter that was made on a branch that has ended, so no other path can observe it."""
    parameter = parameter_in(item)
    path_condition = parameter.created.at.path_condition if parameter else None
    return path_condition is not None and all(
        path_condition is not open_guard for open_guard in cx.now().conditions_since(0)
    )


def _series_of_options(cx: Context, options: tuple[Value, ...]) -> Series:
    parts = [series(cx, option) for option in options]
    if not any(part.distinct for part in parts) and all(part.length != 0 for part in parts):
        return stream(lambda: join_all(cx, [part.beyond(0) for part in parts]) or NONE)
    listed_parts = [collected(part) for part in parts]
    joiner, items = Joiner(cx), listed_parts[0]
    for more in listed_parts[1:]:
        items = joiner.items(items, more)
    certain = {item for part in listed_parts for item in part.values}
    values = (present(v) if present(v) in certain and _exists_only_there(cx, v) else v for v in items.values)
    kept = tuple(values)
    return listed(cx, items if kept == items.values else Items(kept, False, 0))


def series(cx: Context, value: Value) -> Series:
    if type(value) is Union:
        value = usable_options(value, "[]")
        if type(value) is Union:
            return _series_of_options(cx, value.options)
    if type(value) is List or type(value) is Tuple:
        return listed(cx, value.items)
    if type(value) is Iterator:
        return remaining(cx, value)
    if type(value) is Range:
        return counting(cx, value)
    if type(value) is Tensor:
        return rows_of(cx, value)
    if type(value) is Dict or (type(value) is Instance and class_member(value.cls.mro, "__iter__")):
        iterator = invoke_method(cx, value, "__iter__")
        if iterator is not value:
            return series(cx, iterator)
        return stream(lambda: invoke_method(cx, iterator, "__next__"))
    if type(value) is Instance and class_member(value.cls.mro, "__getitem__"):
        return stream(lambda: subscript(cx, value, counter(cx, 0)))
    if isinstance(value, Const) and type(value.value) is str:
        return (
            listed(cx, Items.of(map(Const, value.value)))
            if len(value.value) <= 8
            else stream(lambda: scalar(cx, Kind.STR))
        )
    if type(value) is Unknown:
        whole = value
    else:
        note_crash(cx, value)
        whole = unknown(cx, "it is an item of something that is not followed")
        whole.inside = value if type(value) is Instance else None
    return stream(lambda: part_of(cx, whole))
