"""Shapes of matrix products and of the operators behind `torch.nn` layers."""

from __future__ import annotations

from math import floor, isfinite

from gradsight.semantics.operators.arguments import (
    Dims,
    Values,
    as_int,
    as_ints,
    axis,
    is_open,
    items_of,
    shape_of,
)
from gradsight.semantics.operators.shapes.general import (
    Rule,
    broadcast,
    input_shape,
    loss,
    per_dimension,
    product,
    reduced,
    replaced,
    total,
    unknown_sizes,
)
from gradsight.semantics.operators.signature import Argument, Shape


def _matmul(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        return None
    batch = broadcast([left[:-2], right[:-2]]) or ()
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def _matrices(left: str, right: str, rank: int | None = None) -> Rule:
    def rule(values: Values) -> Shape:
        assumed = None if rank is None else unknown_sizes(rank)
        return _matmul(shape_of(values.get(left)) or assumed, shape_of(values.get(right)) or assumed)

    return rule


def _outer(values: Values) -> Shape:
    left, right = (shape_of(values.get(name)) or (None,) for name in ("input", "vec2"))
    return (left[0], right[0])


def _einsum(values: Values) -> Shape:
    equation, operands = values.get("equation"), items_of(values.get("operands"))
    if not isinstance(equation, str):
        return None
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if "." in (result if arrow else inputs):
        return None
    if not arrow:
        result = "".join(
            sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1)
        )
    if operands is None or is_open(operands):
        return unknown_sizes(len(result))
    sizes: dict[str, list[Shape]] = {letter: [] for letter in result}
    for letters, operand in zip(inputs.split(","), operands, strict=False):
        shape = shape_of(operand)
        for position, letter in enumerate(letters):
            known = shape is not None and len(shape) == len(letters) and "." not in letters
            sizes.get(letter, []).append((shape[position] if shape and known else None,))
    return tuple((broadcast(sizes[letter]) or (None,))[0] for letter in result)


def _linear(values: Values) -> Shape:
    shape, weight = shape_of(values.get("input", values.get("input1"))), shape_of(values.get("weight"))
    if not shape or not weight:
        return None
    return (*shape[:-1], weight[0]) if len(weight) > 1 else shape[:-1]


def _embedding(values: Values) -> Shape:
    shape, weight = input_shape(values), shape_of(values.get("weight"))
    return None if shape is None else (*shape, weight[-1] if weight else None)


def _one_hot(values: Values) -> Shape:
    shape, classes = input_shape(values), as_int(values.get("num_classes"))
    return None if shape is None else (*shape, None if classes == -1 else classes)


def _slid(size: int | None, window: Dims, ceil_mode: Argument = False) -> int | None:
    """How many positions a window (kernel, stride, padding, dilation) takes."""
    if size is None or None in window or not window[1] or not isinstance(ceil_mode, bool):
        return None
    kernel, stride, padding, dilation = (number or 0 for number in window)
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (count - 1) * stride >= size + padding:
        count -= 1
    return count if count > 0 else None


def _spread(size: int | None, window: Dims, extra: int | None) -> int | None:
    if size is None or extra is None or None in window:
        return None
    kernel, stride, padding, dilation = (number or 0 for number in window)
    return max(0, (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + extra + 1) or None


def _convolution(count: int, transposed: bool) -> Rule:
    def rule(values: Values) -> Shape:
        shape, weight = input_shape(values), shape_of(values.get("weight"))
        if shape is None or len(shape) <= count:
            return None
        if weight is None or len(weight) != count + 2:
            weight = (None,) * (count + 2)
        padding = 0 if values["padding"] == "valid" else values["padding"]
        settings = (per_dimension(value, count) for value in (values["stride"], padding, values["dilation"]))
        windows = list(zip(weight[2:], *settings, strict=True))
        batch, sizes = shape[: -count - 1], shape[-count:]
        if transposed:
            channels = product((weight[1], as_int(values["groups"])))
            extras = per_dimension(values["output_padding"], count)
            return (*batch, channels, *map(_spread, sizes, windows, extras))
        return (*batch, weight[0], *(sizes if padding == "same" else map(_slid, sizes, windows)))

    return rule


def _pooling(count: int) -> Rule:
    def rule(values: Values) -> Shape:
        shape = input_shape(values)
        if shape is None or len(shape) <= count:
            return None
        kernel = values["kernel_size"]
        stride = kernel if values["stride"] in (None, ()) else values["stride"]
        settings = (kernel, stride, values.get("padding", 0), values.get("dilation", 1))
        windows = zip(*(per_dimension(value, count) for value in settings), strict=True)
        sizes = zip(shape[-count:], windows, strict=True)
        return (*shape[:-count], *(_slid(size, window, values["ceil_mode"]) for size, window in sizes))

    return rule


def _adaptive_pooling(count: int) -> Rule:
    def rule(values: Values) -> Shape:
        shape = input_shape(values)
        if shape is None or len(shape) < count:
            return None
        return (*shape[:-count], *per_dimension(values["output_size"], count))

    return rule


def _interpolate(values: Values) -> Shape:
    shape, scale = input_shape(values), values.get("scale_factor")
    if shape is None or len(shape) < 3:
        return None
    count = len(shape) - 2
    if scale is None:
        return (*shape[:2], *per_dimension(values.get("size"), count))
    scales = items_of(scale) or (scale,) * count
    if len(scales) != count or is_open(scales):
        scales = (None,) * count
    sizes = (
        floor(size * factor)
        if size is not None and isinstance(factor, int | float) and isfinite(factor)
        else None
        for size, factor in zip(shape[2:], scales, strict=True)
    )
    return (*shape[:2], *sizes)


def _pad(values: Values) -> Shape:
    shape, pads = input_shape(values), as_ints(values.get("pad"))
    if shape is None:
        return None
    if pads is None or len(pads) % 2 or len(pads) > 2 * len(shape):
        return unknown_sizes(len(shape))
    sizes = list(shape)
    for back in range(len(pads) // 2):
        sizes[-1 - back] = total((sizes[-1 - back], *pads[2 * back : 2 * back + 2]))
    return tuple(sizes)


def _pixel_shuffle(values: Values) -> Shape:
    shape, factor = input_shape(values), as_int(values.get("upscale_factor"))
    if shape is None or len(shape) < 3:
        return None
    channels = shape[-3] // factor**2 if shape[-3] and factor else None
    return (*shape[:-3], channels, product((shape[-2], factor)), product((shape[-1], factor)))


def _glu(values: Values) -> Shape:
    shape = input_shape(values)
    if not shape:
        return None
    index = axis(values.get("dim"), len(shape))
    size = None if index is None else shape[index]
    return replaced(shape, index, size and size // 2)


def _class_loss(values: Values) -> Shape:
    shape = input_shape(values)
    return loss(values, shape and ((shape[0], *shape[2:]) if len(shape) > 1 else ()))


def _distance(values: Values) -> Shape:
    shape = broadcast([shape_of(values.get("x1")), shape_of(values.get("x2"))])
    return reduced(shape, values.get("dim", -1), values.get("keepdim", False))


def _cdist(values: Values) -> Shape:
    left, right = shape_of(values.get("x1")), shape_of(values.get("x2"))
    return right and _matmul(left, (*right[:-2], *right[-2:][::-1]))


def _attention(values: Values) -> Shape:
    query, key, value = (shape_of(values.get(name)) for name in ("query", "key", "value"))
    if not query or not key or not value or len(query) < 2:
        return None
    return (*(broadcast([query[:-2], key[:-2], value[:-2]]) or ()), query[-2], value[-1])


def _determinant(values: Values) -> Shape:
    shape = shape_of(values.get("input", values.get("A")))
    return shape and shape[:-2]


_FUNCTIONAL: dict[str, Rule] = {
    **{f"conv{count}d": _convolution(count, False) for count in (1, 2, 3)},
    **{f"conv_transpose{count}d": _convolution(count, True) for count in (1, 2, 3)},
    **{f"{kind}_pool{count}d": _pooling(count) for kind in ("max", "avg", "lp") for count in (1, 2, 3)},
    **{f"adaptive_{kind}_pool{n}d": _adaptive_pooling(n) for kind in ("max", "avg") for n in (1, 2, 3)},
    **dict.fromkeys(("linear", "bilinear"), _linear),
    **dict.fromkeys(("interpolate", "upsample", "upsample_nearest", "upsample_bilinear"), _interpolate),
    **dict.fromkeys(("cross_entropy", "nll_loss"), _class_loss),
    **dict.fromkeys(("cosine_similarity", "pairwise_distance"), _distance),
    "pad": _pad,
    "pixel_shuffle": _pixel_shuffle,
    "glu": _glu,
    "one_hot": _one_hot,
    "scaled_dot_product_attention": _attention,
}
RULES: dict[str, Rule] = {
    **_FUNCTIONAL,
    **{f"F.{name}": rule for name, rule in _FUNCTIONAL.items()},
    **dict.fromkeys(("matmul", "linalg.matmul"), _matrices("input", "other")),
    **dict.fromkeys(("outer", "ger"), _outer),
    **dict.fromkeys(("det", "logdet", "slogdet", "linalg.det", "linalg.slogdet"), _determinant),
    "F.embedding": _embedding,
    "rmatmul": _matrices("other", "input"),
    "mm": _matrices("input", "mat2", 2),
    "bmm": _matrices("input", "mat2", 3),
    "mv": lambda values: (input_shape(values) or (None,))[:1],
    "addmm": _matrices("mat1", "mat2", 2),
    "baddbmm": _matrices("batch1", "batch2", 3),
    "einsum": _einsum,
    "cdist": _cdist,
}
