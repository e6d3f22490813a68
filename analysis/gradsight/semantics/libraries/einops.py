"""einops, whose operations are differentiable in each tensor that they are given."""

from __future__ import annotations

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import Instance, List, Tuple, Value, present
from gradsight.semantics.host import Host, mode_of
from gradsight.semantics.nn.modules import initialise
from gradsight.semantics.registry import FUNCTIONS, MODULE, NotModelled, declare_class, method
from gradsight.semantics.tensors.state import leaf_if_untracked, node_of, tensor_of
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import any_of, both


def _apply(cx: Host, label: str, values: list[Value]) -> Value:
    flat = [
        present(v)
        for value in values
        for v in (value.items.values if isinstance(value, List | Tuple) else [value])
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
    return Tensor(cx.heap.epoch, node, Meta(tensors[0].meta.dtype, None, None, tensors[0].meta.device))


def _register(name: str, tensors_first: int | None) -> None:
    FUNCTIONS[name] = lambda cx, arguments: _apply(cx, name, arguments.positional[:tensors_first])


for _stem in ("rearrange", "reduce", "repeat"):
    _register(f"einops.{_stem}", 1)
_register("einops.einsum", None)

for _layer in ("einops.layers.torch.Rearrange", "einops.layers.torch.Reduce"):
    declare_class(_layer, MODULE)
    method(Instance, _layer, "__init__")(initialise)
    method(Instance, _layer, "forward")(
        lambda cx, module, arguments: _apply(cx, module.cls.name, arguments.positional)
    )
