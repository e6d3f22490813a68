"""Reduces tensors to numbers, without changing them or waiting for a device more than once."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

_SAMPLE = 4096
_PERIOD = 1021  # of the projections' weights; a prime, so that it lines up with no usual shape


def _local(tensor: Any) -> Any:
    """Its values as an ordinary tensor: this rank's shard, or the stored elements of a sparse tensor."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_nested or tensor.layout is not torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor


def peak_of(tensor: Any) -> Any:
    """The largest absolute value, as a tensor. It is zero or not finite only if the values are so."""
    values = _local(tensor)
    if values.is_meta or not values.numel():
        return torch.zeros(())
    if values.is_complex():
        values = values.abs()
    # Unlike a sum of squares, the extremes neither overflow nor underflow.
    low, high = torch.aminmax(values)
    return torch.maximum(high, low.neg_())


def as_floats(scalars: Sequence[Any]) -> list[float]:
    """They are floats, or tensors with one element."""
    waiting = [scalar for scalar in scalars if type(scalar) is not float and not scalar.is_cpu]
    if not waiting:
        return list(map(float, scalars))
    moved = [torch.as_tensor(scalar, dtype=torch.float32, device=waiting[0].device) for scalar in scalars]
    return list(torch.stack(moved).tolist())


def peaks(tensors: Sequence[Any]) -> list[float]:
    return as_floats([peak_of(tensor) for tensor in tensors])


def _length(values: Any) -> Any:
    if values.is_meta:
        return 0.0
    if values.is_cpu and values.dtype is torch.float32:
        dense = values if values.is_contiguous() or values.dim() != 2 else values.t()
        if dense.is_contiguous():
            flat = dense.view(-1)
            return math.sqrt(flat.dot(flat).item())  # several times quicker than `vector_norm`
    return torch.linalg.vector_norm(values, dtype=torch.float32 if values.element_size() < 4 else None)


def gradient_norms(tensors: Sequence[Any]) -> list[float]:
    """Euclidean norms. Where the squares overflow or underflow, the largest element stands in."""
    lengths = as_floats([_length(_local(tensor)) for tensor in tensors])
    doubtful = [index for index, length in enumerate(lengths) if length in (0, math.inf)]
    for index, peak in zip(doubtful, peaks([tensors[index] for index in doubtful])):
        lengths[index] = peak
    return lengths


def size_of(tensor: Any) -> Any:
    """The quickest measure on its device, for `as_floats`. It does not wait for a GPU."""
    if not tensor.is_cpu:
        return peak_of(tensor)
    length = float(_length(_local(tensor)))
    return float(peak_of(tensor)) if length in (0, math.inf) else length


def sample_of(tensor: Any) -> Any:
    return _local(tensor).flatten()[:_SAMPLE]


@functools.cache
def _directions() -> Any:
    """Two that look random. They are computed, since the random generators are the program's."""
    index = torch.arange(1, 2 * _PERIOD + 1, dtype=torch.float64, device="cpu")
    return index.square().sin().view(2, _PERIOD)


def fingerprint(tensor: Any, scale: float) -> tuple[float, ...]:
    """The norm and two fixed projections, which tell apart tensors of the same norm."""
    values = getattr(tensor, "_local_tensor", tensor).detach()
    if values.layout is not torch.strided:
        values = values.to_dense()
    values = (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).flatten().cpu()
    whole = len(values) - len(values) % _PERIOD
    folded = values[:whole].view(-1, _PERIOD).sum(0, dtype=torch.float64)
    folded[: len(values) - whole] += values[whole:]
    norm = torch.linalg.vector_norm(values, dtype=torch.float64)
    return tuple(number / scale for number in (float(norm), *(_directions() * folded).sum(1).tolist()))
