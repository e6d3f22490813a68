"""Horovod, which averages across processes and wraps an optimizer without changing its use."""

from __future__ import annotations

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Kind, Value
from gradsight.semantics.host import Arguments, Host, invoke_method, unknown
from gradsight.semantics.registry import function, required


@function("horovod.torch.DistributedOptimizer")
def _optimizer(cx: Host, arguments: Arguments) -> Value:
    return required(arguments, 0, "optimizer")


@function("horovod.torch.allreduce")
def _average(cx: Host, arguments: Arguments) -> Value:
    average = invoke_method(cx, required(arguments, 0, "tensor"), "mul", unknown(cx, kind=Kind.FLOAT))
    if isinstance(average, Tensor):
        average.node.grad_fn = average.node.frees = None  # it is a Function of Horovod's own
    return average


@function(
    *(f"horovod.torch.{name}" for name in ("init", "rank", "size", "local_rank", "local_size")),
    *(f"horovod.torch.broadcast_{name}" for name in ("parameters", "optimizer_state")),
)
def _housekeeping(cx: Host, arguments: Arguments) -> Value:
    return unknown(cx, kind=Kind.PLAIN)
