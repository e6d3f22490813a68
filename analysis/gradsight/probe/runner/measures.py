"""Reduces a tensor to a few numbers by which two runs can be compared."""

from __future__ import annotations

import functools
from typing import Any

import torch

_PERIOD = 1021  # of the projections' weights; a prime, so that it lines up with no usual shape


def magnitude(tensor: Any) -> float:
    """Zero for no tensor."""
    if tensor is None:
        return 0.0
    values = tensor.detach()
    if values.is_sparse:
        values = values.coalesce().values()
    return float(values.abs().sum(dtype=torch.float64)) if values.numel() else 0.0


@functools.cache
def _weights() -> Any:
    """Two directions that look random. They are computed, since the random generators are the program's."""
    index = torch.arange(1, 2 * _PERIOD + 1, dtype=torch.float64, device="cpu")
    return index.square().sin().view(2, _PERIOD)


def fingerprint(tensor: Any) -> list[float]:
    """The norm and two fixed projections, which tell apart tensors of the same norm."""
    values = tensor.detach()
    if values.layout is not torch.strided:
        values = values.to_dense()
    values = (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).flatten().cpu()
    whole = len(values) - len(values) % _PERIOD
    folded = values[:whole].view(-1, _PERIOD).sum(0, dtype=torch.float64)
    folded[: len(values) - whole] += values[whole:]
    norm = torch.linalg.vector_norm(values, dtype=torch.float64)
    return [float(norm), *(_weights() * folded).sum(1).tolist()]
