"""`isinstance`, `type` and `callable`."""

from __future__ import annotations

from typing import Final

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    Bound,
    Class,
    Const,
    Device,
    Dict,
    External,
    Function,
    Instance,
    Iterator,
    Kind,
    List,
    Range,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
    external,
    options_of,
    present,
)
from gradsight.semantics.host import Arguments, Host, boolean, unknown
from gradsight.semantics.nn.packed_sequences import is_packed
from gradsight.semantics.operators.layers import is_layer
from gradsight.semantics.python.dicts import NOT_A_DICT
from gradsight.semantics.registry import CLASSES, function, required
from gradsight.semantics.tensors.constructors import PARAMETER
from gradsight.semantics.tensors.conversions import TENSOR
from gradsight.semantics.tensors.operands import dtype_name
from gradsight.trace.tri import Tri, agreed, any_of

_SCALARS: Final = {Kind.INT: "int", Kind.BOOL: "bool", Kind.STR: "str"}
_ABSTRACT: Final = {
    "Sequence": {"list", "tuple", "str", "range"},
    "Mapping": {"dict"},
    "MutableMapping": {"dict"},
    "Iterable": {"list", "tuple", "str", "range", "dict", "set", "generator", TENSOR},
    "Number": {"int", "float", "bool"},
    "Integral": {"int", "bool"},
    "Real": {"int", "float", "bool"},
    "Dict": {"dict"},
    "List": {"list"},
    "Tuple": {"tuple"},
}
_CONCRETE: Final = frozenset(
    {
        "int",
        "float",
        "bool",
        "str",
        "bytes",
        "list",
        "tuple",
        "dict",
        "set",
        "range",
        "numpy.ndarray",
        "torch.device",
        "type",
        "functools.partial",
        "types.FunctionType",
    }
)


def type_name(value: Value) -> str | None:
    """Of a value whose class is built in."""
    if isinstance(value, Const):
        return type(value.value).__name__
    if type(value) is List:
        return value.kind if value.kind != "view" else None
    if type(value) is Unknown:
        return _SCALARS.get(value.kind)
    if type(value) is External and "." in value.name and dtype_name(value):
        return "torch.dtype"
    return _BY_TYPE.get(type(value))


_BY_TYPE: Final = {
    Tensor: TENSOR,
    Tuple: "tuple",
    Dict: "dict",
    Range: "range",
    Iterator: "generator",
    Device: "torch.device",
    Function: "function",
}


_ALSO_OF_TYPE: Final = {"bool": "int", TENSOR: "torch.autograd.Variable", "function": "types.FunctionType"}


def _callable_type(value: Value) -> str | None:
    if type(value) is Class or (type(value) is External and (value.name in CLASSES or is_layer(value.name))):
        return "type"
    return "functools.partial" if type(value) is Wrapper and "func" in value.attributes else None


def _builtin_is(own: str, value: Value, name: str) -> Tri:
    if name in (own, _ALSO_OF_TYPE.get(own)):
        return True
    if type(value) is Tensor and name == PARAMETER:
        return value.is_parameter
    module, _, last = name.rpartition(".")
    if module in ("collections.abc", "collections", "typing", "numbers") and last in _ABSTRACT:
        return own in _ABSTRACT[last]
    if last == "PackedSequence" and name.startswith("torch."):
        return is_packed(value)
    if name.startswith("torch."):
        return (
            None if (last.endswith("Tensor") and own == TENSOR) or (last, own) == ("Size", "tuple") else False
        )
    is_mapping_class = "dict" in CLASSES.get(name, ()) and name != "collections.OrderedDict"
    return False if name in _CONCRETE or is_mapping_class else None


def _instance_is(value: Instance, wanted: Value) -> Tri:
    if wanted in value.cls.mro:
        return True
    if type(wanted) is Class:
        return None if value.cls.open and None in (value.cls.site, wanted.site) else False
    if type(wanted) is not External:
        return None
    if wanted.name in _CONCRETE or wanted.name in (TENSOR, PARAMETER):
        return (
            None
            if value.cls.open and value.cls.site is not None and not value.is_a("torch.nn.Module")
            else False
        )
    return False if wanted.name.startswith("torch.") and not value.cls.open else None


def is_instance(value: Value, wanted: Value) -> Tri:
    if type(wanted) is Tuple:
        found = any_of(is_instance(value, present(option)) for option in wanted.items.values)
        return found if wanted.items.exact else None
    if type(value) is Union or type(wanted) is Union:
        return agreed(is_instance(one, other) for one in options_of(value) for other in options_of(wanted))
    if wanted is external("object"):
        return True
    if wanted is external("type") and type(value) in (Class, Instance):
        return type(value) is Class
    if type(value) is Instance:
        return _instance_is(value, wanted)
    if type(value) is Dict and value.instance is not None:
        if wanted is external("dict") or wanted is external("typing.Dict"):
            return not value.instance.is_a(NOT_A_DICT)
        if wanted in value.instance.cls.mro:
            return True
    if type(value) is Tuple and type(wanted) is Class:
        return value.cls is not None and wanted in value.cls.mro
    if type(value) is Class and type(wanted) is Class:
        return None if "type" in wanted.ancestors or wanted.open else False  # it may be its metaclass
    own = type_name(value) or _callable_type(value)
    if own is not None:
        return (
            _builtin_is(own, value, wanted.name)
            if type(wanted) is External
            else False
            if type(wanted) is Class
            else None
        )
    if type(value) is Unknown and value.kind is Kind.FLOAT:
        if type(wanted) is External and wanted.name in ("dict", "list", "tuple", "str"):
            return False
        return None if type(wanted) is External and not wanted.name.startswith("torch.") else False
    return None


@function("isinstance")
def _isinstance(cx: Host, arguments: Arguments) -> Value:
    value, wanted = required(arguments, 0), required(arguments, 1)
    answer = is_instance(value, wanted)
    if answer is None and type(value) is Instance and value.is_a("torch.nn.Module") and not value.cls.open:
        options = wanted.items.values if type(wanted) is Tuple and wanted.items.exact else (wanted,)
        answer = is_instance(value, Tuple.of(*map(cx.with_definition, options)))
    return boolean(cx, answer)


@function("torch.is_tensor")
def _is_tensor(cx: Host, arguments: Arguments) -> Value:
    return boolean(cx, is_instance(required(arguments, 0, "obj"), external(TENSOR)))


@function("issubclass")
def _issubclass(cx: Host, arguments: Arguments) -> Value:
    cls = required(arguments, 0)
    return boolean(cx, (type(cls) is Class and required(arguments, 1) in cls.mro) or None)


def class_of(cx: Host, value: Value) -> Value:
    if type(value) is Dict and value.instance is not None:
        value = value.instance
    if type(value) is Instance:
        return value.cls if value.cls.site is not None or value.cls.open else value.cls.mro[1]
    if type(value) is Tuple and value.cls is not None:
        return value.cls
    if type(value) is Tensor and value.is_parameter is not False:
        return external(PARAMETER) if value.is_parameter else unknown(cx)
    own = type_name(value)
    return unknown(cx) if own is None or (type(value) is Tuple and value.fields) else external(own)


@function("type")
def _type(cx: Host, arguments: Arguments) -> Value:
    return class_of(cx, arguments.positional[0]) if len(arguments.positional) == 1 else unknown(cx)


@function("callable")
def _callable(cx: Host, arguments: Arguments) -> Value:
    def answer(value: Value) -> Tri:
        if type(value) in (Function, Bound, Wrapper, Class):
            return True
        if type(value) is Instance:
            return cx.has(value, "__call__")
        return None if type_name(value) is None else False

    return boolean(cx, agreed(map(answer, options_of(required(arguments, 0)))))
