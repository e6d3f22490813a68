"""Makes a tensor for a placeholder argument, from what the operation that takes it needs."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import nn

from .placeholders import Placeholder, holds_placeholder, placeholders_in
from .protocol import Guess

_CLASS_LOSSES = ("cross_entropy", "nll_loss", "multi_margin_loss")
_PRODUCTS = ("matmul", "mm", "bmm", "spmm", "_sparse_mm", "__matmul__")
_INDEXING = ("__getitem__", "__setitem__", "index_select")
_TWO_SEQUENCES = (nn.Transformer, nn.TransformerDecoder, nn.TransformerDecoderLayer)


def _replaced(value: Any, make: Callable[[Placeholder], Any]) -> Any:
    if isinstance(value, Placeholder):
        return make(value)
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, make) for item in value)
    if type(value) is dict:
        return {key: _replaced(item, make) for key, item in value.items()}
    return value


def with_tensors(value: Any) -> Any:
    """A copy of the value in which the placeholders that have become tensors are those tensors."""
    return _replaced(
        value, lambda placeholder: placeholder if placeholder.tensor_ is None else placeholder.tensor_
    )


def real_tensors(value: Any) -> list[Any]:
    if isinstance(value, Placeholder):
        return [] if value.tensor_ is None else [value.tensor_]
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in real_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def become(placeholder: Placeholder, tensor: Any) -> Any:
    if vars(placeholder).get("requires_grad") is True and tensor.is_floating_point():
        tensor.requires_grad_()
    placeholder.tensor_ = tensor
    return tensor


def _random(shape: Any, like: Any = None) -> Any:
    """Between 0 and 1, which suits probabilities, pixels and masks alike."""
    dtype = like.dtype if like is not None and like.is_floating_point() else None
    return torch.rand(tuple(shape), dtype=dtype, device=None if like is None else like.device)


def _indices(limit: int, shape: Any, like: Any) -> Any:
    return torch.randint(max(limit, 1), tuple(shape), device=like.device)


class Synthesizer:
    def __init__(self, guess: Guess) -> None:
        self._guess, self._count = guess, guess["count"]
        self.guessed: set[str] = set()

    @property
    def side(self) -> int:
        self.guessed.add("side")
        return self._guess["side"]

    def for_layer(self, layer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Makes real inputs for those torch layers that inspect their input before any operator runs."""
        if not holds_placeholder(args) or not type(layer).__module__.startswith("torch.nn."):
            return args
        shape = self._input_shape(layer)
        if shape is None:
            return tuple(with_tensors(args))
        like = next(layer.parameters(), None)
        inputs = 3 if isinstance(layer, nn.MultiheadAttention) else 1 + isinstance(layer, _TWO_SEQUENCES)

        def make(placeholder: Placeholder) -> Any:
            return (
                become(placeholder, _random(shape, like))
                if placeholder.tensor_ is None
                else placeholder.tensor_
            )

        optional = (None if holds_placeholder(arg) else arg for arg in args[inputs:])  # states and masks
        return (*_replaced(args[:inputs], make), *optional)

    def _input_shape(self, layer: Any) -> tuple[int, ...] | None:
        count = self._count
        if isinstance(layer, nn.RNNBase):
            return count, count, layer.input_size
        if isinstance(layer, nn.RNNCellBase):
            return count, layer.input_size
        if isinstance(layer, nn.modules.batchnorm._NormBase):
            rank = int(type(layer).__name__[-2])
            return (count, layer.num_features, *[self.side] * (rank if rank > 1 else 0))
        if isinstance(layer, nn.modules.conv._ConvNd):
            return (count, layer.in_channels, *[self.side] * len(layer.kernel_size))
        if type(layer).__name__.startswith(("Transformer", "MultiheadAttention")):
            widths = (part.embed_dim for part in layer.modules() if isinstance(part, nn.MultiheadAttention))
            return count, count, next(widths)
        return None

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The arguments must hold some real tensor."""
        known = real_tensors([args, kwargs])
        had_tensors = any(placeholder.tensor_ is not None for placeholder in placeholders_in([args, kwargs]))

        def keep(placeholder: Placeholder) -> Any:
            return (
                become(placeholder, fresh(placeholder))
                if placeholder.tensor_ is None
                else placeholder.tensor_
            )

        def fresh(placeholder: Placeholder) -> Any:
            return self._argument(getattr(function, "__name__", ""), placeholder, args, known)

        options = {key: value for key, value in kwargs.items() if _is_data(key, value)}
        try:
            return function(*_replaced(args, keep), **_replaced(options, keep))
        except (RuntimeError, ValueError, IndexError):
            if not had_tensors:
                raise
            # One placeholder may stand for things of several shapes.
            known = real_tensors([arg for arg in args if not isinstance(arg, Placeholder)]) or known
            return function(*_replaced(args, fresh), **_replaced(options, fresh))

    def _argument(self, name: str, placeholder: Placeholder, args: tuple[Any, ...], known: list[Any]) -> Any:
        like, count, first = known[0], self._count, bool(args) and placeholder is args[0]
        if name == "linear" and first:
            return _random((count, like.shape[1]), like)
        if name.startswith("conv") and first:
            channels = like.shape[0 if "transpose" in name else 1]
            return _random((count, channels, *[self.side] * (like.dim() - 2)), like)
        if name.startswith("embedding") and first:
            self.guessed.add("sequences")
            return _indices(len(like), (count, count) if self._guess["sequences"] else (count,), like)
        if name == "layer_norm" and first:
            return _random((count, *like.shape), like)
        if name in _CLASS_LOSSES and not first:
            classes = like.shape[min(1, like.dim() - 1)]
            return _indices(classes, like.shape[:-1][:1] + like.shape[2:], like)
        if name in _PRODUCTS:
            rows = like.shape[-2:][0]
            return _random((*like.shape[:-2], count, rows) if first else (like.shape[-1], count), like)
        if name == "__rmatmul__":
            return _random((like.shape[-1], count), like)
        if name == "__setitem__" and placeholder is args[2]:
            return _random((), like)
        if name in _INDEXING and not first:
            return _indices(min(like.shape), (count,), like)
        if name == "gather":
            return _indices(min(like.shape), (*like.shape[:-1], 1), like)
        if name in ("masked_fill", "masked_fill_") or (name == "where" and first):
            return _random(like.shape, like) < 0.25
        if name in ("to", "type", "type_as"):
            return like.detach()
        if name in ("view", "reshape", "expand", "repeat") and not first:
            return torch.tensor(count)
        return _random(like.shape, like) if like.is_floating_point() else torch.zeros_like(like)

    def reshaped(self, placeholder: Placeholder, sizes: tuple[Any, ...]) -> Any:
        """For `view`: a tensor when every size but the batch's is spelled out, else something absent."""
        shape = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)
        if len(shape) < 2 or not all(type(size) is int and size > 0 for size in shape[1:]):
            return placeholder.another_()
        shape[0] = shape[0] if type(shape[0]) is int and shape[0] > 0 else self._count
        return become(placeholder, _random(shape)) if shape[-1] > 1 else placeholder.another_()


def _is_data(keyword: str, value: Any) -> bool:
    """Whether to pass the keyword argument. A placeholder for an option is dropped, so its default holds."""
    return not isinstance(value, Placeholder) or keyword in ("input", "target", "other", "index")
