"""Reading abstract arguments: the operands in them, and their values where known."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from gradsight.semantics.operators.signature import Argument, Blank, Operand, Shape, Slice

Values = Mapping[str, Argument]  # a call's arguments by parameter name, defaults included
Keywords = tuple[tuple[str, Argument], ...]
Dims = tuple[int | None, ...]


def items_of(value: Argument) -> tuple[Argument, ...] | None:
    """The items of a plain tuple. Operand, DType and Slice are tuples too, but no sequences."""
    return value if isinstance(value, tuple) and type(value) is tuple else None


def operands_in(values: Iterable[Argument]) -> list[Operand]:
    found: list[Operand] = []
    for value in values:
        if isinstance(value, Operand):
            found.append(value)
        elif items := items_of(value):
            found += operands_in(items)
    return found


def types_in(values: Collection[Argument]) -> tuple[object, ...]:
    """Part of a cache key: it tells apart what compares equal, such as 1, 1.0 and True."""
    types = tuple(map(type, values))
    if tuple not in types and Slice not in types:
        return types
    return *types, *[
        types_in(one) for one in values if isinstance(one, tuple) and type(one) in (tuple, Slice)
    ]


def is_opaque(value: Argument) -> bool:
    """Whether this operand might be no tensor at all."""
    return (
        isinstance(value, Operand)
        and value.dtype is None
        and value.shape is None
        and value.contiguous is None
        and not value.requires_grad
    )


def is_unknown(value: Argument) -> bool:
    """Whether even the type of the value is unknown."""
    return value is Blank.OTHER or is_opaque(value)


def is_number(value: Argument) -> bool:
    return isinstance(value, int | float | complex) or (
        value is Blank.INT or value is Blank.FLOAT or value is Blank.NUMBER
    )


def is_open(items: tuple[Argument, ...]) -> bool:
    return bool(items) and items[-1] is Blank.MORE


def as_int(value: Argument) -> int | None:
    """None also for one that torch could not hold."""
    return value if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 2**63 else None


def as_ints(value: Argument) -> Dims | None:
    """An int or a sequence of ints as a tuple; None when the length is unknown."""
    items = items_of(value)
    if items is None:
        return (as_int(value),) if is_number(value) else None
    return None if is_open(items) else tuple(as_int(item) for item in items)


def shape_of(value: Argument) -> Shape:
    if isinstance(value, Operand):
        return value.shape
    return () if is_number(value) else None


def axis(dim: Argument, rank: int) -> int | None:
    """`dim` counted from the front; None when it is unknown or out of range."""
    index = as_int(dim)
    return index % rank if index is not None and -rank <= index < rank else None


def axes(dims: Argument, rank: int) -> list[int] | None:
    listed = as_ints(dims)
    if listed is None:
        return None
    found = [index for dim in listed if (index := axis(dim, rank)) is not None]
    return found if len(set(found)) == len(listed) else None
