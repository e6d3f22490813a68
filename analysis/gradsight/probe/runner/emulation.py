"""CUDA without a GPU: a move is a differentiable copy on the CPU, whose storage is tagged as moved.

That reproduces what a move does to identity, leaves and graphs. Kernels, memory and the errors of
mixing devices are not emulated.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from .substitutes import called_by_torch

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
_NO_NUMPY = "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor first."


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


class EmulatedCuda(TorchFunctionMode):
    def __init__(self) -> None:
        self._moved: dict[int, StorageWeakRef] = {}  # the weak reference keeps the address from reuse
        self._prune_at = 4096
        self.by_default = False

    def holds(self, tensor: torch.Tensor) -> bool:
        storage = _storage(tensor)
        return storage is not None and storage._cdata in self._moved

    def _tag(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = _storage(tensor)
        if storage is not None and storage._cdata not in self._moved:
            self._moved[storage._cdata] = StorageWeakRef(storage)
        if len(self._moved) > self._prune_at:
            self._moved = {key: ref for key, ref in self._moved.items() if not ref.expired()}
            self._prune_at = 2 * len(self._moved) + 4096
        return tensor

    def _move(self, tensor: torch.Tensor, to_cuda: bool, dtype: Any = None, copy: bool = False) -> Any:
        moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy or self.holds(tensor) != to_cuda)
        return self._tag(moved) if to_cuda else moved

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
        if on_cuda:
            left = {getattr(_storage(tensor), "_cdata", None) for tensor in inputs}
            for tensor in _tensors(result):
                if getattr(_storage(tensor), "_cdata", None) not in left:
                    self._tag(tensor)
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


def emulate_cuda() -> EmulatedCuda:
    mode = EmulatedCuda()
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
    load = torch.load
    vars(torch).update(
        load=lambda f, map_location=None, *args, **kwargs: load(f, "cpu", *args, **kwargs),
        set_default_device=lambda device: setattr(mode, "by_default", _is_cuda(device)),
    )
    _scale_on_cpu()
    mode.__enter__()
    return mode


def _answering(real: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    @functools.wraps(real)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return real(*args, **kwargs) if called_by_torch() else answer

    return ask


def _scale_on_cpu() -> None:
    """A scaler for CUDA switches itself off without a GPU. Since torch 2.3 there is one for the CPU."""
    scaler: Any = getattr(torch.amp, "GradScaler", None)
    if scaler is None or "device" not in inspect.signature(scaler.__init__).parameters:
        return
    start = scaler.__init__
    scaler.__init__ = lambda self, device="cuda", *args, **kwargs: start(self, "cpu", *args, **kwargs)
