"""CUDA without a GPU: a move is a differentiable copy on the CPU, whose storage is tagged as moved.

That reproduces what a move does to identity, leaves and graphs. Kernels and memory are not emulated.
Mixing devices raises no error, since the tags are not exact, but it is reported as a doubt.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from .watchpoints import tensors_in

_CUDA = torch.device("cuda", 0)
_TYPES = {
    "FloatTensor": torch.float32,
    "DoubleTensor": torch.float64,
    "HalfTensor": torch.float16,
    "LongTensor": torch.int64,
    "IntTensor": torch.int32,
    "ByteTensor": torch.uint8,
    "BoolTensor": torch.bool,
}
_ACROSS_DEVICES = ("copy_", "__setitem__", "view_as", "expand_as", "reshape_as")
_MIXED = "mixes tensors on the CPU and on CUDA, which a GPU refuses and the emulation does not"
_NO_NUMPY = "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor first."


def called_by_torch() -> bool:
    """Whether the caller's caller is part of torch, which has to be told the truth."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] == "torch"


def _is_cuda(device: Any) -> bool:
    return isinstance(device, int) or str(device).startswith("cuda")


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors(item)


def _storage(tensor: torch.Tensor) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, ValueError):  # sparse, lazy and wrapped tensors have none
        return None


class _StorageSet:
    """Tensors by their storage, so that views belong to it too."""

    def __init__(self) -> None:
        self._members: dict[int, StorageWeakRef] = {}  # the weak reference keeps the address from reuse
        self._prune_at = 4096

    def __contains__(self, tensor: torch.Tensor) -> bool:
        storage = _storage(tensor)
        return storage is not None and storage._cdata in self._members

    def add(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = _storage(tensor)
        if storage is not None and storage._cdata not in self._members:
            self._members[storage._cdata] = StorageWeakRef(storage)
        if len(self._members) > self._prune_at:
            self._members = {key: ref for key, ref in self._members.items() if not ref.expired()}
            self._prune_at = 2 * len(self._members) + 4096
        return tensor


class EmulatedCuda(TorchFunctionMode):
    def __init__(self, doubt: Callable[[str], None]) -> None:
        self._doubt = doubt
        self._moved = _StorageSet()
        self._unplaced = _StorageSet()  # torch made or loaded them, and would have chosen their device
        self.by_default = False

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor in self._moved

    def place_loaded(self, value: Any, device: Any) -> Any:
        """Without a `map_location`, tensors return to a device that is not known here."""
        if str(device) != "cpu":
            for tensor in tensors_in(value):
                (self._moved if _is_cuda(device) else self._unplaced).add(tensor)
        return value

    def _is_surely_on_cpu(self, tensor: torch.Tensor) -> bool:
        """Scalars and indices may meet CUDA tensors, so they do not count."""
        is_data = tensor.dim() > 0 and tensor.is_floating_point() and _storage(tensor) is not None
        return is_data and tensor not in self._moved and tensor not in self._unplaced

    def _move(self, tensor: torch.Tensor, to_cuda: bool, dtype: Any = None, copy: bool = False) -> Any:
        moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy or self.holds(tensor) != to_cuda)
        return self._moved.add(moved) if to_cuda else moved

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        inside_torch = called_by_torch()
        if args and isinstance(args[0], torch.Tensor):
            answer = self._method(name, args[0], args[1:], kwargs, inside_torch)
            if answer is not NotImplemented:
                return answer
        elif name in ("_parse_to", "device") and args and type(args[0]) is int:  # as in `model.to(rank)`
            args = (f"cuda:{args[0]}", *args[1:])
        device = kwargs.get("device")
        inputs = list(_tensors([args, list(kwargs.values())]))
        on_cuda = any(self.holds(tensor) for tensor in inputs) or (self.by_default and not inputs)
        if device is not None and _is_cuda(device):
            kwargs["device"], on_cuda = "cpu", True
            if name in ("as_tensor", "asarray") and isinstance(args[0], torch.Tensor):
                return self._move(args[0], True, kwargs.get("dtype"))
        elif device is not None and not inside_torch:
            on_cuda = False
        result = func(*args, **kwargs)
        is_unplaced = (inside_torch and device is not None) or any(t in self._unplaced for t in inputs)
        if on_cuda or is_unplaced:
            left = {getattr(_storage(tensor), "_cdata", None) for tensor in inputs}
            for tensor in _tensors(result):
                if getattr(_storage(tensor), "_cdata", None) not in left:
                    (self._moved if on_cuda else self._unplaced).add(tensor)
        is_tracked = isinstance(result, torch.Tensor) and result.grad_fn is not None
        may_mix = name in _ACROSS_DEVICES or device is not None
        if on_cuda and is_tracked and not may_mix and any(map(self._is_surely_on_cpu, inputs)):
            self._doubt(_MIXED)
        return result

    def _method(self, name: str, tensor: Any, args: Any, kwargs: dict[str, Any], inside_torch: bool) -> Any:
        """The result of a method that concerns the device, else NotImplemented."""
        if name in ("cuda", "cpu"):
            return self._move(tensor, name == "cuda")
        if name == "pin_memory":
            return tensor
        if name == "type" and args and isinstance(args[0], _CudaType):
            return self._move(tensor, True, args[0].dtype)
        if name in ("to", "type_as"):
            return self._convert(tensor, args, kwargs, inside_torch)
        if inside_torch or name not in ("device", "is_cuda", "is_cpu", "get_device", "numpy"):
            return NotImplemented
        if not self.holds(tensor) or kwargs.get("force"):
            return NotImplemented
        if name == "numpy":
            raise TypeError(_NO_NUMPY)
        return {"device": _CUDA, "is_cuda": True, "is_cpu": False, "get_device": 0}[name]

    def _convert(self, tensor: Any, args: Any, kwargs: dict[str, Any], inside_torch: bool) -> Any:
        first = args[0] if args else kwargs.get("device", kwargs.get("other"))
        dtype = next((arg for arg in args if isinstance(arg, torch.dtype)), kwargs.get("dtype"))
        copy = bool(kwargs.get("copy"))
        if isinstance(first, torch.Tensor):
            return self._move(tensor, self.holds(first), first.dtype, copy)
        if first is not None and _is_cuda(first):
            return self._move(tensor, True, dtype, copy)
        if str(first) == "cpu" and not inside_torch:  # torch itself sees every tensor on the CPU
            return self._move(tensor, False, dtype, copy)
        return NotImplemented


class _CudaType:
    """`torch.cuda.FloatTensor` and its like."""

    def __init__(self, name: str) -> None:
        self.dtype, self._make = _TYPES[name], getattr(torch, name)

    def __call__(self, *args: Any) -> Any:
        return self._make(*args).cuda()


def emulate_cuda(doubt: Callable[[str], None]) -> EmulatedCuda:
    mode = EmulatedCuda(doubt)
    answers: dict[str, Any] = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "current_device_index": 0,
        "current_accelerator": torch.device("cuda"),
        "get_device_name": "emulated",
        "is_bf16_supported": True,
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("set_device", "set_device_index", "synchronize", "reset_peak_memory_stats")),
    }
    for module in (torch.cuda, getattr(torch, "accelerator", None)):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, _answering(getattr(module, name), answer))
    vars(torch.cuda).update({name: _CudaType(name) for name in _TYPES})
    real_load = torch.load

    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return mode.place_loaded(real_load(f, "cpu", *args, **kwargs), map_location)

    vars(torch).update(
        load=load,
        set_default_device=lambda device: setattr(mode, "by_default", _is_cuda(device)),
    )
    mode.__enter__()
    return mode


def _answering(real: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    @functools.wraps(real)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return real(*args, **kwargs) if called_by_torch() else answer

    return ask
