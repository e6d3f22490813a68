"""What a `GradScaler` does to a loss and to a step."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, NamedTuple

import torch

from .graphs import nodes_below
from .tensor_names import tensors_in

_KEY = "gradsight.scale"  # in the metadata of the node that multiplies a loss
_HUGE = 2.0**64  # a smaller scale cannot make a usual float32 or bfloat16 gradient overflow


class LossScale(NamedTuple):
    factor: float
    in_half_precision: bool

    @property
    def may_overflow(self) -> bool:
        """Whether the scale can be the cause of a gradient that is not finite."""
        return self.factor > (1 if self.in_half_precision else _HUGE)


def scaler_class() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


def mark_scaled(outputs: Any, factor: float) -> None:
    for tensor in tensors_in(outputs):
        if tensor.grad_fn is not None:
            tensor.grad_fn.metadata[_KEY] = factor


def scale_of(roots: list[Any], outer: LossScale | None) -> LossScale | None:
    """`outer` is that of the backward within which a reentrant checkpoint runs this one."""
    nodes = list(nodes_below(roots))
    factor = next((node.metadata[_KEY] for node in nodes if _KEY in node.metadata), outer and outer.factor)
    if factor is None:
        return None
    return LossScale(factor, bool(outer and outer.in_half_precision) or any(map(_may_be_half, nodes)))


def _may_be_half(node: Any) -> bool:
    inputs = getattr(node, "_input_metadata", None)  # since torch 2.3
    return inputs is None or any(each.dtype is torch.float16 for each in inputs)


def has_overflowed(scaler: Any, optimizer: Any) -> bool:
    """After `scaler.step(optimizer)`, which does not tell whether it has skipped the step."""
    state = getattr(scaler, "_per_optimizer_states", {}).get(id(optimizer), {})
    return any(map(bool, state.get("found_inf_per_device", {}).values()))


def scale_on_cpu(note: Callable[[str], None]) -> None:
    """A scaler for CUDA switches itself off without a GPU. Since torch 2.3 there is one for the CPU."""
    scaler = scaler_class()
    construct = scaler.__init__
    if "device" not in inspect.signature(construct).parameters:
        return

    @functools.wraps(construct)
    def construct_here(self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        construct(self, "cpu", *args, **kwargs)
        if device != "cpu" and self.is_enabled():
            note("`GradScaler` scales on the CPU")

    scaler.__init__ = construct_here
