"""Recognises the activations whose backward needs their own output."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import External, Instance, Value

_LAYERS: Final = frozenset(
    f"torch.nn.{name}" for name in ("ReLU", "Sigmoid", "Tanh", "Softmax", "LogSoftmax")
)
_FUNCTIONS: Final = frozenset(
    f"{module}.{name}" for module in ("torch", "torch.nn.functional") for name in ("relu", "sigmoid", "tanh")
)


def is_activation(value: Value) -> bool:
    """Whether it is such a function, or such a layer or its class."""
    if type(value) is Instance:
        return value.cls.site is None and not _LAYERS.isdisjoint(value.cls.ancestors)
    return type(value) is External and (value.name in _LAYERS or value.name in _FUNCTIONS)
