"""Constant folding: runs a pure function of the standard library on known values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from gradsight.domain.values import Const, Items, List, Tuple, Value
from gradsight.semantics.host import Arguments, Host, new_list
from gradsight.semantics.selection import derived

LONGEST_TEXT: Final = 2000
MOST_BITS: Final = 128  # of an integer that is kept as a constant
_NOT_CONSTANT: Final = object()


def to_python(value: Value) -> Any:
    if isinstance(value, Const):
        return value.value
    if (type(value) is Tuple or type(value) is List) and value.items.exact and len(value.items.values) <= 64:
        parts = [to_python(item) if type(item) is not List else _NOT_CONSTANT for item in value.items.values]
        if _NOT_CONSTANT not in parts:
            return tuple(parts) if type(value) is Tuple else parts
    return _NOT_CONSTANT


def from_python(cx: Host, result: object, operands: Sequence[Value] = ()) -> Value | None:
    """`operands` are what it was computed from."""
    if type(result) is list or type(result) is tuple:
        parts = [from_python(cx, part, operands) for part in result[:65]]
        if None in parts or len(parts) > 64:
            return None
        items = Items.of(part for part in parts if part is not None)
        return Tuple(items) if type(result) is tuple else new_list(cx, items)
    if isinstance(result, str | bytes):
        return derived(Const(result), operands) if len(result) <= LONGEST_TEXT else None
    if isinstance(result, bool):
        return derived(Const(result), operands)
    if isinstance(result, int):
        return Const(result) if result.bit_length() <= MOST_BITS else None
    return Const(result) if result is None or type(result) is float else None


def _scalars_in(values: Iterable[Value]) -> Iterator[Value]:
    for value in values:
        yield from value.items.values if type(value) is Tuple or type(value) is List else (value,)


def folded(cx: Host, action: Callable[..., object], arguments: Arguments) -> Value | None:
    """The result of a pure function, where all its arguments are constants."""
    positional = [to_python(value) for value in arguments.positional]
    keywords = {name: to_python(value) for name, value in arguments.keywords.items()}
    if arguments.open or _NOT_CONSTANT in (*positional, *keywords.values()):
        return None
    try:
        return from_python(cx, action(*positional, **keywords), list(_scalars_in(arguments.values())))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
