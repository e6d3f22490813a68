"""Shapes of factories and of operators that view, move, join or split elements."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil

from gradsight.semantics.operators.arguments import (
    Dims,
    Values,
    as_int,
    as_ints,
    axes,
    axis,
    is_number,
    is_open,
    items_of,
    operands_in,
    shape_of,
)
from gradsight.semantics.operators.shapes.general import (
    Rule,
    broadcast,
    input_shape,
    product,
    reduced,
    replaced,
    total,
    unknown_sizes,
)
from gradsight.semantics.operators.signature import Argument, Shape

_MOST_PIECES = 64


def _sized(values: Values) -> Shape:
    sizes = as_ints(values.get("size"))
    return sizes and tuple(size if size is None or size >= 0 else None for size in sizes)


def _counted(*names: str) -> Rule:
    return lambda values: tuple(as_int(values.get(name, values.get(names[0]))) for name in names)


def _like(name: str) -> Rule:
    return lambda values: shape_of(values.get(name))


def _arange(values: Values) -> Shape:
    start, end, step = (
        as_int(value) for value in (values.get("start", 0), values["end"], values.get("step", 1))
    )
    return (None,) if start is None or end is None or not step else (max(0, -((start - end) // step)),)


def _inferred(sizes: Dims | None, elements: int | None) -> Shape:
    """Fills in the size given as -1."""
    if sizes is None:
        return None
    rest = product(size for size in sizes if size != -1)
    missing = elements // rest if elements is not None and rest and rest > 0 else None
    return tuple(missing if size == -1 else size for size in sizes)


def _reshape(values: Values) -> Shape:
    shape = input_shape(values)
    return _inferred(
        as_ints(values.get("shape", values.get("size"))), None if shape is None else product(shape)
    )


def _flatten(values: Values) -> Shape:
    shape, first, last = input_shape(values), values.get("start_dim", 0), values.get("end_dim", -1)
    if shape is None:
        kept = as_int(first)
        return unknown_sizes(kept + 1) if kept is not None and 0 <= kept < 16 and last == -1 else None
    shape = shape or (1,)
    start, end = axis(first, len(shape)), axis(last, len(shape))
    if start is None or end is None:
        return None
    return (*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :])


def _unflatten(values: Values) -> Shape:
    shape = input_shape(values)
    if shape is None or (index := axis(values.get("dim"), len(shape))) is None:
        return None
    sizes = _inferred(as_ints(values.get("sizes")), shape[index])
    return sizes and (*shape[:index], *sizes, *shape[index + 1 :])


def _squeeze(values: Values) -> Shape:
    shape = input_shape(values)
    if not shape:
        return shape
    tried = axes(values["dim"], len(shape)) if "dim" in values else range(len(shape))
    if tried is None or any(shape[index] is None for index in tried):
        return None
    return tuple(size for index, size in enumerate(shape) if size != 1 or index not in tried)


def _inserted(shape: Shape, dim: Argument, size: int | None) -> Shape:
    if shape is None:
        return None
    index = axis(dim, len(shape) + 1)
    return unknown_sizes(len(shape) + 1) if index is None else (*shape[:index], size, *shape[index:])


def _swap(values: Values, first: Argument, second: Argument) -> list[int] | None:
    order = list(range(len(input_shape(values) or ())))
    left, right = axis(first, len(order)), axis(second, len(order))
    if left is None or right is None:
        return None
    order[left], order[right] = right, left
    return order


def _reversal(values: Values) -> list[int] | None:
    return list(reversed(range(len(input_shape(values) or ()))))


def _permute(values: Values) -> list[int] | None:
    rank = len(input_shape(values) or ())
    order = axes(values.get("dims"), rank)
    return order if order is not None and len(order) == rank else None


def _move(values: Values) -> list[int] | None:
    rank = len(input_shape(values) or ())
    sources, targets = axes(values.get("source"), rank), axes(values.get("destination"), rank)
    if sources is None or targets is None or len(sources) != len(targets):
        return None
    order = [index for index in range(rank) if index not in sources]
    for target, source in sorted(zip(targets, sources, strict=True)):
        order.insert(target, source)
    return order


# Each gives the old position of every dimension of the result.
PERMUTATIONS: dict[str, Callable[[Values], list[int] | None]] = {
    **dict.fromkeys(("t", "T", "H"), _reversal),
    **dict.fromkeys(("mT", "mH", "adjoint"), lambda values: _swap(values, -1, -2)),
    **dict.fromkeys(("transpose", "swapdims"), lambda values: _swap(values, values["dim0"], values["dim1"])),
    **dict.fromkeys(("movedim", "moveaxis"), _move),
    "swapaxes": lambda values: _swap(values, values["axis0"], values["axis1"]),
    "permute": _permute,
}


def _permuted(order_of: Callable[[Values], list[int] | None]) -> Rule:
    def rule(values: Values) -> Shape:
        shape = input_shape(values)
        if shape is None:
            dims = as_ints(values.get("dims"))
            return None if dims is None else unknown_sizes(len(dims))
        order = order_of(values)
        return unknown_sizes(len(shape)) if order is None else tuple(shape[index] for index in order)

    return rule


def _aligned(shape: Shape, rank: int) -> Dims:
    return (None,) * rank if shape is None or len(shape) > rank else (1,) * (rank - len(shape)) + shape


def _expand(values: Values) -> Shape:
    sizes = as_ints(values.get("size"))
    if sizes is None:
        return None
    shape = _aligned(input_shape(values), len(sizes))
    return tuple(old if new == -1 else new for old, new in zip(shape, sizes, strict=True))


def _repeat(values: Values) -> Shape:
    counts, shape = as_ints(values.get("repeats", values.get("dims"))), input_shape(values)
    if counts is None or (shape is None and "dims" in values):
        return None
    rank = max(len(counts), len(shape or ()))
    return tuple(map(product, zip(_aligned(shape, rank), _aligned(counts, rank), strict=True)))


def _repeat_interleave(values: Values) -> Shape:
    shape = input_shape(values)
    if values.get("dim") is None:
        return (None,)
    if not shape or (index := axis(values["dim"], len(shape))) is None:
        return None
    return replaced(shape, index, product((shape[index], as_int(values.get("repeats")))))


def _listed(values: Values) -> tuple[list[Shape], int | None]:
    """The shapes in a list of tensors, and its length."""
    items = items_of(values.get("tensors"))
    if items is None:
        return [], None
    return [operand.shape for operand in operands_in(items)], None if is_open(items) else len(items)


def _same(shapes: list[Dims]) -> Shape:
    """What is known of shapes that torch requires to be equal."""
    if len({len(shape) for shape in shapes}) != 1:
        return None
    return tuple(
        next((size for size in sizes if size is not None), None) for sizes in zip(*shapes, strict=True)
    )


def _cat(values: Values) -> Shape:
    shapes, count = _listed(values)
    # An empty vector may be joined to anything, so a vector that may be empty does not tell the rank.
    telling = [shape for shape in shapes if shape and shape not in ((0,), (None,))]
    all_known = count is not None and None not in shapes
    shape = _same(telling) if telling else (None,) if all_known else None
    if shape is None or (index := axis(values.get("dim"), len(shape))) is None:
        return shape and unknown_sizes(len(shape))
    return replaced(shape, index, total(part[index] for part in telling) if len(telling) == count else None)


def _stack(values: Values) -> Shape:
    shapes, count = _listed(values)
    return _inserted(_same([shape for shape in shapes if shape is not None]), values.get("dim"), count)


def _along(size_of: Callable[[Values], int | None]) -> Rule:
    """The input's shape with another size at `dim`."""

    def rule(values: Values) -> Shape:
        shape = input_shape(values)
        return shape and replaced(shape, axis(values.get("dim"), len(shape)), size_of(values))

    return rule


def _index_count(values: Values) -> int | None:
    shape = shape_of(values.get("index"))
    return None if shape is None else product(shape)


def _without_dim(values: Values) -> Shape:
    return reduced(input_shape(values), values.get("dim"), False)


def _nonzero(values: Values) -> Shape:
    shape = input_shape(values)
    if values.get("as_tuple", False) is not False:
        return (None,) if values["as_tuple"] is True else None
    return (None, None if shape is None else len(shape))


def _where(values: Values) -> Shape:
    if "other" not in values:
        return (None,)
    return broadcast([shape_of(values[name]) for name in ("condition", "input", "other")])


def _diag(values: Values) -> Shape:
    shape = input_shape(values)
    if shape is None:
        return None
    side = shape[0] if values.get("diagonal") == 0 and len(set(shape)) == 1 else None
    return (side, side) if len(shape) == 1 else (side,)


def _multinomial(values: Values) -> Shape:
    shape = input_shape(values)
    return shape and (*shape[:-1], as_int(values.get("num_samples")))


def _normal(values: Values) -> Shape:
    if "size" in values:
        return _sized(values)
    if "input" in values:
        return input_shape(values)
    return broadcast([shape_of(values["mean"]), shape_of(values["std"])])


def _split_sizes(values: Values, size: int | None) -> Dims | None:
    parts = next((values[name] for name in values if name.startswith("split_size")), None)
    if not is_number(parts):
        return as_ints(parts)
    return _even_sizes(size, as_int(parts))


def _chunk_sizes(values: Values, size: int | None) -> Dims | None:
    chunks = as_int(values.get("chunks"))
    return _even_sizes(size, ceil(size / chunks) if size and chunks else None)


def _even_sizes(size: int | None, step: int | None) -> Dims | None:
    if not size or not step or step < 0 or size > step * _MOST_PIECES:
        return None
    return tuple(min(step, size - start) for start in range(0, size, step))


def _cut(sizes_of: Callable[[Values, int | None], Dims | None]) -> Callable[[Values], list[Shape] | None]:
    def pieces(values: Values) -> list[Shape] | None:
        shape = input_shape(values)
        index = axis(values.get("dim"), len(shape or ()))
        sizes = sizes_of(values, None if shape is None or index is None else shape[index])
        return None if sizes is None else [shape and replaced(shape, index, size) for size in sizes]

    return pieces


def _unbind(values: Values) -> list[Shape] | None:
    shape = input_shape(values)
    if shape is None or (index := axis(values.get("dim"), len(shape))) is None:
        return None
    count = shape[index]
    return None if count is None or count > _MOST_PIECES else [_without_dim(values)] * count


def _one_each(values: Values) -> list[Shape] | None:
    count = _listed(values)[1]
    return None if count is None else [None] * count


# The shapes of all the results, for operators whose number of results depends on their arguments.
PIECES: dict[str, Callable[[Values], list[Shape] | None]] = {
    **dict.fromkeys(("split", "split_with_sizes"), _cut(_split_sizes)),
    **dict.fromkeys(("meshgrid", "broadcast_tensors"), _one_each),
    "chunk": _cut(_chunk_sizes),
    "unbind": _unbind,
}

_FACTORIES = (
    "zeros ones empty full rand randn randint new_zeros new_ones new_empty new_full resize as_strided"
)
RULES: dict[str, Rule] = {
    **{name: _permuted(order_of) for name, order_of in PERMUTATIONS.items()},
    **dict.fromkeys(_FACTORIES.split(), _sized),
    **dict.fromkeys(("view", "reshape"), _reshape),
    **dict.fromkeys(("view_as", "reshape_as", "expand_as"), _like("other")),
    **dict.fromkeys(("flatten", "ravel"), _flatten),
    **dict.fromkeys(("expand", "broadcast_to"), _expand),
    **dict.fromkeys(("repeat", "tile"), _repeat),
    **dict.fromkeys(("cat", "concat", "concatenate"), _cat),
    **dict.fromkeys(("select", "unbind"), _without_dim),
    **dict.fromkeys(("split", "split_with_sizes", "chunk", "tensor_split"), _along(lambda values: None)),
    **dict.fromkeys(("linspace", "logspace"), _counted("steps")),
    **dict.fromkeys(("nonzero", "argwhere"), _nonzero),
    **dict.fromkeys(("masked_select", "bincount"), lambda values: (None,)),
    **dict.fromkeys(("resize_as", "set"), lambda values: None),
    "arange": _arange,
    "randperm": _counted("n"),
    "eye": _counted("n", "m"),
    "normal": _normal,
    "multinomial": _multinomial,
    "unflatten": _unflatten,
    "squeeze": _squeeze,
    "unsqueeze": lambda values: _inserted(input_shape(values), values.get("dim"), 1),
    "repeat_interleave": _repeat_interleave,
    "stack": _stack,
    "narrow": _along(lambda values: as_int(values.get("length"))),
    "topk": _along(lambda values: as_int(values.get("k"))),
    "index_select": _along(_index_count),
    "gather": _like("index"),
    "take": _like("index"),
    "where": _where,
    "diag": _diag,
}
