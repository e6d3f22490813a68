"""Reads and changes a tensor's state, and makes the tensors that need no operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.joins import Joiner, join_all, join_meta
from gradsight.domain.points import TimeRange, happened_after
from gradsight.domain.tensors import (
    GRAD,
    META,
    NO_GRAD_YET,
    NODE,
    REBASED,
    RETAINS,
    UNKNOWN_GRAD,
    UNKNOWN_META,
    WRITTEN,
    Grad,
    Meta,
    Storage,
    Tensor,
    ViewKind,
)
from gradsight.domain.values import Const, Instance, Kind, Union, Unknown, Value
from gradsight.semantics.host import (
    DEFAULT_DEVICE,
    DEFAULT_DTYPE,
    HIDDEN_BACKWARD,
    Host,
    as_str,
    mode_of,
)
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import Tri, both, negate

CPU: Final = Const("cpu")
CUDA: Final = Const("cuda")
GROUP: Final = ("group",)  # of a symbolic module: the one Tensor that stands for all its parameters
_TENSOR_KINDS: Final = (Kind.ANY, Kind.BATCH)


def default_dtype(cx: Host) -> str:
    return as_str(cx.world.slots[DEFAULT_DTYPE]) or "floating"


def default_device(cx: Host) -> Value:
    device: Value = cx.world.slots[DEFAULT_DEVICE]
    return device


def may_be_tensor(value: Value) -> bool:
    if type(value) is Union:
        return any(map(may_be_tensor, value.options))
    return type(value) is Tensor or (type(value) is Unknown and value.kind in _TENSOR_KINDS)


def tensor_of(cx: Host, value: Value | None) -> Tensor | None:
    """The value as a tensor, given that the program uses it as one."""
    if type(value) is Tensor:
        return value
    if type(value) is Unknown and value.kind in _TENSOR_KINDS:
        return as_tensor(cx, value)
    if type(value) is Union:
        joined = join_all(cx, filter(None, (tensor_of(cx, option) for option in value.options)))
        return joined if type(joined) is Tensor else None
    return None


def as_tensor(cx: Host, value: Unknown) -> Tensor:
    if value.tensor is None:
        node = value.node
        if node is None and value.kind is Kind.ANY:
            node = Node(value.epoch, Origin.UNKNOWN, value.reason, cx.now(), None, None)
            node.source = value.source
        elif node is None:
            node = Node(value.epoch, Origin.CREATED, value.reason or "data", cx.now(), False, True)
        owner = node.owner
        tensor = value.tensor = Tensor(value.epoch, node, UNKNOWN_META)
        node.owner = owner or tensor
        tensor.inference = (node.origin is Origin.OPERATION and node.at.mode.inference) or None
        if value.kind is Kind.ANY and node.requires_grad is None:
            tensor.is_parameter = None
            tensor.slots.update({GRAD: UNKNOWN_GRAD, RETAINS: None})
        if type(value.inside) is Instance and type(group := value.inside.slots.get(GROUP)) is Tensor:
            tensor.options = (group, *(part for part in group.parts if not part.is_group))
    assert isinstance(value.tensor, Tensor)
    return value.tensor


def node_of(cx: Host, tensor: Tensor) -> Node:
    """The tensor's node. A view catches up here with what has happened to its base."""
    node: Node = tensor.slots[NODE]
    view = tensor.view
    if view is None:
        return node
    if node.grad_fn and happened_after(view.base.storage.slots.get(WRITTEN), node.at.time) is not False:
        node.grad_fn = None  # torch rebuilds a view's `grad_fn` after any write
    if REBASED not in view.base.slots:
        return node
    rebased = happened_after(view.base.slots[REBASED], node.at.time)
    if rebased is False:
        return node
    base = view.base.node
    if rebased and view.certain and view.kind is ViewKind.PLAIN and base.requires_grad:
        renewed = Node(cx.heap.epoch, Origin.OPERATION, node.label, cx.now(), True, False, (base,), (True,))
        renewed.at = renewed.at._replace(site=node.at.site)
    else:
        tracked = None if base.requires_grad is not node.requires_grad else node.requires_grad
        leaf = True if tracked is False else node.is_leaf if tracked and not base.is_leaf else None
        live = (None, None) if tracked is not False else (False, False)
        reason = "it may be a view of a tensor that has changed since"
        renewed = Node(cx.heap.epoch, Origin.UNKNOWN, reason, cx.now(), tracked, leaf, (node, base), live)
    renewed.owner, renewed.scalar = tensor, node.scalar
    cx.heap.write(tensor, NODE, renewed)
    return renewed


def provenance(cx: Host, value: Value) -> Node | None:
    """The node of a tensor, or of a number or array that was computed from tensors."""
    if type(value) is Tensor:
        return node_of(cx, value)
    if type(value) is Unknown:
        return node_of(cx, value.tensor) if isinstance(value.tensor, Tensor) else value.node
    return None


def _write_node(cx: Host, tensor: Tensor, node: Node, is_rebased: bool) -> None:
    cx.heap.write(tensor, NODE, node)
    if tensor.view is None:
        cx.heap.write(tensor, REBASED, TimeRange.of(node.at, certain=is_rebased))


def set_node_weakly(cx: Host, tensor: Tensor, node: Node) -> None:
    """It may be the tensor that has got this node."""
    merged = Joiner(cx).nodes(tensor.node, node)
    merged.owner = tensor
    _write_node(cx, tensor, merged, False)


def set_node(cx: Host, tensor: Tensor, node: Node, certain: bool = True) -> None:
    node.owner, node.scalar = tensor, tensor.meta.scalar
    if certain:
        _write_node(cx, tensor, node, not node.is_leaf)
    else:
        set_node_weakly(cx, tensor, node)
    for relative in tensor.relatives():
        set_node_weakly(cx, relative, node)


def set_meta(cx: Host, tensor: Tensor, meta: Meta) -> None:
    if meta != tensor.meta:
        cx.heap.write(tensor, META, meta)
        for relative in tensor.relatives():
            cx.heap.write(relative, META, join_meta(relative.meta, meta))


def is_unlisted(tensor: Tensor) -> bool:
    """Whether it stands for the parameters of an optimizer that the analysis cannot list."""
    return tensor.is_group and not tensor.created.label


def grad_of(cx: Host, tensor: Tensor) -> Grad:
    if tensor.escaped:
        return UNKNOWN_GRAD
    grad: Grad = tensor.slots.get(GRAD, NO_GRAD_YET)
    hidden = happened_after(cx.world.slots.get(HIDDEN_BACKWARD), max(grad.time, tensor.created.at.time))
    if hidden is False or tensor.node.requires_grad is False or is_unlisted(tensor):
        return grad
    if tensor.node.is_leaf is False and tensor.slots.get(RETAINS, False) is False:
        return grad
    return grad.after_unseen_backward()


def update_grads(cx: Host, targets: dict[Tensor, Tri], change: Callable[[Grad], Grad]) -> None:
    """Changes each gradient, weakly where it is not certain that the tensor is meant."""
    related = {relative: None for tensor in targets for relative in tensor.relatives()}
    changed: dict[object, tuple[Grad, Grad]] = {}  # a model's parameters share a few states
    for target, exact in (related | targets).items():
        old = grad_of(cx, target)
        key = old.life, exact
        if key not in changed:
            new = change(old)
            changed[key] = old, (new if exact else old.join(new)).changed(time=cx.clock)
        cx.heap.write(target, GRAD, changed[key][1])


def update_grad(cx: Host, tensor: Tensor, change: Callable[[Grad], Grad], certain: Tri = True) -> None:
    update_grads(cx, {tensor: certain}, change)


def leaf_if_untracked(requires_grad: Tri) -> Tri:
    """A computed tensor is a leaf exactly when it does not require grad."""
    return negate(requires_grad)


def cut_node(cx: Host, label: str, cut: Cut, sources: Sequence[Node], requires_grad: Tri = False) -> Node:
    """A leaf made from other values, with dead edges to them."""
    origin = Origin.OPERATION if sources else Origin.CREATED
    node = Node(cx.heap.epoch, origin, label, cx.now(), requires_grad, True, tuple(sources))
    if any(source.requires_grad is not False for source in sources):
        node.cut = cut
    return node


def detached(cx: Host, source: Tensor, label: str, cut: Cut, shares_version: bool) -> Tensor:
    storage = source.storage
    if not shares_version:
        storage = Storage(cx.heap.epoch)
        storage.grad_of, storage.data_of = source.storage.grad_of, source.storage.data_of or source
    tensor = Tensor(cx.heap.epoch, cut_node(cx, label, cut, (node_of(cx, source),)), source.meta, storage)
    # Outside inference mode, torch lets the alias of an inference tensor be written.
    tensor.inference = both(source.inference, mode_of(cx).inference or None)
    return tensor


def created(cx: Host, label: str, meta: Meta, requires_grad: Tri = False) -> Tensor:
    return Tensor(
        cx.heap.epoch, Node(cx.heap.epoch, Origin.CREATED, label, cx.now(), requires_grad, True), meta
    )


def new_parameter(cx: Host, label: str, meta: Meta, requires_grad: Tri = True) -> Tensor:
    parameter = created(cx, label, meta, requires_grad)
    parameter.is_parameter = True
    cx.log.parameters.append(parameter)
    return parameter


def undecided_node(cx: Host, reason: str, sources: Sequence[Node], requires_grad: Tri = None) -> Node:
    """Of something computed from `sources` in a way that is not known."""
    live = tuple(False if False in (source.requires_grad, requires_grad) else None for source in sources)
    leaf = leaf_if_untracked(requires_grad)
    return Node(cx.heap.epoch, Origin.UNKNOWN, reason, cx.now(), requires_grad, leaf, tuple(sources), live)
