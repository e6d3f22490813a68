"""Matches a call's arguments to the parameters of an overload, as torch's argument parser does."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gradsight.semantics.operators.arguments import (
    Keywords,
    Values,
    is_number,
    is_opaque,
    is_unknown,
    items_of,
    operands_in,
)
from gradsight.semantics.operators.signature import Argument, Blank, DType, Operand

# What a parameter takes, one letter each. A parameter's `kinds` is a string of these.
TENSOR, TENSORS, INT, NUMBER, NUMBERS, BOOL, STRING, DTYPE, NONE, ANYTHING = "tTinNbsd?a"
# Its marks, in the same string.
KEYWORD_ONLY, VARIADIC, REQUIRED = "=*!"

# Keywords that change nothing that is predicted, and those that change only contiguity.
IGNORED_KEYWORDS = frozenset({"generator", "device", "pin_memory", "requires_grad", "out", "names"})
LAYOUT_KEYWORDS = frozenset({"layout", "memory_format"})
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "self": "input"}


class Parameter(NamedTuple):
    name: str
    kinds: str
    default: Argument = None


Signature = tuple[Parameter, ...]


class Binding(NamedTuple):
    values: dict[str, Argument]
    places: dict[str, range]  # where each parameter's operands lie among those of the call


def matching(
    signatures: Sequence[Signature], args: tuple[Argument, ...], kwargs: Keywords
) -> dict[int, Binding]:
    """The overloads that torch may pick, by index: several only if an argument's type is unknown."""
    bindings = {
        index: binding
        for index, signature in enumerate(signatures)
        if (binding := bind(signature, args, kwargs)) is not None
    }
    for strict in (True, False):
        fitting = [index for index in bindings if _fits(signatures[index], bindings[index], strict)]
        if len(fitting) > 1 and not any(map(is_unknown, bindings[fitting[0]].values.values())):
            del fitting[1:]
        if fitting:
            return {index: bindings[index] for index in fitting}
    return {}


def bind(signature: Signature, args: tuple[Argument, ...], kwargs: Keywords) -> Binding | None:
    """Binds by position and name alone; None when Python would refuse the call."""
    given = _positional(signature, args)
    if given is None:
        return None
    names = {parameter.name for parameter in signature}
    values: dict[str, Argument] = {}
    places: dict[str, range] = {}
    seen = 0
    for keyword, value in (*given, *kwargs):
        name = keyword if keyword in names else _NUMPY_KEYWORDS.get(keyword, keyword)
        count = len(operands_in((value,)))
        if name in names and name not in values:
            values[name] = value
            places[name] = range(seen, seen + count)
        elif name not in IGNORED_KEYWORDS and name not in LAYOUT_KEYWORDS:
            return None
        seen += count
    for parameter in signature:
        if parameter.name not in values:
            if REQUIRED in parameter.kinds:
                return None
            values[parameter.name] = parameter.default
    _fold_legacy_reduction(values)
    return Binding(values, places)


def bind_partly(
    signature: Signature, args: tuple[Argument, ...], kwargs: Keywords, unpassed: Values
) -> dict[str, Argument]:
    """A value for every parameter, also of a faulty call. `unpassed` takes the place of defaults."""
    values = {parameter.name: unpassed.get(parameter.name, parameter.default) for parameter in signature}
    given = (*zip(values, takewhile(lambda value: value is not Blank.MORE, args), strict=False), *kwargs)
    values.update((name, value) for name, value in given if name in values)
    _fold_legacy_reduction(values)
    return values


def _positional(signature: Signature, args: tuple[Argument, ...]) -> list[tuple[str, Argument]] | None:
    given: list[tuple[str, Argument]] = []
    for index, value in enumerate(args):
        if index >= len(signature) or KEYWORD_ONLY in signature[index].kinds:
            return None
        parameter = signature[index]
        if VARIADIC in parameter.kinds:
            is_sequence = items_of(value) is not None or is_unknown(value)
            whole = len(args) == index + 1 and (
                is_sequence or isinstance(value, DType) or INT in parameter.kinds
            )
            return [*given, (parameter.name, value if whole else args[index:])]
        if value is Blank.MORE:
            return None
        given.append((parameter.name, value))
    return given


def _fold_legacy_reduction(values: dict[str, Argument]) -> None:
    average, reduce = values.get("size_average"), values.get("reduce")
    if "size_average" not in values or (average is None and reduce is None):
        return
    if reduce is False:
        values["reduction"] = "none"
    elif all(flag is None or isinstance(flag, bool) for flag in (average, reduce)):
        values["reduction"] = "sum" if average is False else "mean"
    else:
        values["reduction"] = Blank.OTHER
    values["size_average"] = values["reduce"] = None


def _fits(signature: Signature, binding: Binding, strict: bool) -> bool:
    accepts = _takes if strict else _converts
    return all(
        accepts(parameter.kinds, binding.values[parameter.name])
        for parameter in signature
        if parameter.name in binding.places
    )


def _takes(kinds: str, value: Argument) -> bool:
    if kinds == DTYPE + REQUIRED:  # an unknown argument of `view` is taken for a shape
        return isinstance(value, DType)
    if ANYTHING in kinds or is_opaque(value):
        return True
    if isinstance(value, Operand):
        return TENSOR in kinds
    if (items := items_of(value)) is not None:
        tensors = any(not is_opaque(operand) for operand in operands_in(items))
        return TENSORS in kinds or (NUMBERS in kinds and not tensors)
    if value is Blank.OTHER:
        wanted = INT + NUMBER + NUMBERS + BOOL + STRING + DTYPE + NONE
    elif isinstance(value, bool):
        wanted = BOOL + NUMBER
    elif isinstance(value, int) or value is Blank.INT or value is Blank.NUMBER:
        wanted = INT + NUMBER + NUMBERS
    elif is_number(value):
        wanted = NUMBER
    elif isinstance(value, str):
        wanted = STRING
    elif isinstance(value, DType):
        wanted = DTYPE
    else:
        wanted = NONE if value is None else ""
    return any(kind in kinds for kind in wanted)


def _converts(kinds: str, value: Argument) -> bool:
    """Torch also reads a one-element tensor as a number, and wraps some numbers as tensors."""
    if _takes(kinds, value):
        return True
    if isinstance(value, Operand):
        return INT in kinds or NUMBER in kinds or NUMBERS in kinds
    if items_of(value) is not None:
        return NUMBERS in kinds
    return is_number(value) and (TENSOR in kinds or NUMBERS in kinds)
