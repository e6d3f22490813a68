"""Operators of other libraries, of which only this is known: they are differentiable in their tensors."""

from __future__ import annotations

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import List, Tuple, Value, present
from gradsight.semantics.host import Host, mode_of
from gradsight.semantics.registry import NotModelled, function
from gradsight.semantics.tensors.state import leaf_if_untracked, node_of, tensor_of
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import any_of, both


def differentiable(name: str, operands: int | None = None, keeps_shape: bool = False) -> None:
    """Declares a function that gives one tensor, from the first `operands` arguments or from all of them."""
    function(name)(
        lambda cx, arguments: apply_differentiable(cx, name, arguments.positional[:operands], keeps_shape)
    )


def apply_differentiable(cx: Host, label: str, values: list[Value], keeps_shape: bool = False) -> Tensor:
    flat = [
        present(item)
        for value in values
        for item in (value.items.values if isinstance(value, List | Tuple) else [value])
    ]
    tensors = [tensor for value in flat if (tensor := tensor_of(cx, value))]
    if not tensors:
        raise NotModelled
    nodes, records = tuple(node_of(cx, tensor) for tensor in tensors), mode_of(cx).records
    live = tuple(both(node.requires_grad, records) for node in nodes)
    tracked = any_of(live)
    if any(node.is_leaf is not False and node.requires_grad is not False for node in nodes) and not tracked:
        tracked = None  # a view made without gradients still reports its base's flag
    node = Node(
        cx.heap.epoch, Origin.OPERATION, label, cx.now(), tracked, leaf_if_untracked(tracked), nodes, live
    )
    node.frees = None
    node.cut = Cut.MODE if tracked is False and any(source.requires_grad for source in nodes) else None
    first = tensors[0].meta
    shape = first.shape if keeps_shape else None
    return Tensor(cx.heap.epoch, node, Meta(first.dtype, shape, None, first.device))
