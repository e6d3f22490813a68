"""Tensors made from data: `torch.tensor`, `as_tensor`, `from_numpy`, `nn.Parameter`, `Variable`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from gradsight.domain.events import Operation
from gradsight.domain.graph import Node
from gradsight.domain.joins import kind_of
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import (
    Const,
    Kind,
    List,
    Range,
    Tuple,
    Unknown,
    Value,
    external,
    options_of,
    present,
)
from gradsight.semantics.escapes import opaque_result, pure_result
from gradsight.semantics.host import Arguments, Host, as_int, flag, given, unknown
from gradsight.semantics.registry import FUNCTIONS, NotModelled, function, method, required
from gradsight.semantics.tensors.applying import apply_operator
from gradsight.semantics.tensors.conversions import (
    CASTS,
    TENSOR,
    convert,
    destination_of,
    legacy_type,
    unknown_dtype,
)
from gradsight.semantics.tensors.devices import device_named
from gradsight.semantics.tensors.operands import dtype_name
from gradsight.semantics.tensors.state import (
    CPU,
    cut_node,
    default_device,
    default_dtype,
    may_be_tensor,
    provenance,
    tensor_of,
)
from gradsight.semantics.tensors.writing import set_requires_grad
from gradsight.trace.graph import Cut
from gradsight.trace.tri import Tri

PARAMETER: Final = "torch.nn.Parameter"
Shape = tuple[int | None, ...] | None


@dataclass(slots=True)
class _Data:
    """What a nested sequence of numbers and tensors holds."""

    cx: Host
    nodes: list[Node] = field(default_factory=list)
    kinds: set[Kind | None] = field(default_factory=set)

    def shape(self, value: Value, depth: int = 0) -> Shape:
        if (type(value) is List or type(value) is Tuple) and depth < 6:
            items = value.items
            inner = {self.shape(present(item), depth + 1) for item in items.values}
            rest = inner.pop() if len(inner) == 1 else None if inner else ()
            return None if rest is None else (len(items.values) if items.exact else None, *rest)
        if type(value) is Range:
            self.kinds.add(Kind.INT)
            return (None,)
        kinds = {kind_of(option) for option in options_of(value)}
        self.nodes += [node for option in options_of(value) if (node := provenance(self.cx, option))]
        # A number that is not known may well be an int.
        self.kinds |= {None} if type(value) is Unknown and value.kind is Kind.FLOAT else kinds
        return () if kinds <= {Kind.INT, Kind.FLOAT, Kind.BOOL} else None

    def dtype(self) -> str | None:
        if not self.kinds <= {Kind.INT, Kind.FLOAT, Kind.BOOL}:
            return "floating" if Kind.FLOAT in self.kinds else None
        if Kind.FLOAT in self.kinds or not self.kinds:
            return default_dtype(self.cx)
        return "int64" if Kind.INT in self.kinds else "bool"


def _from_data(cx: Host, label: str, data: Value, arguments: Arguments, like: Meta | None = None) -> Tensor:
    held = _Data(cx)
    shape = held.shape(data)
    meta = Meta(held.dtype(), shape, True if shape is not None else None, default_device(cx))
    if type(data) is Tensor:
        meta = data.meta
    if like is not None:
        meta = meta._replace(dtype=like.dtype, device=like.device)
    if dtype := given(arguments.keywords.get("dtype")):
        meta = meta._replace(dtype=dtype_name(dtype))
    if device := given(arguments.keywords.get("device")):
        meta = meta._replace(device=device_named(cx, device))
    if arguments.open:
        meta = meta._replace(dtype=None, device=None)
    tensor = Tensor(cx.heap.epoch, cut_node(cx, label, Cut.COPY, list(dict.fromkeys(held.nodes))), meta)
    if isinstance(data, Const):
        tensor.node.constants = (data.value,)
    if (tracked := flag(cx, arguments, None, "requires_grad", False)) is not False:
        set_requires_grad(cx, tensor, tracked, "argument")
    return tensor


@function("torch.tensor")
def _tensor(cx: Host, arguments: Arguments) -> Value:
    return _from_data(cx, "torch.tensor", required(arguments, 0, "data"), arguments)


@method(Tensor, TENSOR, "new_tensor")
def _new_tensor(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    return _from_data(cx, "torch.Tensor.new_tensor", required(arguments, 0, "data"), arguments, tensor.meta)


@function("torch.asarray")
def _asarray(cx: Host, arguments: Arguments) -> Value:
    """Earlier releases cleared the flag by default. Which was the last is not known."""
    is_old = cx.installed.is_older("torch", (2, 13)) and may_be_tensor(required(arguments, 0, "obj"))
    if is_old or "copy" in arguments.keywords:
        return opaque_result(cx, "`torch.asarray` is not modelled for these arguments", arguments.values())
    return _as_tensor(cx, arguments)


@function("torch.as_tensor")
def _as_tensor(cx: Host, arguments: Arguments) -> Value:
    data = arguments.get(0, "data") or required(arguments, 0, "obj")
    if "requires_grad" in arguments.keywords:
        raise NotModelled
    if len(arguments.positional) > 1:
        arguments = Arguments([data], {"dtype": arguments.positional[1], **arguments.keywords})
    if source := tensor_of(cx, data):
        return convert(cx, source, "torch.as_tensor", destination_of(cx, arguments.after(1)))
    return _from_data(cx, "torch.as_tensor", data, arguments)


@function("torch.from_numpy")
def _from_numpy(cx: Host, arguments: Arguments) -> Value:
    node = provenance(cx, required(arguments, 0))
    sources = [node] if node is not None and node.requires_grad is False else []
    return Tensor(
        cx.heap.epoch, cut_node(cx, "torch.from_numpy", Cut.ARRAY, sources), Meta(None, None, None, CPU)
    )


def _legacy(cx: Host, label: str, arguments: Arguments, like: Meta) -> Value:
    """`torch.FloatTensor(2, 3)` takes sizes, and `torch.FloatTensor([2, 3])` data."""
    first = arguments.get(0)
    if first is not None and len(arguments.positional) == 1 and kind_of(first) is not Kind.INT:
        if type(first) is Tensor:
            alias = apply_operator(cx, "torch.Tensor.view_as", Arguments([first, first]))
            if type(alias) is Tensor:
                alias.created.label, alias.created.grad_fn = label, None
            return alias
        if type(first) is Unknown and first.kind is Kind.ANY and first.node is not None:
            return pure_result(cx, f"`{label}` keeps the graph of a tensor, but not that of a list", [first])
        tensor = _from_data(cx, label, first, Arguments(), like)
        if type(first) is Tuple:  # it may be a `torch.Size`
            tensor.slots["meta"], tensor.node.scalar = tensor.meta._replace(shape=None), None
        return tensor
    shape = None if arguments.open else tuple(map(as_int, arguments.positional)) or (0,)
    return Tensor(
        cx.heap.epoch, cut_node(cx, label, Cut.COPY, ()), like._replace(shape=shape, contiguous=True)
    )


@function("torch.Tensor")
def _default_legacy(cx: Host, arguments: Arguments) -> Value:
    return _legacy(cx, "torch.Tensor", arguments, Meta(default_dtype(cx), None, None, default_device(cx)))


@method(Tensor, TENSOR, "new")
def _new(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    return _legacy(cx, "torch.Tensor.new", arguments, tensor.meta)


def _register_legacy(name: str) -> None:
    to = legacy_type(external(name))
    assert to is not None
    like = Meta(to.dtype, None, None, to.device)
    FUNCTIONS[name] = lambda cx, arguments: _legacy(cx, name, arguments, like)


for _stem in CASTS.keys() - {"bfloat16"}:
    _register_legacy(f"torch.{_stem.title()}Tensor")
    _register_legacy(f"torch.cuda.{_stem.title()}Tensor")


def _rewrapped(cx: Host, label: str, data: Value | None, tracked: Tri) -> Tensor:
    source = tensor_of(cx, data) if data is not None and may_be_tensor(data) else None
    if source is None:
        meta = Meta(default_dtype(cx) if data is None else None, None, None, None)
        tensor = Tensor(cx.heap.epoch, cut_node(cx, label, Cut.COPY, ()), meta)
    else:
        node = provenance(cx, source)
        assert node is not None
        tensor = Tensor(cx.heap.epoch, cut_node(cx, label, Cut.COPY, (node,)), source.meta, source.storage)
        tensor.inference = source.inference
    if tracked is not False:
        set_requires_grad(cx, tensor, tracked, "argument")
    return tensor


@function(PARAMETER)
def _parameter(cx: Host, arguments: Arguments) -> Value:
    tracked = flag(cx, arguments, 1, "requires_grad", True)
    parameter = _rewrapped(cx, PARAMETER, given(arguments.get(0, "data")), tracked)
    parameter.is_parameter = True
    cx.log.parameters.append(parameter)
    return parameter


@function("torch.autograd.Variable")
def _variable(cx: Host, arguments: Arguments) -> Value:
    tracked = flag(cx, arguments, 1, "requires_grad", False)
    variable = _rewrapped(cx, "torch.autograd.Variable", given(arguments.get(0, "data")), tracked)
    cx.log.add(Operation(variable.created.at, variable.created))
    return variable


@function("torch.Size")
def _size(cx: Host, arguments: Arguments) -> Value:
    sizes = required(arguments, 0)
    return Tuple(sizes.items) if type(sizes) is List or type(sizes) is Tuple else unknown(cx, kind=Kind.PLAIN)


@function("torch.get_default_dtype")
def _get_default_dtype(cx: Host, arguments: Arguments) -> Value:
    dtype = default_dtype(cx)
    return unknown_dtype(cx) if dtype == "floating" else external(f"torch.{dtype}")
