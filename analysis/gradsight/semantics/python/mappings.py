"""Subclasses of `dict`, and an object's `__dict__`. Each is a `Dict` that has an `instance`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from gradsight.domain.heap import ABSENT
from gradsight.domain.joins import kind_of
from gradsight.domain.values import (
    NONE,
    REST,
    TRUE,
    Class,
    Const,
    Dict,
    Instance,
    Kind,
    List,
    PossiblyUnbound,
    Value,
    external,
    present,
)
from gradsight.semantics.escapes import SETTINGS, havoc, reachable
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, new_list, unknown
from gradsight.semantics.nn.modules import internal_table
from gradsight.semantics.nn.registration import INCOMPLETE
from gradsight.semantics.python.dicts import as_dict, assign, has_key, lookup
from gradsight.semantics.registry import (
    MODULE,
    NotModelled,
    declare_class,
    function,
    method,
    required,
    stand_in,
)
from gradsight.trace.tri import Tri

DICT: Final = declare_class("dict")
declare_class("collections.OrderedDict", DICT)
ENTRIES_ARE_ATTRIBUTES: Final = ("entries are attributes",)  # after `self.__dict__ = self`
ATTRIBUTE_DICT: Final = "gradsight.AttributeDict"  # an ancestor of library classes whose keys are attributes
_OBJECT_DICT: Final = declare_class("gradsight.ObjectDict", DICT)
_OWNER: Final = ("owner",)
_DEEPEST: Final = 32  # a dict may hold itself


def new_mapping(cx: Host, cls: Class | str) -> Dict:
    table = Dict(cx.heap.epoch)
    table.instance = Instance(cx.heap.epoch, stand_in(cls) if isinstance(cls, str) else cls, cx.now())
    return table


def is_mapping(value: Value | None, name: str) -> bool:
    return type(value) is Dict and value.instance is not None and value.instance.is_a(name)


def map_slot(held: Value, change: Callable[[Value], Value]) -> Value:
    return PossiblyUnbound(change(held.value)) if type(held) is PossiblyUnbound else change(held)


def map_list(cx: Host, values: List, change: Callable[[Value], Value]) -> List:
    """The same list if no item changes."""
    changed = tuple(map_slot(item, change) for item in values.items.values)
    if all(present(new) is present(old) for new, old in zip(changed, values.items.values, strict=True)):
        return values
    return new_list(cx, values.items._replace(values=changed), values.kind)


def map_dicts(cx: Host, value: Value, convert: Callable[[Dict], Value], depth: int = 0) -> Value:
    """Converts a copy of each plain dict in nested data, from the inside out."""

    def inner(part: Value) -> Value:
        return map_dicts(cx, part, convert, depth + 1)

    if type(value) is not List and (type(value) is not Dict or value.instance is not None):
        return value
    if depth > _DEEPEST:
        return unknown(cx, "it is nested too deeply to follow")
    cx.charge(1)
    if isinstance(value, List):
        return map_list(cx, value, inner)
    copy = Dict(cx.heap.epoch)
    copy.slots.update({key: map_slot(held, inner) for key, held in value.slots.items()})
    return convert(copy)


def as_keywords(cx: Host, table: Dict) -> Arguments:
    """As `**table` passes it."""
    arguments = Arguments()
    for key, held in as_dict(cx, table).slots.items():
        if type(key) is str and type(held) is not PossiblyUnbound:
            arguments.keywords[key] = held
        else:
            arguments.more_keywords = True
            cx.lose_track(present(held))
    return arguments


def entry(cx: Host, table: Dict, key: Value) -> Value:
    """A key that a config lacks gives a setting all the same, not just any value."""
    is_config = table.instance is not None and SETTINGS in table.instance.marks
    reason = f"the key `{as_str(key)}` is not known to be there" if as_str(key) else "its key is not known"
    return lookup(cx, table, key) or unknown(cx, reason, Kind.PLAIN if is_config else Kind.ANY)


def has_attribute(table: Dict, name: str) -> Tri:
    """Apart from those of its class."""
    assert table.instance is not None
    if ENTRIES_ARE_ATTRIBUTES in table.instance.slots or table.instance.is_a(ATTRIBUTE_DICT):
        return has_key(table, Const(name))
    return True if name in table.instance.slots else None


@method(Dict, DICT, "__init__")
def _initialise(cx: Host, table: Dict, arguments: Arguments) -> Value:
    cx.call(external("dict.update"), arguments.with_positional([table, *arguments.positional]))
    return NONE


@function("dict.__setattr__", "object.__setattr__")
def _set_attribute(cx: Host, arguments: Arguments) -> Value:
    owner, name, value = (required(arguments, index) for index in range(3))
    instance, known = owner.instance if type(owner) is Dict else owner, as_str(name)
    if type(instance) is not Instance or instance.is_a(MODULE):
        raise NotModelled
    if known == "__dict__" and value is owner and type(owner) is Dict:
        cx.heap.write(instance, ENTRIES_ARE_ATTRIBUTES, TRUE)
    elif type(owner) is Dict and ENTRIES_ARE_ATTRIBUTES in instance.slots:
        assign(cx, owner, name, value)
    elif known is None:
        raise NotModelled
    else:
        cx.heap.write(instance, known, value)
    return NONE


def separate_attributes(copy: Dict) -> None:
    """A copy of a dict that is its own `__dict__` gets a `__dict__` of its own."""
    if copy.instance is not None and copy.instance.slots.pop(ENTRIES_ARE_ATTRIBUTES, None):
        copy.instance.slots.update({key: held for key, held in copy.slots.items() if type(key) is str})


def attributes_of(cx: Host, owner: Instance) -> Dict:
    """A copy of its attributes. Only the common writes are followed back, so the object may have more."""
    add_marks(cx, owner, INCOMPLETE)
    table = new_mapping(cx, _OBJECT_DICT)
    assert table.instance is not None
    table.instance.slots[_OWNER] = owner
    table.slots.update({name: value for name, value in owner.slots.items() if type(name) is str})
    if SETTINGS not in owner.marks:
        table.slots[REST] = unknown(cx, "it comes from an object's `__dict__`")
    if owner.is_a(MODULE):  # its layers and parameters lie in tables among these entries
        table.slots = {name: held for name, held in table.slots.items() if _is_setting(cx, held)}
        table.slots[REST] = rest = unknown(cx, "it comes from a module's `__dict__`")
        rest.inside = owner
    return table


def _is_setting(cx: Host, value: Value) -> bool:
    return all(type(held) in (Dict, List) or kind_of(held) for held in reachable(cx, [present(value)]))


def _register_read(name: str) -> None:
    @method(Dict, _OBJECT_DICT, name)
    def read(cx: Host, table: Dict, arguments: Arguments) -> Value:
        owner = table.instance.slots[_OWNER] if table.instance else None
        if type(owner) is Instance and owner.is_a(MODULE) and as_str(arguments.get(0)) not in table.slots:
            internal_table(cx, owner)
        return cx.call(external(f"dict.{name}"), arguments.with_positional([table, *arguments.positional]))


for _name in ("__getitem__", "get", "items", "values", "copy"):
    _register_read(_name)


def _write_back(cx: Host, owner: Instance, name: object, value: Value) -> None:
    """A module does not register what is put into its `__dict__`, so there only settings are followed."""
    if owner.is_a(MODULE) and (type(name) is not str or (value is not ABSENT and not _is_setting(cx, value))):
        havoc(cx, [owner] if value is ABSENT else [owner, value], "the module's `__dict__` was changed")
    elif type(name) is str:
        cx.heap.write(owner, name, value)


def _register_write(name: str) -> None:
    @method(Dict, _OBJECT_DICT, name)
    def write(cx: Host, table: Dict, arguments: Arguments) -> Value:
        before = dict(table.slots)
        result = cx.call(external(f"dict.{name}"), arguments.with_positional([table, *arguments.positional]))
        for key in {**before, **table.slots} if table.instance else ():
            if table.instance and (value := table.slots.get(key, ABSENT)) is not before.get(key, ABSENT):
                _write_back(cx, table.instance.slots[_OWNER], key, value)
        return result


for _name in ("update", "__setitem__", "setdefault", "pop", "__delitem__"):
    _register_write(_name)


def set_attributes(cx: Host, owner: Instance, source: Value) -> None:
    """`owner.__dict__ = source`."""
    cx.call(cx.load(attributes_of(cx, owner), "update"), Arguments([source]))


def under_keys(cx: Host, keys: Sequence[str], value: Value) -> Dict:
    """`{"a": {"b": value}}` for the keys `a` and `b`."""
    table = Dict(cx.heap.epoch)
    table.slots[keys[0]] = under_keys(cx, keys[1:], value) if len(keys) > 1 else value
    return table
