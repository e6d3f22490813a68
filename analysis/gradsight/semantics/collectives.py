"""The collectives of `torch.distributed`. Only those in `torch.distributed.nn` carry a gradient."""

from __future__ import annotations

from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import NONE, Items, Kind, List, Tuple, Value, present
from gradsight.semantics.host import Arguments, Host, flag, given, mode_of, unknown
from gradsight.semantics.registry import FUNCTIONS, NotModelled, function, required
from gradsight.semantics.tensors.state import cut_node, leaf_if_untracked, node_of, set_node, tensor_of
from gradsight.semantics.tensors.writing import note_write
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import Tri, both

_DISTRIBUTED: Final = "torch.distributed"


def _receive(cx: Host, label: str, output: Value, sent: Value, requires_grad: Tri = False) -> None:
    """Fills a buffer with values that have no path back to the tensor that was sent."""
    buffer, source = present(output), tensor_of(cx, sent)
    if type(buffer) is Tensor and source is not None and node_of(cx, buffer).requires_grad is False:
        node = cut_node(cx, label, Cut.COPY, [node_of(cx, source)], requires_grad)
        node.is_leaf = leaf_if_untracked(requires_grad)
        note_write(cx, buffer, label)
        set_node(cx, buffer, node)


def _work(cx: Host, arguments: Arguments, position: int) -> Value:
    is_async = flag(cx, arguments, position, "async_op", False)
    return NONE if is_async is False else unknown(cx, kind=Kind.PLAIN)


@function(f"{_DISTRIBUTED}.all_gather")
def _all_gather(cx: Host, arguments: Arguments) -> Value:
    buffers = required(arguments, 0, "tensor_list")
    for buffer in buffers.items.values if type(buffers) is List else ():
        _receive(cx, f"{_DISTRIBUTED}.all_gather", buffer, required(arguments, 1, "tensor"))
    return _work(cx, arguments, 3)


@function(f"{_DISTRIBUTED}.gather")
def _gather(cx: Host, arguments: Arguments) -> Value:
    buffers = given(arguments.get(1, "gather_list"))
    for buffer in buffers.items.values if type(buffers) is List else ():
        _receive(cx, f"{_DISTRIBUTED}.gather", buffer, required(arguments, 0, "tensor"))
    return _work(cx, arguments, 4)


@function(f"{_DISTRIBUTED}.all_gather_into_tensor", f"{_DISTRIBUTED}.all_gather_single")
def _all_gather_into_tensor(cx: Host, arguments: Arguments) -> Value:
    """Depending on the backend, the output of a tracked input requires grad. It passes none back."""
    output, sent = required(arguments, 0, "output_tensor"), required(arguments, 1, "input_tensor")
    source = tensor_of(cx, sent)
    tracked = (
        False if source and both(node_of(cx, source).requires_grad, mode_of(cx).records) is False else None
    )
    _receive(cx, f"{_DISTRIBUTED}.all_gather_into_tensor", output, sent, tracked)
    return _work(cx, arguments, 3)


def _register_differentiable(name: str, gives_many: bool) -> None:
    def call(cx: Host, arguments: Arguments) -> Value:
        tensor = tensor_of(cx, required(arguments, 0, "tensor"))
        if tensor is None:
            raise NotModelled
        source, records = node_of(cx, tensor), mode_of(cx).records
        tracked = both(source.requires_grad, records)
        leaf = leaf_if_untracked(tracked)
        node = Node(cx.heap.epoch, Origin.OPERATION, name, cx.now(), tracked, leaf, (source,), (tracked,))
        node.cut = Cut.MODE if records is False and source.requires_grad is not False else None
        node.frees = None
        result = Tensor(cx.heap.epoch, node, tensor.meta._replace(contiguous=None))
        return Tuple(Items((result,), False, 1)) if gives_many else result

    FUNCTIONS[name] = call


for _namespace in (f"{_DISTRIBUTED}.nn", f"{_DISTRIBUTED}.nn.functional"):
    for _stem in ("all_gather", "all_reduce", "broadcast"):
        _register_differentiable(f"{_namespace}.{_stem}", gives_many=_stem == "all_gather")
