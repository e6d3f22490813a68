"""Attributes and modules that are reached by name: `getattr`, `vars`, `globals`, `eval` and `sys.modules`."""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.joins import Joiner
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    REST,
    Const,
    Dict,
    External,
    Instance,
    Kind,
    Tuple,
    Union,
    Unknown,
    Value,
    external,
    options_of,
)
from gradsight.semantics.escapes import havoc
from gradsight.semantics.host import Arguments, Host, Module, as_str, boolean, invoke, unknown
from gradsight.semantics.nn.modules import store_named
from gradsight.semantics.python.mappings import DICT, new_mapping
from gradsight.semantics.registry import FUNCTIONS, NotModelled, declare_class, function, method, required
from gradsight.semantics.selection import name_to_try, note_lookup, note_selector

_MODULE_DICT: Final = declare_class("gradsight.ModuleDict", DICT)
_OWNER: Final = ("owner",)


def _unnamed_attribute(cx: Host, owner: Value) -> Value:
    if type(owner) is External and (model := FUNCTIONS.get(f"{owner.name}.__getattr__")):
        return model(cx, Arguments())
    part = unknown(cx, "it is an attribute whose name is not known")
    whole = owner.inside if type(owner) is Unknown else owner
    part.inside = whole if type(whole) in (Instance, Union, Tuple, Dict) else None
    return part


def _attribute(cx: Host, owner: Value, name: Value, default: Value | None) -> Value:
    if (known := as_str(name)) is None:
        return _unnamed_attribute(cx, owner)
    there = True if default is None else cx.has(owner, known)
    if there is False and default is not None:
        return default
    value = cx.load(owner, known)
    note_lookup(cx, name, value, lambda: cx.definitions(owner), is_registry=False)
    return value if there or default is None else Joiner(cx).values(value, default)


def _attribute_by_name(cx: Host, owner: Value, names: Value, default: Value | None = None) -> Value:
    if type(owner) is Module:
        names = name_to_try(cx, names, lambda: cx.definitions(owner), is_registry=False)
    return cx.alternatives([partial(_attribute, cx, owner, name, default) for name in options_of(names)])


@function("getattr")
def _getattr(cx: Host, arguments: Arguments) -> Value:
    return _attribute_by_name(cx, required(arguments, 0), required(arguments, 1), arguments.get(2))


@function("hasattr")
def _hasattr(cx: Host, arguments: Arguments) -> Value:
    name = as_str(required(arguments, 1))
    return boolean(cx, None if name is None else cx.has(required(arguments, 0), name))


@function("setattr")
def _setattr(cx: Host, arguments: Arguments) -> Value:
    store_named(cx, required(arguments, 0), required(arguments, 1), required(arguments, 2))
    return NONE


@function("vars")
def _vars(cx: Host, arguments: Arguments) -> Value:
    owner = required(arguments, 0)
    if type(owner) in (Instance, Module, External, Dict) or (
        type(owner) is Unknown and owner.kind is Kind.PLAIN
    ):
        return cx.load(owner, "__dict__")
    raise NotModelled


def names_of(cx: Host, module: Module | External) -> Dict:
    """A module's `__dict__`. It answers for one name at a time, and its other entries are unknown."""
    table = new_mapping(cx, _MODULE_DICT)
    assert table.instance is not None
    table.instance.slots[_OWNER] = module
    table.slots[REST] = unknown(cx, "it comes from a module's `__dict__`")
    return table


def _module_of(table: Dict) -> Value:
    assert table.instance is not None
    module: Value = table.instance.slots[_OWNER]
    return module


@method(Dict, _MODULE_DICT, "__getitem__")
def _member(cx: Host, table: Dict, arguments: Arguments) -> Value:
    value = _attribute_by_name(cx, _module_of(table), required(arguments, 0))
    if type(value) is Unknown and value.inside is None and not isinstance(arguments.get(0), Const):
        value.inside = table.slots[REST].inside
    return value


@method(Dict, _MODULE_DICT, "get")
def _member_or_default(cx: Host, table: Dict, arguments: Arguments) -> Value:
    return _attribute_by_name(cx, _module_of(table), required(arguments, 0), arguments.get(1) or NONE)


@method(Dict, _MODULE_DICT, "__contains__")
def _has_member(cx: Host, table: Dict, arguments: Arguments) -> Value:
    return _hasattr(cx, Arguments([_module_of(table), required(arguments, 0)]))


@method(Dict, _MODULE_DICT, "__setitem__")
def _set_member(cx: Host, table: Dict, arguments: Arguments) -> Value:
    return _setattr(cx, arguments.with_positional([_module_of(table), *arguments.positional]))


def _parameters(cx: Host) -> list[Value]:
    return [parameter for parameter in cx.log.parameters if type(parameter) is Tensor]


@function("globals")
def _globals(cx: Host, arguments: Arguments) -> Value:
    table = names_of(cx, cx.own_module())
    table.slots[REST].inside = Tuple.of(*_parameters(cx))  # code that gets the whole table may reach them
    return table


@function("exec", "locals")
def _dynamic(cx: Host, arguments: Arguments) -> Value:
    havoc(cx, _parameters(cx), "code that is not followed may reach it")
    return unknown(cx, "it comes from code or names that are built while the program runs")


def _dotted(name: Value) -> list[str] | None:
    parts = (as_str(name) or "").split(".")
    return parts if all(map(str.isidentifier, parts)) else None


def _follow(cx: Host, name: Value, start: Value, attributes: list[str]) -> Value:
    for attribute in attributes:
        start = cx.load(start, attribute)
    note_selector(cx, name, start)
    return start


@function("eval")
def _eval(cx: Host, arguments: Arguments) -> Value:
    """Only of a dotted name."""
    module = cx.own_module()
    name = name_to_try(cx, required(arguments, 0), lambda: cx.definitions(module), is_registry=False)
    parts = _dotted(name) if len(arguments.values()) == 1 else None
    if parts is None or parts[0] in ("None", "True", "False"):
        return _dynamic(cx, arguments)
    if len(parts) == 1:
        note_lookup(cx, name, cx.load_name(parts[0]), lambda: cx.definitions(module), is_registry=False)
    return _follow(cx, name, cx.load_name(parts[0]), parts[1:])


def locate(cx: Host, name: Value) -> Value:
    """The object that a dotted path names, such as `torch.optim.Adam`."""
    if type(name) is Union:
        return cx.alternatives([partial(locate, cx, option) for option in name.options])
    if (parts := _dotted(name)) is None:
        reason = name.reason if type(name) is Unknown else ""
        return unknown(cx, reason or "it is found by a name that is not known")
    return _follow(cx, name, invoke(cx, external("importlib.import_module"), Const(parts[0])), parts[1:])


function("pydoc.locate")(lambda cx, arguments: locate(cx, required(arguments, 0, "path")))


@function("sys.modules.__getitem__")
def _loaded_module(cx: Host, arguments: Arguments) -> Value:
    name = required(arguments, 0)
    if name == cx.load_name("__name__"):
        return cx.own_module()
    return locate(cx, name) if name != Const("__main__") else unknown(cx, "it is the main module")
