"""Variations of a sample. Torch's samples alone make `reshape` look always a view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from gradsight.semantics.operators import binding
from gradsight.semantics.operators.binding import Parameter, Signature
from gradsight.semantics.operators.features import family
from tools.operator_table.calls import Call, is_dense, map_tensors, tensors_in

Arguments = dict[str, Any]  # those that a call gives, by parameter name

_WORDS = {
    "reduction": "none mean sum batchmean",
    "reduce": "sum prod mean amax amin add multiply",
    "rounding_mode": "floor trunc",
    "approximate": "none tanh",
    "padding": "same valid",
    "padding_mode": "zeros border reflection",
    "mode": """constant reflect replicate circular nearest nearest-exact linear bilinear bicubic trilinear
        area sum mean max reduced complete r""",
    "norm": "forward backward ortho",
    "p": "fro nuc",
    "ord": "fro nuc",
    "indexing": "ij xy",
    "interpolation": "linear lower higher nearest midpoint",
    "compute_mode": "use_mm_for_euclid_dist donot_use_mm_for_euclid_dist",
    "side": "left right",
    "UPLO": "L U",
}
_UNVARIED = frozenset({"size_average", "out", "_stacklevel", "generator"})
_DTYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
# On real operands these return the operand itself, or have a zero gradient.
_MEANT_FOR_COMPLEX = frozenset(
    {"angle", "sgn", "conj", "conj_physical", "resolve_conj", "resolve_neg", "real", "mH", "H", "adjoint"}
)


def arguments_of(signature: Signature, sample: Call) -> Arguments:
    bound = binding.bind(signature, sample.args, tuple(sample.kwargs.items()))
    assert bound is not None
    return {name: bound.values[name] for name in bound.places}


def call_with(signature: Signature, arguments: Arguments) -> Call:
    """Positional as far as possible, and in the order of the signature."""
    args: list[Any] = []
    kwargs: Arguments = {}
    positional = True
    for name, kinds, _ in signature:
        positional &= name in arguments and binding.KEYWORD_ONLY not in kinds
        if name not in arguments:
            continue
        if not positional:
            kwargs[name] = arguments[name]
        elif binding.VARIADIC in kinds and binding.NUMBERS not in kinds:
            args += arguments[name]
        else:
            args.append(arguments[name])
    return Call(tuple(args), kwargs)


def of_options(name: str, signature: Signature, arguments: Arguments) -> Iterator[Arguments]:
    """One argument at a time is left out, or gets another value or type."""
    first = next(tensors_in(arguments), None)
    for parameter in signature:
        is_legacy = parameter.name == "reduce" and any(other.name == "size_average" for other in signature)
        if parameter.name in _UNVARIED or is_legacy:
            continue
        if parameter.name in arguments and binding.REQUIRED not in parameter.kinds:
            yield {key: value for key, value in arguments.items() if key != parameter.name}
        for value in _other_values(parameter, arguments.get(parameter.name, parameter.default), first):
            yield arguments | {parameter.name: value}
    taking_numbers = [parameter.name for parameter in signature[1:] if binding.NUMBER in parameter.kinds]
    yield arguments | dict.fromkeys(taking_numbers, 1)
    for dtype in (
        torch.int32,
        torch.bool,
        *([torch.complex64] if family(name) in _MEANT_FOR_COMPLEX else []),
    ):
        yield _cast(arguments, dtype)


def _other_values(parameter: Parameter, value: Any, first: torch.Tensor | None) -> Iterator[Any]:
    kinds = parameter.kinds
    if isinstance(value, torch.Tensor):
        if is_dense(value):
            yield value.long() if value.is_floating_point() else value.real.float()
        if binding.NUMBER in kinds or binding.INT in kinds or parameter.name == "input":
            yield from (2, 0.5)
        if binding.NONE in kinds:
            yield None
        return
    if any(True for _ in tensors_in(value)):
        yield value[:1]
        yield (value[0].long(), *value[1:]) if isinstance(value[0], torch.Tensor) else value
        return
    if isinstance(value, bool) or binding.BOOL in kinds:
        yield from (flag for flag in (True, False) if flag is not value)
    if isinstance(value, str) or binding.STRING in kinds:
        yield from _WORDS.get(parameter.name, "").split()
    if binding.DTYPE in kinds or parameter.name == "dtype":
        yield from _DTYPES
    if binding.NONE in kinds or (parameter.default is None and binding.REQUIRED not in kinds):
        yield None
    if binding.TENSOR in kinds and first is not None:
        shapes = dict.fromkeys([first.shape, first.shape[1:2], first.shape[-1:], ()])
        yield from (torch.rand(shape, dtype=torch.float32) for shape in shapes)
    yield from _other_numbers(parameter, value)


def _other_numbers(parameter: Parameter, value: Any) -> Iterator[Any]:
    kinds = parameter.kinds
    is_dim = "dim" in parameter.name
    if isinstance(value, float) or binding.NUMBER in kinds or parameter.name == "p":
        yield from (0, 1, 2, 0.5, *([float("inf")] if parameter.name in ("p", "ord") else []))
    elif type(value) is int or binding.INT in kinds or binding.NUMBERS in kinds or is_dim:
        yield from (0, 1, -1) if is_dim else (0, 1, 2, -1) if parameter.name == "n" else (0, 1, 2)
    if binding.NUMBERS in kinds or (is_dim and binding.ANYTHING in kinds):
        yield from ((value,) if type(value) is int else (0,), (0, 1) if is_dim else (1, 1))
    if type(value) is tuple and value and all(type(item) is int for item in value) and not is_dim:
        yield from ((0,) * len(value), (1,) * len(value))


def of_layout(arguments: Arguments) -> Iterator[Arguments]:
    """The same options on operands with gaps between their elements, or with mixed precision."""
    yield map_tensors(with_gaps, arguments)
    floating = [
        name for name, value in arguments.items() if any(map(torch.is_floating_point, tensors_in(value)))
    ]
    for name in floating:
        tensors = list(tensors_in(arguments[name]))
        yield arguments | {name: _cast(arguments[name], torch.float64, only=tensors[-1])}


def of_shape(arguments: Arguments) -> Iterator[Arguments]:
    """Operands with a dimension more or less, which tell broadcasting from keeping the first shape."""
    for change in (_batched, _unbatched, _transposed, _strided, _narrower, _shorter):
        yield map_tensors(change, arguments)
    tensors = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
    for name in tensors if len(tensors) > 1 else ():
        yield arguments | {name: _batched(arguments[name])}
        yield arguments | {name: with_gaps(arguments[name])}
        if is_dense(arguments[name]):  # a 0-d tensor yields to the others in type promotion
            yield arguments | {name: _cast(arguments[name].flatten()[0], torch.float64)}
    yield from (_cast(arguments, dtype) for dtype in (torch.float64, torch.bfloat16))
    for name in tensors[:1]:  # norms take half precision beside float32 weights
        yield arguments | {name: _cast(arguments[name], torch.bfloat16)}


def _cast(value: Any, dtype: torch.dtype, only: torch.Tensor | None = None) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        is_chosen = tensor.is_floating_point() and (only is None or tensor is only)
        return tensor.to(dtype) if is_chosen else tensor

    return map_tensors(cast, value)


def with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """No two dimensions of the result can be merged without a copy."""
    if not is_dense(tensor) or not tensor.dim():
        return tensor
    padded = tensor.new_empty([size + 1 for size in tensor.shape] + [2])
    return padded[(*map(slice, tensor.shape), 0)].copy_(tensor)


def _strided(tensor: torch.Tensor) -> torch.Tensor:
    """It is not contiguous, yet every `view` of it succeeds."""
    return torch.stack([tensor, tensor], -1)[..., 0] if is_dense(tensor) else tensor


def _narrower(tensor: torch.Tensor, dim: int = -1) -> torch.Tensor:
    if not is_dense(tensor) or tensor.dim() < -dim or tensor.shape[dim] < 2:
        return tensor
    return tensor.narrow(dim, 1, tensor.shape[dim] - 1).contiguous()


def _shorter(tensor: torch.Tensor) -> torch.Tensor:
    return _narrower(tensor, -2)


def _batched(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([tensor, tensor]) if is_dense(tensor) else tensor


def _unbatched(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[0].clone() if is_dense(tensor) and tensor.dim() else tensor


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    """The same shape, with the first dimension innermost in memory."""
    if not is_dense(tensor) or tensor.dim() < 2:
        return tensor
    return tensor.movedim(0, -1).contiguous().movedim(-1, 0)
