"""Dicts. What is stored under a key that is not known lies under `REST`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Final

from gradsight.domain.heap import ABSENT
from gradsight.domain.joins import Joiner, join_all
from gradsight.domain.values import (
    NONE,
    REST,
    Const,
    Dict,
    Items,
    Kind,
    List,
    OptionDefault,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.semantics.host import Arguments, Host, boolean, given, invoke, invoke_method, new_list, unknown
from gradsight.semantics.python.lists import length_of
from gradsight.semantics.registry import function, method, required
from gradsight.semantics.selection import is_code, name_to_try, note_lookup
from gradsight.semantics.sequences import another, item_at, items_of, iterator_over, part_of
from gradsight.trace.tri import Tri

_ENTRIES_PER_STEP: Final = 16
NOT_A_DICT: Final = "collections.abc.MutableMapping"  # an ancestor of classes that only act as one


def as_dict(cx: Host, table: Dict) -> Dict:
    """The entries as a reader gets them, which differs where a library computes them on access."""
    if table.instance is None or not table.instance.is_a(NOT_A_DICT):
        return table
    result = invoke_method(cx, table, "__entries__") if cx.has(table, "__entries__") else table
    return result if type(result) is Dict else table


def _registry_key(cx: Host, target: Dict, key: Value) -> Value:
    """Notes that an option picks one of the workspace's classes or functions from the dict."""

    def members() -> dict[str, Value]:
        return {name: present(held) for name, held in target.slots.items() if type(name) is str}

    if type(key) is OptionDefault and key.value in target.slots:
        if any(map(is_code, members().values())):
            note_lookup(cx, key, present(target.slots[key.value]), members, is_registry=True)
    elif (type(key) is Unknown or type(key) is Union) and any(map(is_code, members().values())):
        return name_to_try(cx, key, members, is_registry=True)
    return key


def key_of(value: Value) -> Hashable:
    if isinstance(value, Const):
        constant: Hashable = value.value
        return constant
    if type(value) is Tuple:
        keys = tuple(key_of(item) for item in value.items.values)
        return keys if value.items.exact and REST not in keys else REST
    return REST if type(value) is Unknown or type(value) is Union else value


def _key_value(cx: Host, key: object) -> Value:
    if key is REST:
        return unknown(cx, kind=Kind.PLAIN)
    if type(key) is tuple:
        return Tuple.of(*(_key_value(cx, part) for part in key))
    return key if isinstance(key, Value) else Const(key)


def has_key(target: Dict, key: Value) -> Tri:
    if not target.slots:
        return False
    answers = set()
    for option in options_of(key):
        held = target.slots.get(hashed := key_of(option))
        if hashed is REST or type(held) is PossiblyUnbound or (held is None and REST in target.slots):
            return None
        answers.add(held is not None)
    return answers.pop() if len(answers) == 1 else None


def lookup(cx: Host, target: Dict, key: Value) -> Value | None:
    """The value, where there may be one."""
    found: list[Value] = []
    for option in options_of(key):
        hashed = key_of(option)
        if hashed is REST:
            found += [another(cx, present(v)) if k is REST else v for k, v in target.slots.items()]
        elif hashed in target.slots:
            found.append(target.slots[hashed])
        elif REST in target.slots:
            found.append(another(cx, present(target.slots[REST])))
    return join_all(cx, found)


def assign(cx: Host, target: Dict, key: Value, value: Value) -> None:
    hashed = key_of(key)
    if hashed is not REST:
        cx.heap.write(target, hashed, value)
        return
    joiner = Joiner(cx)
    candidates = [key_of(option) for option in options_of(key)]
    if REST in candidates:
        # A large table is being filled with new keys, not overwritten.
        candidates = [*(name for name in target.slots if name is not REST and len(target.slots) <= 8), REST]
    for name in candidates:
        old = target.slots.get(name)
        merged = value if old is None else joiner.values(present(old), value)
        cx.heap.write(
            target, name, PossiblyUnbound(merged) if old is None or type(old) is PossiblyUnbound else merged
        )


@method(Dict, "dict", "__getitem__")
def _get_item(cx: Host, target: Dict, arguments: Arguments) -> Value:
    key = _registry_key(cx, target, required(arguments, 0))
    found = lookup(cx, target, key)
    if found is None and target.factory is not None:
        found = invoke(cx, target.factory)
        if type(found) is List and target.epoch < cx.heap.epoch:
            found.created = 0  # it lasts as long as the dict
        assign(cx, target, key, found)
    return found or unknown(cx, "it comes from a dict that is not known to have this key")


@method(Dict, "dict", "__setitem__")
def _set_item(cx: Host, target: Dict, arguments: Arguments) -> Value:
    assign(cx, target, required(arguments, 0), required(arguments, 1))
    return NONE


@method(Dict, "dict", "get")
def _get(cx: Host, target: Dict, arguments: Arguments) -> Value:
    key, default = _registry_key(cx, target, required(arguments, 0)), arguments.get(1, "default") or NONE
    found = lookup(cx, target, key)
    if found is None:
        return default
    return found if has_key(target, key) else Joiner(cx).values(found, default)


@method(Dict, "dict", "setdefault")
def _set_default(cx: Host, target: Dict, arguments: Arguments) -> Value:
    value = _get(cx, target, arguments)
    assign(cx, target, required(arguments, 0), value)
    return value


@method(Dict, "dict", "pop", "__delitem__")
def _pop(cx: Host, target: Dict, arguments: Arguments) -> Value:
    value = (_get if len(arguments.positional) > 1 else _get_item)(cx, target, arguments)
    if (hashed := key_of(required(arguments, 0))) is not REST:
        cx.heap.write(target, hashed, ABSENT)
    else:
        for name, held in list(target.slots.items()):
            cx.heap.write(target, name, PossiblyUnbound(held))
    return value


def entries(cx: Host, target: Dict, pick: Callable[[Value, Value], Value]) -> Items:
    cx.charge(len(target.slots) // _ENTRIES_PER_STEP)
    values: list[Value] = []
    for key, held in list(as_dict(cx, target).slots.items()):
        entry = pick(_key_value(cx, key), present(held))
        values.append(PossiblyUnbound(entry) if type(held) is PossiblyUnbound and key is not REST else entry)
    items = Items.of(values, REST not in target.slots)
    return items if items.closed else items._replace(fixed=0)


method(Dict, "dict", "items")(lambda cx, target, _: new_list(cx, entries(cx, target, Tuple.of), "view"))
method(Dict, "dict", "keys")(lambda cx, target, _: new_list(cx, entries(cx, target, lambda k, v: k), "view"))
method(Dict, "dict", "values")(
    lambda cx, target, _: new_list(cx, entries(cx, target, lambda k, v: v), "view")
)
method(Dict, "dict", "__iter__")(lambda cx, target, _: iterator_over(cx, entries(cx, target, lambda k, v: k)))
method(Dict, "dict", "__len__")(lambda cx, target, _: length_of(cx, entries(cx, target, lambda k, v: v)))
method(Dict, "dict", "__contains__")(lambda cx, target, args: boolean(cx, has_key(target, required(args, 0))))


def merge_into(cx: Host, target: Dict, source: Value) -> None:
    if type(source) is Dict:
        cx.charge(len(source.slots) // _ENTRIES_PER_STEP)
        for key, held in list(as_dict(cx, source).slots.items()):
            if key is REST:
                assign(cx, target, unknown(cx), present(held))
            elif type(held) is PossiblyUnbound and key in target.slots:
                merged = Joiner(cx).values(present(target.slots[key]), held.value)
                cx.heap.write(
                    target,
                    key,
                    PossiblyUnbound(merged) if type(target.slots[key]) is PossiblyUnbound else merged,
                )
            else:
                cx.heap.write(target, key, held)
    elif type(source) is Union:
        cx.alternatives([lambda o=o: merge_into(cx, target, o) or NONE for o in source.options if given(o)])  # type: ignore[func-returns-value]
    elif type(source) is Unknown:
        assign(cx, target, source, part_of(cx, source))
    else:
        pairs = items_of(cx, source)
        for pair in pairs.values:
            parts = items_of(cx, present(pair))
            key, value = (present(item_at(cx, parts, index)) for index in (0, 1))
            assign(cx, target, unknown(cx) if type(pair) is PossiblyUnbound else key, value)
        if not pairs.closed and REST not in target.slots and target.slots:
            cx.heap.write(target, REST, PossiblyUnbound(next(reversed(target.slots.values()))))


@method(Dict, "dict", "update", "__ior__")
def _update(cx: Host, target: Dict, arguments: Arguments) -> Value:
    for source in arguments.positional:
        merge_into(cx, target, source)
    if arguments.more_keywords:
        assign(cx, target, unknown(cx), unknown(cx, "it comes from `**` on a dict that is not known"))
    for name, value in arguments.keywords.items():
        cx.heap.write(target, name, value)
    return target


@function("dict", "collections.OrderedDict")
def _construct(cx: Host, arguments: Arguments) -> Value:
    return _update(cx, Dict(cx.heap.epoch), arguments)


@function("collections.defaultdict")
def _default_dict(cx: Host, arguments: Arguments) -> Value:
    return _update(cx, Dict(cx.heap.epoch, given(arguments.get(0))), arguments.after(1))


@method(Dict, "dict", "copy", "__or__")
def _copy(cx: Host, target: Dict, arguments: Arguments) -> Value:
    return _update(cx, Dict(cx.heap.epoch, target.factory), Arguments([target, *arguments.positional]))


@method(Dict, "dict", "clear")
def _clear(cx: Host, target: Dict, arguments: Arguments) -> Value:
    for key in list(target.slots):
        cx.heap.write(target, key, ABSENT)
    return NONE


@function("dict.fromkeys")
def _from_keys(cx: Host, arguments: Arguments) -> Value:
    keys, value = items_of(cx, required(arguments, 0)), arguments.get(1) or NONE
    pairs = keys._replace(values=tuple(Tuple.of(present(key), value) for key in keys.values))
    return _construct(cx, Arguments([List(cx.heap.epoch, pairs, cx.clock)]))
