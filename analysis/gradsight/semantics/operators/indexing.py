"""`tensor[index]`. Basic indexing gives a view; an index that holds a tensor or a list copies."""

from __future__ import annotations

from gradsight.semantics.operators.arguments import (
    Dims,
    as_int,
    is_open,
    is_unknown,
    items_of,
    operands_in,
)
from gradsight.semantics.operators.dtypes import is_discrete
from gradsight.semantics.operators.shapes.general import broadcast
from gradsight.semantics.operators.signature import (
    Alias,
    Argument,
    Blank,
    Gradient,
    Operand,
    Output,
    Packing,
    Prediction,
    Shape,
    Slice,
)
from gradsight.trace.tri import Tri

_MASKS = ("bool", "uint8")


def predict_index(tensor: Operand, index: Argument) -> Prediction:
    """A tuple is the subscript's own. A list index comes inside one: `x[[0, 1]]` is `((0, 1),)`."""
    items = items_of(index)
    if items is None:
        items = (index,)
    advanced = [_is_advanced(item) for item in items]
    shape: Shape = None
    grad_fn = None
    contiguous: Tri = None
    frees: Tri = None
    alias = Alias.VIEW_OR_FRESH
    if any(advanced):
        alias, grad_fn, frees = Alias.FRESH, "IndexBackward0", True
        shape = None if None in advanced else _advanced_shape(tensor.shape, items)
    elif None not in advanced:
        alias, frees = Alias.VIEW, False
        grad_fn = "SliceBackward0" if isinstance(index, Slice) else _view_grad_fn(tensor.shape, items)
        shape = _basic_shape(tensor.shape, items)
        contiguous = True if tensor.contiguous and _keeps_a_block(items) else None
    differentiable = not is_discrete(tensor.dtype)
    saved: list[Tri] = [False]
    for item, kind in zip(items, advanced, strict=True):
        is_saved = kind if isinstance(item, Operand) else None
        saved += [is_saved] * len(operands_in((item,)))
    if tensor.requires_grad is False or not differentiable:
        grad_fn, frees, saved = None, False, [False] * len(saved)
    output = Output(differentiable, tensor.dtype, shape, contiguous, alias, grad_fn, Gradient.NORMAL, False)
    return Prediction(Packing.TENSOR, (output,), (True,) + (False,) * (len(saved) - 1), tuple(saved), frees)


def _is_advanced(item: Argument) -> Tri:
    if is_unknown(item) or item is Blank.MORE or isinstance(item, bool):
        return None
    if isinstance(item, Operand):  # a 0-d integer tensor selects like an int
        return True if item.shape or item.dtype == "bool" else None
    if items_of(item) is not None:
        return True
    is_basic = item is None or item is Ellipsis or item is Blank.INT or isinstance(item, Slice | int)
    return False if is_basic else None


def _is_whole(item: Argument) -> bool:
    return (
        isinstance(item, Slice) and item.start in (None, 0) and item.stop is None and item.step in (None, 1)
    )


def _keeps_a_block(items: tuple[Argument, ...]) -> bool:
    rest = [item for item in items if item is not None]
    while rest and (isinstance(rest[0], int) or rest[0] is Blank.INT):
        del rest[0]
    if rest and isinstance(rest[0], Slice) and rest[0].step in (None, 1):
        del rest[0]
    return all(item is Ellipsis or _is_whole(item) for item in rest)


def _view_grad_fn(shape: Shape, items: tuple[Argument, ...]) -> str | None:
    """The last step names the node. Within a tuple, torch skips a slice that takes everything."""
    sizes = _sizes_under(shape, items)
    for position, item in reversed(list(enumerate(items))):
        if item is None:
            return "UnsqueezeBackward0"
        if isinstance(item, Slice):
            if _is_whole(item):
                continue
            size = sizes[position] if sizes else None
            starts_late = (as_int(item.start) or 0) > 0
            length = _slice_length(item, size)
            drops_last = (as_int(item.stop) or 0) < 0
            cuts = starts_late or drops_last or (length is not None and length != size)
            return "SliceBackward0" if cuts else None
        if item is not Ellipsis:
            return "SelectBackward0"
    return "AliasBackward0"


def _width(item: Argument) -> int | None:
    """How many dimensions of the tensor the item stands for."""
    if item is None or item is Ellipsis:
        return 0
    if isinstance(item, Operand):
        if item.dtype in _MASKS:
            return None if item.shape is None else len(item.shape)
        return 1 if item.dtype in ("int64", "int32") or len(item.shape or ()) == 1 else None
    inner = items_of(item)
    return 1 if inner is None or all(items_of(entry) is None for entry in inner) else None


def _spans(shape: Shape, items: tuple[Argument, ...]) -> list[tuple[Argument, Dims]] | None:
    """Each item with the dimensions that it covers; an Ellipsis is added if there is none."""
    widths = [width for item in items if (width := _width(item)) is not None]
    ellipses = sum(item is Ellipsis for item in items)
    if shape is None or len(widths) < len(items) or sum(widths) > len(shape) or ellipses > 1:
        return None
    if not ellipses:
        items, widths = (*items, Ellipsis), [*widths, 0]
    spans: list[tuple[Argument, Dims]] = []
    start = 0
    for item, width in zip(items, widths, strict=True):
        stop = start + (len(shape) - sum(widths) if item is Ellipsis else width)
        spans.append((item, shape[start:stop]))
        start = stop
    return spans


def _sizes_under(shape: Shape, items: tuple[Argument, ...]) -> list[int | None] | None:
    spans = _spans(shape, items)
    return None if spans is None else [dims[0] if dims else None for _, dims in spans]


def _slice_length(item: Slice, size: int | None) -> int | None:
    if (
        size is None
        or as_int(size) is None
        or any(bound is not None and as_int(bound) is None for bound in item)
        or item.step == 0
    ):
        return None
    return len(range(size)[as_int(item.start) : as_int(item.stop) : as_int(item.step)])


def _kept(item: Argument, dims: Dims) -> Dims:
    if item is None:
        return (1,)
    if isinstance(item, Slice):
        return (_slice_length(item, dims[0]),)
    return dims if item is Ellipsis else ()


def _basic_shape(shape: Shape, items: tuple[Argument, ...]) -> Shape:
    spans = _spans(shape, items)
    return None if spans is None else tuple(size for item, dims in spans for size in _kept(item, dims))


def _picked(item: Argument) -> Shape:
    if isinstance(item, Operand):
        return item.shape if item.dtype in ("int64", "int32") else (None,)
    inner = items_of(item) or ()
    if operands_in(inner):
        return None
    all_ints = not is_open(inner) and all(as_int(entry) is not None for entry in inner)
    return (len(inner) if all_ints else None,)


def _advanced_shape(shape: Shape, items: tuple[Argument, ...]) -> Shape:
    spans = _spans(shape, items)
    if spans is None:
        return None
    picked = broadcast([_picked(item) for item in items if _is_advanced(item)])
    if picked is None:
        return None
    kept: list[int | None] = []
    positions = set()
    for item, dims in spans:
        if _is_advanced(item):
            positions.add(len(kept))
        else:
            kept += _kept(item, dims)
    position = positions.pop() if len(positions) == 1 else 0  # separated indices go to the front
    return (*kept[:position], *picked, *kept[position:])
