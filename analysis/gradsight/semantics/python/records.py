"""Dataclasses, named tuples and simple namespaces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gradsight.domain.values import (
    NONE,
    Class,
    Dict,
    Instance,
    Items,
    Kind,
    Tuple,
    Value,
    Wrapper,
    external,
    present,
)
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, invoke, invoke_method, unknown
from gradsight.semantics.nn.registration import INCOMPLETE
from gradsight.semantics.registry import NotModelled, declare_class, function, method, new_instance, required
from gradsight.semantics.sequences import items_of, some_item

NAMED_TUPLE: Final = declare_class("typing.NamedTuple")
NAMESPACE: Final = declare_class("argparse.Namespace")
_IS_DATACLASS: Final = "__dataclass_fields__"
_FIELD: Final = declare_class("dataclasses.Field")


def fields_of(cls: Class) -> tuple[str, ...]:
    classes = [ancestor for ancestor in reversed(cls.mro) if isinstance(ancestor, Class)]
    return tuple(dict.fromkeys(name for ancestor in classes for name in ancestor.fields))


def is_dataclass(value: Value) -> bool:
    """Of a class or an instance."""
    cls = value.cls if type(value) is Instance else value
    return type(cls) is Class and any(type(base) is Class and _IS_DATACLASS in base.slots for base in cls.mro)


def default_of(cx: Host, cls: Class, name: str) -> Value | None:
    held = next((a.slots[name] for a in cls.mro if isinstance(a, Class) and name in a.slots), None)
    if type(held) is Instance and held.is_a(_FIELD):
        factory = held.slots.get("default_factory")
        return invoke(cx, factory) if factory else held.slots.get("default")
    return held


def field_values(
    cx: Host, names: tuple[str, ...], arguments: Arguments, default: Callable[[str], Value | None]
) -> list[Value]:
    values = []
    for index, name in enumerate(names):
        value = arguments.get(index, name)
        if value is None and arguments.more_positional is not None:
            value = some_item(cx, arguments.more_positional)
        if value is None and not arguments.open:
            value = default(name)
        values.append(value or unknown(cx, f"no value is known for the field `{name}`"))
    return values


@function("dataclasses.field")
def _field(cx: Host, arguments: Arguments) -> Value:
    return new_instance(cx, _FIELD, **arguments.keywords)


def _initialise(cx: Host, arguments: Arguments) -> Value:
    instance = arguments.get(0)
    if type(instance) is not Instance:
        return NONE
    cls, names = instance.cls, fields_of(instance.cls)
    add_marks(cx, instance, SETTINGS)
    values = field_values(cx, names, arguments.after(1), lambda name: default_of(cx, cls, name))
    for name, value in zip(names, values, strict=True):
        cx.store(instance, name, value)
    if cx.has(instance, "__post_init__"):
        invoke_method(cx, instance, "__post_init__")
    return NONE


@function("dataclasses.dataclass")
def _dataclass(cx: Host, arguments: Arguments) -> Value:
    cls = arguments.get(0)
    if cls is None:
        return external("dataclasses.dataclass")
    if type(cls) is Class:
        cx.heap.write(cls, _IS_DATACLASS, unknown(cx, kind=Kind.PLAIN))
    if type(cls) is Class and "__init__" not in cls.slots:
        cx.heap.write(cls, "__init__", Wrapper(_initialise, ()))
    return cls


@function("dataclasses.replace")
def _replace(cx: Host, arguments: Arguments) -> Value:
    original = required(arguments, 0)
    if type(original) is not Instance or arguments.open:
        raise NotModelled
    twin = Instance(cx.heap.epoch, original.cls, cx.now())
    twin.slots.update({**original.slots, **arguments.keywords})
    return twin


@function("dataclasses.asdict")
def _as_dict(cx: Host, arguments: Arguments) -> Value:
    record = required(arguments, 0)
    if type(record) is not Instance:
        raise NotModelled
    table = Dict(cx.heap.epoch)
    table.slots.update({name: cx.load(record, name) for name in fields_of(record.cls)})
    return table


@function("collections.namedtuple")
def _namedtuple(cx: Host, arguments: Arguments) -> Value:
    spec = required(arguments, 1, "field_names")
    text = as_str(spec)
    names = (
        text.replace(",", " ").split() if text is not None else [as_str(v) for v in items_of(cx, spec).values]
    )
    if None in names:
        raise NotModelled
    cls = Class(
        cx.heap.epoch, as_str(arguments.get(0, "typename")) or "tuple", (external(NAMED_TUPLE),), False
    )
    cls.fields = tuple(name for name in names if name)
    return cls


def new_named_tuple(cx: Host, cls: Class, arguments: Arguments) -> Value:
    names = fields_of(cls)
    return Tuple(
        Items.of(field_values(cx, names, arguments, lambda name: default_of(cx, cls, name))), names, cls
    )


@method(Tuple, "tuple", "_replace")
def _replace_fields(cx: Host, record: Tuple, arguments: Arguments) -> Value:
    values = [arguments.keywords.get(n, v) for n, v in zip(record.fields, record.items.values, strict=False)]
    return Tuple(Items.of(values), record.fields, record.cls)


@method(Tuple, "tuple", "_asdict")
def _fields_as_dict(cx: Host, record: Tuple, arguments: Arguments) -> Value:
    table = Dict(cx.heap.epoch)
    table.slots.update(zip(record.fields, map(present, record.items.values), strict=False))
    return table


@function("types.SimpleNamespace", NAMESPACE)
def _namespace(cx: Host, arguments: Arguments) -> Value:
    namespace = new_instance(cx, NAMESPACE)
    namespace.slots.update(arguments.keywords)
    namespace.marks |= {SETTINGS, INCOMPLETE} if arguments.open else {SETTINGS}
    return namespace
