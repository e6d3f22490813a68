"""Conversions that return the tensor itself when nothing has to change: `to`, `float`, `contiguous`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.joins import Joiner, kind_of
from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import FALSE, Const, Device, External, Kind, Union, Unknown, Value, options_of
from gradsight.semantics.host import Arguments, Host, as_str, flag, given, mode_of, scalar, unknown
from gradsight.semantics.registry import FUNCTIONS, method, required
from gradsight.semantics.tensors.devices import device_named, is_cuda, same_device
from gradsight.semantics.tensors.operands import dtype_name
from gradsight.semantics.tensors.state import CPU, CUDA, leaf_if_untracked, node_of, tensor_of
from gradsight.trace.graph import Conversion, Cut, Origin, is_floating
from gradsight.trace.tri import Tri, both, either, negate

TENSOR: Final = "torch.Tensor"
CASTS: Final = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
}


@dataclass(slots=True)
class Destination:
    """Where a conversion leads. A part that is not set stays as it is."""

    sets_dtype: Tri = False
    dtype: str | None = None
    sets_device: bool = False
    device: Value | None = None
    copies: Tri = False

    def meta(self, old: Meta) -> Meta:
        dtype = self.dtype if self.sets_dtype else old.dtype
        if self.sets_dtype is None:
            # An argument that is most likely a device; a cast to integers would be written out.
            dtype = "floating" if is_floating(old.dtype) else None
        return old._replace(dtype=dtype, device=self.device if self.sets_device else old.device)


def legacy_type(value: Value | None) -> Destination | None:
    """Of `torch.FloatTensor` and its kin."""
    name = value.name if type(value) is External else as_str(value) or ""
    stem = name.rpartition(".")[2].removesuffix("Tensor").lower()
    if not (name.startswith("torch.") and name.endswith("Tensor") and stem in CASTS):
        return None
    return Destination(True, CASTS[stem], True, CUDA if ".cuda." in name else CPU)


def destination_of(cx: Host, arguments: Arguments) -> Destination:
    """Reads the arguments of `to`."""
    to = Destination(copies=flag(cx, arguments, None, "copy", False))
    for index, value in enumerate(arguments.positional[:2]):
        options = [option for option in options_of(value) if given(option) is not None]
        if not options or kind_of(value) is Kind.BOOL:
            continue
        if all(dtype_name(option) for option in options):
            to.sets_dtype, to.dtype = True, dtype_name(value)
            if to.dtype is None and all(is_floating(dtype_name(option)) for option in options):
                to.dtype = "floating"
        elif type(value) is Tensor:
            to = Destination(True, value.meta.dtype, True, value.meta.device, to.copies)
        elif index == 0 and type(value) is Unknown and value.reason == DTYPE_REASON:
            to.sets_dtype = True
        elif index == 0:
            to.sets_device, to.device = True, device_named(cx, value)
            if not all(
                type(option) is Device or kind_of(option) in (Kind.STR, Kind.INT) for option in options
            ):
                to.sets_dtype = None
        else:
            to.sets_dtype = True
    if dtype := given(arguments.keywords.get("dtype")):
        to.sets_dtype, to.dtype = True, dtype_name(dtype)
    if device := given(arguments.keywords.get("device")):
        to.sets_device, to.device = True, device_named(cx, device)
    if arguments.open:
        to.sets_dtype, to.sets_device, to.device = to.sets_dtype or None, True, None
    if "memory_format" in arguments.keywords:
        to.copies = either(to.copies, None)
    return to


DTYPE_REASON: Final = "it is a dtype that is not known"


def _dtype_changes(old: str | None, to: Destination) -> Tri:
    if not to.sets_dtype:
        return False  # an undecided argument counts as a device
    if old is None or to.dtype is None:
        return None
    if is_floating(old) != is_floating(to.dtype):
        return True
    return None if {old, to.dtype} & {"floating", "integer"} else old != to.dtype


def convert(cx: Host, source: Tensor, label: str, to: Destination) -> Tensor:
    old = source.meta
    if old.dtype is None and source.node.requires_grad:
        old = old._replace(dtype="floating")
    cast = _dtype_changes(old.dtype, to)
    moves = negate(same_device(old.device, to.device)) if to.sets_device else False
    if moves is None and cx.cuda is FALSE and is_cuda(to.device) is None and to.sets_dtype is not None:
        moves = False
    copies = either(either(cast, moves), to.copies)
    if copies is False:
        return source
    meta = to.meta(old)
    copy = _copy(cx, source, label, meta, "ToCopyBackward0")
    # The device exception: a move from the CPU to a device that may be CUDA.
    is_unplaced = old.device is None or (type(old.device) is Unknown and to.device is CUDA)
    on_cpu = old.device == CPU or (is_unplaced and source.is_parameter is True and not source.holder)
    to_gpu = on_cpu and to.device is not None and is_cuda(to.device) is not False and moves is not False
    if cast:
        copy.node.conversion = Conversion(f"{old.dtype} to {to.dtype}", False)
    elif to_gpu and cx.cuda is not FALSE:
        copy.node.conversion = Conversion("moving it to CUDA", True)
    if copies:
        return copy
    joined = Joiner(cx).tensors(source, copy)
    joined.slots["meta"] = meta
    return joined


def _copy(cx: Host, source: Tensor, label: str, meta: Meta, grad_fn: str) -> Tensor:
    old, records = node_of(cx, source), mode_of(cx).records
    floating = is_floating(meta.dtype)
    if floating is None and meta.dtype == source.meta.dtype:
        floating = True  # an unchanged dtype that is not floating would not require grad
    tracked = both(both(old.requires_grad, records), floating)
    leaf = leaf_if_untracked(tracked)
    node = Node(cx.heap.epoch, Origin.OPERATION, label, cx.now(), tracked, leaf, (old,), (tracked,))
    node.grad_fn = grad_fn if tracked else None
    if tracked is False and old.requires_grad is not False:
        node.cut = Cut.DISCRETE if floating is False else Cut.MODE
    return Tensor(cx.heap.epoch, node, meta)


@method(Tensor, TENSOR, "to")
def _to(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    return convert(cx, tensor, "torch.Tensor.to", destination_of(cx, arguments))


def _register_fixed(name: str, to: Destination) -> None:
    @method(Tensor, TENSOR, name)
    def fixed(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
        return convert(cx, tensor, f"{TENSOR}.{name}", to)


FIXED_DESTINATIONS: Final = {name: Destination(True, dtype) for name, dtype in CASTS.items()} | {
    "cpu": Destination(sets_device=True, device=CPU),
    "cuda": Destination(sets_device=True, device=CUDA),
}
for _name, _destination in FIXED_DESTINATIONS.items():
    _register_fixed(_name, _destination)


@method(Tensor, TENSOR, "type")
def _type(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    target = arguments.get(0, "dtype")
    if target is None:
        return scalar(cx, Kind.STR)

    def converted(option: Value) -> Value:
        to = legacy_type(option) or Destination(True, dtype_name(option))
        return convert(cx, tensor, "torch.Tensor.type", to)

    if type(target) is Union:
        return cx.alternatives([partial(converted, option) for option in target.options])
    return converted(target)


@method(Tensor, TENSOR, "type_as")
def _type_as(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    other = tensor_of(cx, required(arguments, 0, "other"))
    dtype, device = (other.meta.dtype, other.meta.device) if other else (None, None)
    if dtype is None and other is not None and other.node.requires_grad:
        dtype = "floating"
    return convert(cx, tensor, "torch.Tensor.type_as", Destination(True, dtype, True, device))


@method(Tensor, TENSOR, "contiguous")
def _contiguous(cx: Host, tensor: Tensor, arguments: Arguments) -> Value:
    already = None if arguments.keywords else tensor.meta.contiguous
    if already:
        return tensor
    meta = tensor.meta._replace(contiguous=None if arguments.keywords else True)
    copy = _copy(cx, tensor, "torch.Tensor.contiguous", meta, "CloneBackward0")
    if already is False:
        return copy
    joined = Joiner(cx).tensors(tensor, copy)
    joined.slots["meta"] = meta
    return joined


def unknown_dtype(cx: Host) -> Value:
    return unknown(cx, DTYPE_REASON, Kind.PLAIN)


FUNCTIONS["torch.Tensor.share_memory_"] = lambda cx, arguments: arguments.get(0) or Const(None)
