"""The Python signatures of torch's functions, read from their schemas or their source."""

from __future__ import annotations

import inspect
import re
from typing import Any

import torch

from gradsight.semantics.operators import binding
from gradsight.semantics.operators.binding import Parameter, Signature
from gradsight.semantics.operators.signature import Blank
from tools.operator_table import names

_SCHEMA_KINDS = {
    "Tensor": binding.TENSOR,
    "List[Tensor]": binding.TENSORS,
    "List[Optional[Tensor]]": binding.TENSORS,
    "int": binding.INT,
    "float": binding.NUMBER,
    "number": binding.NUMBER,
    "complex": binding.NUMBER,
    "bool": binding.BOOL,
    "str": binding.STRING,
    "List[int]": binding.NUMBERS,
    "List[float]": binding.NUMBERS,
    "List[number]": binding.NUMBERS,
    "List[bool]": binding.NUMBERS,
    "ScalarType": binding.DTYPE,
}
_ANNOTATED_KINDS = {
    "Tensor": binding.TENSOR,
    "int": binding.INT,
    "float": binding.NUMBER,
    "bool": binding.BOOL,
    "str": binding.STRING,
    "dtype": binding.DTYPE,
    "DType": binding.DTYPE,
}
_INPUT = Parameter("input", "t!")
_NONZERO = (_INPUT, Parameter("as_tuple", "b=", False))
_PRODUCT = (_INPUT, Parameter("mat2", "t!"))
# Where the Python binding is written by hand and departs from the schema.
_BY_HAND: dict[str, Signature] = {
    **{f"torch.Tensor.{name}": (_INPUT, Parameter("other", "tn!")) for name in names.BINARY_DUNDERS},
    **{
        f"torch.Tensor.{name}": (_INPUT,)
        for name in (*names.UNARY_DUNDERS, *names.PROPERTIES, "cfloat", "cdouble")
    },
    **dict.fromkeys(("torch.nonzero", "torch.Tensor.nonzero"), _NONZERO),
    **dict.fromkeys(("torch.dsmm", "torch.hsmm", "torch.spmm"), _PRODUCT),
    "torch.einsum": (Parameter("equation", "s!"), Parameter("operands", "T*!")),
    "torch.saddmm": (_INPUT, Parameter("mat1", "t!"), Parameter("mat2", "t!")),
}


def signatures_of(name: str) -> list[Signature]:
    if name in _BY_HAND:
        return [_BY_HAND[name]]
    function = names.resolve(name)
    is_method = name.startswith("torch.Tensor.")
    if inspect.isfunction(function):
        return [python_signature(function)]
    merged: dict[tuple[str, ...], Signature] = {}
    for schema in names.schemas_of(function) if inspect.isroutine(function) else ():
        if signature := _from_schema(schema, is_method):
            key = tuple(parameter.name for parameter in signature)
            merged[key] = tuple(map(_either, merged.get(key, signature), signature))
    return list(merged.values())


def python_signature(function: Any) -> Signature:
    while function in torch._jit_internal.boolean_dispatched:
        function = torch._jit_internal.boolean_dispatched[function]["if_false"]
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        words = set(re.findall(r"\w+", str(parameter.annotation)))
        kinds = binding.ANYTHING + "".join(kind for word, kind in _ANNOTATED_KINDS.items() if word in words)
        default = parameter.default
        if parameter.kind is parameter.VAR_POSITIONAL:
            kinds, default = kinds + binding.VARIADIC, ()
        elif default is parameter.empty:
            kinds, default = kinds + binding.REQUIRED, None
        if parameter.kind is parameter.KEYWORD_ONLY:
            kinds += binding.KEYWORD_ONLY
        found.append(
            Parameter("input" if parameter.name == "self" else parameter.name, kinds, _stored(default))
        )
    return tuple(found)


def _stored(default: Any) -> Any:
    if isinstance(default, list | tuple):
        return tuple(default)
    return default if default is None or isinstance(default, bool | int | float | str) else Blank.OTHER


def _from_schema(schema: Any, is_method: bool) -> Signature | None:
    arguments = [
        argument
        for argument in schema.arguments
        if argument.name not in binding.IGNORED_KEYWORDS | binding.LAYOUT_KEYWORDS or not argument.kwarg_only
    ]
    if any(argument.is_out for argument in schema.arguments):
        return None
    if is_method:
        if all(argument.name != "self" for argument in arguments):
            return None
        arguments.sort(key=lambda argument: argument.name != "self")
    positional = [argument for argument in arguments[is_method:] if not argument.kwarg_only]
    found = []
    for argument in arguments:
        written = str(argument.real_type)
        optional = written.startswith("Optional[")
        kinds = _SCHEMA_KINDS.get(written[9:-1] if optional else written, binding.ANYTHING)
        default = None if kinds == binding.DTYPE else _stored(argument.default_value)
        if kinds == binding.NUMBERS and len(positional) == 1 and argument is positional[0]:
            kinds += binding.VARIADIC
        kinds += binding.NONE * optional + binding.KEYWORD_ONLY * argument.kwarg_only
        kinds += binding.REQUIRED * (not argument.has_default_value())
        found.append(Parameter("input" if argument.name == "self" else argument.name, kinds, default))
    return tuple(found)


def _either(left: Parameter, right: Parameter) -> Parameter:
    """One parameter for two overloads that differ only in types."""
    kinds = "".join(dict.fromkeys(left.kinds + right.kinds))
    if (binding.REQUIRED in left.kinds) == (binding.REQUIRED in right.kinds):
        return left._replace(kinds=kinds)
    return (right if binding.REQUIRED in left.kinds else left)._replace(
        kinds=kinds.replace(binding.REQUIRED, "")
    )
