"""Dicts whose keys are attributes: EasyDict, Munch, addict and ml_collections."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import NONE, REST, Dict, Value, external
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import Arguments, Host, add_marks, given, invoke
from gradsight.semantics.python.dicts import NOT_A_DICT, assign, merge_into
from gradsight.semantics.python.mappings import ATTRIBUTE_DICT, DICT, entry, map_dicts, new_mapping
from gradsight.semantics.registry import declare_class, function, method, required

_EASY_DICT: Final = declare_class("easydict.EasyDict", ATTRIBUTE_DICT, DICT)
_MUNCH: Final = declare_class("munch.Munch", ATTRIBUTE_DICT, DICT)
_ADDICT: Final = declare_class("addict.Dict", DICT)  # it has every attribute, so `hasattr` is always true
_CONFIG_DICT: Final = declare_class("ml_collections.ConfigDict", NOT_A_DICT, ATTRIBUTE_DICT, DICT)
_DEEPEST: Final = 32


def wrapped(cx: Host, value: Value, name: str) -> Value:
    """With each plain dict in it turned into one of that class."""

    def convert(table: Dict) -> Value:
        table.instance = new_mapping(cx, name).instance
        return table

    return map_dicts(cx, value, convert)


def _entries(cx: Host, arguments: Arguments) -> Dict:
    """What `dict` would make of the arguments, where None stands for no entries."""
    table = Dict(cx.heap.epoch)
    sources = [source for source in arguments.positional if given(source)]
    cx.call(external("dict.update"), arguments.with_positional([table, *sources]))
    return table


def merge_deeply(cx: Host, target: Dict, source: Dict, depth: int = 0) -> None:
    cx.charge(1)
    flat = Dict(cx.heap.epoch)
    for key, held in source.slots.items():
        old = target.slots.get(key)
        if type(old) is Dict and type(held) is Dict and key is not REST and depth < _DEEPEST:
            merge_deeply(cx, old, held, depth + 1)
        else:
            flat.slots[key] = held
    merge_into(cx, target, flat)


def converted_entries(cx: Host, arguments: Arguments, name: str) -> Dict:
    table = wrapped(cx, _entries(cx, arguments), name)
    assert type(table) is Dict
    table.instance = None
    return table


def _register(name: str, converts_on_store: bool, updates_deeply: bool) -> None:
    @method(Dict, name, "__init__")
    def initialise(cx: Host, table: Dict, arguments: Arguments) -> Value:
        if name == _CONFIG_DICT and table.instance is not None:
            add_marks(cx, table.instance, SETTINGS)
            arguments = Arguments([arguments.get(0, "initial_dictionary") or NONE])
        merge_into(cx, table, converted_entries(cx, arguments, name))
        return NONE

    @method(Dict, name, "update")
    def update(cx: Host, table: Dict, arguments: Arguments) -> Value:
        source = converted_entries(cx, arguments, name) if converts_on_store else _entries(cx, arguments)
        (merge_deeply if updates_deeply else merge_into)(cx, table, source)
        return NONE

    @method(Dict, name, "__setattr__", "__setitem__")
    def store(cx: Host, table: Dict, arguments: Arguments) -> Value:
        value = required(arguments, 1)
        assign(cx, table, required(arguments, 0), wrapped(cx, value, name) if converts_on_store else value)
        return NONE


_register(_EASY_DICT, converts_on_store=True, updates_deeply=False)
_register(_ADDICT, converts_on_store=False, updates_deeply=True)
_register(_CONFIG_DICT, converts_on_store=True, updates_deeply=True)
for _owner in (ATTRIBUTE_DICT, _ADDICT):
    method(Dict, _owner, "__getattr__")(lambda cx, table, arguments: entry(cx, table, required(arguments, 0)))
method(Dict, ATTRIBUTE_DICT, "__setattr__")(
    lambda cx, table, arguments: invoke(cx, external("dict.__setitem__"), table, *arguments.positional)
)
function("munch.munchify", "munch.Munch.fromDict")(lambda cx, args: wrapped(cx, required(args, 0), _MUNCH))
function("ml_collections.config_dict.ConfigDict")(lambda cx, args: cx.call(external(_CONFIG_DICT), args))
method(Dict, _CONFIG_DICT, "lock", "unlock")(lambda cx, table, _: table)


def unwrapped(cx: Host, table: Dict, depth: int = 0) -> Dict:
    """A copy that is made of plain dicts."""
    cx.charge(1)
    copy = Dict(cx.heap.epoch)
    for key, held in table.slots.items():
        is_nested = type(held) is Dict and depth < _DEEPEST
        copy.slots[key] = unwrapped(cx, held, depth + 1) if is_nested else held
    return copy


for _owner, _name in ((_MUNCH, "toDict"), (_ADDICT, "to_dict"), (_CONFIG_DICT, "to_dict")):
    method(Dict, _owner, _name)(lambda cx, table, _: unwrapped(cx, table))
for _owner in (_MUNCH, _ADDICT):
    method(Dict, _owner, "copy")(lambda cx, table, _: invoke(cx, external("copy.copy"), table))
