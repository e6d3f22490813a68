"""Devices. One is a string, a choice of strings, or a symbol that equals only itself."""

from __future__ import annotations

from gradsight.domain.joins import kind_of
from gradsight.domain.values import Const, Device, Kind, Union, Unknown, Value, options_of
from gradsight.semantics.host import (
    DEFAULT_DEVICE,
    DEFAULT_DTYPE,
    Arguments,
    Host,
    as_str,
    is_none,
    scalar,
    unknown,
)
from gradsight.semantics.registry import function, required
from gradsight.semantics.tensors.operands import dtype_name
from gradsight.semantics.tensors.state import CPU, CUDA, default_device
from gradsight.trace.tri import Tri, agreed


def device_named(cx: Host, value: Value) -> Value:
    if type(value) is Device:
        return value.name
    if is_none(value):
        return default_device(cx)
    if kind_of(value) is Kind.INT:
        return CUDA
    if type(value) is Union and not all(isinstance(option, Const | Unknown) for option in value.options):
        return Union(tuple(device_named(cx, option) for option in value.options))
    return value


def is_cuda(device: Value | None) -> Tri:
    if device is None:
        return None
    names = [as_str(option) for option in options_of(device)]
    return agreed(None if name is None else name.startswith("cuda") for name in names)


def same_device(left: Value | None, right: Value | None) -> Tri:
    if left is None or right is None:
        return None
    if left is right or set(options_of(left)) == set(options_of(right)):
        return True
    kinds = [
        {(as_str(option) or "?").partition(":")[0] for option in options_of(side)} for side in (left, right)
    ]
    return False if "?" not in kinds[0] | kinds[1] and kinds[0].isdisjoint(kinds[1]) else None


@function("torch.device")
def _device(cx: Host, arguments: Arguments) -> Value:
    return Device(device_named(cx, required(arguments, 0, "device")))


@function("torch.cuda.is_available", "torch.accelerator.is_available")
def _cuda_is_available(cx: Host, arguments: Arguments) -> Value:
    return cx.cuda


@function("torch.backends.mps.is_available", "torch.mps.is_available", "torch.xpu.is_available")
def _other_is_available(cx: Host, arguments: Arguments) -> Value:
    return scalar(cx, Kind.BOOL)


@function("torch.accelerator.current_accelerator")
def _current_accelerator(cx: Host, arguments: Arguments) -> Value:
    return Device(CUDA)


@function("torch.get_default_device")
def _get_default_device(cx: Host, arguments: Arguments) -> Value:
    return Device(default_device(cx))


@function("torch.set_default_device")
def _set_default_device(cx: Host, arguments: Arguments) -> Value:
    chosen = required(arguments, 0, "device")
    cx.heap.write(cx.world, DEFAULT_DEVICE, CPU if is_none(chosen) else device_named(cx, chosen))
    return Const(None)


@function("torch.set_default_dtype")
def _set_default_dtype(cx: Host, arguments: Arguments) -> Value:
    cx.heap.write(cx.world, DEFAULT_DTYPE, Const(dtype_name(required(arguments, 0, "d")) or "floating"))
    return Const(None)


@function("torch.set_default_tensor_type")
def _set_default_tensor_type(cx: Host, arguments: Arguments) -> Value:
    cx.heap.write(cx.world, DEFAULT_DTYPE, Const("floating"))
    cx.heap.write(cx.world, DEFAULT_DEVICE, unknown(cx, kind=Kind.STR))
    return Const(None)
