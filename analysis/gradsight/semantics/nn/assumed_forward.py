"""What a `forward` that is not followed gives, where the parameters of its module are known one by one."""

from __future__ import annotations

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import Instance, Kind, Unknown, Value
from gradsight.semantics.escapes import reachable
from gradsight.semantics.host import Arguments, Host, add_marks, invoke, mode_of, unknown
from gradsight.semantics.nn.modules import has_hooks
from gradsight.semantics.nn.registration import modules, tensors
from gradsight.semantics.tensors.state import leaf_if_untracked, node_of, provenance, undecided_node
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import agreed, any_of, both


def assumed_forward(cx: Host, module: Instance, arguments: Arguments, gives_tensor: bool) -> Value:
    records, label = mode_of(cx).records, f"the `forward` of `{module.cls.name}` is not followed"
    inputs = [node for value in reachable(cx, arguments.values()) if (node := provenance(cx, value))]
    for part in modules(module).names:
        add_marks(cx, part, "called")
        if part is not module and has_hooks(part):
            given = unknown(cx, label, node=undecided_node(cx, label, inputs, both(None, records)))
            inputs += filter(None, [provenance(cx, invoke(cx, part, given))])
    parameters = [node_of(cx, parameter) for parameter in tensors(module).names]
    # One result is taken to come from all the layers, and each of several from at least one.
    flags = [node.requires_grad for node in parameters]
    own = any_of(flags) if gives_tensor or not flags else agreed(flags)
    is_whole = not any(type(v) is Unknown and v.kind is Kind.ANY and not v.node for v in arguments.values())
    passed = any_of([*(both(node.requires_grad, None) for node in inputs), False if is_whole else None])
    tracked, sources = both(any_of([own, passed]), records), (*parameters, *inputs)
    edges = tuple(both(both(node.requires_grad, records), None) for node in sources)
    is_leaf = leaf_if_untracked(tracked)
    node = Node(cx.heap.epoch, Origin.UNKNOWN, label, cx.now(), tracked, is_leaf, sources, edges)
    node.frees = True
    if tracked is not None:
        node.origin, node.label = Origin.OPERATION, module.cls.name
        node.assumption = f"the `forward` of `{module.cls.name}` is an ordinary differentiable function"
    if records is False and any_of([own, passed]) is not False:
        node.cut = Cut.MODE
    if gives_tensor:
        return Tensor(cx.heap.epoch, node, Meta(None, None, None, None))
    return unknown(cx, label, node=node)
