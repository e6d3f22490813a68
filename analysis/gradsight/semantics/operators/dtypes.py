"""Type promotion, and the rules for result dtypes from which the generator picks for each operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import reduce

from gradsight.semantics.operators.arguments import Values, is_number, items_of
from gradsight.semantics.operators.signature import Argument, Blank, DType, Operand


class Kind(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOATING = 2
    COMPLEX = 3


_ORDERED = {
    Kind.BOOL: ("bool",),
    Kind.INTEGER: ("uint8", "int8", "int16", "int32", "int64", "integer"),
    Kind.FLOATING: ("float16", "bfloat16", "float32", "float64", "floating"),
    Kind.COMPLEX: ("complex32", "complex64", "complex128"),
}
_KINDS = {name: kind for kind, names in _ORDERED.items() for name in names}
_VAGUE = {Kind.INTEGER: "integer", Kind.FLOATING: "floating"}
_WIDENED = {frozenset({"uint8", "int8"}): "int16", frozenset({"float16", "bfloat16"}): "float32"}


def kind_of(dtype: str | None) -> Kind | None:
    return _KINDS.get(dtype or "")


def is_discrete(dtype: str | None) -> bool:
    return kind_of(dtype) in (Kind.BOOL, Kind.INTEGER)


def join_dtypes(left: str | None, right: str | None) -> str | None:
    """What is known of a dtype that is one of the two."""
    if left == right:
        return left
    kind = kind_of(left)
    return _VAGUE.get(kind) if kind is not None and kind is kind_of(right) else None


def promote(arguments: Sequence[Argument], default: str | None) -> str | None:
    """`torch.result_type`: within a kind, dimensioned tensors outrank 0-d ones, and those numbers."""
    tensors = [argument for argument in arguments if isinstance(argument, Operand)]
    numbers = [_number_dtype(argument, default) for argument in arguments if is_number(argument)]
    if None in numbers:  # an int or a float: beside a floating tensor it makes no difference
        as_int, as_float = (promote([*tensors, number], default) for number in (1, 1.0))
        return as_int if as_int == as_float else None
    kinds = [_KINDS.get(dtype or "") for dtype in (*(tensor.dtype for tensor in tensors), *numbers)]
    known = [kind for kind in kinds if kind is not None]
    if not known or len(known) < len(arguments) or Kind.COMPLEX in known:
        return None
    top = max(known)
    leading = [(tensor.dtype or "", tensor.shape) for tensor in tensors if kind_of(tensor.dtype) is top]
    if not leading:
        return next(dtype for dtype in numbers if kind_of(dtype) is top)
    widest = reduce(_widen, (dtype for dtype, _ in leading))
    dimensioned = [dtype for dtype, shape in leading if shape]
    if all(shape is not None for _, shape in leading):
        return reduce(_widen, dimensioned) if dimensioned else widest
    possible = dimensioned + [dtype for dtype, shape in leading if shape is None]
    if dimensioned and reduce(_widen, dimensioned) == reduce(_widen, possible):
        return reduce(_widen, possible)
    return widest if all(dtype == widest for dtype, _ in leading) else _VAGUE.get(top)


def _widen(left: str, right: str) -> str:
    return _WIDENED.get(frozenset({left, right})) or max(left, right, key=_ORDERED[_KINDS[left]].index)


def _number_dtype(number: Argument, default: str | None) -> str | None:
    if isinstance(number, bool):
        return "bool"
    if isinstance(number, int) or number is Blank.INT:
        return "int64"
    if isinstance(number, complex):
        return "complex64"
    return None if number is Blank.NUMBER else default or "floating"


def result_dtype(
    rules: Sequence[str], values: Values, roles: Sequence[str], default: str | None
) -> str | None:
    """The answer of the first rule that has one. `roles` are the parameters that take tensors."""
    asked = values.get("dtype")
    if asked is not None:
        return asked.name if isinstance(asked, DType) and "asked" in rules else None
    inputs = [
        item
        for role in roles
        for item in items_of(values[role]) or (values[role],)
        if item is not None and item is not Blank.MORE
    ]
    has_complex = any(isinstance(item, Operand) and kind_of(item.dtype) is Kind.COMPLEX for item in inputs)
    for rule in rules:
        if rule in FIXED:
            return rule
        if rule != "asked" and not has_complex and (dtype := RULES[rule](inputs, values, default)):
            return dtype
    return None


Rule = Callable[[Sequence[Argument], Values, str | None], str | None]


def _nth(index: int) -> Rule:
    def rule(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
        tensor = inputs[index] if index < len(inputs) else None
        return tensor.dtype if isinstance(tensor, Operand) else None

    return rule


def _promoted(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
    return promote(inputs, default)


def _shared(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
    """Torch refuses floating operands of different dtypes, so any one of them tells."""
    found = [item.dtype for item in inputs if isinstance(item, Operand)]
    floating = {dtype or "" for dtype in found if kind_of(dtype) is Kind.FLOATING}
    exact = floating - {"floating"}
    return exact.pop() if len(exact) == 1 else "floating" if floating else None


def _of_numbers(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
    numbers = [values[name] for name in ("start", "end", "step", "fill_value") if name in values]
    return promote(numbers, default)


def _floated(rule: Rule) -> Rule:
    def floated(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
        dtype = rule(inputs, values, default)
        return default or "floating" if is_discrete(dtype) else dtype

    return floated


def _accumulated(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
    dtype = _nth(0)(inputs, values, default)
    return "int64" if is_discrete(dtype) else dtype


def _inverted(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
    """`2 / x` is `x.reciprocal() * 2`."""
    if not inputs or not isinstance(inputs[0], Operand):
        return None
    return promote(
        [inputs[0]._replace(dtype=_floated(_nth(0))(inputs, values, default)), *inputs[1:]], default
    )


def _complex(inputs: Sequence[Argument], values: Values, default: str | None) -> str | None:
    real = _floated(_nth(0))(inputs, values, default)
    return {"float32": "complex64", "float64": "complex128"}.get(real or "")


FIXED = ("bool", "int64", "int32")
# In the order in which the generator tries them.
RULES: dict[str, Rule] = {
    "shared": _shared,
    "first": _nth(0),
    "promoted": _promoted,
    "first or default": _floated(_nth(0)),
    "promoted or default": _floated(_promoted),
    "first, bool as int64": lambda inputs, values, default: promote([*inputs[:1], 1], default),
    "accumulated": _accumulated,
    "second": _nth(1),
    "promoted after the first": lambda inputs, values, default: promote(inputs[1:], default),
    "inverted": _inverted,
    "complex": _complex,
    "default": lambda inputs, values, default: default or "floating",
    "of numbers": _of_numbers,
    "floating": lambda inputs, values, default: promote([*inputs, 1], default) and "floating",
}
