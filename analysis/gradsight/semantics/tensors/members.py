"""The attributes and methods of a tensor that read or change its state."""

from __future__ import annotations

from collections.abc import Callable

from gradsight.domain.events import IneffectiveFlagWrite, Operation, RequiresDetach
from gradsight.domain.graph import Node
from gradsight.domain.tensors import RETAINS, Meta, Tensor, ViewKind
from gradsight.domain.values import (
    NONE,
    Const,
    Device,
    Items,
    Kind,
    Series,
    Tuple,
    Union,
    Value,
    external,
)
from gradsight.semantics.host import (
    Arguments,
    Host,
    as_int,
    boolean,
    counter,
    flag,
    mode_of,
    new_list,
    unknown,
)
from gradsight.semantics.names import DTYPE_NAMES
from gradsight.semantics.registry import FUNCTIONS, function, getter, method, new_instance, required
from gradsight.semantics.sequences import stream
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.conversions import TENSOR, unknown_dtype
from gradsight.semantics.tensors.devices import is_cuda
from gradsight.semantics.tensors.operands import Operands
from gradsight.semantics.tensors.state import (
    cut_node,
    detached,
    node_of,
    provenance,
    set_meta,
    set_node,
    tensor_of,
    undecided_node,
)
from gradsight.semantics.tensors.writing import (
    is_plainly_no_view,
    note_set_by_hand,
    note_update_by_hand,
    set_requires_grad,
    write_in_place,
)
from gradsight.trace.graph import Cut, Origin, is_floating
from gradsight.trace.tri import Tri, both, negate


def _fact(name: str, read: Callable[[Host, Tensor], Tri]) -> None:
    getter(Tensor, TENSOR, name)(lambda cx, tensor: boolean(cx, read(cx, tensor)))


_fact("requires_grad", lambda cx, tensor: node_of(cx, tensor).requires_grad)
_fact("is_leaf", lambda cx, tensor: node_of(cx, tensor).is_leaf)
_fact("retains_grad", lambda cx, tensor: tensor.slots.get(RETAINS, False))
_fact("is_cuda", lambda cx, tensor: is_cuda(tensor.meta.device))
_fact("is_sparse", lambda cx, tensor: None)
_fact("is_meta", lambda cx, tensor: None)


@getter(Tensor, TENSOR, "grad_fn")
def _grad_fn(cx: Host, tensor: Tensor) -> Value:
    leaf = node_of(cx, tensor).is_leaf
    if leaf:
        return NONE
    node = new_instance(cx, "torch.autograd.graph.Node")
    return node if leaf is False else Union((NONE, node))


@getter(Tensor, TENSOR, "data")
def _data(cx: Host, tensor: Tensor) -> Value:
    return detached(cx, tensor, "torch.Tensor.data", Cut.DATA, shares_version=False)


@getter(Tensor, TENSOR, "dtype")
def _dtype(cx: Host, tensor: Tensor) -> Value:
    dtype = tensor.meta.dtype
    return external(f"torch.{dtype}") if dtype in DTYPE_NAMES else unknown_dtype(cx)


@getter(Tensor, TENSOR, "device")
def _device(cx: Host, tensor: Tensor) -> Value:
    if tensor.meta.device is None:  # named now, so that a tensor made on it is known to be on it
        tensor.slots["meta"] = tensor.meta._replace(device=unknown(cx, kind=Kind.STR))
    assert tensor.meta.device is not None
    return Device(tensor.meta.device)


def _size(cx: Host, size: int | None) -> Value:
    return counter(cx, 0) if size is None else Const(size)


@getter(Tensor, TENSOR, "shape")
def _shape(cx: Host, tensor: Tensor) -> Value:
    shape = tensor.meta.shape
    if shape is None:
        return Tuple(Items((counter(cx, 0),), False, 0))
    return Tuple.of(*(_size(cx, size) for size in shape))


@method(Tensor, TENSOR, "size")
def _size_method(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    dim = arguments.get(0, "dim")
    if dim is None:
        return _shape(cx, tensor)
    shape, index = tensor.meta.shape, as_int(dim)
    known = shape is not None and index is not None and -len(shape) <= index < len(shape)
    return _size(cx, shape[index] if known and shape is not None and index is not None else None)


@method(Tensor, TENSOR, "__len__")
def _length(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    return _size(cx, tensor.meta.shape[0] if tensor.meta.shape else None)


@getter(Tensor, TENSOR, "ndim")
def _rank(cx: Host, tensor: Tensor) -> Value:
    return _size(cx, None if tensor.meta.shape is None else len(tensor.meta.shape))


method(Tensor, TENSOR, "dim", "ndimension")(lambda cx, tensor, _: _rank(cx, tensor))
method(Tensor, TENSOR, "is_floating_point")(lambda cx, t, _: boolean(cx, is_floating(t.meta.dtype)))


@method(Tensor, TENSOR, "numel", "nelement")
def _numel(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    count = 1
    for size in (None,) if tensor.meta.shape is None else tensor.meta.shape:
        if size is None:
            return counter(cx, 0)
        count *= size
    return Const(count)


@function("torch.Tensor.detach", "torch.detach")
def _detach(cx: Host, arguments: Arguments) -> Value:
    tensor = tensor_of(cx, required(arguments, 0, "input"))
    if tensor is None:
        return unknown(cx, kind=Kind.BATCH)
    alias = detached(cx, tensor, "torch.Tensor.detach", Cut.DETACH, shares_version=True)
    cx.log.add(Operation(alias.node.at, alias.node))
    if tensor.node.is_leaf and tensor.node.requires_grad:
        alias.storage.data_of = tensor
    return alias


@method(Tensor, TENSOR, "detach_")
def _detach_in_place(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    node = node_of(cx, tensor)
    if (tensor.inference or mode_of(cx).inference is not False) and node.requires_grad is not False:
        set_node(cx, tensor, undecided_node(cx, "`detach_()` may do nothing in inference mode", (node,)))
    elif node.requires_grad is not False:
        set_node(cx, tensor, cut_node(cx, "torch.Tensor.detach_", Cut.DETACH, (node,)))
    return tensor


@method(Tensor, TENSOR, "requires_grad_")
def _requires_grad_(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    set_requires_grad(cx, tensor, flag(cx, arguments, 0, "requires_grad", True), "method")
    return tensor


def as_number(cx: Host, tensor: Tensor, label: str, kind: Kind = Kind.FLOAT) -> Value:
    node = cut_node(cx, label, Cut.NUMBER, (node_of(cx, tensor),))
    node.scalar = True
    return unknown(cx, kind=kind, node=node)


@method(Tensor, TENSOR, "item")
def _item(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    dtype = tensor.meta.dtype
    kind = Kind.BOOL if dtype == "bool" else Kind.INT if is_floating(dtype) is False else Kind.FLOAT
    return as_number(cx, tensor, "torch.Tensor.item", kind)


@method(Tensor, TENSOR, "tolist")
def _tolist(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    shape = tensor.meta.shape
    if shape is not None and len(shape) == 1:
        return new_list(cx, Items((as_number(cx, tensor, "torch.Tensor.tolist"),), False, 0))
    return as_number(cx, tensor, "torch.Tensor.tolist", Kind.PLAIN)


def to_array(cx: Host, tensor: Tensor, label: str, forced: Tri = False) -> Node:
    node = node_of(cx, tensor)
    if node.requires_grad and mode_of(cx).enabled and forced is False:
        cx.log.add(RequiresDetach(cx.now(), "numpy", node))
    return cut_node(cx, label, Cut.ARRAY, (node,))


@method(Tensor, TENSOR, "numpy")
def _numpy(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    forced = flag(cx, arguments, None, "force", False)
    return unknown(cx, kind=Kind.PLAIN, node=to_array(cx, tensor, "torch.Tensor.numpy", forced))


def _sources(cx: Host, value: Value) -> list[Node]:
    node = provenance(cx, tensor_of(cx, value) or value)
    return [] if node is None else [node]


@method(Tensor, TENSOR, "copy_")
def _copy_(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    sources = _sources(cx, arguments.get(0, "src") or required(arguments, 0, "other"))
    node = write_in_place(cx, tensor, "torch.Tensor.copy_", sources, [True] * len(sources))
    if node is not None and node.requires_grad and is_plainly_no_view(tensor) and mode_of(cx).records:
        node.grad_fn = "CopyBackwards"
    return tensor


@method(Tensor, TENSOR, "__setitem__")
def _set_item(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    index, sources = required(arguments, 0), _sources(cx, required(arguments, 1))
    picked = Operands(cx)
    encoded = picked.encode(index)
    parts = encoded if type(index) is Tuple and isinstance(encoded, tuple) else (encoded,)
    advanced = bool(picked.values) or any(type(part) is tuple for part in parts)
    target = tensor
    if not advanced and tensor.node.is_leaf and tensor.node.requires_grad:
        # torch writes through a view, and its error says so.
        view = apply_operator(cx, "torch.Tensor.__getitem__", Arguments([tensor, index]))
        target = view if type(view) is Tensor and view.view is not None and view.view.certain else tensor
    node = write_in_place(cx, target, "torch.Tensor.__setitem__", sources, [True] * len(sources))
    if node is not None:
        node.frees = None if advanced else False
        if isinstance(value := required(arguments, 1), Const):
            node.constants = (None, None, value.value)
        if node.requires_grad and not advanced and is_plainly_no_view(tensor) and mode_of(cx).records:
            node.grad_fn = "CopySlices"
    return NONE


def rows_of(cx: Host, tensor: Tensor) -> Series:
    shape = tensor.meta.shape

    def row() -> Value:
        value = apply_operator(cx, "torch.Tensor.__getitem__", Arguments([tensor, counter(cx, 0)]))
        if type(value) is Tensor and value.created.origin is Origin.OPERATION:
            value.created.label = "torch.Tensor.__iter__"
            if value.view is not None and value.view.kind is ViewKind.PLAIN:
                value.view = value.view._replace(kind=ViewKind.ONE_OF_MANY)
            value.created.grad_fn = "UnbindBackward0" if value.created.grad_fn else None
        return value

    return stream(row, shape[0] if shape else None)


def resembles_flag(name: str) -> bool:
    """Whether an attribute is a near miss of `requires_grad`."""
    if name == "requires_grad" or not name.lower().startswith("req"):  # `_requires_grad` is a private note
        return False
    from difflib import SequenceMatcher

    return SequenceMatcher(None, name.lower(), "requires_grad").ratio() >= 0.8


def store_attribute(cx: Host, tensor: Tensor, name: str, value: Value) -> None:
    """Any attribute but `grad`."""
    if name == "requires_grad":
        set_requires_grad(cx, tensor, cx.truth(value), "attribute")
    elif name == "data":
        _replace_data(cx, tensor, value)
    else:
        if resembles_flag(name):
            wanted, actual = cx.truth(value), tensor.node.requires_grad
            needed = None if wanted is None or actual is None else wanted is not actual
            cx.log.add(IneffectiveFlagWrite(cx.now(), tensor, name, wanted, needed))
        if f"{TENSOR}.{name}" not in FUNCTIONS:
            cx.heap.write(tensor, (name,), value)


def _replace_data(cx: Host, tensor: Tensor, value: Value) -> None:
    source, old = tensor_of(cx, value), node_of(cx, tensor)
    set_meta(cx, tensor, source.meta if source else Meta(None, None, None, None))
    note_set_by_hand(cx, tensor)
    if source is None:
        return
    node = node_of(cx, source)
    if source.inference:
        tensor.inference = None
    note_update_by_hand(cx, tensor, (node,))
    if both(node.requires_grad, negate(node.is_leaf)) and old.is_leaf:
        set_node(cx, tensor, cut_node(cx, "torch.Tensor.data", Cut.DATA, (node,), old.requires_grad))
