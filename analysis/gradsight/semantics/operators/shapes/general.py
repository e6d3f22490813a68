"""Shape rules that many operators share. The generator picks the first that fits every sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod

from gradsight.semantics.operators.arguments import Dims, Values, as_ints, axes, shape_of
from gradsight.semantics.operators.signature import Argument, Shape

Rule = Callable[[Values], Shape]


def product(sizes: Iterable[int | None]) -> int | None:
    listed = list(sizes)
    return None if None in listed else prod(size or 0 for size in listed)


def total(sizes: Iterable[int | None]) -> int | None:
    listed = list(sizes)
    return None if None in listed else sum(size or 0 for size in listed)


def unknown_sizes(rank: int) -> Shape:
    return (None,) * rank if rank >= 0 else None


def per_dimension(value: Argument, count: int) -> Dims:
    sizes = as_ints(value) or (None,)
    return sizes if len(sizes) == count else sizes * count if len(sizes) == 1 else (None,) * count


def replaced(shape: Dims, index: int | None, size: int | None) -> Shape:
    return unknown_sizes(len(shape)) if index is None else (*shape[:index], size, *shape[index + 1 :])


def input_shape(values: Values) -> Shape:
    return shape_of(values.get("input", values.get("tensor")))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    if not known or len(known) < len(shapes):
        return None
    result: list[int | None] = []
    for back in range(max(map(len, known)), 0, -1):
        sizes = {shape[-back] for shape in known if len(shape) >= back} - {1}
        certain = sizes - {None}
        result.append(1 if not sizes else certain.pop() if len(certain) == 1 else None)
    return tuple(result)


def reduced(shape: Shape, dim: Argument, keepdim: Argument) -> Shape:
    if dim is None and keepdim is False:
        return ()
    if not shape or not isinstance(keepdim, bool):
        return () if shape == () else None
    if dim is None:
        return (1,) * len(shape)
    dropped = axes(dim, len(shape))
    if not dropped:
        listed = as_ints(dim)
        if keepdim:
            return unknown_sizes(len(shape))
        return unknown_sizes(len(shape) - len(listed)) if listed else None
    if keepdim:
        return tuple(1 if index in dropped else size for index, size in enumerate(shape))
    return tuple(size for index, size in enumerate(shape) if index not in dropped)


def _reduction(shapes: Sequence[Shape], values: Values) -> Shape:
    return reduced(shapes[0], values.get("dim"), values.get("keepdim", False))


def loss(values: Values, unreduced: Shape) -> Shape:
    reduction = values.get("reduction")
    if reduction == "none":
        return unreduced
    return () if isinstance(reduction, str) else None


# Each takes the shapes of the arguments that are tensors or stand for one; there is at least one.
GENERAL: dict[str, Callable[[Sequence[Shape], Values], Shape]] = {
    "first": lambda shapes, values: shapes[0],
    "broadcast": lambda shapes, values: broadcast(shapes),
    "reduction": _reduction,
    "elementwise loss": lambda shapes, values: loss(values, broadcast(shapes)),
    "loss": lambda shapes, values: loss(values, None),
    "same rank": lambda shapes, values: None if shapes[0] is None else unknown_sizes(len(shapes[0])),
}
