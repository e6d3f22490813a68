"""Torch's public names, sorted into those that return tensors and those that return plain values."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import torch

NAMESPACES = {
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch.nn.functional": torch.nn.functional,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
}
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
BINARY_DUNDERS = [f"__{form}{name}__" for name in _ARITHMETIC.split() for form in ("", "r", "i")]
BINARY_DUNDERS += ["__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"]
UNARY_DUNDERS = ["__neg__", "__pos__", "__abs__", "__invert__", "__reversed__"]
PROPERTIES = ["T", "mT", "H", "mH", "real", "imag"]

# Neither a schema nor an annotation says that these return tensors.
_UNDECLARED_TENSORS = {
    "torch": """asarray atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors cdist chain_matmul
        cond dsmm from_numpy frombuffer hsmm load lu norm saddmm spmm tensordot unique unique_consecutive
        while_loop""",
    "torch.Tensor": """apply_ as_subclass bfloat16 bool byte cdouble cfloat char data double float half
        int ipu istft long lu map2_ map_ module_load mtia new new_tensor norm resize resize_as
        share_memory_ short split stft to_sparse_coo type unflatten unique unique_consecutive xpu
        __getitem__""",
    "torch.nn.functional": """adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
        fractional_max_pool2d fractional_max_pool3d max_pool1d max_pool2d max_pool3d sigmoid softsign tanh
        tanhshrink upsample upsample_bilinear upsample_nearest""",
}
_UNDECLARED_PLAIN = {
    "int": """get_num_threads get_num_interop_threads Tensor.data_ptr Tensor.ndimension Tensor.nelement
        Tensor.__len__ Tensor.element_size""",
    "bool": """is_anomaly_enabled is_inference_mode_enabled is_tensor is_storage Tensor.is_shared
        is_autocast_cache_enabled is_autocast_enabled is_autocast_cpu_enabled is_grad_enabled""",
    "none": """set_num_threads set_num_interop_threads set_printoptions set_anomaly_enabled set_rng_state
        clear_autocast_cache""",
    "other": """get_default_dtype get_autocast_gpu_dtype get_autocast_cpu_dtype broadcast_shapes
        Tensor.dim_order Tensor.stride""",
}
# They return no tensor, but change what later operations do, or run the caller's code.
_STATEFUL = {
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "retain_grad",
    "compile",
    "vmap",
    "load",
    "wait",
}
# All that is left of these is an error that names the replacement.
_REMOVED = {f"torch.{name}" for name in ("eig", "lstsq", "matrix_rank", "solve", "symeig")}
_PLAIN_TYPES = {"int": "int", "bool": "bool", "float": "float", "str": "str", "None": "none"}


def resolve(name: str) -> Callable[..., Any]:
    namespace, _, short = name.rpartition(".")
    if namespace == "torch.Tensor" and short in PROPERTIES:
        return attrgetter(short)
    return getattr(NAMESPACES[namespace], short)


def schemas_of(function: Any) -> list[Any]:
    """The schemas of a built-in function's overloads, without those that only TorchScript has."""
    packet = None if inspect.isfunction(function) else getattr(torch.ops.aten, function.__name__, None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return [overload._schema for overload in overloads if torch._C._dispatch_has_kernel(overload.name())]


def _functions() -> Iterator[tuple[str, Any]]:
    for prefix, namespace in NAMESPACES.items():
        for short in dir(namespace):
            value = None if short.startswith("_") else getattr(namespace, short)
            if inspect.isroutine(value) and not isinstance(value, types.ModuleType):
                yield f"{prefix}.{short}", value


def _declared_result(function: Any) -> str | None:
    if inspect.isfunction(function):
        annotation = function.__annotations__.get("return", inspect.Signature.empty)
        if annotation is inspect.Signature.empty:
            return None
        return annotation.__name__ if type(annotation) is type else str(annotation)
    results = {", ".join(str(result.type) for result in schema.returns) for schema in schemas_of(function)}
    return " | ".join(sorted(result or "None" for result in results)) or None


@cache
def tensor_names() -> list[str]:
    """Every public function, method, operator and property that returns tensors."""
    found = {name for name, function in _functions() if "Tensor" in (_declared_result(function) or "")}
    found |= {
        f"{prefix}.{short}" for prefix, shorts in _UNDECLARED_TENSORS.items() for short in shorts.split()
    }
    members = [*BINARY_DUNDERS, *UNARY_DUNDERS, *PROPERTIES]
    found |= {f"torch.Tensor.{short}" for short in members if hasattr(torch.Tensor, short)}
    return sorted(found - set(_undeclared_plain()) - _REMOVED)


def _undeclared_plain() -> dict[str, str]:
    return {f"torch.{short}": kind for kind, shorts in _UNDECLARED_PLAIN.items() for short in shorts.split()}


def plain_results() -> dict[str, str]:
    found = {}
    tensors = {*tensor_names(), *_REMOVED}
    for name, function in _functions():
        declared = _declared_result(function)
        is_stateful = name.rpartition(".")[2] in _STATEFUL or name.startswith("torch.nn.")
        if declared is not None and name not in tensors and not is_stateful:
            # A schema writes a dtype or a layout as an int.
            is_enum = name.endswith(("dtype", "_type", "_types", "qscheme"))
            found[name] = "other" if is_enum else _PLAIN_TYPES.get(declared, "other")
    return found | _undeclared_plain()


def layer_classes() -> dict[str, type[torch.nn.Module]]:
    """The layers and losses of `torch.nn`: its modules that compute something themselves."""
    wrappers = (torch.nn.Sequential, torch.nn.DataParallel)
    return {
        f"torch.nn.{short}": value
        for short, value in sorted(vars(torch.nn).items())
        if isinstance(value, type)
        and issubclass(value, torch.nn.Module)
        and value.forward is not torch.nn.Module.forward
        and value not in wrappers
    }
