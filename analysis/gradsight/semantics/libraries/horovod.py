"""Horovod, which averages across processes and wraps an optimizer without changing its use."""

from __future__ import annotations

from gradsight.domain.values import Kind, Value
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.registry import function, required
from gradsight.semantics.tensors.differentiable import differentiable

differentiable("horovod.torch.allreduce", operands=1, keeps_shape=True)


@function("horovod.torch.DistributedOptimizer")
def _optimizer(cx: Host, arguments: Arguments) -> Value:
    return required(arguments, 0, "optimizer")


@function(
    *(f"horovod.torch.{name}" for name in ("init", "rank", "size", "local_rank", "local_size")),
    *(f"horovod.torch.broadcast_{name}" for name in ("parameters", "optimizer_state")),
)
def _housekeeping(cx: Host, arguments: Arguments) -> Value:
    return unknown(cx, kind=Kind.PLAIN)
