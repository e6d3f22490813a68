"""Concrete calls, and how they look to gradsight."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from gradsight.semantics.operators.arguments import Keywords
from gradsight.semantics.operators.signature import Argument, Blank, DType, Operand, Slice


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def call(*args: Any, **kwargs: Any) -> Call:
    return Call(args, kwargs)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """In the order in which predictions list operands."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, Call):
        return Call(map_tensors(change, value.args), map_tensors(change, value.kwargs))
    if isinstance(value, tuple | list):
        return tuple([map_tensors(change, item) for item in value])
    return value


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_quantized and not tensor.is_nested


def can_require_grad(tensor: torch.Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def abstract(value: Any) -> Argument:
    """The value with every fact known."""
    if isinstance(value, torch.Tensor):
        contiguous = value.is_contiguous() if is_dense(value) else None
        return Operand(value.requires_grad, dtype_name(value.dtype), tuple(value.shape), contiguous)
    if value is None or value is Ellipsis or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return tuple([abstract(item) for item in value])
    if isinstance(value, slice):
        return Slice(abstract(value.start), abstract(value.stop), abstract(value.step))
    return DType(dtype_name(value)) if isinstance(value, torch.dtype) else Blank.OTHER


def abstract_call(concrete: Call) -> tuple[tuple[Argument, ...], Keywords]:
    return (
        tuple(map(abstract, concrete.args)),
        tuple((keyword, abstract(value)) for keyword, value in concrete.kwargs.items()),
    )


def copy_of(tensor: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    """The same values and strides. It is no leaf, so it may be written to."""
    source = tensor.detach().requires_grad_() if requires_grad else tensor
    if not is_dense(tensor) or tensor.is_contiguous():
        return source.clone()
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(source)
